"""Sentences that state results. Each is computed from the results, and says so when they do not decide."""
