# The names of `fb.audit`. `__init__.py` reads this file, and imports each name on first use.
