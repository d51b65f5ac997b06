"""How long `fb.load` takes on a clean CSV file, as a multiple of `pandas.read_csv` in the same run.

It is timed with and without a declared schema. The three take turns, and each time is a median.
"""

import tempfile
import timeit
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import fbhelpers as fb

REPEATS = 7
RNG = np.random.default_rng(0)
KINDS = {
    "decimals": lambda rows: RNG.normal(50, 10, rows).round(3),
    "integers": lambda rows: RNG.integers(0, 100, rows),
    "flags": lambda rows: RNG.integers(0, 2, rows),
    "gaps": lambda rows: np.where(RNG.random(rows) < 0.1, np.nan, RNG.normal(size=rows).round(2)),
    "words": lambda rows: RNG.choice(["low", "middle", "high", "very high"], rows),
    "dates": lambda rows: (np.datetime64("2020-01-01") + RNG.integers(0, 2000, rows)).astype(str),
}


def made_up(rows: int, columns: int, kinds: list[str]) -> pd.DataFrame:
    inputs = {f"x{at}": KINDS[kinds[at % len(kinds)]](rows) for at in range(columns - 3)}
    roles = {"sex": ["F", "M"], "site": ["north", "south", "east", "west"], "ill": ["yes", "no"]}
    return pd.DataFrame(inputs | {name: RNG.choice(labels, rows) for name, labels in roles.items()})


def tables() -> Iterator[tuple[str, pd.DataFrame]]:
    yield "mixed", made_up(1_000_000, 15, list(KINDS))
    yield "mixed, with an identifier", made_up(1_000_000, 14, list(KINDS)).rename("P{:07}".format).reset_index()
    yield "decimals", made_up(200_000, 50, ["decimals"])
    yield "mixed", made_up(2_000, 2_000, list(KINDS))
    for kind in KINDS:
        yield kind, made_up(2_000, 2_000, [kind])


def main() -> None:
    warnings.simplefilter("ignore")
    print(f"{'table':<50}{'read_csv':>10}{'fb.load':>10}{'ratio':>7}{'declared':>10}{'ratio':>7}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        for name, frame in tables():
            frame.to_csv(path, index=False)
            drafting = partial(fb.load, path, target="ill", group="sex", client="site")
            calls = partial(pd.read_csv, path), drafting, partial(fb.load, path, schema=drafting().schema)
            times = [[timeit.timeit(call, number=1) for call in calls] for _ in range(REPEATS)]
            plain, *ours = np.median(times, axis=0)
            about = f"{frame.shape[0]:,} × {frame.shape[1]:,}, {name}"
            cells = "".join(f"{seconds:>8.2f} s{seconds / plain:>7.1f}" for seconds in ours)
            print(f"{about:<50}{plain:>8.2f} s{cells}", flush=True)


if __name__ == "__main__":
    main()
