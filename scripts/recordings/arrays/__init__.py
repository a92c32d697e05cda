"""Writes the MATLAB, NumPy and imaging files in tests/recordings/arrays, and their expected values."""
