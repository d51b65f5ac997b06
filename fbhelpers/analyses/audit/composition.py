"""`fb.composition`: what a server can tell of the mix of classes behind an update (Wang, Xu, Wang and Zhu, 2021)."""

import math
import warnings
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import nnls

from fbhelpers.data.federation import Federation, check_federation
from fbhelpers.errors import listing, whole
from fbhelpers.streams import resolve_seed
from fbhelpers.training.named_recipes import TrainingContext, resolve_recipe
from fbhelpers.training.recipe import Recipe
from fbhelpers.training.simulation import Progress, Training, reproducible

COMPOSITION_VERSION = 1  # part of a stored result's key
_TOGETHER = -1  # stands for all of a round's clients, in place of one client's position
_LATEST = 0.9  # of the way along an update
_SUM_WEIGHT = 100  # of the equation that the shares add up to 1, against all others


def mix_behind(gradient: np.ndarray, by_class: np.ndarray, known_length: bool = True) -> np.ndarray:
    """Find the mix of the classes' gradients that is nearest to this gradient. If none fits, the shares are equal."""
    columns = by_class.reshape(len(by_class), -1).T
    weight = known_length * _SUM_WEIGHT * np.linalg.norm(columns)
    shares = nnls(np.vstack([columns, np.full(len(by_class), weight)]), np.append(gradient, weight))[0]
    if not shares.any():
        return np.full(len(shares), 1 / len(shares))
    return shares / shares.sum()


def cosine(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return (left * right).sum(axis=-1) / np.linalg.norm(left, axis=-1) / np.linalg.norm(right, axis=-1)


def _estimates(training: Training, progress: Progress, clip: float, known: np.ndarray) -> dict[int, np.ndarray]:
    """Estimate the mix of classes for the round's clients together, and for each whose own update the server saw.

    The server has rows of the `known` classes. An update that is not finite gives no estimate.
    """
    updates = progress.server.updates
    if updates is None or not progress.present or progress.server.diverged:
        return {}
    rows = training.server_rows
    senders = [_TOGETHER] if updates.clients == (None,) else progress.present
    estimates = {}
    for sender, update, steps in zip(senders, updates.vectors, updates.steps, strict=True):
        # A client's first steps are its longest, so most of its gradients are taken near where its last step begins.
        late = updates.model + min(1 - 1 / steps, _LATEST) * update
        by_class = rows.gradients(late, clip)
        if np.isfinite(by_class).all():
            gradient = -update[rows.outputs] / (steps * updates.learning_rate)
            shares = np.zeros(len(known))
            shares[known] = mix_behind(gradient, by_class[known], known_length=progress.server.ledger is None)
            estimates[sender] = shares
    if _TOGETHER in estimates or not estimates:
        return estimates
    sizes = training.federation.sizes[list(estimates)]
    return {_TOGETHER: np.average(list(estimates.values()), axis=0, weights=sizes)} | estimates


def composition(
    federation: Federation,
    recipe: str | Recipe = "thesis",
    *,
    epsilon: float | None = None,
    delta: float = 1e-5,
    seed: int | None = 0,
    first: int | None = None,
    **overrides: Any,
) -> pd.DataFrame:
    """Train, and in every round estimate the mix of classes behind the updates, as a server could.

    The server sees how 32 rows of each class, taken from the validation rows, would move the output layer, and solves
    for the mix that gives the real update. That can warn of imbalance. It is also an attack: a record-level ε hides
    one row, and not a client's mix.

    The result has a row per `round`, `client` and class (`name`), with the `estimate`, the `actual` share, and the
    `cosine` between the two over all classes. `client` is missing for the round's clients together: the mean of their
    estimates by size, or under shared noise and client-level DP that from their sum, which is all the server sees.

    Args:
        federation, recipe, epsilon, delta, seed, **overrides: As for `fb.train`.
        first: Stop after so many rounds. They tell the most, and their noise is still that of the whole run.
    """
    check_federation(federation)
    table = federation.table
    table.require_few_classes("The class mix test")
    situation = TrainingContext.of(federation, epsilon, delta)
    recipe = resolve_recipe(recipe, overrides, situation)
    names = table.classes.names
    unseen = np.setdiff1d(range(len(names)), federation.validation_rows.targets).tolist()
    if 0 < len(unseen) < len(names):
        lacking = listing(names[code] for code in unseen)
        warnings.warn(f"No validation row is of {lacking}, so the server cannot tell its share.", stacklevel=2)
    known = np.isin(range(len(names)), unseen, invert=True)
    clip = recipe.clip if epsilon and recipe.unit != "client" else math.inf
    counts = federation.counts().to_numpy()
    records = []
    with reproducible(recipe):
        training = Training(federation, recipe, situation.epsilon, situation.delta, resolve_seed(seed))
        training.server_rows.gradients(training.engine.initial_weights)  # what it cannot do is refused before training
        if first is not None:
            first = whole("first", first, 1)
        for progress in islice(training.rounds(), first):
            for sender, estimate in _estimates(training, progress, clip, known).items():
                senders = progress.present if sender == _TOGETHER else [sender]
                actual = counts[senders].sum(axis=0)
                similarity = cosine(estimate, actual)
                for name, estimated_share, actual_share in zip(names, estimate, actual / actual.sum(), strict=True):
                    records.append((progress.number, sender, name, estimated_share, actual_share, similarity))
    if progress.server.diverged:
        warnings.warn(f"Training diverged in round {progress.number}. Lower learning_rate.", stacklevel=2)
    frame = pd.DataFrame(records, columns=["round", "client", "name", "estimate", "actual", "cosine"])
    return frame.assign(client=pd.array(list(federation.clients)).take(frame["client"].to_numpy(int), allow_fill=True))
