"""Accuracy against fairness against ε, and the recipe that meets a floor and a cap at the smallest ε."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fbhelpers.analysis.seeds import over_seeds
from fbhelpers.data.options import fold
from fbhelpers.data.table import Labels, Table
from fbhelpers.errors import InputError, unknown
from fbhelpers.metrics import gaps
from fbhelpers.metrics.intervals import margins, ratio
from fbhelpers.metrics.scores import SMALL, accuracy
from fbhelpers.training.outcome import Outcome

CLASSES = "classes"
ACCURACY, RECALL, CLASS_GAP, GROUP_GAP = "accuracy", "recall", "class gap", "group gap"
_ENOUGH = 5 * SMALL  # positive rows in the table; a fifth are test rows
_FLOOR_BELOW_BEST = 0.02


@dataclass(frozen=True, eq=False)
class Sides:
    """Whose recall is compared: the values of one group column that have enough positive rows.

    `pools` is indexed [side, group], and is 1 where the group belongs to the side.
    """

    column: str
    names: tuple[str, ...]
    pools: np.ndarray

    @classmethod
    def of(cls, table: Table, column: str) -> "Sides":
        sides = Labels.of(table.frame[[column]])
        pools = np.zeros((len(sides.names), len(table.groups.names)), int)
        pools[sides.codes, table.groups.codes] = 1
        enough = np.bincount(sides.codes, table.classes.codes == table.positive_code) >= _ENOUGH
        return cls(column, tuple(np.array(sides.names)[enough].tolist()), pools[enough])


def choose_gap(table: Table, wanted: str | None) -> tuple[str, Sides | None]:
    """The measure to cap, and the sides of the group gap if the table supports one."""
    named = [name for name in table.group if fold(name) == fold(wanted)]
    if wanted not in (None, CLASSES) and not named:
        raise unknown("gap", wanted, [CLASSES, *table.group])
    candidates = (Sides.of(table, name) for name in named or table.group)
    sides = next((one for one in candidates if len(one.names) > 1), None)
    if named and sides is None:
        raise InputError(
            f"gap={wanted!r} needs two values of that column with {_ENOUGH} or more rows of {table.positive!r} each. "
            f"Use gap={CLASSES!r}, or merge its values into fewer."
        )
    return CLASS_GAP if wanted == CLASSES or sides is None else GROUP_GAP, sides


def measures(counts: np.ndarray, table: Table, sides: Sides | None) -> dict[str, np.ndarray]:
    """From counts indexed [run, group, true class, predicted class]."""
    pooled, positive = counts.sum(axis=1), table.positive_code
    right, actual, _ = margins(pooled)
    found = {
        ACCURACY: accuracy(pooled),
        RECALL: ratio(right, actual)[:, positive],
        CLASS_GAP: gaps.gap(right, actual).value,
    }
    if sides is not None:
        found[GROUP_GAP] = gaps.gap(*(one[..., positive] @ sides.pools.T for one in margins(counts)[:2])).value
    return found


def scores(keys: pd.DataFrame, outcomes: Sequence[Outcome], table: Table, sides: Sides | None) -> pd.DataFrame:
    """Each run's keys and guarantee, part (validation or test), n, measure and value."""
    parts = {
        "validation": np.stack([one.validation_counts[-1] for one in outcomes]),
        "test": np.stack([one.final_counts for one in outcomes]),
    }
    about = keys.assign(guarantee=[one.guarantee for one in outcomes])
    frames = [
        about.assign(part=part, n=counts.sum(axis=(1, 2, 3)), **measures(counts, table, sides))
        for part, counts in parts.items()
    ]
    return pd.concat(frames).melt([*about, "part", "n"], var_name="measure")


def means(frame: pd.DataFrame, part: str) -> pd.DataFrame:
    """A row per ε and remedy, and a column per measure."""
    rows = over_seeds(frame[frame["part"] == part], ["epsilon", "remedy", "measure"])
    return rows.pivot_table("value", ["epsilon", "remedy"], "measure", sort=False, dropna=False).rename_axis(
        columns=None
    )


def efficient(points: pd.DataFrame, gap: str) -> pd.Series:
    """True for the rows that no other beats in both accuracy and the gap."""
    scores, spreads = points[ACCURACY].to_numpy()[:, None], points[gap].to_numpy()[:, None]
    beaten = (scores <= scores.T) & (spreads >= spreads.T) & ((scores < scores.T) | (spreads > spreads.T))
    return points[[ACCURACY, gap]].notna().all(axis=1) & ~beaten.any(axis=1)


def is_mute(points: pd.DataFrame, gap: str) -> pd.Series:
    """True where the gap is small only because the model finds no positive rows in any group."""
    return (points[RECALL] == 0) & (gap == GROUP_GAP)


@dataclass(frozen=True)
class Choice:
    """`met` is False if nothing meets the goal; the choice is then what comes nearest."""

    epsilon: float
    remedy: str
    floor: float
    cap: float
    gap: str
    met: bool


def choose(frame: pd.DataFrame, gap: str, floor: float | None, cap: float) -> Choice:
    """On the validation rows alone: the smallest ε that meets the goal, and there the most accurate recipe that does.

    Without a floor, it is 0.02 below the best accuracy of all. A run whose ε is void is never chosen, and a mute
    model never meets the goal.
    """
    points = means(frame[frame["guarantee"] != "void"], "validation").reset_index().dropna(subset=ACCURACY)
    if points.empty:
        raise InputError("No run has a score on validation rows, so no recipe can be chosen. Use fewer clients.")
    floor = round(max(points[ACCURACY].max() - _FLOOR_BELOW_BEST, 0), 3) if floor is None else floor
    short = (
        (floor - points[ACCURACY]).clip(lower=0) + (points[gap].fillna(1) - cap).clip(lower=0) + is_mute(points, gap)
    )
    best = points.assign(short=short).sort_values(["short", "epsilon", ACCURACY], ascending=[True, True, False]).iloc[0]
    return Choice(float(best["epsilon"]), str(best["remedy"]), floor, cap, gap, bool(best["short"] == 0))
