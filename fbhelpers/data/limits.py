"""The largest input that is accepted. Each limit is checked before the memory that it guards is taken."""

from fbhelpers.errors import InputError

MANY_CLASSES = 200  # with more, nothing is kept for each pair of classes
TOKEN_IDS = 2**24  # a model's 32-bit inputs hold every whole number below this
LIMITS = {
    "unpacked bytes": 2_000_000_000,
    "rows": 5_000_000,
    "columns": 5_000,
    "cells": 250_000_000,
    "inputs": 20_000,
    "rows × inputs": 1_000_000_000,
    "rows × inputs to compare": 200_000_000,
    "classes": 100_000,
    "rows × classes": 2_000_000_000,
    "groups": 200,
    "clients": 10_000,
    "seeds": 10_000,
    "runs": 50_000,
    "jobs": 1_024,
    "rounds": 1_000_000,
    "epochs": 10_000,
    "hidden layers": 100,
    "clients × rounds": 250_000_000,
    "rows × epochs": 100_000_000,
    "private steps": 10_000_000,
    "weights in all its models": 500_000_000,
    "orders": 10_000,
    "orders × clients²": 50_000_000,
    "cohorts": 100_000,
    "streams": 1_000,
}
_REMEDIES = {
    "runs": "Use fewer seeds, ε or scenarios, or sweep in parts.",
    "hidden layers": "List fewer widths in hidden.",
    "clients × rounds": "Use fewer rounds or clients.",
    "rows × epochs": "Use fewer epochs, and more rounds.",
    "private steps": "Use fewer rounds or epochs, or a larger batch_size.",
    "weights in all its models": "Use fewer or narrower layers in hidden, or fewer clients.",
    "orders × clients²": "Give shapley fewer orders.",
    "classes": "Merge rare classes with recode, or check that target names the right column.",
    "rows × classes": "Merge rare classes with recode, or use a sample of the rows.",
    "groups": "Group by fewer columns, or cut numbers into bands with recode, as in {'age': [40, 65]}.",
    "clients": "Merge small clients, or check that client names the right column.",
}


def check_limit(what: str, count: int, source: str) -> None:
    if count > LIMITS[what]:
        remedy = _REMEDIES.get(what, "Use a sample of the rows, or fewer columns.")
        raise InputError(f"{source} has {count:,} {what} or more, and the limit is {LIMITS[what]:,}. {remedy}")


def check_size(rows: int, columns: int, source: str) -> None:
    check_limit("rows", rows, source)
    check_limit("columns", columns, source)
    check_limit("cells", rows * columns, source)
