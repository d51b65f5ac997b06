"""The parameters of notebooks/07_remedies.ipynb."""
