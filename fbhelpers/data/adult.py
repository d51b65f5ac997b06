"""The Adult census data, which ships with the package."""

from importlib.resources import as_file, files

import pandas as pd

from fbhelpers.data.table import Column, Table

CREDIT = "Becker and Kohavi (1996), UCI Machine Learning Repository, CC BY 4.0"
_HEADER = [
    *("age", "workclass", "fnlwgt", "education", "education-num", "marital-status", "occupation", "relationship"),
    *("race", "sex", "capital-gain", "capital-loss", "hours-per-week", "native-country", "income"),
]
# The thesis gives the number of inputs, 38, without listing them. These columns make that number.
_THESIS_INPUTS = ["age", "workclass", "education-num", "marital-status", "occupation", "race", "sex", "hours-per-week"]
INPUTS = {"adult": _THESIS_INPUTS, "adult-full": [name for name in _HEADER if name not in ("fnlwgt", "income")]}


def _read(name: str) -> pd.DataFrame:
    with as_file(files("fbhelpers.data") / "embedded" / name) as path:
        return pd.read_csv(path, names=_HEADER, skipinitialspace=True, na_values="?", comment="|")


def load_adult(name: str) -> Table:
    """Both of UCI's files, less the rows that lack a workclass or an occupation."""
    frame = pd.concat([_read("adult.data.gz"), _read("adult.test.gz")], ignore_index=True)
    frame["income"] = frame["income"].str.rstrip(".")
    frame = frame.dropna(subset=["workclass", "occupation"])[[*INPUTS[name], "income"]].reset_index(drop=True)
    frame = frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))
    inputs = tuple(Column.of(frame[column]) for column in INPUTS[name])
    return Table(name, frame, inputs, target="income", group=("sex", "race"), credit=CREDIT)
