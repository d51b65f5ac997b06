"""Loading the made-up files in data/cases."""

from pathlib import Path

import pandas as pd

import fbhelpers as fb

CASES = Path(__file__).parent / "data/cases"
ROLES = {"target": "ill", "group": "sex", "client": "site"}
CLEAN = pd.read_csv(CASES / "non-iid-is-iid/data.csv")


def load(name, **options):
    return fb.load(CASES / name if isinstance(name, str) else name, **ROLES | options)


def as_written(name):
    return pd.read_csv(CASES / name, dtype=str, keep_default_na=False)


def kinds(table):
    return {column.name: column.kind for column in table.inputs}


def warned(table, *words):
    return any(all(word in warning for word in words) for warning in table.account.warnings)
