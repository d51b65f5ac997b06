"""The Adult census data, which ships with the package."""

from importlib.resources import as_file, files

import pandas as pd

_HEADER = [
    *("age", "workclass", "fnlwgt", "education", "education-num", "marital-status", "occupation", "relationship"),
    *("race", "sex", "capital-gain", "capital-loss", "hours-per-week", "native-country", "income"),
]
# The thesis gives the number of inputs, 38, without listing them. These columns make that number.
_THESIS_INPUTS = ["age", "workclass", "education-num", "marital-status", "occupation", "race", "sex", "hours-per-week"]
INPUTS = {"adult": _THESIS_INPUTS, "adult-full": [name for name in _HEADER if name not in ("fnlwgt", "income")]}


def _read(name: str) -> pd.DataFrame:
    with as_file(files("fbhelpers.data.named") / "embedded" / name) as path:
        return pd.read_csv(path, names=_HEADER, skipinitialspace=True, na_values="?", comment="|")


def read_adult(name: str) -> pd.DataFrame:
    """Read both of UCI's files, without the rows that lack a workclass or an occupation."""
    frame = pd.concat([_read("adult.data.gz"), _read("adult.test.gz")], ignore_index=True)
    frame["income"] = frame["income"].str.rstrip(".")
    frame = frame.dropna(subset=["workclass", "occupation"])[[*INPUTS[name], "income"]].reset_index(drop=True)
    return frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))
