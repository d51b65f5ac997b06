"""Reading files, named datasets, encoding, splitting and partitioning."""
