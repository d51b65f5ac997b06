"""Verdicts on joining, for each party and for the average one. They go by the personalised model's gains."""

from collections.abc import Sequence
from itertools import takewhile

import numpy as np
import pandas as pd
from scipy.stats import binom

from fbhelpers.analyses.compare.comparison import ARMS, FEDERATED, PERSONALISED, Comparison
from fbhelpers.data.federation import Client
from fbhelpers.data.table import TINY
from fbhelpers.metrics.confusion import SMALL
from fbhelpers.metrics.intervals import ALPHA
from fbhelpers.metrics.measures import measure

JOIN = "join"
STAY = "stay alone"
OPEN = "too few rows to tell"
WORTHWHILE = 0.01  # of AUC
MOST_LISTED = 14  # parties with a line each; more go by size
_SIZES = (0, SMALL, 100, 300, 1000, 3000, np.inf)


def shown_parties(comparison: Comparison) -> list[Client]:
    """Largest first, less those whose scores would show the outcomes of under five people."""
    rows = comparison.rows.sort_values(ascending=False, kind="stable")
    hides_others = rows.index.isin(comparison.folds.whole.withheld) & (rows < SMALL)
    return list(rows.index[(rows >= TINY) & ~hides_others])


def own_measure(comparison: Comparison, own: str, epsilon: float) -> pd.DataFrame | None:
    """The user's measure, with a row per shown party and a column per arm. None for a built-in one."""
    if not measure(own).own:
        return None
    rows = comparison.measured(own)
    rows = rows[(rows["epsilon"] == epsilon) | ~rows["arm"].isin([FEDERATED, PERSONALISED])]
    arms = rows.pivot(index="client", columns="arm", values="value")
    return arms.loc[shown_parties(comparison), list(ARMS)].rename_axis(index="party", columns=None)


def typical_parties(comparison: Comparison) -> list[Client]:
    """Those that the average party is made of. A few rows each would add much noise, and little else."""
    scored = comparison.scores.query("metric == 'auc' and arm == 'alone'").dropna(subset="value")["client"]
    shown = pd.Index(shown_parties(comparison)).intersection(scored, sort=False)
    counts = comparison.folds.whole.counts().loc[shown]
    large = shown[(comparison.rows[shown] >= SMALL) & (counts.sum(axis=1) - counts.max(axis=1) >= TINY)]
    return list(large if len(large) > 1 else shown)


def verdicts(scores: pd.DataFrame, by: str | None = None) -> pd.DataFrame:
    """A row for each ε and value of `by`: each arm's AUC, the personalised gain as an estimate, and a `verdict`.

    The gain is in AUC, and in Brier score in the columns `brier`, `brier_low` and `brier_high`. A party should join if
    AUC rises and either gain is clear: on few rows the Brier score is much the steadier. It should stay alone if a
    worthwhile gain in AUC is ruled out; or if the federated model is clearly worse than its own, and personalising does
    no more than undo that.
    """
    keys = [by, "epsilon"] if by else ["epsilon"]
    found = {name: rows.set_index(keys) for name, rows in scores.groupby(["metric", "arm"], sort=False)}
    gains = ["gain", "gain_low", "gain_high"]
    gain = found["auc", PERSONALISED][["n", *gains]].set_axis(["n", "value", "low", "high"], axis=1)
    gain[["brier", "brier_low", "brier_high"]] = found["brier", PERSONALISED][gains]
    clear = (gain["value"] > 0) & ((gain["low"] > 0) | (gain["brier_low"] > 0))
    misfit = (found["auc", FEDERATED]["gain_high"] < 0) & (gain["value"] < WORTHWHILE)
    verdict = np.select([gain["high"] < WORTHWHILE, clear, misfit], [STAY, JOIN, STAY], OPEN)
    aucs = {arm: found["auc", arm]["value"] for arm in ARMS if ("auc", arm) in found}
    return gain.assign(**aucs, verdict=verdict).reset_index()


def pays_from(judged: pd.DataFrame) -> float:
    """The smallest ε from which on the verdict is always to join, or NaN. So trying several ε adds no false gains."""
    downward = judged.sort_values("epsilon", ascending=False).itertuples()
    return min((row.epsilon for row in takewhile(lambda row: row.verdict == JOIN, downward)), default=np.nan)


def at_epsilon(judged: pd.DataFrame, by: str, epsilon: float) -> pd.DataFrame:
    """From `verdicts`: the rows of one ε, indexed by `by`, with the ε that joining `pays_from`."""
    smallest = {name: pays_from(rows) for name, rows in judged.groupby(by, sort=False)}
    return judged[judged["epsilon"] == epsilon].set_index(by).assign(pays_from=pd.Series(smallest, dtype=float))


def by_party(comparison: Comparison, epsilon: float) -> pd.DataFrame:
    """`at_epsilon` for every party, largest first. One that is not shown has its size, and no score."""
    shown = shown_parties(comparison)
    judged = at_epsilon(verdicts(comparison.scores, "client"), "client", epsilon).loc[shown]
    rows = comparison.rows.sort_values(ascending=False, kind="stable")
    everyone = judged.reindex(rows.index).assign(n=rows, epsilon=epsilon)
    return everyone.fillna({"verdict": OPEN}).rename_axis("party")


def by_size(comparison: Comparison, epsilon: float) -> pd.DataFrame:
    """`at_epsilon` for the average party of each band of sizes, with the number of `parties` that have an AUC."""
    parties = by_party(comparison, epsilon).dropna(subset="alone")
    bands = []
    for _, own in parties.groupby(pd.cut(parties["n"], _SIZES, right=False), sort=False, observed=True):
        sizes = " to ".join(dict.fromkeys(f"{size:,}" for size in (own["n"].min(), own["n"].max())))
        bands.append(verdicts(comparison.mean(own.index, ["auc", "brier"])).assign(rows=sizes, parties=len(own)))
    return at_epsilon(pd.concat(bands), "rows", epsilon)


def overall_verdict(average: pd.Series, parties: Sequence[str]) -> str:
    """The average party's; but to join if more parties should than chance explains, and to stay if all should."""
    joining = sum(verdict == JOIN for verdict in parties)
    if binom.sf(joining - 1, len(parties), ALPHA) < ALPHA:
        return JOIN
    return STAY if set(parties) == {STAY} else str(average["verdict"])
