"""Recipes by name. `tuned` is computed from the privacy budget and the table's shape, and reads no row."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from fbhelpers.data.federation import Federation
from fbhelpers.data.table import Table
from fbhelpers.errors import one_of, unknown
from fbhelpers.privacy.accounting import check_delta, check_epsilon, gaussian_budget
from fbhelpers.training.basis import numeric_columns
from fbhelpers.training.fusion.catalogue import resolve_fusion
from fbhelpers.training.fusion.heterogeneous import RatioLoss
from fbhelpers.training.recipe import SETTINGS, Recipe, fitting_batch_size
from fbhelpers.training.sharing import honest_clients

NAMES = ("thesis", "tuned", "auto")
TRAINING_SHARE = 0.8 * 0.8  # what the test and validation splits leave
_LONGEST_STEP = 6.0  # in clipped gradients, with momentum counted in; longer ones oscillate
# A hidden layer helps from this many rows on, if noise × √inputs is below this. The key is whether classes exceed two.
_HIDDEN_LAYER_LIMITS = {False: (20_000, 0.002), True: (2_000, 0.0075)}
_MOST_CUTS = 12
_MOST_RAMPS = 400  # over all numeric features
# A parameter file that gives all of these keeps its meaning, even if a later version of `tuned` chooses differently.
_FULL_SPECIFICATION = {"learning_rate", "momentum", "average", "centre", "clip", "hidden"}
# Row weights shrink most gradients but not the noise. The key is whether classes, and groups, are weighted.
_NOISE_FACTOR_OF_WEIGHTS = {(False, False): 1, (True, False): 2, (False, True): 3, (True, True): 4}


@dataclass(frozen=True)
class TrainingContext:
    """What a named recipe may depend on: the table's shape, the number of clients, and the privacy budget."""

    table: Table
    clients: int
    epsilon: float | None
    delta: float
    share: float = TRAINING_SHARE  # the share of the table's rows that are training rows

    @classmethod
    def of(cls, federation: Federation, epsilon: object, delta: object) -> "TrainingContext":
        """Describe a run on this federation, and check ε and δ."""
        share = TRAINING_SHARE * federation.scenario.dealt_share(federation.table)
        return cls(federation.table, len(federation.clients), check_epsilon(epsilon), check_delta(delta), share)

    @property
    def rows(self) -> float:
        return self.share * len(self.table)


def _gradient_noise(situation: TrainingContext, given: Recipe) -> float:
    """Return the standard deviation of one coordinate of the whole run's mean gradient, in units of the clip.

    It combines the sampling error of the rows with the noise of DP.
    """
    sampling_error = 0.03 / math.sqrt(situation.rows)
    if situation.epsilon is None:
        return sampling_error
    clients = situation.clients
    budget = gaussian_budget(situation.epsilon, situation.delta)
    if given.unit == "client":
        return math.hypot(sampling_error, 1 / (budget * clients))
    units = situation.rows
    if given.unit == "person":
        units = situation.share * (situation.table.people.max() + 1)
    honest = honest_clients(given.honest, clients) if given.noise == "shared" else 1
    factor = _NOISE_FACTOR_OF_WEIGHTS[given.evens_classes, given.group_weights]
    dp_noise = factor * math.sqrt(clients / honest / given.participation) / (budget * units)
    return math.hypot(sampling_error, dp_noise)


def _hidden_widths(situation: TrainingContext, noise: float) -> tuple[int, ...]:
    """Choose one hidden layer if there are enough rows and little enough noise, and else logistic regression."""
    table = situation.table
    least_rows, most_noise = _HIDDEN_LAYER_LIMITS[table.outputs > 2]
    if situation.rows >= least_rows and noise * math.sqrt(table.n_features) < most_noise:
        return (64,)
    return ()


def _path_length(noise: float, linear: bool, private: bool) -> float:
    """Return how far the weights should travel in the whole run, in clipped gradients.

    A path of length L leaves noise of L × `noise` on each weight, so the path is as long as that allows.
    """
    if not linear:
        return 0.3 / noise
    if private:
        return 0.7 / noise
    return 0.2 / noise  # without clipping, a linear model overfits sooner


