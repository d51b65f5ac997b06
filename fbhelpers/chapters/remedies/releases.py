"""The model that the chapter releases, and trials of it on held-out rows."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fbhelpers.analyses.release.coordinator import RELEASE_VERSION
from fbhelpers.analyses.release.release import predictor_of, run_release, sites_of, study_of
from fbhelpers.analyses.release.site import simulated_noise
from fbhelpers.chapters.remedies.analysis import ComparedGroups, measure_values, with_own_rows
from fbhelpers.data.federation import TEST, federate
from fbhelpers.data.table import Table
from fbhelpers.experiments.grid import Cell
from fbhelpers.experiments.keys import training_key
from fbhelpers.experiments.stored import run_stored
from fbhelpers.experiments.workers import Workers
from fbhelpers.metrics import probabilities
from fbhelpers.metrics.confusion import count
from fbhelpers.streams import stream
from fbhelpers.training.recipe import FAIRNESS_REMEDIES, Recipe


def settings_of(cell: Cell) -> dict[str, Any]:
    """The keywords of `fb.release` that carry this cell's budget and remedies."""
    remedies = {name: getattr(cell.recipe, name) for name in FAIRNESS_REMEDIES}
    honest = cell.recipe.honest if cell.scenario.kind == "natural" else None
    return {"epsilon": cell.epsilon, "delta": cell.delta, "honest": honest, **remedies}


@dataclass(frozen=True, eq=False)
class _Trial:
    """On the test rows: counts by [group, true class, predicted class], and the scores of the probabilities."""

    confusion: np.ndarray
    estimated: np.ndarray


def _try(table: Table, settings: dict[str, Any], seed: int) -> _Trial:
    """The model is scored and thrown away, so its noise can come from a seed."""
    held_out = federate(table, clients=None if table.client else 1, seed=seed).part == TEST
    rng = stream(seed, "release trial")
    study = study_of(table, **settings)
    sites = sites_of(table, study, simulated_noise(rng), ~held_out)
    model = predictor_of(study, run_release(study, sites))
    rows = table.frame[held_out]
    with warnings.catch_warnings(action="ignore"):  # reading the table has said these
        predicted = pd.Index(model.classes).get_indexer(model.predict(rows, recode={}))
        logits = np.log(model.probabilities(rows, recode={}).to_numpy().clip(1e-30))
    classes = table.classes.codes[held_out]
    return _Trial(
        count(table.groups.codes[held_out], classes, predicted, *table.label_counts),
        probabilities.estimates(logits, classes, [np.ones(len(classes), bool)])[0],
    )


def trials(
    table: Table, settings: dict[str, Any], seeds: Sequence[int], compared: ComparedGroups | None, **workers: Any
) -> pd.DataFrame:
    """For each seed, a release from all but its test rows, scored on those. A row per seed and measure."""
    subject = ["release", RELEASE_VERSION, table.fingerprint, table.positive, settings]
    tasks = [(training_key([*subject, seed], Recipe(), None, 0.0), seed) for seed in seeds]
    done = run_stored(
        partial(_try, table, settings), _Trial, tasks, workers=Workers(**workers), progress="releases tried"
    )
    counts = table.groups.pool(np.stack([one.confusion for one in done]))
    values = measure_values(counts, np.stack([one.estimated for one in done]), table.positive_code, compared)
    scores = pd.DataFrame({"seed": seeds, "n": counts.sum(axis=(1, 2, 3)), **values})
    return with_own_rows(scores.melt(["seed", "n"], var_name="measure"), table, compared)
