"""Recipes by name. `tuned` follows from the budget and from the table's shape, and looks at no row."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from fbhelpers.data.table import Table
from fbhelpers.errors import one_of, unknown
from fbhelpers.privacy.accounting import gaussian_budget
from fbhelpers.training.recipe import SETTINGS, Recipe, fitting_batch_size

NAMES = ("thesis", "tuned")
TRAINING_SHARE = 0.8 * 0.8  # what the test and validation splits leave
_LONGEST_STEP = 6.0  # in clipped gradients, with momentum counted in; longer ones oscillate
# Weights scale most gradients down, and leave the noise as it is. By whether classes, and groups, are weighted.
_WEAKENED = {(False, False): 1, (True, False): 2, (False, True): 3, (True, True): 4}


@dataclass(frozen=True)
class Situation:
    """What a recipe may adapt to."""

    table: Table
    clients: int
    epsilon: float | None
    delta: float

    @property
    def rows(self) -> float:
        return TRAINING_SHARE * len(self.table)


def tuned(situation: Situation, overrides: Mapping[str, Any]) -> Recipe:
    """Large batches, centred inputs, momentum, and the mean of the later models, with the rest set by the noise.

    `noise` is the deviation, in clips, of one coordinate of the whole run's mean gradient: the DP noise, with a little
    for the draw of the rows. A run that travels a `path` of so many clipped gradients leaves path × noise on each
    weight, so the path is as long as that allows. The constants were chosen on validation rows.
    """
    given = Recipe(**overrides)
    table = situation.table
    rows = situation.rows

    def choose(name: str, value: Any) -> Any:
        return getattr(given, name) if name in overrides else value

    noise = 0.03 / math.sqrt(rows)
    by_client = situation.epsilon is not None and given.unit == "client"
    if situation.epsilon is not None and by_client:
        noise = math.hypot(noise, 1 / (gaussian_budget(situation.epsilon, situation.delta) * situation.clients))
    elif situation.epsilon is not None:
        budget = gaussian_budget(situation.epsilon, situation.delta) * math.sqrt(given.participation)
        weakened = _WEAKENED[given.class_weights, given.group_weights]
        noise = math.hypot(noise, weakened * math.sqrt(situation.clients) / (budget * rows))
    rounds = choose("rounds", 100)
    clip = choose("clip", round(min(max(1e-3 / noise, 0.3), 3.0), 2))
    hidden = choose("hidden", (64,) if noise * math.sqrt(table.n_features) < 0.0075 else ())
    linear = not hidden and given.model == "dense"
    path = (0.7 if linear else 0.3) / noise
    rows_each = rows / situation.clients
    batches = min(round(path / (_LONGEST_STEP * rounds * given.epochs)), 10, int(rows_each / 100))
    batch_size = choose("batch_size", math.ceil(1.02 * rows_each / batches) if batches > 1 else None)
    steps = rounds * given.epochs * math.ceil(rows_each / (batch_size or rows_each))
    momentum = choose("momentum", round(max(0.0, min(0.7 if linear else 0.9, 1 - 10 / rounds)), 2))
    rate = min(path / steps, _LONGEST_STEP) * (1 - momentum) / (clip if situation.epsilon else max(clip, 2.0))
    chosen = {"rounds": rounds, "clip": clip, "hidden": hidden, "batch_size": batch_size, "momentum": momentum}
    rest = {"learning_rate": float(f"{rate:.2g}"), "average": 0.5 if linear else 0.3, "centre": True}
    if by_client:  # a client's mean gradient is clipped as a row's would be
        rest["update_clip"] = float(f"{choose('learning_rate', rate) * clip * steps / rounds:.2g}")
    return Recipe(**{**chosen, **rest, **overrides})


def resolve_recipe(recipe: str | Recipe, overrides: Mapping[str, Any], situation: Situation) -> Recipe:
    for name in overrides:
        if name not in SETTINGS:
            raise unknown("setting", name, [*SETTINGS, "epsilon", "delta", "seed"])
    given = dict(overrides)
    fit_batches = isinstance(given.get("batch_size"), str) and given["batch_size"] == "auto"
    if fit_batches:
        del given["batch_size"]
    if isinstance(recipe, Recipe):
        settled = replace(recipe, **given)
    elif one_of("recipe", recipe, NAMES) == "tuned":
        return tuned(situation, given)
    else:
        settled = Recipe(**given)
    if fit_batches:
        return replace(settled, batch_size=fitting_batch_size(settled, situation.rows / situation.clients))
    return settled
