"""Whole-process benchmarks. Run them with scripts/bench."""
