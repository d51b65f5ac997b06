"""Simulated federations that drift, on which to test a detector or a response to its alarms.

>>> simulator = fb.drift.Simulator(table)
>>> drifts = [fb.drift.Drift("none"), fb.drift.Drift("concept", 0.15)]
>>> fb.drift.detection_rates(fb.drift.trials(simulator, drifts, seeds=range(6)))
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
