"""Time and peak memory at ten times the rows: loading a CSV file, federating it, and two private rounds.

Each size runs in a fresh process. What that process takes before it reads the file is not counted.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

SIZES = (200_000, 2_000_000)
TURNS = 3
_MEASURE = """
import re, sys, time, fbhelpers as fb

def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024

def work(path):
    start = time.perf_counter()
    table = fb.load(path, target="outcome", group="sex")
    loaded = time.perf_counter()
    fb.train(fb.federate(table), epsilon=1.0, rounds=2).metrics
    return loaded - start, time.perf_counter() - start

work(sys.argv[1])
before = peak()
print(*work(sys.argv[2]), peak() - before)
"""


def write_table(rows: int, folder: str) -> Path:
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(50, 20, (rows, 4)).round(4)).add_prefix("measure")
    frame = frame.assign(
        visit="V" + pd.Series(rng.permutation(rows)).astype(str),
        date=pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 1500, rows), "D"),
        age=rng.integers(18, 90, rows),
        sex=rng.choice(["female", "male"], rows),
        ward=rng.choice(list("ABCDEFGH"), rows),
        outcome=np.where(frame["measure0"] + rng.normal(0, 20, rows) > 60, "yes", "no"),
    )
    frame.to_csv(path := Path(folder) / f"{rows}.csv", index=False)
    return path


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        warm_up, *paths = (write_table(rows, folder) for rows in (2_000, *SIZES))
        commands = [[sys.executable, "-c", _MEASURE, warm_up, path] for path in paths]
        turns = [[subprocess.check_output(command).split() for command in commands] for _ in range(TURNS)]
    small, large = np.median(np.array(turns).astype(float), axis=0)
    print("| Rows | Loading | Loading, federating and two rounds | Peak memory |\n| --- | --- | --- | --- |")
    for rows, (loading, everything, memory) in zip(SIZES, (small, large), strict=True):
        print(f"| {rows:,} | {loading:.1f} s | {everything:.1f} s | {memory:,.0f} MB |")
    print("| Ratio | " + " | ".join(f"{ratio:.1f}" for ratio in large / small) + " |")


if __name__ == "__main__":
    main()
