"""The figures in docs/results.md: `python benchmarks/drift.py [simulated] [shuffled] [ordered]`.

No seed here served to set a threshold. The last two parts read FBHELPERS_DATA.
"""

import sys
import warnings
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from real_tables import NAMES, real_table

import fbhelpers as fb
from fbhelpers.experiments.workers import Workers

SEEDS = range(150)
SHUFFLES = range(60)
FURTHER_SHUFFLES = range(2_000, 2_400)
GOAL = 0.05  # the share of streams with a false alarm
MOST_ROWS = 50_000
WILD_SHARE = 1 / 2_000
WILD_SIZE = 1_000  # standard deviations


def simulated() -> None:
    simulator = fb.drift.Simulator(fb.load("adult"))
    sizes = fb.drift.USUAL_SIZES
    usual = [fb.drift.Drift("none"), *(fb.drift.Drift(kind, size) for kind, size in sizes.items())]
    smaller = [fb.drift.Drift(kind, sizes[kind] * factor) for kind, factor in product(("label", "concept"), (0.4, 0.7))]
    for epsilon in (None, 1.0):
        rates = fb.drift.detection_rates(fb.drift.trials(simulator, usual, SEEDS, epsilons=[epsilon]))
        print(f"\nε = {epsilon}\n\n| Detector | False alarms | {' | '.join(sizes)} |\n{'| --- ' * 5}|")
        for detector, rows in rates.groupby("detector", sort=False):
            quiet, *changed = rows.itertuples()
            cells = [f"{row.prompt:.0%} / {row.right_client:.0%}" for row in changed]
            print(f"| `{detector}` | {quiet.false_alarm:.1%} | {' | '.join(cells)} |")
        default = rates.query("detector == 'default'").set_index(["kind", "size"])
        print(f"\n{default.loc[:, 'false_alarm':].round(3).to_string()}")
        rates = fb.drift.detection_rates(fb.drift.trials(simulator, smaller, SEEDS[:100], epsilons=[epsilon]))
        default = rates.query("detector == 'default'").set_index(["kind", "size"])
        print(default[["prompt", "detected", "runs"]].to_string())


def shuffled_table(table: fb.Table, wild: bool, seed: int) -> fb.Table:
    """Its rows in a random order. Without clients of its own, it gets ten random ones at every second seed."""
    rng = np.random.default_rng(seed)
    frame = table.frame.iloc[rng.permutation(len(table))[:MOST_ROWS]].reset_index(drop=True)
    if not table.client and seed % 2:
        frame = frame.assign(site=rng.integers(10, size=len(frame)))
        table = replace(table, client="site")
    if wild:
        numbers = [column.name for column in table.inputs if column.kind in ("number", "pixel")]
        name = next(name for name in rng.permutation(numbers) if frame[name].nunique() > 2)
        values = frame[name].to_numpy(float, copy=True, na_value=np.nan)
        mistyped = rng.choice(len(frame), max(round(WILD_SHARE * len(frame)), 3), replace=False)
        values[mistyped] = np.nanmean(values) + WILD_SIZE * np.nanstd(values)
        frame = frame.assign(**{name: values})
    return replace(table, frame=frame, time=None)


def false_alarms(table: fb.Table, case: tuple[float | None, bool, int]) -> list[str]:
    epsilon, wild, seed = case
    alarms = fb.monitor(shuffled_table(table, wild, seed), 100, in_row_order=True, epsilon=epsilon, seed=seed)
    return alarms["detector"].tolist()


def shuffled() -> None:
    settings = list(product((None, 1.0), (False, True)))
    cases = {(*setting, seed): (*setting, seed) for setting in settings for seed in SHUFFLES}
    print(f"Of {len(SHUFFLES)} streams: no DP, no DP and wild, ε = 1, ε = 1 and wild; and the detectors")
    for name in NAMES:
        watch = partial(false_alarms, real_table(name))
        found = dict(Workers().run(watch, cases))
        streams = np.reshape([bool(found[case]) for case in cases], (4, -1)).sum(axis=1)
        detectors = pd.Series([one for alarms in found.values() for one in alarms]).value_counts().to_dict()
        print(f"| {name} | {' | '.join(map(str, streams))} | {detectors}", flush=True)
        if streams.max() > GOAL * len(SHUFFLES):
            worst = settings[streams.argmax()]
            further = dict(Workers().run(watch, {seed: (*worst, seed) for seed in FURTHER_SHUFFLES}))
            print(f"{name}, ε and wild {worst}: {sum(map(bool, further.values()))} of {len(further)} further streams")


def ordered() -> None:
    for name, detectors in product(("elec2", "bank"), ("default", ["classes", "loss"])):
        alarms = fb.monitor(real_table(name), in_row_order=True, detectors=detectors)
        print(name, detectors, alarms.groupby("detector")["round"].agg(list).to_dict())


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    for part in (simulated, shuffled, ordered):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()
