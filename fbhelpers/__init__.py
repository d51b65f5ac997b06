"""Data bias, fairness and differential privacy in federated learning.

>>> import fbhelpers as fb
>>> federation = fb.federate(fb.load("adult"), "non-iid-70", clients=10, seed=0)
>>> run = fb.train(federation, "thesis", epsilon=1.0, rounds=20)
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
