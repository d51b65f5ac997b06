"""The whole path that a user waits for: start-up, the thesis's grid on one core and on two, and ten times the size.

Every sweep runs in a fresh process with an empty store. One seed is timed, so overheads weigh more than with five.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

SPENT: Counter[str] = Counter()


def timed(owner: object, name: str, label: str) -> None:
    real = getattr(owner, name)

    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        start = time.perf_counter()
        try:
            return real(*arguments, **keywords)
        finally:
            SPENT[label] += time.perf_counter() - start

    setattr(owner, name, wrapper)


def sweep(jobs: int) -> None:
    """In a process of its own. With one job, prints where the time went."""
    import fbhelpers as fb
    from fbhelpers.privacy import plan
    from fbhelpers.running.store import Store
    from fbhelpers.training.evaluation import Evaluator
    from fbhelpers.training.simulation import Training

    if jobs == 1:
        timed(plan, "calibrate", "calibration")
        timed(Evaluator, "after_round", "evaluation")
        timed(Store, "put", "storage")
        timed(Training, "run", "training")
    fb.sweep(fb.load("adult"), jobs=jobs, progress=False)
    SPENT["training"] -= SPENT["evaluation"]
    print(json.dumps(SPENT))


def seconds(*arguments: str) -> tuple[float, bytes]:
    with tempfile.TemporaryDirectory() as store:
        start = time.perf_counter()
        said = subprocess.check_output([sys.executable, *arguments], env=os.environ | {"FBHELPERS_CACHE": store})
        return time.perf_counter() - start, said


def in_turns(*works: Callable[[], object]) -> list[float]:
    times = []
    for work in works * 4:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return [statistics.median(times[len(works) + at :: len(works)]) for at in range(len(works))]


def growth() -> None:
    """Federating and 50 private rounds of the thesis recipe, with evaluation and the table of scores."""
    import pandas as pd

    import fbhelpers as fb

    adult = fb.load("adult")
    tenfold = replace(adult, frame=pd.concat([adult.frame] * 10, ignore_index=True))

    def run(table: fb.Table, clients: int) -> Callable[[], object]:
        return lambda: fb.train(fb.federate(table, "iid", clients), epsilon=1.0, rounds=50).metrics

    for name, pair in {
        "460,330 rows in place of 46,033": (run(adult, 10), run(tenfold, 10)),
        "1,000 clients in place of 100": (run(adult, 100), run(adult, 1000)),
    }.items():
        small, large = in_turns(*pair)
        print(f"| {name} | {large / small:.1f} times as long ({large:.1f} s and {small:.2f} s) |")


def main() -> None:
    print("| Measure | Result |\n| --- | --- |")
    for name, arguments in (
        ("import fbhelpers", ("-c", "import fbhelpers")),
        ("fbhelpers --help", ("-m", "fbhelpers", "--help")),
    ):
        print(f"| `{name}` | {statistics.median(seconds(*arguments)[0] for _ in range(5)):.2f} s |")
    growth()  # also fills the cache of compiled code
    one, said = seconds(__file__, "1")
    two, _ = seconds(__file__, "2")
    parts = json.loads(said)
    parts["start-up, federating and the tables"] = one - sum(parts.values())
    print(
        f"| The thesis's 66 cells, on one core | {one:.0f} s |\n| On two cores | {two:.0f} s, {one / two:.2f} "
        "times as fast |"
    )
    for name, part in parts.items():
        print(f"| Of the time on one core, {name} | {part / one:.1%} |")


if __name__ == "__main__":
    sweep(int(sys.argv[1])) if sys.argv[1:] else main()
