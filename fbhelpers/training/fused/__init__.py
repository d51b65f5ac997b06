"""The compiled engine for dense networks."""
