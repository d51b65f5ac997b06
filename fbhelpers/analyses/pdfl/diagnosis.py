"""`fb.diagnose`: what each client will gain and give, before any training."""

import os
import warnings
from functools import cache
from itertools import compress
from typing import TypeAlias

import numpy as np
import pandas as pd

from fbhelpers.analyses.pdfl.examples import Examples, shared_measures, shipped_examples
from fbhelpers.analyses.pdfl.imbalance import checked_counts
from fbhelpers.analyses.pdfl.moment_measures import from_moments
from fbhelpers.analyses.pdfl.own_measures import checked_curves, learning_curves
from fbhelpers.analyses.pdfl.predictor import BenefitModel, thread_pools
from fbhelpers.analyses.pdfl.setting import DELTA, NOISES, Setting
from fbhelpers.analyses.pdfl.stand_ins import from_stand_ins
from fbhelpers.data.federation import TRAIN, Federation
from fbhelpers.errors import DataWarning, InputError, listing, one_of
from fbhelpers.experiments.store import Store
from fbhelpers.privacy.accounting import check_delta, check_epsilon
from fbhelpers.training.named_recipes import NAMES, recipe_name

Cohorts: TypeAlias = pd.DataFrame | str | os.PathLike[str] | None
NO_ROWS = "no rows"
# The measures whose range is checked: what is said of a client below the range, and of one above it.
_RANGES = {
    "rows": ("fewer rows", "more rows"),
    "QI": ("a smaller share of the rows", "a larger share of the rows"),
    "LDI": (None, "a more unusual mix of classes"),
    "feature_shift": (None, "more unusual features"),
    "joined_auc": ("labels more at odds with the others'", None),
    "clients": ("fewer clients", "more clients"),
    "classes": ("fewer classes", "more classes"),
    "pooled_top_share": (None, "a more dominant class"),
    "pooled_rows": ("a smaller federation", "a larger federation"),
    "noise_level": (None, "more noise"),
}
_CONTRIBUTION = ["p_contribution", "contribution", "contribution_low", "contribution_high"]


@cache
def _shipped_predictor(choice: str) -> BenefitModel:
    return BenefitModel.fit(shipped_examples(wide=True), choice, Store())


def _unfamiliar(measures: pd.DataFrame, seen: pd.DataFrame) -> list[str]:
    """Describe, for each client, how it lies outside the range that the predictor learned from."""
    measures, seen = (frame.assign(pooled_rows=frame["rows"] - np.log(frame["QI"])) for frame in (measures, seen))
    flags: dict[str, pd.Series] = {}
    for name, (below, above) in _RANGES.items():
        if name in measures and name in seen:
            if below:
                flags[below] = measures[name] < seen[name].min() - 1e-9
            if above:
                flags[above] = measures[name] > seen[name].max() + 1e-9
    return [", ".join(compress(flags, row)) for row in zip(*flags.values(), strict=True)]


def _settings(
    source: object, epsilon: object, delta: object, noise: str | None, recipe: str
) -> tuple[Setting, Setting]:
    """Return the setting in which `fb.valuate` would train, and that in which `fb.compare` would."""
    if isinstance(source, Federation):
        recipe = recipe_name(recipe, source.table)
    recipe = one_of("recipe", recipe, NAMES).replace("auto", "tuned")
    valued = Setting(recipe, check_epsilon(epsilon), one_of("noise", noise or "local", NOISES), check_delta(delta))
    shared = "shared" if valued.epsilon and not noise else valued.noise
    return valued, valued._replace(recipe="tuned", noise=shared)


