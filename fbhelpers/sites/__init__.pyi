# The names of `fb.sites`. `__init__.py` reads this file, and imports each name on first use.
from .changes import Changes as Changes
from .own_results import SiteResults as SiteResults
from .released import StudyResults as StudyResults
