"""A loss-based membership test: can a row's loss tell training rows from test rows?"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import logsumexp
from scipy.stats import rankdata

from fbhelpers.data.federation import TEST, TRAIN, Federation
from fbhelpers.data.rows import Rows
from fbhelpers.data.table import Table
from fbhelpers.errors import InputError
from fbhelpers.experiments.grid import FederationCache
from fbhelpers.experiments.runs import Runs
from fbhelpers.metrics.composition import shown_groups
from fbhelpers.metrics.intervals import ratio
from fbhelpers.training.recipe import Recipe
from fbhelpers.training.simulation import engine_for

EVERYONE = "everyone"
SMALL_ONES = "the small ones"
LARGE_ONES = "the large ones"
_MOST_CONTROLS = 4


def row_losses(federation: Federation, recipe: Recipe, weights: np.ndarray, seed: int) -> np.ndarray:
    """Compute the model's cross-entropy on every row of the table. The run's `seed` restores any frozen layers."""
    table = federation.table
    engine = engine_for(recipe, federation, seed)
    rows = Rows(federation.encoder.transform(table.frame), table.classes.codes.copy(), table.groups.codes)
    logits = engine.logits(weights, engine.hold(rows)).astype(float)
    return logsumexp(logits, axis=1) - logits[np.arange(len(logits)), rows.targets]


def _wins(losses: np.ndarray, part: np.ndarray, strata: Sequence[np.ndarray]) -> np.ndarray:
    """Compare the losses of test rows and training rows within each stratum.

    The first row of the result is the sum, over a stratum's test rows, of the share of its training rows that have a
    lower loss. The second row is its number of test rows.
    """
    counts = np.zeros((2, len(strata)))
    for stratum, rows in enumerate(strata):
        members = losses[rows[part[rows] == TRAIN]]
        others = losses[rows[part[rows] == TEST]]
        if len(members):
            ranks = rankdata(np.concatenate([others, members]))[: len(others)]
            mann_whitney_u = ranks.sum() - len(others) * (len(others) + 1) / 2
            counts[:, stratum] = mann_whitney_u / len(members), len(others)
    return counts


def exposure(table: Table, part: np.ndarray, losses: np.ndarray, controls: Sequence[np.ndarray] = ()) -> pd.DataFrame:
    """Score the attack for each group, or each class if there are none, and for the small and large ones pooled.

    The columns are `scope`, `name`, `value` and `n`, which counts the test rows.

    The value is the chance that a training row has a lower loss than a test row of its own group and class; otherwise
    an easier group or class would pass for a leak. A split can also put harder rows in the test set by luck. The
    `controls` are the losses of models from other splits, which know nothing of this one, so what they score above
    0.5 is that luck, and is taken off.
    """
    classes = len(table.classes.names)
    strata = pd.Series(part).groupby(table.groups.pooled.codes * classes + table.classes.codes).indices
    wins, rows = _wins(losses, part, list(strata.values()))
    if controls:
        wins += rows / 2 - np.mean([_wins(control, part, list(strata.values()))[0] for control in controls], axis=0)
    group, label = np.divmod(list(strata), classes)
    labels = table.groups_or_classes
    codes = group if table.reports_groups else label
    small = labels.small[codes]
    names = shown_groups(table) or labels.names
    masks = {("pooled", EVERYONE): small | ~small, ("pooled", SMALL_ONES): small, ("pooled", LARGE_ONES): ~small}
    masks |= {("each", name): codes == labels.names.index(name) for name in names}
    records = []
    for (scope, name), mask in masks.items():
        test_rows = rows @ mask
        records.append((scope, name, float(ratio(wins @ mask, test_rows)), int(test_rows)))
    return pd.DataFrame(records, columns=["scope", "name", "value", "n"])


def membership_test(runs: Runs) -> pd.DataFrame:
    """Attack each run's model by guessing that the rows with a low loss were trained on, and return the attack's AUC.

    The AUC is the chance that a training row has a lower loss than a test row of the same group and class, so 0.5 means
    no leak. Runs that differ only in their seed are each other's controls: what up to four of them score above 0.5 on
    this run's split is luck, and is subtracted. Runs that diverged are left out.

    The result is like that of `fb.per_run`. In the `scope` "pooled", `name` is "everyone", "the small ones" (groups
    with less than an even share of the rows) or "the large ones". In the scope "each", it is a group, with tiny groups
    pooled. Without groups, the classes take their place. `n` counts the test rows.

    Args:
        runs: The result of `fb.sweep` with `details=True`.
    """
    if not isinstance(runs, Runs):
        raise InputError("Expected the result of fb.sweep with details=True.")
    keys = runs.keys.drop(runs.diverged.index)
    if keys.empty:
        raise InputError("Every run diverged, so there is no model to test. Lower learning_rate.")
    federate = FederationCache(runs.table)
    parts = {}
    losses = {}
    for run in keys.sort_values("seed", kind="stable").index:
        spec = runs.specs[run]
        parts[run] = federate(spec).part
        losses[run] = row_losses(federate(spec), spec.recipe, runs.outcomes[run].weights, spec.seed)
    frames = {}
    for _, alike in keys.groupby(list(keys.columns.drop("seed")), sort=False):
        for run in alike.index:
            controls = [losses[other] for other in alike.index.drop(run)[:_MOST_CONTROLS]]
            frames[run] = exposure(runs.table, parts[run], losses[run], controls)
    keys = keys.assign(guarantee=pd.Series(runs.guarantees))
    found = keys.join(pd.concat(frames).droplevel(1)).reset_index(drop=True)
    return found.assign(measure="AUC", value=found["value"].clip(0, 1))
