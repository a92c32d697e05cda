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
    1307,
    2614,
    3928,
    4361
  ],
  "chunk_order": "F",
  "comp_level": -1,
  "do_spatial_diff": false,
  "do_time_diff": true,
  "dtype": "int16",
  "n_channels": 13,
  "sample_rate": 20000.0,
  "sha1_compressed": "6db3906b60d70a5592d685a393500a759bb97bbb",
  "sha1_uncompressed": "befacf172d52b1fb24a0d6d246aa93b6c5e29d2f",
  "shape": [
    256,
    13
  ],
  "version": "1.0"
}