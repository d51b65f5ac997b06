"""How the server turns the clients' updates into the next global model."""
