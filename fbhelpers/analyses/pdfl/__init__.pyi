# The names of `fb.pdfl`. `__init__.py` reads this file, and imports each name on first use.
