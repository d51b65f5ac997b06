"""Studies across sites at ε = 1: `python benchmarks/sites.py [timing] [network] [models] [losses] [changes]`.

heart is read from FBHELPERS_DATA. A study's noise has no seed, so the figures move a little
from run to run.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from private_models import tables
from sklearn.metrics import roc_auc_score

import fbhelpers as fb
from fbhelpers.analyses.release.own_rows import OwnRows
from fbhelpers.data.federation import TEST
from fbhelpers.data.people import People
from fbhelpers.sites.conducting import Absent, Conductor
from fbhelpers.sites.drafting import StudyParameters, draft
from fbhelpers.sites.messages import Message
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
        rows.frame.assign(RSBP=rows.frame["RSBP"] * 0.133), rows.targets, rows.people
    ),
    "classes swapped": lambda rows: _with_classes(rows, 1 - rows.targets),
    "a quarter of positives missed": lambda rows: _with_classes(
        rows, rows.targets * (np.arange(len(rows.targets)) % 4 > 0)
    ),
}


def in_process(table: fb.Table, loss: tuple[str, int] | None = None) -> tuple[StudyResults, list[Participant]]:
    """Run a study. A `loss` is a site, and the step from which it is silent."""
    lost = [loss[0]] if loss else []

    def exchange(message: Message, names: Collection[str]) -> Iterator[tuple[str, Message]]:
        for name in names:
            if (name, message["step"]) == loss:
                raise Absent(lost, 0)
            yield name, sites[name](message)

    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        study = agreed_study(table, draft(table, StudyParameters.of({})), False, home)
        sites = {}
        for name, rows in table.frame.groupby(table.client, observed=True):
            rows.to_csv(path := home / "rows.csv", index=False)
            data = read_site_file(path, study, {})
            sites[name] = Participant(study, name, data, home, study.epsilon, without=set(lost) - {name})
        for without in ([], lost):
            conductor = Conductor(study, home, lambda line: None, without)
            with suppress(Absent):
                conductor.conduct(exchange)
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
            parts = [subset(rows, rng.random(len(rows.targets)) < figures.study.held_out) for rows in sites]
        counts = np.array([question.answer(rows) for rows in parts])
        deviation = question.deviation if rng else 0.0
        noise = rng.normal(0, deviation, counts.shape) if rng else 0
        tallies[name] = {"layout": question.layout, "deviation": deviation, "counts": counts + noise}
    return {"sites": [len(rows.targets) for rows in sites], "tallies": tallies}


def monitoring(stroke: fb.Table) -> pd.DataFrame:
    """Four sites draw their rows from the whole trial, for an earlier study and a later one."""
    figures, sites = in_process(stroke)
    frame = pd.concat([site.data.rows.frame for site in sites], ignore_index=True)
    classes = np.concatenate([site.data.rows.targets for site in sites])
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


def rehearsal(dataset: str, transport: str) -> None:
    """Time a whole rehearsal with its reports, and watch the memory of all its processes together."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "fbhelpers", "rehearse", "-p", "dataset", dataset, "--out", "out"]
        command += ["--home", "home", *(["--exchange", "shared"] if transport == "a folder" else [])]
        start = time.perf_counter()
        process = psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        peak = 0
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(one.memory_info().rss for one in (process, *process.children(recursive=True))))
            time.sleep(0.5)
        seconds = time.perf_counter() - start
        assert process.returncode == 0
        sums = Path(folder, "out/released.json").stat().st_mtime - process.create_time()
        exchanges = StudyResults.load(Path(folder, "out/released.json")).exchanges
    print(f"| {dataset} | {transport} | {exchanges} | {sums:.0f} | {seconds:.0f} | {peak / 1e9:.1f} |", flush=True)


def timing() -> None:
    print("| Data | Transport | Exchanges | Seconds to the results | With all reports | Peak GB |")
    for case in (("heart", "a folder"), ("heart", "Flower"), ("stroke", "a folder")):
        rehearsal(*case)


def network() -> None:
    """Run the tests' three sites over Flower, through the tests' proxy."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from consortium import Consortium, make_patients
    from transports import Carrier, proxy

    for delay, drops in ((0, 0), (0.1, 0), (0.1, 0.05)):
        with tempfile.TemporaryDirectory() as folder, proxy(delay=delay, drops=drops) as relay:
            consortium = Consortium.of(make_patients(), Path(folder))
            carrier = Carrier(consortium, proxy=relay.address)
            start = time.perf_counter()
            sites = map(consortium.start, consortium.study.names)
            with (
                redirect_stdout(None),
                redirect_stderr(None),
                carrier.coordinator() as exchange,
                carrier.attended(*sites),
            ):
                consortium.run(exchange)
            seconds = time.perf_counter() - start
        print(f"{delay} s for each packet, and {relay.dropped} connections cut: {seconds:.0f} s", flush=True)


def models() -> None:
    data = tables()
    for name, draws in DRAWS.items():
        scores = pd.DataFrame(quality(data[name], seed) for seed in list(SEEDS) * draws)
        print(name, "AUC", scores.mean().round(3).to_dict(), flush=True)


def losses() -> None:
    """Heart's second largest hospital leaves at some step, and the model is scored on all hospitals' test rows."""
    table = tables()["heart"]
    for step in (3, 10, 20):
        scores = []
        for seed in list(SEEDS) * 4:
            test = fb.federate(table, seed=seed).part == TEST
            model = in_process(replace(table, frame=table.frame[~test]), ("hungarian", step))[0].model
            scores.append(roc_auc_score(table.classes.codes[test], model.probabilities(table.frame[test]).iloc[:, 1]))
        print(f"Lost at step {step}: AUC {np.mean(scores):.3f}", flush=True)


def changes() -> None:
    print(monitoring(tables()["stroke"]).round(3).to_string())


if __name__ == "__main__":
    for part in (timing, network, models, losses, changes):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()
