"""Predictive Diagnostics for FL: imbalance, and what a client gains and gives, measured and predicted."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
