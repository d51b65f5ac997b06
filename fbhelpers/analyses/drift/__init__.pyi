# The names of `fb.drift`. `__init__.py` reads this file, and imports each name on first use.
