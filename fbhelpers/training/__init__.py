"""Federated training: a client's step, the server's step, the two engines, and the fusion rules."""
