"""The figures in docs/results.md: `python benchmarks/drift.py [simulated] [shuffled] [ordered] [people] [few]`.

No seed here served to set a threshold. The parts `shuffled`, `ordered` and `few` read FBHELPERS_DATA.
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
PEOPLE_SEEDS = range(40)
PEOPLE_ROWS = 24_000
PEOPLE_ROUNDS = 60
PEOPLE_ONSET = 51
PEOPLE_SITES = 3
LAYOUTS = ("same round", "neighbouring rounds", "distant rounds", "unequal", "panel", "changing sites")
FEW_SEEDS = range(50)
FEW_ROWS = 150  # for each client and round
FEW_ROUNDS = 60
FEW_ONSETS = (8, 16, 41)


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


def visits(layout: str, correlation: float, kind: str, seed: int) -> fb.Table:
    """Make a table of people with five rows each, or about so many, or in a panel one in each round.

    A person's rows are copies at a correlation of 1. A drift changes the rows of site 0.
    """
    rng = np.random.default_rng(seed)
    count = PEOPLE_ROWS // (PEOPLE_ROUNDS if layout == "panel" else 5)
    person = np.arange(PEOPLE_ROWS) % count
    if layout == "unequal":
        shares = rng.lognormal(0, 1.5, count)
        person = rng.choice(count, PEOPLE_ROWS, p=shares / shares.sum())
    time = rng.random(count)[person]
    if layout in ("neighbouring rounds", "unequal", "changing sites"):
        time = (time + rng.random(PEOPLE_ROWS) * 4 / PEOPLE_ROUNDS) % 1
    if layout == "distant rounds":
        time = rng.random(PEOPLE_ROWS)
    if layout == "panel":
        time = (np.arange(PEOPLE_ROWS) // count + time) / PEOPLE_ROUNDS
    site = person % PEOPLE_SITES
    if layout == "changing sites":
        site = rng.integers(PEOPLE_SITES, size=PEOPLE_ROWS)
    traits = rng.normal(size=(count, 6))[person]
    values = np.sqrt(correlation) * traits + np.sqrt(1 - correlation) * rng.normal(size=traits.shape)
    is_changed = (site == 0) & (time >= np.quantile(time, (PEOPLE_ONSET - 1) / PEOPLE_ROUNDS))
    sign = np.where(is_changed & (kind == "concept"), -1, 1)
    label = sign * (values[:, 0] + values[:, 1]) + values[:, 5] + 2 * (is_changed & (kind == "label")) > 1
    values[:, 4] += is_changed & (kind == "feature")
    frame = pd.DataFrame(values[:, :5]).add_prefix("x").assign(y=label, site=site, who=person, when=time)
    return fb.load(frame, target="y", client="site", person="who", time="when")


def people() -> None:
    print(f"Of {len(PEOPLE_SEEDS)} streams: false alarms with copies, and at a correlation of 0.5; label, feature and")
    print(f"concept drifts found, of {len(PEOPLE_SEEDS[::4])} with copies")
    for layout in LAYOUTS:
        counts = []
        for correlation in (1, 0.5):
            tables = (visits(layout, correlation, "none", seed) for seed in PEOPLE_SEEDS)
            counts.append(sum(not fb.monitor(table, PEOPLE_ROUNDS).empty for table in tables))
        for kind in fb.drift.USUAL_SIZES:
            found = (fb.monitor(visits(layout, 1, kind, seed), PEOPLE_ROUNDS) for seed in PEOPLE_SEEDS[::4])
            counts.append(sum(not alarms.query(f"round >= {PEOPLE_ONSET} and client == '0'").empty for alarms in found))
        print(f"| {layout} | {' | '.join(map(str, counts))} |", flush=True)


def mean_loss_alarms(losses: pd.DataFrame) -> pd.Series:
    """Return the rounds in which a monitor alarms, if it sees only these mean losses by round and client."""
    monitor = fb.Monitor("loss")
    for _, by_client in losses.iterrows():
        monitor.update(dict.fromkeys(losses, (FEW_ROWS, 0)), by_client)
    return monitor.alarms["round"]


def few() -> None:
    table = real_table("adult-full")
    print(f"Of {len(FEW_SEEDS)} streams: false alarms, and a loss that doubles in round {FEW_ONSETS} found within 8")
    for clients, epsilon in product((1, 2, 3), (None, 1.0)):
        outcomes = []
        for seed in FEW_SEEDS:
            frame = table.frame.sample(clients * FEW_ROWS * FEW_ROUNDS, random_state=seed, ignore_index=True)
            stream = replace(table, frame=frame.assign(site=frame.index % clients), client="site")
            _, signals = fb.monitor(stream, FEW_ROUNDS, in_row_order=True, details=True, epsilon=epsilon, seed=seed)
            losses = signals.pivot(index="round", columns="client", values="loss")
            outcome = [not mean_loss_alarms(losses).empty]
            for onset in FEW_ONSETS:
                doubled = losses.loc[: onset + 7].copy()
                doubled.loc[onset:, losses.columns[0]] *= 2
                outcome.append((mean_loss_alarms(doubled) >= onset).any())
            outcomes.append(outcome)
        print(f"| {clients} | {epsilon} | {' | '.join(map(str, np.sum(outcomes, axis=0)))} |", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    for part in (simulated, shuffled, ordered, people, few):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()
