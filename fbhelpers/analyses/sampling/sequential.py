"""A sequential test of methods against doing nothing, which adds seeds for as long as the choice is open."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from fbhelpers.analyses.sampling.scoring import CRITERION, method_scores
from fbhelpers.analyses.sampling.threshold import MOVED, UNTOUCHED, move_threshold
from fbhelpers.experiments.runs import Runs
from fbhelpers.experiments.sweep import run_specs
from fbhelpers.experiments.workers import Workers
from fbhelpers.metrics.intervals import ALPHA
from fbhelpers.metrics.measures import ACCURACY, BALANCED, MACRO_F1
from fbhelpers.metrics.seeds import over_seeds, paired_with, with_sides

_SETTING = ["scenario", "epsilon"]
_CONTENDERS = 2  # the most methods of one setting that get further seeds


def planned_looks(seeds: int, most: int) -> list[int]:
    """Return the numbers of seeds at which the methods are judged: those given, doubled until there are `most`."""
    looks = [seeds]
    while 1 < looks[-1] < most:
        looks.append(min(2 * looks[-1], most))
    return looks


def effects(scores: pd.DataFrame, looks: Sequence[int]) -> pd.DataFrame:
    """Return each method's differences from doing nothing, with intervals that hold jointly over the methods.

    On the validation rows, a method whose ε is void is left out, since it cannot be recommended. There the intervals
    also hold over all `looks`, which share the 5% in proportion to their seeds.
    """
    family = [*_SETTING, "measure"]
    keys = [*family, "method"]
    paired = paired_with(scores, "method", UNTOUCHED).rename(columns={"paired_variance": "row_variance"})
    paired = paired[(paired["guarantee"] != "void") | (paired["measure"] != CRITERION)]
    paired = paired.iloc[paired.groupby(family, sort=False).ngroup().argsort(kind="stable")]
    tests = paired.groupby(keys, sort=False, as_index=False).agg(
        seeds=("value", "size"), seed_error=("value", "sem"), guarantee=("guarantee", "first")
    )
    share_of_look = (tests["seeds"] / sum(looks)).where(tests["measure"] == CRITERION, 1)
    alphas = ALPHA * share_of_look / tests.groupby(family)["method"].transform("size")
    return with_sides(over_seeds(paired, keys, alphas.to_numpy())).join(tests[["seed_error", "guarantee"]])


def _standing(changes: pd.DataFrame, least_gain: float) -> pd.DataFrame:
    """Return the rows to choose by. A method is `open` unless it is `proven`, ruled out, or behind a proven one."""
    rows = changes[changes["measure"] == CRITERION].dropna(subset="value")
    proven = (rows["side"] > 0) & (rows["value"] >= least_gain)
    ruled_out = rows["high"] < least_gain
    best_proven = rows["value"].where(proven, -np.inf).groupby([rows[name] for name in _SETTING]).transform("max")
    return rows.assign(proven=proven, open=~proven & ~ruled_out & (rows["value"] > best_proven))


def _scores_at(seeds: range, runs: Runs, methods: pd.DataFrame, workers: Workers) -> pd.DataFrame:
    """Repeat these methods, and the untouched runs of their settings, at new seeds, and return the scores."""
    keys = [*_SETTING, "method"]
    wanted = pd.concat([methods, methods.assign(method=UNTOUCHED)])[keys].drop_duplicates()
    trained = runs.keys.drop_duplicates(keys).reset_index().merge(wanted[wanted["method"] != MOVED])
    specs = [replace(runs.specs[run], seed=seed) for run in trained["index"] for seed in seeds]
    more = run_specs(runs.table, specs, workers).labelled(method=trained["method"].repeat(len(seeds)).tolist())
    if MOVED in set(wanted["method"]):
        more = move_threshold(more)
    return method_scores(more).merge(wanted)


def sequential_scores(runs: Runs, looks: Sequence[int], least_gain: float, workers: Workers) -> pd.DataFrame:
    """Return the runs' `method_scores`, and at each further look those of new seeds for the methods that are open.

    Only the two that lead get more, and none that is a standard error short of `least_gain`. Giving up can only lower
    the error rate.
    """
    scores = method_scores(runs)
    for seeds_so_far, seeds_next in pairwise(looks):
        standing = _standing(effects(scores, looks), least_gain)
        promising = standing["value"] + standing["seed_error"] >= least_gain
        going_on = standing[standing["open"] & promising & (standing["seeds"] == seeds_so_far)]
        going_on = going_on[going_on.groupby(_SETTING)["value"].rank("first", ascending=False) <= _CONTENDERS]
        if going_on.empty:
            break
        first = scores["seed"].max() + 1
        more = _scores_at(range(first, first + seeds_next - seeds_so_far), runs, going_on, workers)
        scores = pd.concat([scores, more], ignore_index=True)
    return scores


def recommend(changes: pd.DataFrame, least_gain: float) -> pd.DataFrame:
    """Return, from the `effects`, a row for each scenario and ε, as `MethodChoice.advice` describes it."""
    rows = []
    for (scenario, epsilon), setting in changes.groupby(_SETTING, sort=False):
        standing = _standing(setting, least_gain)
        row = {"scenario": scenario, "epsilon": epsilon, "method": UNTOUCHED, "candidate": UNTOUCHED}
        gaining = standing[standing["value"] >= least_gain].sort_values(["proven", "value"])
        if len(gaining):
            row["candidate"] = gaining["method"].iloc[-1]
        if gaining["proven"].any():
            row["method"] = row["candidate"]
        row |= {"open": standing["open"].any(), "eligible": len(standing), "seeds": setting["seeds"].max()}
        on_test_rows = setting[setting["method"] == row["candidate"]].set_index("measure")["value"]
        rows.append({**row, **on_test_rows.reindex([MACRO_F1, BALANCED, ACCURACY])})
    return pd.DataFrame(rows)
