"""Accuracy against fairness against ε, and the recipe that meets a floor and a cap at the smallest ε."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from fbhelpers.data.options import fold
from fbhelpers.data.splitting import FIFTH
from fbhelpers.data.table import TINY, Labels, Table
from fbhelpers.errors import InputError, unknown
from fbhelpers.experiments.grid import Cell
from fbhelpers.experiments.runs import Runs
from fbhelpers.metrics.confusion import SMALL
from fbhelpers.metrics.derived import enough_of
from fbhelpers.metrics.measures import ACCURACY, CLASS_GAP, GROUP_GAP, MEASURES, OF_PROBABILITIES, Counts, measure
from fbhelpers.metrics.seeds import over_seeds

THESIS = "thesis recipe"
TUNED = "tuned"
REMEDIES: dict[str, dict[str, Any]] = {
    "class weights": {"class_weights": True},
    "group weights": {"group_weights": True},
    "class × group weights": {"class_weights": True, "group_weights": True},
    "Global-Adapt": {"clipping": "global-adapt"},
    "thresholds": {"thresholds": True},
}
CLASSES = "classes"
NO_THRESHOLDS = "no thresholds"
RECALL = MEASURES["true_positive_rate"].label
_NEARLY_ALL = 0.9
_FLOOR_BELOW_BEST = (0.001, 0.02)  # at least, and at most


@dataclass(frozen=True, eq=False)
class ComparedGroups:
    """Whose recall is compared: the values of one group column that have enough positive rows.

    `pools` is indexed [value, reported group], and is 1 where the group has the value. The group that the tiny ones
    are pooled with counts whole, if nearly all its rows have one value, or not at all. `fewest` is about how many
    positive test rows the value with the fewest has.
    """

    column: str
    names: tuple[str, ...]
    pools: np.ndarray
    fewest: int = SMALL

    @classmethod
    def of(cls, table: Table, column: str) -> "ComparedGroups":
        compared = Labels.of(table.frame[[column]])
        groups = table.groups.pooled
        rows = np.zeros((len(compared.names), len(groups.names)), int)
        np.add.at(rows, (compared.codes, groups.codes), 1)
        pools = (rows >= _NEARLY_ALL * groups.counts).astype(int)
        tested = FIFTH * pools @ np.bincount(groups.codes, table.classes.codes == table.positive_code)
        enough = enough_of(pd.Series(tested.round(6))).to_numpy()
        fewest = round(tested[enough].min()) if enough.any() else 0
        return cls(column, tuple(np.array(compared.names)[enough].tolist()), pools[enough], fewest)

    def between(self, counts: np.ndarray, positive: int) -> Counts:
        """Counts indexed [run, group, true class, predicted class], as those of the compared groups."""
        return Counts(np.einsum("vg,rgtp->rvtp", self.pools, counts), positive)


def choose_gap(table: Table, wanted: str | None) -> tuple[str, ComparedGroups | None]:
    """The measure to cap, and the groups of the group gap if the table supports one."""
    named = [name for name in table.group if fold(name) == fold(wanted)]
    if wanted not in (None, CLASSES) and not named:
        raise unknown("gap", wanted, [CLASSES, *table.group])
    candidates = (ComparedGroups.of(table, name) for name in named or table.group)
    compared = next((one for one in candidates if len(one.names) > 1), None)
    if named and compared is None:
        raise InputError(
            f"gap={wanted!r} needs two values of that column with {TINY / FIFTH:.0f} or more rows of "
            f"{table.positive!r} each. Use gap={CLASSES!r}, or merge its values into fewer."
        )
    return CLASS_GAP if wanted == CLASSES or compared is None else GROUP_GAP, compared


def measure_values(
    counts: np.ndarray, estimated: np.ndarray, positive: int, compared: ComparedGroups | None
) -> dict[str, np.ndarray]:
    """From counts indexed [run, group, true class, predicted class], and everyone's estimates of probabilities."""
    everyone = Counts(counts.sum(axis=1, keepdims=True), positive)
    found = {label: measure(label).estimators["overall"](everyone).value for label in (ACCURACY, CLASS_GAP)}
    found[RECALL] = measure(RECALL).estimators["group"](everyone).value[:, 0]
    if compared is not None:
        pooled = compared.between(counts, positive)
        found[GROUP_GAP] = MEASURES["equal_opportunity_gap"].estimators["overall"](pooled).value
    found = {label: found[label] for label in (ACCURACY, RECALL, CLASS_GAP, GROUP_GAP) if label in found}
    return found | {one.label: estimated[:, at, 0] for at, one in enumerate(OF_PROBABILITIES)}


def remedy_scores(runs: Runs, compared: ComparedGroups | None) -> pd.DataFrame:
    """A row per run, `part` (validation or test) and measure: accuracy, recall, the gaps, AUC and the like."""
    runs = runs.pool_tiny_groups()
    about = runs.keys.assign(guarantee=runs.guarantees)
    frames = []
    for part, at, counts in (("validation", 1, runs.validation_counts), ("test", 0, runs.counts)):
        estimated = np.stack([outcome.estimated[at, 0] for outcome in runs.outcomes])
        values = measure_values(counts, estimated, runs.table.positive_code, compared)
        frames.append(about.assign(part=part, n=counts.sum(axis=(1, 2, 3)), **values))
    return with_own_rows(pd.concat(frames).melt([*about, "part", "n"], var_name="measure"), runs.table, compared)


