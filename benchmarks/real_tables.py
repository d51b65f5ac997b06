"""The real tables that the benchmarks read from FBHELPERS_DATA. docs/data.md says where each comes from."""

import os
from pathlib import Path

import fbhelpers as fb

_FILES = {
    "bank": ("bank/bank-additional-full.csv.gz", {"target": "y"}),
    "elec2": ("elec2/elec.csv.gz", {"target": "class"}),
    "oulad": (
        "oulad/oulad.csv.gz",
        {"target": "final_result", "group": "gender", "client": "region", "person": "id_student"},
    ),
}
NAMES = (
    "adult-full",
    "covtype",
    "diabetes",
    "mnist",
    "cifar10",
    "postures",
    "heart",
    "bank",
    "elec2",
    "stroke",
    "oulad",
)


def real_table(name: str) -> fb.Table:
    """Load a table. In diabetes, each hospital stay counts as a person, as it does in the poster."""
    if name not in _FILES:
        return fb.load(name, independent_rows=True if name == "diabetes" else None)
    path, roles = _FILES[name]
    return fb.load(Path(os.environ["FBHELPERS_DATA"]) / path, **roles)


def declared_table(name: str) -> fb.Table:
    """Load a table for `fb.release`. The files are public, so each can be read under its own draft."""
    table = real_table(name)
    if table.declared:
        return table
    path, _ = _FILES[name]
    return fb.load(Path(os.environ["FBHELPERS_DATA"]) / path, schema=table.schema)