def _cuts(table: Table, noise: float) -> int:
    """Give each numeric feature more bins as the noise falls."""
    numeric_features = max(len(numeric_columns(table.inputs)), 1)
    cuts = min(round(noise**-0.5 / 6), _MOST_CUTS, _MOST_RAMPS // numeric_features)
    return cuts if cuts > 1 else 0


def _stable_rate(table: Table, cuts: int) -> float:
    """Return a learning rate at which the squared error cannot diverge, even if all columns say the same.

    Unlike the cross-entropy's, its gradient grows without limit.
    """
    numbers = len(numeric_columns(table.inputs))
    variance_of_a_number = (cuts + 1) / 6 if cuts else 1.0
    return 1.5 / (1 + numbers * variance_of_a_number + (len(table.inputs) - numbers) / 4)


def _two_digits(value: float) -> float:
    return float(f"{value:.2g}")


def tuned(situation: TrainingContext, overrides: Mapping[str, Any]) -> Recipe:
    """Choose every setting that is not in `overrides` from the level of the noise.

    All clients take the same number of steps, on binned and centred inputs, and the server adds momentum, averaging and
    calibration. The constants were chosen on validation rows.
    """
    given = Recipe(**overrides)
    if overrides.keys() >= _FULL_SPECIFICATION:
        return Recipe(**{"rounds": 100, "batch_size": None, **overrides})

    def given_or(name: str, value: Any) -> Any:
        return getattr(given, name) if name in overrides else value

    noise = _gradient_noise(situation, given)
    private = situation.epsilon is not None
    client_level = private and given.unit == "client"
    dense = given.model == "dense"
    rounds = given_or("rounds", 100)
    clip = given_or("clip", round(min(max(1e-3 / noise, 0.3), 3.0), 2))
    hidden = given_or("hidden", _hidden_widths(situation, noise))
    linear = dense and not hidden
    cuts = given_or("cuts", _cuts(situation.table, noise) if dense and given_or("centre", True) else 0)
    path = _path_length(noise, linear, private)

    rows_per_client = situation.rows / situation.clients
    batches = min(round(path / (_LONGEST_STEP * rounds * given.epochs)), 10, int(rows_per_client / 100))
    batching: dict[str, Any] = {"batch_size": None, "batches": None}
    if batches > 1 and "batch_size" not in overrides:
        batching["batches"] = batches
    steps = rounds * given.epochs * Recipe(**{**batching, **overrides}).steps_per_epoch(rows_per_client)

    most_momentum = 0.7 if linear else 0.9
    momentum = given_or("momentum", round(max(0.0, min(most_momentum, 1 - 10 / rounds)), 2))
    gradient_norm = clip if private else max(clip, 2.0)
    learning_rate = min(path / steps, _LONGEST_STEP) * (1 - momentum) / gradient_norm

    if situation.table.continuous:
        learning_rate = min(learning_rate, _stable_rate(situation.table, cuts))

    # Calibration would undo class weights, and would let a faulty client past a robust rule.
    weights_classes = given.evens_classes or isinstance(resolve_fusion(given.fusion), RatioLoss)
    chosen = {
        **batching,
        "rounds": rounds,
        "clip": clip,
        "hidden": hidden,
        "momentum": momentum,
        "learning_rate": _two_digits(learning_rate),
        "average": 0.5 if linear else 0.3,
        "centre": True,
        "cuts": cuts,
        "calibrate": dense and given.needs_only_mean and not client_level and not weights_classes,
    }
    if client_level:  # a client's mean gradient is clipped as a row's would be
        chosen["update_clip"] = _two_digits(given_or("learning_rate", learning_rate) * clip * steps / rounds)
    return Recipe(**{**chosen, **overrides})


def recipe_name(recipe: str, table: Table) -> str:
    """Resolve "auto": to "tuned" for a table with its own clients, and to "thesis" if clients are simulated."""
    if one_of("recipe", recipe, NAMES) != "auto":
        return recipe
    return "tuned" if table.client else "thesis"


def resolve_recipe(recipe: str | Recipe, overrides: Mapping[str, Any], situation: TrainingContext) -> Recipe:
    """Return the recipe that a name or a `Recipe` stands for here, with the overrides applied and "auto" resolved."""
    for name in overrides:
        if name not in SETTINGS:
            raise unknown("setting", name, [*SETTINGS, "epsilon", "delta", "seed"])
    given = dict(overrides)
    if given.get("unit") == "auto":
        del given["unit"]
    if situation.table.person and getattr(recipe, "unit", "record") == "record":
        given.setdefault("unit", "person")
    fit_batches = isinstance(given.get("batch_size"), str) and given["batch_size"] == "auto"
    if fit_batches:
        del given["batch_size"]
    if isinstance(recipe, Recipe):
        resolved = replace(recipe, **given)
    elif recipe_name(recipe, situation.table) == "tuned":
        return tuned(situation, given)
    else:
        resolved = Recipe(**given)
    if fit_batches:
        return replace(resolved, batch_size=fitting_batch_size(resolved, situation.rows / situation.clients))
    return resolved
