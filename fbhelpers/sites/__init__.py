"""A study with each client on its own machine. Only `folder` and `flower` know how the messages travel.

`fb.sites.StudyResults.load("released.json")` opens what a study released, and
`fb.sites.SiteResults.load("results.json")` what one site found for itself.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
