"""A made-up trial at three sites, for the published analyses."""

import numpy as np
import pandas as pd
from scipy.special import expit

import fbhelpers as fb


def make_trial(rows=3000, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "site": rng.choice(["north", "south", "west"], rows, p=[0.5, 0.3, 0.2]),
            "arm": rng.choice(["N", "Y"], rows),
            "stage": rng.choice(["a", "b", "c"], rows, p=[0.5, 0.3, 0.2]),
            "age": rng.integers(30, 90, rows),
            "dose": rng.lognormal(size=rows).round(3),
        }
    )
    effect = (frame["age"] - 60) / 25 - 0.4 * (frame["arm"] == "Y") + 0.7 * (frame["stage"] == "c")
    frame["risk"] = expit(1.2 * effect - 0.3).round(4)
    effect += 0.6 * (frame["site"] == "west")
    frame["ill"] = (rng.random(rows) < expit(effect - 0.5)).astype(int)
    frame["visits"] = rng.poisson(np.exp(effect / 2) * rng.gamma(2, 1, rows))
    frame["pressure"] = (120 + 8 * effect + rng.normal(0, 12, rows)).round(1)
    death, leaving = rng.exponential(300 * np.exp(-effect / 2)), rng.uniform(50, 400, rows)
    frame["days"], frame["died"] = np.ceil(np.minimum(death, leaving)), (death < leaving).astype(int)
    frame.loc[rng.random(rows) < 0.05, "dose"] = np.nan
    return frame


def declared(frame, **roles):
    return fb.load(frame, schema=fb.load(frame, **{"client": "site"} | roles).schema)
