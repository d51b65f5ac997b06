"""The registry of measures. Score tables, valuation, summaries, plots and chapters all look a measure up here."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from fbhelpers.errors import InputError, brief, unknown
from fbhelpers.metrics import confusion, derived, gaps, probabilities
from fbhelpers.metrics.intervals import ALPHA, Estimate, class_f1, margins, rate, weighted, weighted_value
from fbhelpers.metrics.predictions import Predictions
from fbhelpers.usercode.importing import own_code
from fbhelpers.usercode.naming import Named, call_user_code

Scorer = Callable[[np.ndarray], np.ndarray]
Fraction = tuple[np.ndarray, np.ndarray]  # hits, and out of how many


@dataclass(frozen=True, eq=False)
class Counts:
    """Confusion counts indexed [run, group, true class, predicted class], and the positive class's number."""

    by_group: np.ndarray
    positive: int

    @cached_property
    def pooled(self) -> np.ndarray:
        return self.by_group.sum(axis=1)

    @property
    def class_recall(self) -> Fraction:
        return margins(self.pooled)[:2]

    @property
    def class_precision(self) -> Fraction:
        return margins(self.pooled)[::2]

    @property
    def true_positives(self) -> Fraction:
        of_positives = self.by_group[..., self.positive, :]
        return of_positives[..., self.positive], of_positives.sum(axis=-1)

    @property
    def selected(self) -> Fraction:
        return self.by_group[..., self.positive].sum(axis=-1), self.by_group.sum(axis=(-1, -2))

    @property
    def false_positives(self) -> Fraction:
        found, positives = self.true_positives
        selected, rows = self.selected
        return selected - found, rows - positives


@dataclass(frozen=True)
class Measure:
    """A measure is estimated from counts or from probabilities, and is then in `run.metrics`, or derived from that.

    Attributes:
        estimators: By scope: "overall", "class" or "group".
        scorer: From pooled confusion counts to the value, for a measure that `fb.valuate` can go by.
        fitter: For a measure of probabilities, which `fb.valuate` can also go by.
        ideal: The best value, if that is neither the highest nor the lowest.
        least, most: The values that it lies between.
        own: The user's function, for a measure of theirs.
    """

    name: str
    label: str
    meaning: str
    estimators: Mapping[str, Callable[[Counts], Estimate]] = field(default_factory=dict)
    derive: Callable[[pd.DataFrame], pd.DataFrame | None] | None = None
    scorer: Scorer | None = None
    higher_is_better: bool = True
    needs_groups: bool = False
    least: float = 0.0
    most: float = 1.0
    fitter: probabilities.Fitter | None = None
    ideal: float | None = None
    own: Callable[[Predictions], float] | None = None

    @property
    def scopes(self) -> list[str]:
        return ["overall", "group"] if self.fitter else list(self.estimators) or ["overall"]

    @property
    def better(self) -> str:
        if self.ideal is not None:
            return f"nearer {self.ideal:g}"
        return "higher" if self.higher_is_better else "lower"

    def of(self, rows: Predictions) -> float:
        """The value of the user's own measure. NaN without rows, and for a model that diverged."""
        assert self.own
        if not len(rows) or np.isnan(rows.probabilities).any():
            return np.nan
        who = f"The measure {self.name!r}"
        value: Any = call_user_code(who, self.own, rows.take(np.arange(len(rows))))  # a copy, which it may change
        if not isinstance(value := np.asarray(value, object)[()], Real):
            raise InputError(f"{who} must return one number, but returned {brief(value)}.")
        return float(value)

    def merit(self, values: Any) -> Any:
        """The values, turned so that higher is better."""
        if self.ideal is not None:
            return -abs(values - self.ideal)
        return values if self.higher_is_better else -values


def _in_every_scope(
    estimate: Callable[[np.ndarray], Estimate], by_class: Callable[[Counts], Estimate]
) -> dict[str, Callable[[Counts], Estimate]]:
    return {"overall": lambda c: estimate(c.pooled), "class": by_class, "group": lambda c: estimate(c.by_group)}


def _equalised_odds(counts: Counts) -> Estimate:
    rates = (counts.true_positives, counts.false_positives)
    return gaps.larger(*(gaps.gap(hits, n, ALPHA / 2) for hits, n in rates))


