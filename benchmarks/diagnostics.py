"""Time predicting against measuring on the thesis's federation, and secure sums among 100 clients.

With the argument `clients`, measure the time and peak memory of `fb.diagnose` for many clients instead.
"""

import os
import statistics
import sys
import tempfile
import timeit
import warnings

import numpy as np
from scaling import WORK, Study, cost
from threadpoolctl import threadpool_limits

import fbhelpers as fb
from fbhelpers.privacy.secure_sum import SecureSum


def many_clients(folder: str) -> None:
    fb.diagnose(Study(folder, rows=1_000, columns=20, clients=10).federation)  # fits the predictor
    print("| Clients | Rows | Seconds | MB |\n" + "| --- " * 4 + "|")
    for clients in (200, 2_000):
        with threadpool_limits(1):
            seconds, megabytes = cost(WORK["diagnose"], Study(folder, rows=20 * clients, columns=20, clients=clients))
        print(f"| {clients:,} | {20 * clients:,} | {seconds:.0f} | {megabytes:.0f} |", flush=True)


def main() -> None:
    table = fb.load("adult")
    federation = fb.federate(table, "iid")
    counts = np.ones((100, 1000), int)
    first = timeit.timeit(lambda: fb.diagnose(federation), number=1)
    # A new federation each time, so that encoding its rows is counted.
    fresh = iter([fb.federate(table, "iid") for _ in range(9)])
    later = statistics.median(timeit.repeat(lambda: fb.diagnose(next(fresh)), number=1, repeat=9))
    measuring = timeit.timeit(lambda: fb.valuate(federation, progress=False), number=1)
    one_sum = timeit.timeit(lambda: SecureSum(100)(counts, dropped=range(30)), number=1)
    measures = timeit.timeit(lambda: fb.imbalance(fb.federate(table, clients=100)), number=1)
    rows = {
        "`fb.diagnose`, first call, with an empty store": f"{first:.1f} s",
        "`fb.diagnose`, later calls": f"{later:.3f} s",
        "`fb.valuate`, on all cores": f"{measuring:.1f} s",
        "`fb.valuate` ÷ `fb.diagnose`": f"{measuring / later:.0f}",
        "A secure sum of 1,000 numbers, 100 clients, 30 dropping out": f"{one_sum:.1f} s",
        "`fb.imbalance`, 100 clients": f"{measures:.1f} s",
    }
    print("| Work | Result |\n| --- | --- |", *(f"| {work} | {result} |" for work, result in rows.items()), sep="\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as os.environ["FBHELPERS_CACHE"]:
        if sys.argv[1:] == ["clients"]:
            many_clients(os.environ["FBHELPERS_CACHE"])
        else:
            main()
