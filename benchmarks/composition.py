"""What `fb.composition` recovers on skewed MNIST. docs/results.md has the result. Needs mnist in FBHELPERS_DATA.

20 clients with Dirichlet(0.3) classes train by the thesis recipe for 20 rounds. In one study each joins a quarter of
the rounds. In the other all do, and the table is skewed as a whole: each digit is half as common as the one before.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

import fbhelpers as fb
from fbhelpers.analyses.audit.composition import cosine

SCENARIO = "dirichlet(alpha=0.3, by=target)"
SETTINGS = {"no DP": {}, **{f"ε = {epsilon:g}": {"epsilon": epsilon} for epsilon in (10, 1, 0.1)}}
SUMS = {"ε = 1, shared noise": {"epsilon": 1, "noise": "shared"}, "ε = 1 per client": {"epsilon": 1, "unit": "client"}}


def long_tailed(table: fb.Table) -> fb.Table:
    chance = 0.5**table.classes.codes
    return replace(table, frame=table.frame[np.random.default_rng(0).random(len(table)) < chance])


def recovered(table: fb.Table, seed: int, **settings: object) -> dict[str, float]:
    """Mean cosines with the true mix. An even guess, and for a client the whole table's mix, need no update."""
    found = fb.composition(fb.federate(table, SCENARIO, 20, seed), seed=seed, rounds=20, **settings)
    together = found[found["client"].isna()]
    mixes = together["actual"].to_numpy().reshape(-1, len(table.classes.names))
    result = {
        "a round": together["cosine"].mean(),
        "its worst": together["cosine"].min(),
        "even guess": cosine(mixes, np.ones(mixes.shape[1])).mean(),
    }
    if len(each := found.dropna(subset="client")):
        means = each.groupby(["client", "name"])[["estimate", "actual"]].mean().unstack()
        result["a client, one round"] = each["cosine"].mean()
        result["a client, all rounds"] = cosine(means["estimate"].to_numpy(), means["actual"].to_numpy()).mean()
        result["table's mix"] = cosine(means["actual"].to_numpy(), table.classes.counts).mean()
    return result


if __name__ == "__main__":
    mnist = fb.load("mnist")
    studies = {
        "a quarter of the clients": (mnist, {name: own | {"participation": 0.25} for name, own in SETTINGS.items()}),
        "long-tailed, all clients": (long_tailed(mnist), SETTINGS | SUMS),
    }
    for title, (table, settings) in studies.items():
        rows = {
            name: pd.DataFrame(recovered(table, seed, **own) for seed in range(5)) for name, own in settings.items()
        }
        means = pd.DataFrame({name: {**own.mean(), "its worst": own["its worst"].min()} for name, own in rows.items()})
        print(f"{title}\n{means.T.round(3).to_string()}\n", flush=True)
