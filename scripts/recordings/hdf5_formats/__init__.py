"""Writes tests/recordings/hdf5_formats: HDF5's storage features, and what the vendor formats say about their samples."""
