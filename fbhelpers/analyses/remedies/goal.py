"""A goal for a model's scores, and the verdict on whether some scores meet it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fbhelpers.analyses.remedies.scorecard import RECALL, Scorecard
from fbhelpers.errors import between, one_of
from fbhelpers.metrics.measures import ACCURACY, GROUP_GAP, MEASURES, OF_PROBABILITIES, measure

_LOW_RECALL = 0.25


def checked_levels(levels: dict[str, float] | None) -> dict[str, float] | None:
    """Refuse a further goal that names no measure of probabilities, or asks for a level that it cannot have."""
    known = [one.name for one in OF_PROBABILITIES]
    for name, level in (levels or {}).items():
        between(name, level, 0, most=MEASURES[one_of("measure of a goal,", name, known)].most)
    return levels


def _listed(phrases: list[str]) -> str:
    *first, last = phrases
    return f"{', '.join(first)} and {last}" if first else last


def _requirement(label: str, level: float) -> str:
    known = measure(label)
    if known.ideal is not None:
        return f"{label} within {abs(level - known.ideal):g} of {known.ideal:g}"
    return f"{label} of {level:g} or {'more' if known.higher_is_better else 'less'}"


def _estimate(row: pd.Series) -> str:
    if np.isnan(row["value"]):
        return "undefined"
    if np.isnan(row["low"]):
        return f"{row['value']:.3f}"
    return f"{row['value']:.3f} ({row['low']:.3f} to {row['high']:.3f})"


@dataclass(frozen=True)
class Goal:
    """A floor on accuracy, a cap on the scorecard's gap, and any `further` levels, by their measures' labels."""

    scorecard: Scorecard
    accuracy_floor: float
    gap_cap: float
    further: Mapping[str, float]

    def __str__(self) -> str:
        levels = {ACCURACY: self.accuracy_floor, **self.further}
        requirements = [_requirement(label, level) for label, level in levels.items()]
        gap = self.scorecard.labels[self.scorecard.gap]
        return f"{_listed(requirements)}, with a {gap} of {self.gap_cap:g} or less"

    def shortfall(self, values: Any) -> Any:
        """Add up how far these values, by measure, fall short of the goal. An undefined one falls short by 1."""
        misses = [self.accuracy_floor - values[ACCURACY], values[self.scorecard.gap] - self.gap_cap]
        for label, level in self.further.items():
            misses.append(measure(label).merit(level) - measure(label).merit(values[label]))
        return sum(np.maximum(np.nan_to_num(miss, nan=1.0), 0) for miss in misses)

    def check(self, summary: pd.DataFrame) -> "Check":
        """Judge one model by a summary over seeds that has a row for each measure."""
        return Check(self, summary.set_index("measure"))


@dataclass(frozen=True, eq=False)
class Check:
    """Whether one model's `scores` meet a goal. `str` says so, and gives no text if there are no scores."""

    goal: Goal
    scores: pd.DataFrame

    def _meets(self, column: str) -> bool:
        return not self.scores.empty and bool(self.goal.shortfall(self.scores[column]) == 0)

    @property
    def met(self) -> bool:
        """Whether the means over seeds meet the goal."""
        return self._meets("value")

    @property
    def sure(self) -> bool:
        """Whether both ends of every interval meet the goal. One seed gives no intervals, and is never sure."""
        return self._meets("low") and self._meets("high")

    @property
    def finds_few(self) -> bool:
        """Whether the gap between groups may be small only because the model finds few positive rows in any."""
        return self.goal.scorecard.gap == GROUP_GAP and bool(self.scores["value"].get(RECALL, np.nan) < _LOW_RECALL)

    def __str__(self) -> str:
        if self.scores.empty:
            return ""
        found = [f"Accuracy is {_estimate(self.scores.loc[ACCURACY])}"]
        found += [f"{label} {_estimate(self.scores.loc[label])}" for label in self.goal.further]
        found.append(f"the gap {_estimate(self.scores.loc[self.goal.scorecard.gap])}")
        verdict = "misses the goal"
        if self.met:
            verdict = "meets the goal" if self.sure else "meets the goal, but not surely"
        text = f"{_listed(found)}, which {verdict}."
        if self.finds_few:
            recall = self.scores["value"][RECALL]
            text += f" The model finds only {recall:.0%} of the positive class, which leaves little room for a gap."
        return text

    __repr__ = __str__
