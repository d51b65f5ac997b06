"""Fusion (aggregation): how the server turns the clients' updates into the next global model."""
