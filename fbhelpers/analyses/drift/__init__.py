"""Federations that change, and detectors that watch them."""
