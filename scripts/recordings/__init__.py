"""Writes the same samples in every format that corral reads, for its tests and its benchmarks."""

# Importing these modules registers their writers.
from . import binary, general, hdf5
from .common import WRITERS

__all__ = ["WRITERS", "binary", "general", "hdf5"]
