"""Fed+ (Kundu et al., 2022): each client keeps a model of its own, and is only drawn toward the global one."""

from dataclasses import dataclass

import numpy as np

from fbhelpers.errors import positive
from fbhelpers.training.fusion.interface import Brief, Fusion, Updates
from fbhelpers.training.fusion.robust import Median

_WEISZFELD_STEPS = 100


@dataclass(frozen=True)
class FedAvgPlus(Fusion):
    """From its own w and the global w̃ a client forms z = λw̃ + (1 − λ)w, and after each step sets w ← θw + (1 − θ)z.

    θ = 1 / (1 + α · learning_rate). The variants differ in λ, and in the centre that the server takes.
    """

    alpha: float = 0.1
    rho: float = 10.0

    def __post_init__(self) -> None:
        positive("alpha", self.alpha)
        positive("rho", self.rho)

    def _pull_to_global(self, difference: np.ndarray) -> np.ndarray:
        """Return λ · (w̃ − w), given w̃ − w."""
        return self.rho / (1 + self.rho) * difference

    def brief(self, model: np.ndarray, own: np.ndarray, learning_rate: float) -> Brief:
        anchor = own + self._pull_to_global(model - own)
        return Brief(start=own, anchor=anchor, pull=self.alpha, pace=1 / (1 + self.alpha * learning_rate))

    def fuse(self, updates: Updates) -> np.ndarray:
        return updates.mean()


@dataclass(frozen=True)
class FedGeoMedPlus(FedAvgPlus):
    def _pull_to_global(self, difference: np.ndarray) -> np.ndarray:
        return self.rho / max(self.rho, float(np.linalg.norm(difference))) * difference

    def fuse(self, updates: Updates) -> np.ndarray:
        """Return the geometric median, by Weiszfeld's iteration."""
        finite = np.isfinite(updates.vectors).all(axis=1)
        if not finite.any():
            return updates.mean()
        vectors = updates.vectors[finite].astype(float)
        weights = np.zeros(len(updates))
        centre = np.median(vectors, axis=0)
        for _ in range(_WEISZFELD_STEPS):
            distances = np.linalg.norm(vectors - centre, axis=1)
            scale = max(float(np.median(distances)), 1e-30)
            weights[finite] = 1 / np.maximum(distances, 1e-4 * scale)
            before = centre
            centre = np.einsum("c,cp->p", weights[finite] / weights.sum(), vectors)
            if np.linalg.norm(centre - before) < 1e-5 * scale:
                break
        return updates.mean(weights)


@dataclass(frozen=True)
class FedCoMedPlus(FedAvgPlus):
    def _pull_to_global(self, difference: np.ndarray) -> np.ndarray:
        return difference.clip(-self.rho, self.rho)

    def fuse(self, updates: Updates) -> np.ndarray:
        return Median().fuse(updates)
