"""The outcome of a regression, and how its mean depends on the linear predictor.

Proportional hazards are fitted as a Poisson regression on periods of follow-up, with an intercept for each period.
The other families have a single period.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from fbhelpers.analyses.statistics.asking import Levels
from fbhelpers.analyses.statistics.columns import Event, Number, event_of, number_of
from fbhelpers.analyses.statistics.formula import Terms
from fbhelpers.data.schema import Schema

Family = Literal["logistic", "linear", "poisson", "hazards"]
_LARGEST_LOG = 30


def mean_of(family: Family, predictor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the outcome's mean, and its derivative by the linear predictor."""
    if family == "linear":
        return predictor, np.ones_like(predictor)
    if family == "logistic":
        mean = expit(predictor)
        return mean, mean * expit(-predictor)
    mean = np.exp(predictor.clip(max=_LARGEST_LOG))
    return mean, mean


def link(family: Family, mean: np.ndarray) -> np.ndarray:
    if family == "linear":
        return mean
    return logit(mean) if family == "logistic" else np.log(mean)


@dataclass(frozen=True)
class EventTime:
    """The time of an event within the `horizon`, and NaN for any other row.

    A whole number, such as a day, is taken to stand for the middle of that day. That treats ties much as Efron does.
    """

    duration: str
    event: Event
    horizon: float | None

    @classmethod
    def of(cls, schema: Schema, duration: str, event: str, horizon: float | None) -> "EventTime":
        return cls(number_of(schema, duration, "duration").name, event_of(schema, event, "event"), horizon)

    @property
    def name(self) -> str:
        return f"{self.duration} to {self.event}"

    @property
    def bounds(self) -> tuple[float, float] | None:
        return (0, self.horizon) if self.horizon else None

    def follow_up(self, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's duration and event up to the horizon. Both are NaN if either is missing or impossible."""
        durations = Number(self.duration).values(frame)
        events = self.event.values(frame)
        unknown = np.where((durations >= 0) & ~np.isnan(events), 0, np.nan)
        horizon = self.horizon or np.inf
        return np.minimum(durations, horizon) + unknown, events * (durations <= horizon) + unknown

    def values(self, frame: pd.DataFrame) -> np.ndarray:
        durations, events = self.follow_up(frame)
        return np.where(events == 1, np.maximum(durations - (durations == np.floor(durations)) / 2, 0), np.nan)


@dataclass(frozen=True, eq=False)
class Outcome:
    """An outcome as the regression sees it.

    Attributes:
        limits: The range that it is clipped to, in its own units.
        scaling: The centre and the scale by which it is standardised after that.
        edges: Those of the periods of follow-up. A period of no length has no part in the fit.
    """

    family: Family
    source: Event | Number | EventTime
    limits: tuple[float, float] = (0, 1)
    scaling: tuple[float, float] = (0, 1)
    edges: tuple[float, ...] = (0, 1)

    @property
    def periods(self) -> int:
        return len(self.edges) - 1

    @property
    def is_used(self) -> np.ndarray:
        return np.diff(self.edges) > 0

    @property
    def ends(self) -> np.ndarray:
        """The limits, once standardised."""
        return (np.array(self.limits) - self.scaling[0]) / self.scaling[1]

    def read(self, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Return the outcome, which is NaN where it is missing, and the exposure from 0 to 1, by row and period."""
        values = self.source.values(frame)
        if not isinstance(self.source, EventTime):
            standardised = (values.clip(*self.limits) - self.scaling[0]) / self.scaling[1]
            return standardised[:, None], np.ones((len(frame), 1))
        durations, _ = self.source.follow_up(frame)
        edges = np.array(self.edges)
        followed = np.where(np.isnan(values), durations, values)[:, None]
        exposure = ((followed - edges[:-1]) / np.where(self.is_used, np.diff(edges), np.inf)).clip(0, 1)
        events = np.searchsorted(edges[1:], values)[:, None] == np.arange(self.periods)
        return np.where(np.isnan(followed), np.nan, events), np.nan_to_num(exposure)


def complete_rows(terms: Terms, outcome: Outcome, frame: pd.DataFrame) -> tuple[np.ndarray, ...]:
    """Return which rows are complete, and their inputs, outcomes and exposures, which are 0 in all other rows."""
    inputs, is_complete = terms.matrix(frame)
    outcomes, exposure = outcome.read(frame)
    is_complete &= ~np.isnan(outcomes[:, 0])
    return is_complete, inputs, np.where(is_complete[:, None], outcomes, 0), exposure * is_complete[:, None]


@dataclass(frozen=True)
class Completeness:
    """The count of the rows that are left out, of the complete ones, and of those whose outcome is out of range."""

    terms: Terms
    outcome: Outcome
    shape = (3,)
    norm = 1.0

    def __str__(self) -> str:
        return "counts of complete and incomplete rows"

    def entries(self, frame: pd.DataFrame) -> tuple[np.ndarray, Sequence[np.ndarray]]:
        is_complete = complete_rows(self.terms, self.outcome, frame)[0]
        if not isinstance(self.outcome.source, Number):
            return is_complete * 1, ()
        values = self.outcome.source.values(frame)
        return is_complete * (1 + (values != values.clip(*self.outcome.limits))), ()


@dataclass(frozen=True)
class CompleteLevels(Levels):
    """`Levels`, of the complete rows alone."""

    terms: Terms
    outcome: Outcome

    def entries(self, frame: pd.DataFrame) -> tuple[np.ndarray, Sequence[np.ndarray]]:
        return np.where(complete_rows(self.terms, self.outcome, frame)[0], super().entries(frame)[0], -1), ()


@dataclass(frozen=True)
class Baseline:
    """By each complete row's last period: the count, and the sum of the outcome, as −½ to ½ over its range."""

    terms: Terms
    outcome: Outcome
    norm = 1.25**0.5

    @property
    def shape(self) -> tuple[int, ...]:
        return self.outcome.periods, 2

    def __str__(self) -> str:
        return f"sums of {self.outcome.source.name}"

    def entries(self, frame: pd.DataFrame) -> tuple[np.ndarray, Sequence[np.ndarray]]:
        is_complete, _, outcomes, exposure = complete_rows(self.terms, self.outcome, frame)
        last = ((exposure > 0) * np.arange(self.outcome.periods)).max(axis=1)
        low, high = self.outcome.ends
        return np.where(is_complete, last, -1), [((outcomes.sum(axis=1) - low) / (high - low)).clip(0, 1) - 0.5]