def predict_clients(
    source: Federation | pd.DataFrame,
    cohorts: Cohorts = None,
    *,
    epsilon: float | None = None,
    delta: float = DELTA,
    noise: str | None = None,
    recipe: str = "auto",
    curves: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """`diagnose` without the warning, for callers that show the column `unfamiliar` themselves."""
    counts = source.counts() if isinstance(source, Federation) else checked_counts(source)
    valued, compared = _settings(source, epsilon, delta, noise, recipe)
    holders = np.flatnonzero(counts.any(axis=1)).tolist()
    if len(holders) < 2:
        raise InputError("Only one client has rows, so there is no federation to gain from or give to. That takes two.")
    if counts.any(axis=0).sum() < 2:
        raise InputError("All rows are of one class, so there is nothing to learn. Check the counts.")
    examples = shipped_examples(wide=True) if cohorts is None else Examples.of(cohorts)
    if not examples.wide and (valued.epsilon or curves is not None):
        raise InputError("These cohorts are the poster's, which know no ε and no curves. Use fb.cohorts(wide=True).")
    choice = "counts" if curves is None else "curves"
    shards = None
    if isinstance(source, Federation):
        source.table.require_regression_fits("A diagnosis")
        choice = "all"
        shards = [source.rows(TRAIN, client) for client in holders]
        if curves is None:
            curves = learning_curves(source)
    if curves is not None:
        curves = checked_curves(curves, counts.index[holders])
    predictor = _shipped_predictor(choice) if cohorts is None else BenefitModel.fit(examples, choice)
    with thread_pools().limit(limits=1):
        moments = from_moments(shards, counts.shape[1]) if shards else None

    @cache
    def predicted(setting: Setting) -> pd.DataFrame:
        measures = pd.DataFrame(shared_measures(counts.to_numpy()[holders], setting, curves))
        if shards:
            with thread_pools().limit(limits=1):
                stand_ins = from_stand_ins(shards, counts.shape[1], setting, range(len(shards)))
            measures = measures.join([moments, stand_ins])
        return predictor.predict(measures).assign(unfamiliar=_unfamiliar(measures, examples.measures))

    frame = predicted(valued)
    if examples.wide:  # the gain's columns come last, since programs may count on the others' places
        gains = predicted(compared).filter(like="gain")
        frame = frame.drop(columns=gains.columns).join(gains)
    frame = frame.set_axis(holders).reindex(range(len(counts))).set_axis(counts.index)
    return frame.fillna({"unfamiliar": NO_ROWS} | dict.fromkeys(_CONTRIBUTION, 0.0))


def diagnose(
    source: Federation | pd.DataFrame,
    *,
    epsilon: float | None = None,
    delta: float = DELTA,
    noise: str | None = None,
    recipe: str = "auto",
    curves: pd.DataFrame | None = None,
    cohorts: Cohorts = None,
) -> pd.DataFrame:
    """Predict what each client would gain and give, and train nothing.

    - `gain` is what `fb.compare` would measure: the AUC of the personalised model minus that of the client's own best.
    - `benefit` and `contribution` are what `fb.valuate` would measure, in weighted F1.

    Each has its median, `p_` the chance that it is above 0, and `_low` and `_high`, a 90% interval. The chance is above
    ½ exactly if the median is above 0. `unfamiliar` says how a client lies outside all those that the predictor learned
    from, and is empty if it does not. A client without rows contributes 0, and one with a single class has no gain.

    Args:
        source: A federation, or class counts with a row per client and a column per class. A federation also gives
            measures of the clients' features, which make the predictions better.
        epsilon, delta: The budget for a row, as for `fb.train`.
        noise: "local" or "shared". By default, as those functions have it: shared for the gain, and else local.
        recipe: "tuned" or "thesis", for benefit and contribution. "auto" is "thesis" for a table without clients of
            its own. The gain is always the tuned recipe's.
        curves: To go with counts: what each site got from `fb.learning_curves`, with a row per client.
        cohorts: What to learn from: the result of `fb.cohorts` or its CSV file. By default, the shipped wide cohorts of
            eleven datasets; the first call takes some seconds to learn from them. The poster's cohorts give no gain.

    Warns:
        UserWarning: if any client is unfamiliar.
    """
    frame = predict_clients(source, cohorts, epsilon=epsilon, delta=delta, noise=noise, recipe=recipe, curves=curves)
    outside = frame.loc[frame["unfamiliar"] != "", "unfamiliar"]
    if len(outside):
        ways = ", ".join(outside.str.split(", ").explode().unique())
        warnings.warn(
            f"Clients {listing(outside.index)} lie outside the cohorts that the predictor has seen ({ways}), so do not "
            "go by their predictions. fb.compare and fb.valuate measure instead.",
            DataWarning,
            stacklevel=2,
        )
    return frame
