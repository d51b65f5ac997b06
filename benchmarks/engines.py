"""Time a private round on each engine and in a plain Opacus loop, on one core each, and measure a run's memory.

Run with `make benchmark`. The contenders take turns, so that a busy machine slows them alike; the table has medians.
"""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import replace

import torch
from plain_opacus import plain_round
from threadpoolctl import threadpool_limits

import fbhelpers as fb
from fbhelpers.training.loop import plan_privacy, run_rounds

TURNS = 7
_PEAK_MEMORY = """
import re, fbhelpers as fb
fb.train(fb.federate(fb.load("adult")), epsilon=1.0, engine={engine!r}, rounds={rounds}).metrics
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def our_rounds(federation: fb.Federation, recipe: fb.Recipe, engine: str, rounds: int) -> Callable[[], object]:
    """The real round loop, with its set-up and one evaluation counted in."""
    recipe = replace(recipe, engine=engine, rounds=rounds, evaluate_every=rounds)
    plans = plan_privacy(federation, recipe, 1.0, 1e-5)
    return lambda: run_rounds(federation, recipe, plans, seed=0)


def milliseconds_per_round(contenders: dict[str, tuple[Callable[[], object], int]]) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(TURNS + 1):
        for name, (work, rounds) in contenders.items():
            start = time.perf_counter()
            work()
            times[name].append((time.perf_counter() - start) / rounds * 1000)
    return {name: statistics.median(values[1:]) for name, values in times.items()}  # the first turn warms up


def main() -> None:
    torch.set_num_threads(1)
    federation = fb.federate(fb.load("adult"), "iid")
    print("| Batch | Plain Opacus | opacus engine | fused engine | Plain ÷ fused |\n| --- | --- | --- | --- | --- |")
    for batch_size in (256, 64):
        recipe = fb.Recipe(batch_size=batch_size)
        contenders = {
            "plain": (plain_round(federation, recipe), 1),
            "opacus": (our_rounds(federation, recipe, "opacus", 2), 2),
            "fused": (our_rounds(federation, recipe, "fused", 100), 100),
        }
        with threadpool_limits(1):
            plain, opacus, fused = milliseconds_per_round(contenders).values()
        print(f"| {batch_size} | {plain:.0f} ms | {opacus:.0f} ms | {fused:.1f} ms | {plain / fused:.0f} |")
    if sys.platform == "linux":
        for engine, rounds in (("fused", 500), ("opacus", 25)):
            code = _PEAK_MEMORY.format(engine=engine, rounds=rounds)
            kilobytes = int(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)
            print(
                f"\nPeak memory of a process that runs {rounds} rounds on the {engine} engine: {kilobytes / 1024:.0f} "
                "MB"
            )


if __name__ == "__main__":
    main()
