"""A folder per notebook: its `parameters`, the `analysis` of its results, its `figures`, and `findings` in words."""
