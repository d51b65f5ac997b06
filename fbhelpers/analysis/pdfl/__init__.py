"""Predictive Diagnostics for FL: what a client gains and gives, measured and predicted."""
