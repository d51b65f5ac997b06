"""Finding the smallest ε that meets a goal for accuracy and fairness, and releasing a model at that ε."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
