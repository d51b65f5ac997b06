# The names of `fb.remedies`. `__init__.py` reads this file, and imports each name on first use.
from .choice import Choice as Choice
from .choice import smallest_epsilon as smallest_epsilon
from .recipes import settled_recipes as settled_recipes
from .releases import save_release as save_release
from .releases import trial_releases as trial_releases
from .scorecard import Scorecard as Scorecard
