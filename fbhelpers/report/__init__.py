"""`Chapter`, plots and tables; running notebooks with papermill, and rendering them as HTML."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["plots", "text"])  # for `fb.plots` and `fb.text`
