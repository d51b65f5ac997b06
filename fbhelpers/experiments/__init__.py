"""Grids, the result store, workers and parameters."""
