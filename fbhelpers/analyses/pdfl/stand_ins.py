"""Closed-form ridge regressions that stand in for the trainings, with the noise that DP would add."""

from collections.abc import Iterable, Sequence
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import softmax

from fbhelpers.analyses.pdfl.least_squares import SCORES, FederatedRidge, RidgeFit, left_out, merits, with_intercept
from fbhelpers.analyses.pdfl.setting import Setting
from fbhelpers.data.rows import Rows
from fbhelpers.metrics.intervals import weighted_value
from fbhelpers.streams import stream

_MODELS = ("joined", "refitted", "joined_elsewhere", "refitted_elsewhere", "pooled")
STAND_INS = [f"{model}_{score}" for model, score in product(_MODELS, SCORES)]
STAND_INS += ["pooled_noise_cost", "gift_loss", "gift_f1", "gift_loss_per_weight", "gift_f1_per_weight"]
_DRAWS = 4
_OWN_ROWS = 2_000
_POOLED_ROWS = 6_000
_RESIDUAL = 0.5  # a row's usual error, which a clipped gradient has as its length
_SHARPNESS = 3


class _Federated(FederatedRidge):
    """The federated ridge, weighted, penalised and noised as training in this setting would be."""

    def __init__(self, inputs: np.ndarray, targets: np.ndarray, sizes: np.ndarray, setting: Setting) -> None:
        self.noise, self.noise_without = setting.deviations(sizes)
        # Stopping early acts as a ridge, and the tuned recipe stops the earlier the more noise there is.
        penalty = 0.005 if setting.recipe == "thesis" else 0.6 * np.hypot(self.noise, 0.1 / np.sqrt(len(inputs)))
        penalties = np.append(np.full(inputs.shape[1] - 1, penalty), 1e-6)
        super().__init__(inputs, targets, sizes, setting.pull(sizes), penalties)
        self.draws = _RESIDUAL * stream(0, "stand-in noise").standard_normal((_DRAWS, *self.fit.xy.shape))
        self.draws -= self.draws.mean(axis=2, keepdims=True)
        self.draws[:, -1] = 0
        if not self.noise:
            self.draws = self.draws[:1]

    def predicted(self, rows: np.ndarray, noised: bool = True) -> np.ndarray:
        """Predict each of these rows from all the others. The result is indexed [draw of the noise, row, class]."""
        inputs = self.inputs[rows]
        targets = self.targets[rows]
        white = inputs @ self.fit.inverse
        leverage = self.weights[rows] * (white * inputs).sum(axis=1)
        errors = (targets - white @ self.fit.xy) / (1 - leverage[:, None])
        return targets - errors + noised * self.noise * white @ self.draws

    def _loss(self, fit: RidgeFit, noise: float) -> float:
        """Return the squared error, plus what noise of this size is expected to add to it."""
        sensitivity = ((self.pooled_xx @ fit.inverse) * fit.inverse)[:, :-1].sum()
        return self.squared_error(fit) + (noise * _RESIDUAL) ** 2 * (fit.xy.shape[1] - 1) * sensitivity

    def _f1(self, fit: RidgeFit, noise: float, rows: np.ndarray) -> float:
        """Return the smoothed F1 of the linear discriminant, which follows the classes' shares as a network does."""
        shares = fit.xy[-1].clip(1e-9)
        centre = fit.xx[:-1, -1:]
        means = fit.xy[:-1] / shares
        within = np.linalg.inv((fit.xx + self.penalty)[:-1, :-1] - (means * shares) @ means.T)
        clean = within @ (means - centre)
        slopes = clean + noise * within @ self.draws[:, :-1] / np.maximum(shares, 0.5 / len(shares))
        offsets = np.log(shares) - (clean * (means + centre)).sum(axis=0) / 2
        logits = slopes.swapaxes(1, 2) @ self.inputs[rows, :-1].T + offsets[:, None]
        confusion = softmax(_SHARPNESS * logits, axis=1) @ self.targets[rows]
        return float(weighted_value(confusion.swapaxes(1, 2), "f1").mean())

    def worth(self, scored: np.ndarray, without: int | None = None) -> np.ndarray:
        """Return minus the loss, and F1 on the `scored` rows, with all clients or `without` one."""
        fit, noise = self.fit, self.noise
        if without is not None:
            fit, noise = self.fit_without(without), self.noise_without[without]
        return np.array([-self._loss(fit, noise), self._f1(fit, noise, scored)])


def _like(targets: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Sample positions in `others` systematically, to match the class mix of `targets`. Both are one-hot."""
    class_weights = targets.sum(axis=0) / np.maximum(others.sum(axis=0), 1)
    cumulative = (others @ class_weights + 1e-9).cumsum()
    return np.searchsorted(cumulative, (np.arange(_OWN_ROWS) + 0.5) / _OWN_ROWS * cumulative[-1])


def _gains(model: _Federated, tuned: _Federated, client_rows: np.ndarray, other_rows: np.ndarray) -> np.ndarray:
    """Measure what the federated model and the refitted tuned model gain over training alone.

    The gains are scored first on the client's rows, then on the other rows.
    """
    inputs = model.inputs[client_rows, :-1]
    other_inputs = model.inputs[other_rows, :-1]
    rows = np.append(client_rows, other_rows)
    targets = model.targets[rows]
    local = slice(len(client_rows))
    elsewhere = slice(len(client_rows), None)
    alone = left_out(inputs, targets[local], other_inputs)
    joined = model.predicted(rows)
    refitted = [draw + left_out(inputs, (targets - draw)[local], other_inputs) for draw in tuned.predicted(rows)[:2]]
    gains = []
    for part in (local, elsewhere):
        baseline = merits(alone[part], targets[part])
        for draws in (joined, refitted):
            gains.append(_mean_merits([draw[part] for draw in draws], targets[part]) - baseline)
    return np.ravel(gains)


def _mean_merits(draws: Iterable[np.ndarray], targets: np.ndarray) -> np.ndarray:
    return np.mean([merits(draw, targets) for draw in draws], axis=0)


def from_stand_ins(shards: Sequence[Rows], classes: int, setting: Setting, wanted: Sequence[int]) -> pd.DataFrame:
    """Compute `STAND_INS` for the `wanted` among two or more clients with rows. docs/analyses.md defines them."""
    sizes = np.array([len(rows.targets) for rows in shards])
    inputs = with_intercept(shards)
    targets = np.eye(classes)[np.concatenate([rows.targets for rows in shards])]
    model = _Federated(inputs, targets, sizes, setting)
    tuned = model
    if setting.recipe != "tuned":
        tuned = _Federated(inputs, targets, sizes, setting._replace(recipe="tuned"))
    order = stream(0, "stand-in rows").permutation(len(inputs))
    owner = np.repeat(range(len(sizes)), sizes)[order]
    sample = order[:_POOLED_ROWS]
    everyone = model.worth(sample)
    pooled = _mean_merits(model.predicted(sample), targets[sample])
    noise_cost = merits(model.predicted(sample, noised=False)[0], targets[sample])[0] - pooled[0]
    values = []
    for client in wanted:
        client_rows = order[owner == client][:_OWN_ROWS]
        others = order[owner != client][:_POOLED_ROWS]
        gains = _gains(model, tuned, client_rows, others[_like(targets[client_rows], targets[others])])
        gift = everyone - model.worth(sample, without=client)
        values.append([*gains, *pooled, noise_cost, *gift, *gift / model.pull[client]])
    return pd.DataFrame(values, wanted, STAND_INS)
