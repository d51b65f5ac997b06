"""Confusion counts by class and group, scores, intervals and fairness gaps."""
