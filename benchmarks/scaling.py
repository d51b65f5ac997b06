"""Time and peak memory of each public function at ten times the rows, the columns or the clients, on one core.

Name functions to measure only those. Memory is what Python and NumPy allocate during the call, and Arrow at its peak.
"""

import ctypes
import os
import sys
import tempfile
import time
import tracemalloc
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from threadpoolctl import threadpool_limits

import fbhelpers as fb

BASE = {"rows": 10_000, "columns": 20, "clients": 10}
ROLES = {"target": "outcome", "group": "sex", "client": "site", "time": "date"}
QUIET = {"jobs": 1, "progress": False}
LINEAR = {"recipe": "tuned", "hidden": (), "rounds": 25, **QUIET}  # left to itself, it takes a network for more rows
_ENOUGH_SECONDS = 1  # a quicker call is repeated, up to five times, and its least time counts


class Study:
    """A CSV file, of whose columns a fifth are categories, and what follows from it."""

    def __init__(self, folder: str, rows: int, columns: int, clients: int) -> None:
        rng = np.random.default_rng(0)
        frame = pd.DataFrame(rng.normal(50, 20, (rows, columns - columns // 5)).round(2)).add_prefix("measure")
        frame = frame.join(pd.DataFrame(rng.choice(list("ABCD"), (rows, columns // 5))).add_prefix("kind"))
        self.clients = clients
        self.path = Path(folder) / f"{rows}-{columns}-{clients}.csv"
        frame.assign(
            date=pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 1500, rows), "D"),
            sex=rng.choice(["female", "male"], rows),
            site=[f"site {number}" for number in rng.integers(0, clients, rows)],
            outcome=np.where(frame["measure0"] + rng.normal(0, 20, rows) > 65, "yes", "no"),
        ).to_csv(self.path, index=False)
        self.table = fb.load(self.path, **ROLES)
        self.declared = fb.load(self.path, schema=self.table.schema)
        self.run = fb.train(self.federation, rounds=1)
        few = fb.sweep(self.table, ["iid"], [None, 1], range(5), rounds=1, **QUIET)
        self.grid = pd.concat(few.assign(scenario=str(number)) for number in range(rows // 100))  # a run per ten rows

    @property
    def federation(self) -> fb.Federation:
        """A new one each time, so that encoding its rows is counted."""
        return fb.federate(self.table)


WORK: dict[str, Callable[[Study], object]] = {
    "load": lambda study: fb.load(study.path, **ROLES),
    "federate": lambda study: fb.federate(study.table, "dirichlet(min_size=0)", study.clients).training_inputs,
    "train": lambda study: fb.train(study.federation, epsilon=1.0, rounds=25).metrics,
    "sweep": lambda study: fb.sweep(study.table, ["natural"], [None, 1], **LINEAR),
    "compare": lambda study: fb.compare(study.table, folds=2, repeats=1, **LINEAR),
    "release": lambda study: fb.release(study.declared, epsilon=1.0),
    "Predictor.predict": lambda study: study.run.predictor.predict(study.path),
    "imbalance": lambda study: fb.imbalance(study.federation),
    "valuate": lambda study: fb.valuate(study.federation, rounds=5, **QUIET),
    "diagnose": lambda study: fb.diagnose(study.federation),
    "learning_curves": lambda study: fb.learning_curves(study.federation),
    "cohorts": lambda study: fb.cohorts(study.table, 1, **QUIET),
    "resample": lambda study: fb.resample(study.federation, "smote-tomek"),
    "monitor": lambda study: fb.monitor(study.table, 20),
    "composition": lambda study: fb.composition(study.federation, rounds=5),
    "summarise": lambda study: fb.summarise(study.grid),
    "differences": lambda study: fb.differences(study.grid, of="epsilon", against=np.inf),
}


def seconds(work: Callable[[Study], object], study: Study) -> float:
    with tempfile.TemporaryDirectory() as os.environ["FBHELPERS_CACHE"]:
        start = time.process_time()
        work(study)
        return time.process_time() - start


def cost(work: Callable[[Study], object], study: Study) -> np.ndarray:
    """Seconds and megabytes."""
    times = [seconds(work, study)]
    while sum(times) < _ENOUGH_SECONDS and len(times) < 5:
        times.append(seconds(work, study))
    pool = pa.proxy_memory_pool(pa.system_memory_pool())
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(pool))  # it must outlive what it has allocated, even at exit
    pa.set_memory_pool(pool)
    tracemalloc.start()
    seconds(work, study)
    peak = tracemalloc.get_traced_memory()[1] + pool.max_memory()
    tracemalloc.stop()
    return np.array([min(times), peak / 1e6])


def main() -> None:
    warnings.simplefilter("ignore")
    print("| Function | Seconds / MB | Rows | Columns | Clients |\n" + "| --- " * 5 + "|")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["FBHELPERS_CACHE"] = folder
        base = Study(folder, **BASE)
        larger = [Study(folder, **BASE | {name: 10 * size}) for name, size in BASE.items()]
        for name in sys.argv[1:] or WORK:
            seconds(WORK[name], base)  # loads what it needs
            with threadpool_limits(1):
                usual = cost(WORK[name], base)
                ratios = ["{:.1f} / {:.1f}".format(*cost(WORK[name], study) / usual) for study in larger]
            print(f"| `fb.{name}` | {usual[0]:.2f} / {usual[1]:.0f} | {' | '.join(ratios)} |", flush=True)


if __name__ == "__main__":
    main()
