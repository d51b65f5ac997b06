"""Each run's scores, beside those of the untouched run at the same seed."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fbhelpers.chapters.sampling.threshold import with_moved_threshold
from fbhelpers.data.splitting import FIFTH
from fbhelpers.experiments.grid import Dealer
from fbhelpers.experiments.runs import Runs
from fbhelpers.metrics.measures import ACCURACY, BALANCED, MACRO_F1, OF_PROBABILITIES, measure, scorer
from fbhelpers.training.outcome import Outcome

NOTHING = "none"
THRESHOLD = "moved threshold"
VOIDS = " (voids ε)"
ROUNDS = "rounds to converge"
CHOOSING = "macro F1 on validation rows"
_SETTLED = 0.01
_COUNTED = {**{label: (0, measure(label).name) for label in (MACRO_F1, ACCURACY, BALANCED)}, CHOOSING: (1, "macro_f1")}


def with_rules_marked(runs: Runs) -> Runs:
    """A method whose fusion rule voids ε says so in its name."""
    runs_of = zip(runs.keys["method"], runs.cells, runs.guarantees, strict=True)
    void = {name for name, cell, held in runs_of if held == "void" and cell.recipe.add_noise and not cell.resample}
    return runs.labelled(method=[name + VOIDS if name in void else name for name in runs.keys["method"]])


def with_threshold(runs: Runs) -> Runs:
    """With one more method, which trains nothing: the runs of the method "none", with their threshold moved.

    The user's own measures go, since they score the weights, which do not show the move.
    """
    deal = Dealer(runs.table)
    plain = np.flatnonzero(runs.keys["method"] == NOTHING).tolist()
    moved = [with_moved_threshold(deal(runs.cells[at]), runs.cells[at], runs.outcomes[at]) for at in plain]
    labels = {name: [*values, *(values[at] for at in plain)] for name, values in runs.labels.items()}
    labels["method"][len(runs) :] = [THRESHOLD] * len(plain)
    cells = [*runs.cells, *(runs.cells[at] for at in plain)]
    return replace(runs, cells=cells, outcomes=[*runs.outcomes, *moved], labels=labels, measures=())


def _run_scores(outcome: Outcome, untouched: Outcome, shared: float) -> list[tuple[str, float, float]]:
    """Each measure's label and value, and where counts give it, `shared` times the variance of the difference."""
    rows = []
    for label, (part, name) in _COUNTED.items():
        own, other = (one.tenths[part] for one in (outcome, untouched))
        left_out = scorer(name)(own.sum(axis=0) - own) - scorer(name)(other.sum(axis=0) - other)
        rows.append((label, float(scorer(name)(own.sum(axis=0))), shared * (len(own) - 1) * left_out.var()))
    curve = scorer("macro_f1")(outcome.validation_counts.sum(axis=1))
    settled = outcome.rounds[np.argmax(curve >= curve[-1] - _SETTLED)] if np.isfinite(curve[-1]) else np.nan
    estimated = zip(OF_PROBABILITIES, outcome.estimated[0, 0, :, 0], strict=True)
    return [*rows, (ROUNDS, settled, np.nan), *((one.label, value, np.nan) for one, value in estimated)]


def method_scores(runs: Runs) -> pd.DataFrame:
    """A row per run and measure: test scores, macro F1 on the validation rows, and the rounds to converge.

    A run has converged at the first evaluation at which macro F1 on the validation rows is within 0.01 of its last.
    `paired_variance` is what the table's own luck adds to the variance of the difference from the untouched run,
    however many seeds there are. It is the jackknife's over tenths of the rows that both were scored on, times the
    share of the table that those are; or all of it, if the table has its own split.
    """
    about = runs.keys.assign(guarantee=runs.guarantees, n=[outcome.final_counts.sum() for outcome in runs.outcomes])
    pairs = list(zip(about["scenario"], about["epsilon"], about["seed"], strict=True))
    methods = about.get("method", [NOTHING] * len(about))
    untouched = {pair: one for pair, one, name in zip(pairs, runs.outcomes, methods, strict=True) if name == NOTHING}
    rows = [
        (at, *row)
        for at, outcome in enumerate(runs.outcomes)
        for row in _run_scores(outcome, untouched[pairs[at]], 1 if runs.table.split else FIFTH)
    ]
    scores = about.join(pd.DataFrame(rows, columns=["run", "measure", "value", "paired_variance"]).set_index("run"))
    return scores[(scores["measure"] != ROUNDS) | (scores.get("method") != THRESHOLD)].reset_index(drop=True)