def with_own_rows(scores: pd.DataFrame, table: Table, compared: ComparedGroups | None) -> pd.DataFrame:
    """With `n` cut from all held-out rows to about those that each recall or gap rests on."""
    shares = table.classes.counts / len(table)
    rests_on = {RECALL: shares[table.positive_code], CLASS_GAP: shares.min()}
    if compared is not None:
        rests_on[GROUP_GAP] = compared.fewest / (FIFTH * len(table))
    return scores.assign(n=(scores["n"] * scores["measure"].map(rests_on).fillna(1)).round().astype(int))


def criterion_scores(runs: Runs, compared: ComparedGroups) -> pd.DataFrame:
    """A row per run and measure: accuracy on all test rows, and each criterion's gap between the compared groups."""
    counts = runs.pool_tiny_groups().counts
    between = compared.between(counts, runs.table.positive_code)
    found = {ACCURACY: MEASURES["accuracy"].estimators["overall"](Counts(counts, between.positive))}
    for name in ("equal_opportunity_gap", "demographic_parity_gap", "equalised_odds_gap"):
        found[MEASURES[name].label] = MEASURES[name].estimators["overall"](between)
    return pd.concat(runs.keys.assign(measure=label, value=own.value, n=own.n) for label, own in found.items())


def means(frame: pd.DataFrame, part: str) -> pd.DataFrame:
    """A row per ε and remedy, and a column per measure."""
    rows = over_seeds(frame[frame["part"] == part], ["epsilon", "remedy", "measure"])
    return rows.pivot_table("value", ["epsilon", "remedy"], "measure", sort=False, dropna=False).rename_axis(
        columns=None
    )


def efficient(points: pd.DataFrame, gap: str) -> pd.Series:
    """True for the rows that no other beats in both accuracy and the gap."""
    scores = points[ACCURACY].to_numpy()[:, None]
    spreads = points[gap].to_numpy()[:, None]
    beaten = (scores <= scores.T) & (spreads >= spreads.T) & ((scores < scores.T) | (spreads > spreads.T))
    return points[[ACCURACY, gap]].notna().all(axis=1) & ~beaten.any(axis=1)


def finds_no_positives(points: pd.DataFrame, gap: str) -> pd.Series:
    """True where the gap is small only because the model finds no positive rows in any group."""
    return (points[RECALL] == 0) & (gap == GROUP_GAP)


@dataclass(frozen=True)
class Choice:
    """`met` is False if nothing meets the goal; the choice is then what comes nearest.

    `further` has the level that each further measure must reach, by its label. `majority` is the accuracy of always
    giving the commonest answer.
    """

    epsilon: float
    remedy: str
    floor: float
    cap: float
    gap: str
    met: bool
    further: Mapping[str, float] = field(default_factory=dict)
    majority: float = 0.0

    def shortfall(self, points: Any) -> Any:
        """How far these values, by measure, are from the goal. It is 0 where they meet it."""
        misses = [self.floor - points[ACCURACY], points[self.gap] - self.cap]
        misses += [
            measure(name).merit(level) - measure(name).merit(points[name]) for name, level in self.further.items()
        ]
        return sum(np.maximum(np.nan_to_num(miss, nan=1.0), 0) for miss in misses)

    def rows_of(self, tested: pd.DataFrame) -> pd.DataFrame:
        """Its row for each measure, from a summary by ε and remedy."""
        return tested[(tested["epsilon"] == self.epsilon) & (tested["remedy"] == self.remedy)].set_index("measure")

    def scores(self, tested: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
        """Its accuracy and its gap."""
        rows = self.rows_of(tested)
        return rows.loc[ACCURACY], rows.loc[self.gap]


def choose(
    frame: pd.DataFrame,
    gap: str,
    floor: float | None,
    cap: float,
    further: Mapping[str, float] | None = None,
    majority: float = 0.0,
) -> Choice:
    """On the validation rows alone: the smallest ε that meets the goal, and there the most accurate recipe that does.

    Without a floor, it is 0.02 below the best accuracy of all, or half way down to `majority` if that is higher. A run
    whose ε is void is never chosen, and a model that finds no positives never meets a cap between groups. `further`
    asks for more, as in {"auc": 0.88}.
    """
    points = means(frame[frame["guarantee"] != "void"], "validation").reset_index().dropna(subset=ACCURACY)
    if points.empty:
        raise InputError("No run has a score on validation rows, so no recipe can be chosen. Use fewer clients.")
    if floor is None:
        top = points[ACCURACY].max()
        floor = round(max(top - np.clip((top - majority) / 2, *_FLOOR_BELOW_BEST), 0), 3)
    levels = {measure(name).label: one for name, one in (further or {}).items()}
    goal = Choice(np.nan, "", floor, cap, gap, False, levels, majority)
    short = goal.shortfall(points) + finds_no_positives(points, gap)
    best = points.assign(short=short).sort_values(["short", "epsilon", ACCURACY], ascending=[True, True, False]).iloc[0]
    return replace(goal, epsilon=float(best["epsilon"]), remedy=str(best["remedy"]), met=bool(best["short"] == 0))


def chosen_cell(runs: Runs, choice: Choice) -> Cell:
    """The scenario, seed, ε and settled recipe of the choice's first run."""
    chosen = (runs.keys["epsilon"] == choice.epsilon) & (runs.keys["remedy"] == choice.remedy)
    return runs.cells[chosen.idxmax()]
