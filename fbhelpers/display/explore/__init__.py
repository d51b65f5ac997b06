"""The panels of explore.ipynb. Each keeps its choices as parameters, so that batch runs can repeat them."""
