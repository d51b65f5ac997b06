"""Which method to recommend, and adding seeds for as long as that is open."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from fbhelpers.chapters.sampling.scoring import CHOOSING, NOTHING, THRESHOLD, VOIDS, method_scores, with_threshold
from fbhelpers.data.resampling import METHODS
from fbhelpers.experiments.runs import Runs
from fbhelpers.experiments.sweep import run_cells
from fbhelpers.experiments.workers import Workers
from fbhelpers.metrics.intervals import ALPHA
from fbhelpers.metrics.measures import ACCURACY, BALANCED, MACRO_F1
from fbhelpers.metrics.seeds import over_seeds, paired_with, with_sides

WORTHWHILE = 0.005  # a smaller gain in macro F1 is not worth changing the data for
_SETTING = ["scenario", "epsilon"]


def planned_looks(seeds: int, most: int) -> list[int]:
    """The numbers of seeds at which the methods are judged: those given, doubled until there are `most`."""
    return [seeds] if seeds < 2 or seeds >= most else [seeds, *planned_looks(min(2 * seeds, most), most)]


def _allowed(frame: pd.DataFrame) -> pd.Series:
    return np.isinf(frame["epsilon"]) | ~(frame["comparison"].isin(METHODS) | frame["comparison"].str.endswith(VOIDS))


def effects(scores: pd.DataFrame, looks: Sequence[int] = ()) -> pd.DataFrame:
    """Each method's difference from doing nothing, with intervals that hold jointly over the methods.

    `scores` are from `method_scores`, and the method is the result's `comparison`. On the validation rows, only the
    methods that can be recommended are compared. There the intervals also hold over all `looks`, which share the 5% in
    proportion to their seeds.
    """
    paired = paired_with(scores, "method", NOTHING)
    paired = paired.rename(columns={"method": "comparison", "paired_variance": "row_variance"})
    same = [*_SETTING, "measure"]
    paired = paired[_allowed(paired) | (paired["measure"] != CHOOSING)]
    paired = paired.iloc[paired.groupby(same, sort=False).ngroup().argsort(kind="stable")]
    each = paired.groupby([*same, "comparison"], sort=False)["value"].agg(["size", "sem"]).reset_index()
    shares = (each["size"] / sum(looks)).where(each["measure"] == CHOOSING, 1) if looks else 1
    alphas = ALPHA * shares / each.groupby(same)["comparison"].transform("size")
    return with_sides(over_seeds(paired, [*same, "comparison"], alphas.to_numpy())).assign(seed_error=each["sem"])


def _standing(differences: pd.DataFrame) -> pd.DataFrame:
    """The rows to choose by. A method is `open` unless it is `proven`, ruled out, or behind a proven one."""
    rows = differences[differences["measure"] == CHOOSING]
    proven = (rows["side"] > 0) & (rows["value"] >= WORTHWHILE)
    best = rows["value"].where(proven).groupby([rows[name] for name in _SETTING]).transform("max").fillna(-np.inf)
    return rows.assign(proven=proven, open=~proven & ~(rows["high"] < WORTHWHILE) & (rows["value"] > best))


def with_more_seeds(runs: Runs, looks: Sequence[int], **workers: Any) -> pd.DataFrame:
    """The runs' `method_scores`, and at each further look those of new seeds for the methods that are still open.

    One that is a standard error short of a worthwhile gain gets no more. Giving up can only lower the error rate.
    """
    scores = method_scores(runs)
    first = runs.keys.drop_duplicates([*_SETTING, "method"])
    start = runs.keys["seed"].max() + 1 - looks[0]
    for before, after in pairwise(looks):
        standing = _standing(effects(scores, looks)).rename(columns={"comparison": "method"})
        hopeful = (standing["seeds"] == before) & (standing["value"] + standing["seed_error"] >= WORTHWHILE)
        still = standing[standing["open"] & hopeful]
        if still.empty:
            break
        wanted = pd.concat([still, still.assign(method=NOTHING)])[[*_SETTING, "method"]].drop_duplicates()
        trained = first.reset_index().merge(wanted[wanted["method"] != THRESHOLD])
        seeds = range(start + before, start + after)
        cells = [replace(runs.cells[at], seed=seed) for at in trained["index"] for seed in seeds]
        more = run_cells(runs.table, cells, Workers(**workers))
        more = with_threshold(more.labelled(method=trained["method"].repeat(len(seeds)).tolist()))
        scores = pd.concat([scores, method_scores(more).merge(wanted)], ignore_index=True)
    return scores


def recommend(differences: pd.DataFrame) -> pd.DataFrame:
    """Per scenario and ε: the `method` with the largest proven gain on the validation rows, or none.

    Without one, `candidate` is the open method with the largest mean gain, if that would be worthwhile. `open` says
    whether any method is, and `seeds` is the most that one had. The other columns are the candidate's effects on the
    test rows. Under DP no resampling is considered, since that voids the guarantee,
    and no rule that does.
    """
    rows = []
    for (scenario, epsilon), each in differences.groupby(_SETTING, sort=False):
        standing = _standing(each)
        best = standing[standing["value"] >= WORTHWHILE].sort_values(["proven", "value"]).tail(1)
        candidate = best["comparison"].item() if len(best) else NOTHING
        changes = each[each["comparison"] == candidate].set_index("measure")["value"]
        rows.append(
            {
                **{"scenario": scenario, "epsilon": epsilon, "method": candidate if best["proven"].any() else NOTHING},
                **{"candidate": candidate, "open": standing["open"].any(), "seeds": standing["seeds"].max()},
                **changes.reindex([MACRO_F1, BALANCED, ACCURACY]),
            }
        )
    return pd.DataFrame(rows)
