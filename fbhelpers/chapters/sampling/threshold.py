"""The plainest rival of resampling: keep the untouched model, and move the threshold at which it gives each answer."""

from dataclasses import replace

import numpy as np

from fbhelpers.data.federation import TEST, VALIDATION, Federation
from fbhelpers.data.rows import Rows
from fbhelpers.experiments.grid import Cell
from fbhelpers.metrics.confusion import count
from fbhelpers.metrics.measures import scorer
from fbhelpers.training.evaluation import TENTHS, answers_of, by_tenth, logits_of
from fbhelpers.training.outcome import Outcome
from fbhelpers.training.simulation import engine_for

_POWERS = np.linspace(0, 2, 21)


def with_moved_threshold(federation: Federation, cell: Cell, outcome: Outcome) -> Outcome:
    """The run's last answers, had each class's probability been divided by a power of its share of the rows.

    The shares, and the power with the best macro F1, come from the validation rows. A tenth of those is answered with
    the power that the other nine choose, so their score is not flattered. The probabilities stay as they are.
    """
    table = federation.table
    groups, classes = table.label_counts
    shards = [federation.rows(VALIDATION, at) for at in range(len(federation.clients))]
    validation = Rows.concatenate(shards)
    if outcome.diverged or not len(validation.classes):
        return outcome
    engine = engine_for(cell.recipe, federation, cell.seed)
    shifts = -np.outer(_POWERS, np.log(np.bincount(validation.classes, minlength=classes) + 1))

    def answers(rows: Rows, shift: np.ndarray) -> list[np.ndarray]:
        logits = logits_of(engine, outcome.weights, rows, table)
        return [answers_of(logits + one, rows, outcome.offsets, table) for one in shift]

    tried = np.array(answers(validation, shifts))
    counts = np.array([by_tenth(validation.classes, one, classes) for one in tried])
    whole = counts.sum(axis=1)
    places = np.arange(len(validation.classes))
    on_validation = tried[
        np.nan_to_num(scorer("macro_f1")(whole[:, None] - counts)).argmax(axis=0)[places % TENTHS], places
    ]
    test = federation.rows(TEST)
    (on_test,) = answers(test, shifts[[scorer("macro_f1")(whole).argmax()]])

    tenths = [by_tenth(rows.classes, own, classes) for rows, own in ((test, on_test), (validation, on_validation))]
    moved = replace(outcome, confusion=outcome.confusion.copy(), tenths=np.stack(tenths))
    moved.final_counts[:] = count(test.groups, test.classes, on_test, groups, classes)
    each = np.split(on_validation, np.cumsum([len(rows.classes) for rows in shards])[:-1])
    moved.client_counts[:] = [
        count(rows.groups, rows.classes, own, groups, classes) for rows, own in zip(shards, each, strict=True)
    ]
    return moved
