"""The parameters of notebooks/05_drift.ipynb, and what is refused before it runs."""
