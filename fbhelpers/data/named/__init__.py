"""The datasets that `fb.load` knows by name."""
