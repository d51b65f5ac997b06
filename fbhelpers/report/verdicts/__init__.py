"""Results of the analyses that put themselves into words."""
