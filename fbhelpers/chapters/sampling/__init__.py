"""The parameters of notebooks/04_sampling.ipynb."""