# Recall weighted by support is the share of rows that are right, and a class's accuracy is its recall.
_RIGHT = _in_every_scope(lambda counts: rate(*confusion.right_of_all(counts)), lambda c: rate(*c.class_recall))
_of_groups = partial(Measure, needs_groups=True)
_group_gap = partial(Measure, needs_groups=True, higher_is_better=False)
_ALL = (
    Measure("accuracy", "accuracy", "The share of rows that are right", _RIGHT, scorer=confusion.accuracy),
    Measure(
        "precision",
        "precision",
        "The share of a class's predictions that are right, weighted by the classes' sizes",
        _in_every_scope(partial(weighted, metric="precision"), lambda c: rate(*c.class_precision)),
        scorer=partial(weighted_value, metric="precision"),
    ),
    Measure("recall", "recall", "The share of a class's rows that the model finds", _RIGHT, scorer=confusion.accuracy),
    Measure(
        "f1",
        "weighted F1",
        "The harmonic mean of a class's precision and recall, weighted by the classes' sizes",
        _in_every_scope(partial(weighted, metric="f1"), lambda c: class_f1(c.pooled)),
        scorer=partial(weighted_value, metric="f1"),
    ),
    Measure(
        "balanced_accuracy",
        "balanced accuracy",
        "The plain mean of the classes' recall",
        derive=derived.balanced_accuracy,
        scorer=confusion.balanced_accuracy,
    ),
    Measure(
        "macro_f1", "macro F1", "The plain mean of the classes' F1", derive=derived.macro_f1, scorer=confusion.macro_f1
    ),
    Measure(
        "class_recall_gap",
        "recall gap between classes",
        "The best class's recall minus the worst's",
        {"overall": lambda c: gaps.gap(*c.class_recall)},
        higher_is_better=False,
    ),
    _of_groups(
        "true_positive_rate",
        "recall of the positive class",
        "The share of a group's positive rows that the model finds",
        {"group": lambda c: rate(*c.true_positives)},
    ),
    _of_groups(
        "false_positive_rate",
        "false positive rate",
        "The share of a group's other rows that the model calls positive",
        {"group": lambda c: rate(*c.false_positives)},
        higher_is_better=False,
    ),
    _of_groups(
        "selection_rate",
        "selection rate",
        "The share of a group's rows that the model calls positive",
        {"group": lambda c: rate(*c.selected)},
    ),
    _group_gap(
        "demographic_parity_gap",
        "demographic parity gap",
        "The highest selection rate of any group minus the lowest",
        {"overall": lambda c: gaps.gap(*c.selected)},
    ),
    _group_gap(
        "equal_opportunity_gap",
        "equal opportunity gap",
        "The highest true positive rate of any group, however small, minus the lowest",
        {"overall": lambda c: gaps.gap(*c.true_positives)},
    ),
    _group_gap(
        "equalised_odds_gap",
        "equalised odds gap",
        "The larger of the gaps in true and in false positive rate",
        {"overall": _equalised_odds},
    ),
    _of_groups(
        "worst_group_accuracy",
        "worst group's accuracy",
        "The lowest accuracy of any group",
        {"overall": lambda c: gaps.worst(*confusion.right_of_all(c.by_group))},
    ),
    _group_gap(
        "group_recall_gap",
        "recall gap between groups",
        f"The equal opportunity gap over groups with {confusion.SMALL} positive test rows, or 5 if under two have",
        derive=derived.group_recall_gap,
    ),
    Measure(
        "small_group_recall",
        "small groups' recall",
        "Recall in the groups, or else the classes, with less than an even share of the rows, pooled",
        derive=derived.small_group_recall,
    ),
    _group_gap(
        "small_group_shortfall",
        "small groups' recall shortfall",
        "The other groups' pooled recall minus the small groups'",
        derive=derived.small_group_shortfall,
        least=-1.0,
    ),
    Measure(
        "auc",
        "AUC",
        "The chance that a row of a class gets a higher probability for it than another row, averaged over classes",
        fitter=probabilities.auc,
    ),
    Measure(
        "brier",
        "Brier score",
        "The mean squared error of the probabilities",
        fitter=probabilities.brier,
        higher_is_better=False,
        most=2.0,
    ),
    Measure(
        "log_loss",
        "log loss",
        "The mean of minus the logarithm of the true class's probability",
        fitter=probabilities.log_loss,
        higher_is_better=False,
        most=np.inf,
    ),
    Measure(
        "calibration_slope",
        "calibration slope",
        "The factor on the logits that would fit best: below 1 the model is too sure, above 1 too timid",
        fitter=probabilities.calibration_slope,
        ideal=1.0,
        least=-np.inf,
        most=np.inf,
    ),
)
MEASURES = {one.name: one for one in _ALL}
BY_LABEL = {one.label: one for one in _ALL}  # the user's own join these, so that tables and figures know them
OF_PROBABILITIES = [next(one for one in _ALL if one.fitter is fitter) for fitter in probabilities.FITTERS]


