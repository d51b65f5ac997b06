"""The largest input that is accepted. Each limit is checked before the memory that it guards is taken."""

from fbhelpers.errors import InputError

LIMITS = {
    "unpacked bytes": 2_000_000_000,
    "rows": 5_000_000,
    "columns": 5_000,
    "cells": 250_000_000,
    "inputs": 20_000,
    "rows × inputs": 1_000_000_000,
    "classes": 200,
    "groups": 200,
    "clients": 10_000,
}
_REMEDIES = {
    "classes": "Merge rare classes with recode, or check that target names the right column.",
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
