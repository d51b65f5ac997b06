"""Continuous targets: `fb.release` on abalone beside the published private trees, and spending by site on randhie.

docs/results.md has the result. Needs abalone and randhie in FBHELPERS_DATA.
"""

import os
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import RepeatedKFold

import fbhelpers as fb

DATA = Path(os.environ["FBHELPERS_DATA"])


def abalone() -> pd.DataFrame:
    """Release from four fifths of the rows, under a schema without bounds, and score on the rest."""
    table = fb.load(DATA / "abalone/abalone.csv.gz", target="rings", types={"rings": "number"})
    inputs = pd.get_dummies(table.frame.drop(columns="rings"))
    errors = []
    for trained, tested in RepeatedKFold(n_splits=5, n_repeats=4, random_state=0).split(inputs):
        training, test = table.frame.iloc[trained], table.frame.iloc[tested]
        declared = fb.load(training, schema=table.schema)
        predictions = {f"ε = {epsilon}": fb.release(declared, epsilon).predict(test) for epsilon in (0.1, 0.5, 1)}
        exact = LinearRegression().fit(inputs.iloc[trained], training["rings"])
        predictions["least squares"] = exact.predict(inputs.iloc[tested])
        predictions["the mean"] = np.full(len(test), training["rings"].mean())
        errors.append({name: root_mean_squared_error(test["rings"], said) for name, said in predictions.items()})
    return pd.DataFrame(errors).agg(["mean", "sem", "max"]).T


def spending() -> pd.DataFrame:
    """Cross-validate within each site, with a person as the unit of privacy."""
    options = {"target": "meddol", "types": {"meddol": "number"}, "client": "site", "person": "person", "drop": "mdvis"}
    table = fb.load(DATA / "randhie/randhie.csv.gz", **options)
    scores = fb.compare(table, [1.0]).pivot(index="client", columns=["metric", "arm"], values="value")
    observed = table.frame.groupby("site")["meddol"].agg(["size", "mean", "std"])
    return pd.concat({"observed": observed, "rmse": scores["rmse"], "mean error": scores["mean_error"]}, axis=1)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(abalone().round(3).to_string())
    print(spending().round().to_string())
