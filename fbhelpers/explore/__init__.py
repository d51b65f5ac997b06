"""The panels of explore.ipynb. Each keeps its choices as parameters, so that batch runs can repeat them."""

from fbhelpers.explore.data import DataPanel
from fbhelpers.explore.drift import DriftPanel
from fbhelpers.explore.federation import FederationPanel
from fbhelpers.explore.saving import SavePanel
from fbhelpers.explore.training import TrainingPanel

__all__ = ["DataPanel", "DriftPanel", "FederationPanel", "SavePanel", "TrainingPanel"]
