"""One folder for each question that the package answers about a federation."""
