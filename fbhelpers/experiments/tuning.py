"""Choose among a sweep's runs, and work out what the search for the best would cost."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fbhelpers.data.table import Table
from fbhelpers.errors import InputError, brief, counted, finite
from fbhelpers.experiments.grid import RunSpec
from fbhelpers.metrics.confusion import headline
from fbhelpers.metrics.intervals import margins
from fbhelpers.privacy.accounting import Steps, epsilon_of_all
from fbhelpers.training.outcome import Outcome

_FEWEST_OTHER_ANSWERS = 0.05  # as a share of the rows outside the commonest class


def is_constant(counts: np.ndarray) -> np.ndarray:
    """Flag the runs that give nearly all rows one answer, from counts indexed [run, group, true class, answer].

    For a continuous target, flag those that do no better than one answer would.
    """
    if counts.shape[-2] == 1:
        return headline(counts)["r2"] <= 0
    _, classes, answers = margins(counts.sum(axis=1))
    rows = classes.sum(axis=1)
    return (rows > 0) & (rows - answers.max(axis=1) <= _FEWEST_OTHER_ANSWERS * (rows - classes.max(axis=1)))


def limits(at_least: object, at_most: object) -> Iterator[tuple[int, Any, float]]:
    """Yield each limit's side, which is 1 for a floor and −1 for a ceiling, its measure and its value."""
    for side, argument, given in ((1, "at_least", at_least), (-1, "at_most", at_most)):
        if not isinstance(given, Mapping | None):
            raise InputError(f'{argument} must be {{measure: value}}, such as {{"accuracy": 0.8}}, not {brief(given)}.')
        for name, value in (given or {}).items():
            yield side, name, finite(f"A value of {argument}", value)


def winners(
    merits: np.ndarray, accuracy: np.ndarray, faults: Mapping[str, np.ndarray], searches: list[pd.Series]
) -> list[int]:
    """Return the number of each search's best run without a fault. The more accurate one wins a tie."""
    runs = pd.DataFrame({"merit": merits, "accuracy": accuracy})
    runs["search"] = runs.groupby(searches, sort=False).ngroup()
    ranked = runs[~np.any(list(faults.values()), axis=0)].sort_values(["merit", "accuracy"], ascending=False)
    best = ranked.drop_duplicates("search").sort_values("search")
    is_lost = ~runs["search"].isin(best["search"])
    causes = "Each " + ", or ".join(cause for cause, flags in faults.items() if flags[is_lost].any())
    if best.empty:
        raise InputError(f"No run qualifies. {causes}. Widen the grid, relax the limits, or give allow_constant=True.")
    if is_lost.any():
        lost = pd.concat(searches, axis=1)[is_lost].drop_duplicates()
        warnings.warn(
            f"No run qualifies in {counted(len(lost), 'search', 'searches')}, which the result leaves out, so that its "
            f"means look better than they are. {causes}.\n{lost.to_string(index=False, max_rows=12)}",
            stacklevel=3,
        )
    return best.index.tolist()


def epsilon_of_search(table: Table, trained: Sequence[tuple[RunSpec, Outcome]]) -> float:
    """Compose each client's ledgers over these runs, and return the largest ε."""
    guarantees = {outcome.guarantee for _, outcome in trained}
    if guarantees & {"none", "void"}:
        return math.inf
    if len({(spec.federation_key(table), spec.delta, outcome.guarantee) for spec, outcome in trained}) > 1:
        raise InputError(
            "The ε of a search needs runs with the same clients, δ and unit. Leave the columns that change those out "
            "of over."
        )
    ledgers = pd.concat(outcome.privacy() for _, outcome in trained).query("steps > 0")
    by_client = ledgers[list(Steps._fields)].groupby("client")
    distinct = {tuple(Steps(*row) for row in rows.itertuples(index=False)) for _, rows in by_client}
    return max((epsilon_of_all(steps, trained[0][0].delta) for steps in distinct), default=0.0)
