# The names of `fb.pdfl`. `__init__.py` reads this file, and imports each name on first use.
from .by_scenario import imbalance_by_scenario as imbalance_by_scenario
