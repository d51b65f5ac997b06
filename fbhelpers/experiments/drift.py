"""Simulated drift over many seeds, in parallel and stored."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from functools import partial

import pandas as pd

from fbhelpers.analysis.drift.online import RECIPE
from fbhelpers.analysis.drift.streams import Simulator
from fbhelpers.analysis.drift.trials import DRIFT_VERSION, Case, Trial, per_run, run_trial
from fbhelpers.experiments.stored import run_stored, training_key
from fbhelpers.experiments.workers import Workers


def run_cases(simulator: Simulator, cases: Sequence[Case], seeds: Iterable[int], workers: Workers) -> pd.DataFrame:
    """A row for each case, seed and detector. The detectors' thresholds were set on seeds from 1,000,000 up."""
    tasks, table = [(case, seed) for seed in seeds for case in cases], simulator.table
    subject = ["drift", DRIFT_VERSION, table.fingerprint, table.positive]
    keyed = [
        (training_key([*subject, asdict(case), seed], RECIPE, case.epsilon, 1e-5), (case, seed)) for case, seed in tasks
    ]
    return per_run(
        tasks, run_stored(partial(run_trial, simulator), Trial, keyed, workers=workers, progress="streams simulated")
    )
