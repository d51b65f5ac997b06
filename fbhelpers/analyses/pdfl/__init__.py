"""Predictive Diagnostics for FL: imbalance, and what a client gains and gives, measured and predicted."""
