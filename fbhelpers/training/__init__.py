"""A client's step, the server's step and one round; the two engines; fusion."""
