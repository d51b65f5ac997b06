"""Alone, federated, personalised and pooled: what joining is worth to each client."""
