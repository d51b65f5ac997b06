"""`fb.move_threshold`, the plainest rival of resampling: keep the model, and change when it answers each class."""

from dataclasses import replace

import numpy as np

from fbhelpers.data.federation import TEST, VALIDATION, Federation
from fbhelpers.data.rows import Rows
from fbhelpers.errors import InputError
from fbhelpers.experiments.grid import FederationCache, RunSpec
from fbhelpers.experiments.runs import Runs
from fbhelpers.metrics.confusion import count
from fbhelpers.metrics.measures import scorer
from fbhelpers.training.evaluation import TENTHS, by_tenth, logits_of, predicted_classes
from fbhelpers.training.outcome import Outcome
from fbhelpers.training.simulation import engine_for

UNTOUCHED = "none"
MOVED = "moved threshold"
_POWERS = np.linspace(0, 2, 21)


def check_methods(runs: Runs) -> None:
    """Refuse anything but the runs of a sweep over methods, among which is the untouched one."""
    if not isinstance(runs, Runs) or UNTOUCHED not in runs.labels.get("method", ()):
        raise InputError(
            f"Expected runs with a method named {UNTOUCHED!r}. Make them with "
            f'fb.sweep(..., variants={{"method": {{"{UNTOUCHED}": {{}}, ...}}}}, details=True).'
        )


def _moved(federation: Federation, spec: RunSpec, outcome: Outcome) -> Outcome:
    """Return the outcome with the final answers that the moved threshold gives."""
    table = federation.table
    groups, classes = table.label_counts
    shards = [federation.rows(VALIDATION, client) for client in range(len(federation.clients))]
    validation = Rows.concatenate(shards)
    if outcome.diverged or not len(validation.targets):
        return outcome
    engine = engine_for(spec.recipe, federation, spec.seed)
    macro_f1 = scorer("macro_f1")
    shifts = -np.outer(_POWERS, np.log(np.bincount(validation.targets, minlength=classes) + 1))

    logits = logits_of(engine, outcome.weights, validation, table)
    tried = np.array([predicted_classes(logits + shift, validation, outcome.offsets, table) for shift in shifts])
    in_tenths = np.array([by_tenth(validation.targets, answers, table) for answers in tried])
    in_all = in_tenths.sum(axis=1)
    best_without_tenth = np.nan_to_num(macro_f1(in_all[:, None] - in_tenths)).argmax(axis=0)
    positions = np.arange(len(validation.targets))
    on_validation = tried[best_without_tenth[positions % TENTHS], positions]

    test = federation.rows(TEST)
    test_logits = logits_of(engine, outcome.weights, test, table) + shifts[macro_f1(in_all).argmax()]
    on_test = predicted_classes(test_logits, test, outcome.offsets, table)

    tenths = [by_tenth(test.targets, on_test, table), by_tenth(validation.targets, on_validation, table)]
    moved = replace(outcome, confusion=outcome.confusion.copy(), tenths=np.stack(tenths))
    moved.final_counts[:] = count(test.groups, test.targets, on_test, groups, classes)
    by_client = np.split(on_validation, np.cumsum([len(shard.targets) for shard in shards])[:-1])
    for client, (shard, answers) in enumerate(zip(shards, by_client, strict=True)):
        moved.client_counts[client] = count(shard.groups, shard.targets, answers, groups, classes)
    return moved


def move_threshold(runs: Runs) -> Runs:
    """Add the method "moved threshold": each run of the method "none", made readier to answer a rare class.

    Nothing is trained. Each class's probability is divided by a power, from 0 to 2, of its share of the validation
    rows. Those rows lie outside ε, and choose the power by macro F1. Each tenth of them is scored with the power that
    the other nine choose, so that their score is not flattered. AUC, the Brier score and calibration stay as they were.

    Args:
        runs: From `fb.sweep(..., variants={"method": {"none": {}, ...}}, details=True)`. The result lacks the sweep's
            own `measures`, since those score the weights, which do not show the move.
    """
    check_methods(runs)
    federation_of = FederationCache(runs.table)
    untouched = np.flatnonzero(runs.keys["method"] == UNTOUCHED).tolist()
    specs = [runs.specs[run] for run in untouched]
    outcomes = [_moved(federation_of(runs.specs[run]), runs.specs[run], runs.outcomes[run]) for run in untouched]
    labels = {}
    for column, values in runs.labels.items():
        labels[column] = [*values, *(values[run] for run in untouched)]
    labels["method"][len(runs) :] = [MOVED] * len(untouched)
    return replace(runs, specs=[*runs.specs, *specs], outcomes=[*runs.outcomes, *outcomes], labels=labels, measures=())