def _registered(own: Named) -> Measure:
    name = str(own)
    if (known := MEASURES.get(name) or BY_LABEL.get(name)) and not known.own:
        raise InputError(f"There is a built-in measure {name!r}. Give yours another name, or use fb.named.")
    try:
        inspect.signature(own.thing).bind("rows")
    except (TypeError, ValueError):
        raise InputError(f"The measure {name!r} must be a function of one argument, an fb.Predictions.") from None
    function = getattr(own.thing, "func", own.thing)
    meaning = (inspect.getdoc(function) or "Your own measure").splitlines()[0].removesuffix(".")
    higher = bool(getattr(function, "higher_is_better", True))
    BY_LABEL[name] = Measure(name, name, meaning, higher_is_better=higher, least=-np.inf, most=np.inf, own=own.thing)
    return BY_LABEL[name]


def measure(name: object) -> Measure:
    """By its name, or by the label that tables and figures show; or the user's own."""
    if own := own_code(name, "measure"):
        return _registered(own)
    if (found := MEASURES.get(str(name)) or BY_LABEL.get(str(name))) is None:
        raise unknown("measure", name, MEASURES)
    return found


def overall_measures(given: Any) -> tuple[Measure, ...]:
    """Several, or one, or None."""
    found = tuple(
        map(measure, given if isinstance(given, Iterable) and not isinstance(given, str) else filter(None, [given]))
    )
    if len({one.name for one in found}) < len(found):
        raise InputError("Two measures have the same name. Give each its own with fb.named.")
    if by_group := [one.name for one in found if "overall" not in one.scopes]:
        raise InputError(f"measures takes those of a whole model, and {by_group[0]} has a value for each group.")
    return found


def score_measure(name: object) -> Measure:
    """A measure of a whole model, which a valuation or a goal can go by."""
    if own := own_code(name, "measure"):
        return _registered(own)
    scores = {one.name: one for one in _ALL if one.scorer or one.fitter}
    if not isinstance(name, str) or name not in scores:
        raise unknown("score", name, scores)
    return scores[name]


def scorer(name: str) -> Scorer:
    scorers = {one.name: one.scorer for one in _ALL if one.scorer}
    if not isinstance(name, str) or name not in scorers:
        raise unknown("score", name, scorers)
    return scorers[name]


def possible(estimates: pd.DataFrame) -> pd.DataFrame:
    """Intervals cut to where their measure can lie. Without a column `measure`, they are those of rates."""
    least = 0.0
    most = 1.0
    if "measure" in estimates:  # what is not in the registry, such as a loss, has no limits
        least = estimates["measure"].map({one.label: one.least for one in _ALL})
        most = estimates["measure"].map({one.label: one.most for one in _ALL})
    return estimates.assign(low=estimates["low"].clip(lower=least), high=estimates["high"].clip(upper=most))


def possible_changes(differences: pd.DataFrame) -> pd.DataFrame:
    """Intervals of differences, cut to the most that their `measure` can change by."""
    most = differences["measure"].map({one.label: one.most - one.least for one in _ALL}).astype(float)
    return differences.assign(low=differences["low"].clip(lower=-most), high=differences["high"].clip(upper=most))


# The labels that several chapters go by.
ACCURACY = MEASURES["accuracy"].label
AUC = MEASURES["auc"].label
BRIER = MEASURES["brier"].label
SLOPE = MEASURES["calibration_slope"].label
F1 = MEASURES["f1"].label
BALANCED = MEASURES["balanced_accuracy"].label
MACRO_F1 = MEASURES["macro_f1"].label
CLASS_GAP = MEASURES["class_recall_gap"].label
GROUP_GAP = MEASURES["group_recall_gap"].label
SMALL_RECALL = MEASURES["small_group_recall"].label
SHORTFALL = MEASURES["small_group_shortfall"].label
