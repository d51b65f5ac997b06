"""A study with each client on its own machine. Only `flower` knows how the messages travel."""
