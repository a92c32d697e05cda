"""Checks against a released corral: byte-for-byte comparison, and fixtures of stored formats."""
