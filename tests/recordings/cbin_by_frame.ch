{
  "algorithm": "zlib",
  "chunk_bounds": [
    0,
    78,
    156,
    234,
    256
  ],
  "chunk_offsets": [
    0,
    1336,
    2686,
    4036,
    4467
  ],
  "chunk_order": "C",
  "comp_level": -1,
  "do_spatial_diff": true,
  "do_time_diff": true,
  "dtype": "int16",
  "n_channels": 12,
  "sample_rate": 20000.0,
  "sha1_compressed": "51678189afdb9dde420ebee61c2b297a9946202e",
  "sha1_uncompressed": "76dc593fcb04904e4208dce029edbe647faa3a74",
  "shape": [
    256,
    12
  ],
  "version": "1.0"
}