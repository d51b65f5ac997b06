"""Parameters, sweeps and the result store."""
