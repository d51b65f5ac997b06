"""How good the private models are: test scores at δ = 1e-5, as means over seeds 0 to 4.

heart and oulad/oulad.csv.gz are read from FBHELPERS_DATA. A release's noise has no seed, so its
figures move a little from run to run.
"""

import time
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from real_tables import declared_table
from sklearn.linear_model import LogisticRegression

import fbhelpers as fb
from fbhelpers.data.federation import TEST, TRAIN
from fbhelpers.metrics.probabilities import estimates

SEEDS = range(5)
EPSILONS = [0.1, 0.2, 0.5, 1, 2, 10, None]
BUDGETS = [(0.1, 1e-5), (1.0, 1e-5)]  # of a release
AS_PUBLISHED = [(0.5, 1e-5), (0.1, 5e-8), (0.5, 5e-8)]
MEASURES = ["auc", "accuracy", "brier", "calibration_slope"]


def tables() -> dict[str, fb.Table]:
    return {name: declared_table(name) for name in ("adult-full", "heart", "stroke", "oulad")}


def scored(chances: np.ndarray, classes: np.ndarray) -> dict[str, float]:
    auc, brier, _, slope = estimates(np.log(chances.clip(1e-30)), classes, [classes >= 0])[0, :, 0]
    return dict(zip(MEASURES, [auc, np.mean(chances.argmax(axis=1) == classes), brier, slope], strict=True))


def pooled(table: fb.Table, seed: int) -> dict[str, float]:
    federation = fb.federate(table, seed=seed)
    inputs = federation.encoder.transform(table.frame)
    train, test = federation.part == TRAIN, federation.part == TEST
    model = LogisticRegression(max_iter=2000).fit(inputs[train], table.classes.codes[train])
    return scored(model.predict_proba(inputs[test]), table.classes.codes[test])


def released(table: fb.Table, epsilon: float, delta: float, seed: int) -> dict[str, float]:
    test = fb.federate(table, seed=seed).part == TEST
    start = time.perf_counter()
    warnings.simplefilter("ignore", UserWarning)
    model = fb.release(replace(table, frame=table.frame[~test]), epsilon, delta)
    seconds = time.perf_counter() - start
    return scored(model.probabilities(table.frame[test]).to_numpy(), table.classes.codes[test]) | {"seconds": seconds}


def worst_fall(grid: pd.DataFrame) -> str:
    """The largest fall in AUC from any ε to a larger one, and how many falls are clear."""
    changes = pd.concat(
        fb.differences(grid[grid["epsilon"] >= epsilon], "auc", of="epsilon", against=epsilon, by="noise")
        for epsilon in EPSILONS[:-1]
    )
    return f"{changes['value'].min():+.4f} at worst; clearly down in {(changes['side'] < 0).sum()} of {len(changes)}"


def main() -> None:
    warnings.simplefilter("ignore", UserWarning)
    noises = {"noise": {name: {"noise": name} for name in ("local", "shared")}}
    for name, table in tables().items():
        scenarios = [fb.main_scenario(table)]
        grid = fb.sweep(table, scenarios, EPSILONS, SEEDS, recipe="tuned", variants=noises, evaluate_every=100)
        means = fb.summarise(grid, MEASURES, by=["noise", "epsilon"])
        print(f"\n{name}, tuned\n", means.pivot_table("value", ["noise", "epsilon"], "measure").round(4))
        print("With more ε, AUC changes by", worst_fall(grid))
        others = {"pooled logistic regression": [pooled(table, seed) for seed in SEEDS]}
        for epsilon, delta in BUDGETS + (AS_PUBLISHED if name == "adult-full" else []):
            tried = Parallel(-1)(delayed(released)(table, epsilon, delta, seed) for seed in SEEDS)
            others[f"release, ε = {epsilon:g}, δ = {delta:g}"] = tried
        means = pd.DataFrame({label: pd.DataFrame(rows).mean() for label, rows in others.items()})
        print(means.T.round(4).to_string(), flush=True)


if __name__ == "__main__":
    main()
