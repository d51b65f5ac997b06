# The names of `fb.drift`. `__init__.py` reads this file, and imports each name on first use.
from .experiments import detection_rates as detection_rates
from .experiments import trials as trials
from .experiments import watch as watch
from .monitoring import shareable_alarms as shareable_alarms
from .simulator import USUAL_SIZES as USUAL_SIZES
from .simulator import Drift as Drift
from .simulator import Simulator as Simulator
