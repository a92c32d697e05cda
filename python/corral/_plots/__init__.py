"""Draws results with matplotlib. Only the plotting methods import this package."""
