"""The registry of measures. Score tables, valuation, summaries, plots and chapters all look a measure up here."""

import inspect
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fbhelpers.data.table import Table
from fbhelpers.errors import InputError, listing, one_of, unknown
from fbhelpers.metrics import confusion, derived, gaps, probabilities, regression
from fbhelpers.metrics.intervals import ALPHA, Estimate, class_f1, rate, weighted, weighted_value
from fbhelpers.metrics.measure import ConfusionCounts, Measure, Scorer
from fbhelpers.usercode.importing import own_code
from fbhelpers.usercode.naming import Named


def _in_every_scope(
    estimate: Callable[[np.ndarray], Estimate], by_class: Callable[[ConfusionCounts], Estimate]
) -> dict[str, Callable[[ConfusionCounts], Estimate]]:
    return {
        "overall": lambda counts: estimate(counts.pooled),
        "class": by_class,
        "group": lambda counts: estimate(counts.by_group),
    }


def _equalised_odds(counts: ConfusionCounts) -> Estimate:
    true_positive_gap = gaps.gap(*counts.true_positives, ALPHA / 2)
    false_positive_gap = gaps.gap(*counts.false_positives, ALPHA / 2)
    return gaps.larger(true_positive_gap, false_positive_gap)


# Accuracy and recall share these: recall weighted by support is accuracy, and a class's accuracy is its recall.
_ACCURACY_ESTIMATORS = _in_every_scope(
    lambda matrix: rate(*confusion.correct_and_total(matrix)), lambda counts: rate(*counts.class_recall)
)
_group_measure = partial(Measure, needs_groups=True)
_group_gap = partial(Measure, needs_groups=True, higher_is_better=False)
_error = partial(Measure, higher_is_better=False, most=np.inf, continuous=True, has_unit=True)
_BUILT_IN = (
    Measure(
        "accuracy", "accuracy", "The share of rows that are right", _ACCURACY_ESTIMATORS, scorer=confusion.accuracy
    ),
    Measure(
        "precision",
        "precision",
        "The share of a class's predictions that are right, weighted by the classes' sizes",
        _in_every_scope(partial(weighted, metric="precision"), lambda counts: rate(*counts.class_precision)),
        scorer=partial(weighted_value, metric="precision"),
    ),
    Measure(
        "recall",
        "recall",
        "The share of a class's rows that the model finds",
        _ACCURACY_ESTIMATORS,
        scorer=confusion.accuracy,
    ),
    Measure(
        "f1",
        "weighted F1",
        "The harmonic mean of a class's precision and recall, weighted by the classes' sizes",
        _in_every_scope(partial(weighted, metric="f1"), lambda counts: class_f1(counts.pooled)),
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
        {"overall": lambda counts: gaps.gap(*counts.class_recall)},
        higher_is_better=False,
    ),
    _group_measure(
        "true_positive_rate",
        "recall of the positive class",
        "The share of a group's positive rows that the model finds",
        {"group": lambda counts: rate(*counts.true_positives)},
    ),
    _group_measure(
        "false_positive_rate",
        "false positive rate",
        "The share of a group's other rows that the model calls positive",
        {"group": lambda counts: rate(*counts.false_positives)},
        higher_is_better=False,
    ),
    _group_measure(
        "selection_rate",
        "selection rate",
        "The share of a group's rows that the model calls positive",
        {"group": lambda counts: rate(*counts.selected)},
    ),
    _group_gap(
        "demographic_parity_gap",
        "demographic parity gap",
        "The highest selection rate of any group minus the lowest",
        {"overall": lambda counts: gaps.gap(*counts.selected)},
    ),
    _group_gap(
        "equal_opportunity_gap",
        "equal opportunity gap",
        "The highest true positive rate of any group, however small, minus the lowest",
        {"overall": lambda counts: gaps.gap(*counts.true_positives)},
    ),
    _group_gap(
        "equalised_odds_gap",
        "equalised odds gap",
        "The larger of the gaps in true and in false positive rate",
        {"overall": _equalised_odds},
    ),
    _group_measure(
        "worst_group_accuracy",
        "worst group's accuracy",
        "The lowest accuracy of any group",
        {"overall": lambda counts: gaps.worst(*confusion.correct_and_total(counts.by_group))},
    ),
    _group_gap(
        "group_recall_gap",
        "recall gap between groups",
        f"The equal opportunity gap over groups with {confusion.SMALL} positive test rows, or 5 if under two have",
        derive=partial(derived.group_gap, metric="true_positive_rate"),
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
    _error("rmse", "RMSE", "The root of the mean squared error, in the target's units", fitter=regression.rmse),
    _error("mae", "MAE", "The mean absolute error, in the target's units", fitter=regression.mae),
    Measure(
        "r2",
        "R²",
        "The share of the target's variance that the model explains: 0 is no better than the rows' mean",
        fitter=regression.r2,
        least=-np.inf,
        continuous=True,
    ),
    _error(
        "mean_error",
        "mean error",
        "The mean prediction minus the mean value: below 0 the model predicts too little",
        fitter=regression.mean_error,
        ideal=0.0,
        least=-np.inf,
    ),
    _error(
        "constant_rmse",
        "best constant's RMSE",
        "The RMSE of predicting the scored rows' own mean, which a useful model must beat",
        derive=derived.constant_rmse,
    ),
    _error(
        "group_rmse_gap",
        "RMSE gap between groups",
        f"The highest RMSE minus the lowest, over groups with {confusion.SMALL} test rows, or 5 if under two have",
        derive=partial(derived.group_gap, metric="rmse"),
        needs_groups=True,
    ),
    _error(
        "group_mean_error_gap",
        "mean error gap between groups",
        "The highest mean error minus the lowest, over the same groups",
        derive=partial(derived.group_gap, metric="mean_error"),
        needs_groups=True,
    ),
)
MEASURES = {entry.name: entry for entry in _BUILT_IN}
BY_LABEL = {entry.label: entry for entry in _BUILT_IN}  # users' measures are added, so that tables and plots know them
_BY_FITTER = {entry.fitter: entry for entry in _BUILT_IN}
OF_PROBABILITIES = [_BY_FITTER[fitter] for fitter in probabilities.fitters_for(2)]


def fitted_measures(table: Table) -> list[Measure]:
    """Return the measures that are estimated from a model's outputs on this table, and not from counts."""
    return [_BY_FITTER[fitter] for fitter in probabilities.fitters_for(table.outputs)]


def check_suits(wanted: Measure, table: Table) -> None:
    if not wanted.suits(table):
        kind = "continuous" if table.continuous else "one of classes"
        usual = listing(entry.name for entry in fitted_measures(table))
        raise InputError(f"{wanted.name} does not apply, since the target {table.target!r} is {kind}. Try {usual}.")


def main_measure(table: Table) -> Measure:
    """Return the measure to go by if none is named."""
    return MEASURES["rmse" if table.continuous else "accuracy"]


def _register(user_code: Named) -> Measure:
    """Add the user's own measure to the registry, and return it."""
    name = str(user_code)
    known = MEASURES.get(name) or BY_LABEL.get(name)
    if known and not known.own:
        raise InputError(f"There is a built-in measure {name!r}. Give yours another name, or use fb.named.")
    try:
        inspect.signature(user_code.thing).bind("rows")
    except (TypeError, ValueError):
        raise InputError(f"The measure {name!r} must be a function of one argument, an fb.Predictions.") from None
    function = getattr(user_code.thing, "func", user_code.thing)  # the function inside a partial
    BY_LABEL[name] = Measure(
        name=name,
        label=name,
        meaning=(inspect.getdoc(function) or "Your own measure").splitlines()[0].removesuffix("."),
        higher_is_better=bool(getattr(function, "higher_is_better", True)),
        least=-np.inf,
        most=np.inf,
        own=user_code.thing,
    )
    return BY_LABEL[name]


def measure(name: object) -> Measure:
    """Look a measure up by its name or by the label that tables and figures show, or register the user's own."""
    user_code = own_code(name, "measure")
    if user_code:
        return _register(user_code)
    found = MEASURES.get(str(name)) or BY_LABEL.get(str(name))
    if found is None:
        raise unknown("measure", name, MEASURES)
    return found


def overall_measures(given: Any) -> tuple[Measure, ...]:
    """Look up several measures, one, or none, and refuse any that has no value for the whole model."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        given = [given] if given else []
    found = tuple(map(measure, given))
    if len({entry.name for entry in found}) < len(found):
        raise InputError("Two measures have the same name. Give each its own with fb.named.")
    for entry in found:
        if "overall" not in entry.scopes:
            raise InputError(f"measures takes those of a whole model, and {entry.name} has a value for each group.")
    return found


def score_measure(name: object) -> Measure:
    """Look up a measure of a whole model that a valuation or a goal can use."""
    user_code = own_code(name, "measure")
    if user_code:
        return _register(user_code)
    usable = [entry.name for entry in _BUILT_IN if entry.scorer or entry.fitter]
    return MEASURES[one_of("score", name, usable)]


def scorer(name: str) -> Scorer:
    """Return the function that computes this measure from pooled confusion counts."""
    scorers = {entry.name: entry.scorer for entry in _BUILT_IN if entry.scorer}
    return scorers[one_of("score", name, scorers)]


def clip_intervals(estimates: pd.DataFrame) -> pd.DataFrame:
    """Clip intervals to the range of their `measure`. Without that column, clip them to 0 and 1."""
    least = 0.0
    most = 1.0
    if "measure" in estimates:  # what is not in the registry, such as a loss, has no limits
        least = estimates["measure"].map({entry.label: entry.least for entry in _BUILT_IN})
        most = estimates["measure"].map({entry.label: entry.most for entry in _BUILT_IN})
    return estimates.assign(low=estimates["low"].clip(lower=least), high=estimates["high"].clip(upper=most))


def clip_difference_intervals(differences: pd.DataFrame) -> pd.DataFrame:
    """Clip intervals of differences to the most that their `measure` can change by."""
    most = differences["measure"].map({entry.label: entry.most - entry.least for entry in _BUILT_IN}).astype(float)
    return differences.assign(low=differences["low"].clip(lower=-most), high=differences["high"].clip(upper=most))


# The labels that several chapters use.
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
