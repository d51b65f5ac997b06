"""A sweep's further dimensions: `variants`, and `grid`, which is short for variants of one setting each."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Any

from fbhelpers.data.limits import check_limit
from fbhelpers.data.table import Table
from fbhelpers.errors import InputError, brief, listing
from fbhelpers.experiments.grid import Cell, checked_axis, checked_scenarios, make_cells
from fbhelpers.metrics.derived import ESTIMATE_COLUMNS
from fbhelpers.training.fusion.catalogue import distinct_labels
from fbhelpers.training.recipe import NOISES
from fbhelpers.usercode.naming import is_code

Variants = Mapping[str, Mapping[Any, Mapping[str, Any]]]
_TAKEN = {"scenario", "epsilon", "seed", "guarantee", *ESTIMATE_COLUMNS}


def distinct_from(column: str, taken: Iterable[str]) -> str:
    """The name of a grid's column in a table that has these columns of its own."""
    return f"grid_{column}" if column in taken else column


def _labels(values: Sequence[Any]) -> Sequence[Any]:
    """Numbers stay numbers, and flags flags. Anything else is text, which sorts and groups."""
    if all(isinstance(one, bool) for one in values) or all(type(one) in (int, float) for one in values):
        return values
    return distinct_labels([one if is_code(one) else str(one) for one in values])


def grid_variants(grid: Mapping[str, Any] | None, keywords: Mapping[str, Any]) -> Variants:
    if not isinstance(grid, Mapping | None) or not all(isinstance(name, str) for name in grid or ()):
        raise InputError(f'grid must be {{setting: values}}, such as {{"clip": [1, 5]}}, but is {brief(grid)}.')
    variants = {}
    for name, given in (grid or {}).items():
        if (axis := f"{name.removesuffix('s')}s") in ("scenarios", "epsilons", "seeds") or name == "fusions":
            raise InputError(f"{name} has its own argument. Give its values as {axis}=, not in grid.")
        values = checked_axis(f"grid[{name!r}]", given, lambda one: one.item() if hasattr(one, "item") else one)
        if keywords.get(name) is not None or (name == "fusion" and keywords["fusions"] is not None):
            raise InputError(f"{name} is given both as a keyword and in grid. Keep one.")
        for scenario in checked_scenarios(keywords["scenarios"]):
            if name in scenario.given and values[0] not in NOISES:
                raise InputError(f"The scenario {scenario.label!r} sets {name} itself. Take it out there, or of grid.")
        variants[distinct_from(name, _TAKEN)] = {
            key: {name: one} for key, one in zip(_labels(values), values, strict=True)
        }
    return variants


def _mappings(values: Iterable[object]) -> bool:
    return all(isinstance(value, Mapping) for value in values)


def variant_cells(
    table: Table, variants: Variants, grid: Variants, keywords: Mapping[str, Any]
) -> tuple[list[Cell], dict[str, list[object]]]:
    """The grid of `make_cells` under every combination of variants, and each further column's value per cell."""
    if not _mappings([variants]) or not all(
        one and _mappings([one]) and _mappings(one.values()) for one in variants.values()
    ):
        raise InputError(
            'variants must be {column: {name: keywords}}, such as {"step": {"long": {"learning_rate": 1}}}.'
        )
    if taken := variants.keys() & {*_TAKEN, *grid}:
        raise InputError(f"The result has a column {listing(taken)} already. Give the variants another.")
    if both := grid.keys() & {name for each in variants.values() for own in each.values() for name in own}:
        raise InputError(f"{listing(both)} is set both by a variant and in grid. Keep one.")
    variants = {**variants, **grid}
    cells: list[Cell] = []
    labels: dict[str, list[object]] = {column: [] for column in variants}
    for names in product(*variants.values()):
        changes = [variants[column][name] for column, name in zip(variants, names, strict=True)]
        own = make_cells(table, **ChainMap(*map(dict, changes[::-1]), dict(keywords)))
        cells += own
        check_limit("runs", len(cells), "The grid")
        for column, name in zip(variants, names, strict=True):
            labels[column] += [name] * len(own)
    return cells, labels
