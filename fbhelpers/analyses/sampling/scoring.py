"""Each run's scores, with what the luck of the table adds to their difference from the untouched run's."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from fbhelpers.analyses.sampling.threshold import MOVED, UNTOUCHED
from fbhelpers.data.splitting import FIFTH
from fbhelpers.errors import InputError
from fbhelpers.experiments.runs import Runs
from fbhelpers.metrics.confusion import correct_and_total
from fbhelpers.metrics.measures import ACCURACY, BALANCED, MACRO_F1, OF_PROBABILITIES, scorer
from fbhelpers.training.outcome import Outcome

CRITERION = "macro F1 on validation rows"
ROUNDS = "rounds to converge"
_CONVERGED_WITHIN = 0.01
_FROM_COUNTS = {  # each measure's scorer, and its place in `Outcome.tenths`
    MACRO_F1: ("macro_f1", 0),
    ACCURACY: ("accuracy", 0),
    BALANCED: ("balanced_accuracy", 0),
    CRITERION: ("macro_f1", 1),
}


def _rounds_to_converge(outcome: Outcome) -> float:
    """Return the first evaluated round at which macro F1 on the validation rows is nearly as high as at the end."""
    curve = scorer("macro_f1")(outcome.validation_counts.sum(axis=1))
    if not np.isfinite(curve[-1]):
        return np.nan
    return float(outcome.rounds[np.argmax(curve >= curve[-1] - _CONVERGED_WITHIN)])


def _run_scores(outcome: Outcome, untouched: Outcome) -> Iterator[tuple[str, float, float]]:
    """Yield each measure, its value and, where counts give it, the jackknife variance of the paired difference."""
    for label, (name, part) in _FROM_COUNTS.items():
        score = scorer(name)
        tenths = outcome.tenths[part]
        reference = untouched.tenths[part]
        without_each_tenth = score(tenths.sum(axis=0) - tenths) - score(reference.sum(axis=0) - reference)
        yield label, float(score(tenths.sum(axis=0))), (len(tenths) - 1) * without_each_tenth.var()
    yield ROUNDS, _rounds_to_converge(outcome), np.nan
    for measure, value in zip(OF_PROBABILITIES, outcome.estimated[0, 0, :, 0], strict=True):
        yield measure.label, value, np.nan


def method_scores(runs: Runs) -> pd.DataFrame:
    """Return a row per run and measure: the test scores, macro F1 on the validation rows, and the rounds to converge.

    `paired_variance` is what the table's own luck adds to the variance of the difference from the untouched run,
    however many seeds there are. It is the jackknife's over tenths of the rows that both were scored on, times the
    share of the table that those are; or all of it, if the table has its own split.
    """
    keys = runs.keys
    pairs = list(zip(keys["scenario"], keys["epsilon"], keys["seed"], strict=True))
    untouched = {pairs[run]: runs.outcomes[run] for run in np.flatnonzero(keys["method"] == UNTOUCHED)}
    if keys.duplicated(["scenario", "epsilon", "seed", "method"]).any() or set(pairs) != set(untouched):
        raise InputError(
            f"Each run needs exactly one of the method {UNTOUCHED!r} with its scenario, ε and seed, to be compared "
            "with. Make any other dimension of the sweep a part of the methods."
        )
    rows = []
    for run, outcome in enumerate(runs.outcomes):
        rows += [(run, *scored) for scored in _run_scores(outcome, untouched[pairs[run]])]
    values = pd.DataFrame(rows, columns=["run", "measure", "value", "paired_variance"]).set_index("run")
    if not runs.table.split:
        values["paired_variance"] *= FIFTH
    test_rows = [correct_and_total(outcome.final_counts)[1].sum() for outcome in runs.outcomes]
    scores = keys.assign(guarantee=runs.guarantees, n=test_rows).join(values)
    return scores[(scores["measure"] != ROUNDS) | (scores["method"] != MOVED)].reset_index(drop=True)
