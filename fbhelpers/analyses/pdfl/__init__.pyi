# The names of `fb.pdfl`. `__init__.py` reads this file, and imports each name on first use.
from .by_scenario import imbalance_by_scenario as imbalance_by_scenario
from .evidence import cross_validate as cross_validate
from .evidence import mean_over_datasets as mean_over_datasets
from .evidence import shipped_results as shipped_results
from .evidence import simulated_clients as simulated_clients
from .valuation import contributions as contributions
from .valuation import sample_clients as sample_clients
from .verdicts import Outlook as Outlook
from .verdicts import estimates as estimates
from .verdicts import outlook as outlook
