"""The real tables that the benchmarks read from FBHELPERS_DATA. docs/data.md says where each comes from."""

import os
from pathlib import Path

import fbhelpers as fb

_FILES = {
    "bank": ("bank/bank-additional-full.csv.gz", {"target": "y"}),
    "elec2": ("elec2/elec.csv.gz", {"target": "class"}),
    "stroke": (
        "stroke/ist.csv.gz",
        {"target": "dead_or_dependent", "group": "SEX", "client": "COUNTRY", "drop": ["HOSPNUM"]},
    ),
    "oulad": (
        "oulad/oulad.csv.gz",
        {"target": "final_result", "group": "gender", "client": "region", "person": "id_student"},
    ),
}
NAMES = ("adult-full", "covtype", "diabetes", "mnist", "cifar10", "postures", "heart", *_FILES)


def real_table(name: str) -> fb.Table:
    if name not in _FILES:
        return fb.load(name)
    path, roles = _FILES[name]
    return fb.load(Path(os.environ["FBHELPERS_DATA"]) / path, **roles)
