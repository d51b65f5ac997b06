"""What the results say: imbalance, spread, verdicts and the comparison with published figures."""
