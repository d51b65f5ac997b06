"""Read a file by a schema: find its table, and then read each cell by itself."""
