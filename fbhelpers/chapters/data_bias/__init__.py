"""The parameters of notebooks/01_data_bias.ipynb, and what is refused before it runs."""
