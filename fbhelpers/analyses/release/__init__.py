"""A model to release: all that is in its file comes from noised secure sums, under one ε."""
