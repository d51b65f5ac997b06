"""Studies across sites at ε = 1: how good the model is, what the monitor finds, and how long a rehearsal takes.

heart is read from FBHELPERS_DATA. A study's noise has no seed, so the figures move a little
from run to run.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from private_models import tables
from sklearn.metrics import roc_auc_score

import fbhelpers as fb
from fbhelpers.analyses.release.questions import OwnRows
from fbhelpers.data.federation import TEST
from fbhelpers.data.people import People
from fbhelpers.sites.conducting import Conductor
from fbhelpers.sites.drafting import StudyParameters, draft
from fbhelpers.sites.participant import Participant
from fbhelpers.sites.records import Record
from fbhelpers.sites.rehearsal import agreed_study
from fbhelpers.sites.released import StudyResults
from fbhelpers.sites.site_file import read_site_file, subset
from fbhelpers.sites.tallies import HELD_OUT, TALLIES, TallyQuestion
from fbhelpers.sites.watching import KINDS, watch

SEEDS = range(5)
DRAWS = {"heart": 10, "stroke": 1}  # of the noise, for each split
SIZES = (100, 300, 1000, 3000)
TRIALS = 200
Change = Callable[[OwnRows], OwnRows]


def _with_classes(rows: OwnRows, classes: np.ndarray) -> OwnRows:
    return OwnRows(rows.frame, classes, rows.people)


CHANGES: dict[str, Change] = {
    "none": lambda rows: rows,
    "blood pressure in kPa": lambda rows: OwnRows(
        rows.frame.assign(RSBP=rows.frame["RSBP"] * 0.133), rows.classes, rows.people
    ),
    "classes swapped": lambda rows: _with_classes(rows, 1 - rows.classes),
    "a quarter of positives missed": lambda rows: _with_classes(
        rows, rows.classes * (np.arange(len(rows.classes)) % 4 > 0)
    ),
}


def in_process(table: fb.Table) -> tuple[StudyResults, list[Participant]]:
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        study = agreed_study(table, draft(table, StudyParameters.of({})), False, home)
        sites = {}
        for name, rows in table.frame.groupby(table.client, observed=True):
            rows.to_csv(path := home / "rows.csv", index=False)
            sites[name] = Participant(study, name, read_site_file(path, study, {}), home, study.epsilon)
        conductor = Conductor(study, home, lambda line: None)
        conductor.conduct(lambda message, names: ((name, sites[name](message)) for name in names))
        return StudyResults(conductor.released), list(sites.values())


def quality(table: fb.Table, seed: int) -> dict[str, float]:
    test = fb.federate(table, seed=seed).part == TEST
    known = replace(table, frame=table.frame[~test])
    models = {"study": in_process(known)[0].model, "fb.release": fb.release(known, 1.0)}
    return {
        name: roc_auc_score(table.classes.codes[test], model.probabilities(table.frame[test]).iloc[:, 1])
        for name, model in models.items()
    }


def tallied(figures: StudyResults, sites: list[OwnRows], rng: np.random.Generator | None) -> Record:
    """What the coordinator would be told of these rows; without `rng`, what the sites know themselves."""
    tallies = {}
    for name in KINDS:
        question = TallyQuestion(figures.study, name, figures.record["reference"])
        parts = sites
        if rng and TALLIES[name].rows == HELD_OUT:
            parts = [subset(rows, rng.random(len(rows.classes)) < figures.study.held_out) for rows in sites]
        counts = np.array([question.answer(rows) for rows in parts])
        deviation = question.deviation if rng else 0.0
        noise = rng.normal(0, deviation, counts.shape) if rng else 0
        tallies[name] = {"layout": question.layout, "deviation": deviation, "counts": counts + noise}
    return {"sites": [len(rows.classes) for rows in sites], "tallies": tallies}


def monitoring(stroke: fb.Table) -> pd.DataFrame:
    """Four sites draw their rows from the whole trial, for an earlier study and a later one."""
    figures, sites = in_process(stroke)
    frame = pd.concat([site.data.rows.frame for site in sites], ignore_index=True)
    classes = np.concatenate([site.data.rows.classes for site in sites])
    rng = np.random.default_rng(0)

    def drawn(size: int) -> OwnRows:
        chosen = rng.integers(len(frame), size=size)
        return OwnRows(frame.iloc[chosen].reset_index(drop=True), classes[chosen], People.of(np.arange(size)))

    def named(before: list[OwnRows], now: list[OwnRows], noise: np.random.Generator | None) -> set[int]:
        return set(watch([tallied(figures, rows, noise) for rows in (before, now)])[0].alarms["client"])

    found = []
    for _ in range(TRIALS):
        before = list(map(drawn, SIZES))
        for name, change in CHANGES.items():
            now = [change(drawn(size)) for size in SIZES]
            by_coordinator = named(before, now, rng)
            for size, earlier, later in zip(SIZES, before, now, strict=True):
                found.append((name, "coordinator", size, size in by_coordinator))
                found.append((name, "the site itself", size, bool(named([earlier], [later], None))))
    results = pd.DataFrame(found, columns=["change", "named by", "rows", "named"])
    return results.pivot_table("named", ["change", "named by"], "rows", sort=False)


def timing(heart: fb.Table) -> None:
    start = time.perf_counter()
    in_process(heart)
    plain = time.perf_counter() - start
    with tempfile.TemporaryDirectory() as out, tempfile.TemporaryDirectory() as home:
        start = time.perf_counter()
        rehearse = [sys.executable, "-m", "fbhelpers", "rehearse", "-p", "dataset", "heart"]
        subprocess.run([*rehearse, "--out", out, "--home", home], check=True)
        seconds = time.perf_counter() - start
        exchanges = StudyResults.load(Path(out, "released.json")).exchanges
    print(f"heart: {exchanges} exchanges and five reports in {seconds:.0f} s, {seconds / plain:.0f} times one process")


if __name__ == "__main__":
    data = tables()
    timing(data["heart"])
    for name, draws in DRAWS.items():
        scores = pd.DataFrame(quality(data[name], seed) for seed in list(SEEDS) * draws)
        print(name, "AUC", scores.mean().round(3).to_dict())
    print(monitoring(data["stroke"]).round(3).to_string())
