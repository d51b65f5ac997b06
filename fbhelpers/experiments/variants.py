"""A sweep's further dimensions: `variants`, and `grid`, which is short for variants of one setting each."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Any

from fbhelpers.data.limits import check_limit
from fbhelpers.data.table import Table
from fbhelpers.errors import InputError, brief, listing
from fbhelpers.experiments.grid import RunSpec, checked_axis, checked_scenarios, make_specs
from fbhelpers.metrics.derived import ESTIMATE_COLUMNS
from fbhelpers.training.fusion.catalogue import distinct_labels
from fbhelpers.training.recipe import NOISES
from fbhelpers.usercode.naming import is_code

Variants = Mapping[str, Mapping[Any, Mapping[str, Any]]]
_RESERVED_COLUMNS = {"scenario", "epsilon", "seed", "guarantee", "no_effect", *ESTIMATE_COLUMNS}


def distinct_from(column: str, taken: Iterable[str]) -> str:
    """Return the name of a grid's column, with a prefix if the table already has a column of that name."""
    return f"grid_{column}" if column in taken else column


def _labels(values: Sequence[Any]) -> Sequence[Any]:
    """Label a setting's values. Numbers and flags stay as they are, and anything else becomes text, which sorts."""
    if all(isinstance(value, bool) for value in values) or all(type(value) in (int, float) for value in values):
        return values
    return distinct_labels([value if is_code(value) else str(value) for value in values])


def _without_numpy(value: Any) -> Any:
    return value.item() if hasattr(value, "item") else value


def grid_variants(grid: Mapping[str, Any] | None, keywords: Mapping[str, Any]) -> Variants:
    """Turn `grid` into variants, with one column for each setting and one variant for each of its values."""
    if not isinstance(grid, Mapping | None) or not all(isinstance(name, str) for name in grid or ()):
        raise InputError(f'grid must be {{setting: values}}, such as {{"clip": [1, 5]}}, but is {brief(grid)}.')
    variants = {}
    for name, given in (grid or {}).items():
        axis = name.removesuffix("s") + "s"
        if axis in ("scenarios", "epsilons", "seeds") or name == "fusions":
            raise InputError(f"{name} has its own argument. Give its values as {axis}=, not in grid.")
        values = checked_axis(f"grid[{name!r}]", given, _without_numpy)
        if keywords.get(name) is not None or (name == "fusion" and keywords["fusions"] is not None):
            raise InputError(f"{name} is given both as a keyword and in grid. Keep one.")
        for scenario in checked_scenarios(keywords["scenarios"]):
            if name in scenario.given and values[0] not in NOISES:
                raise InputError(f"The scenario {scenario.label!r} sets {name} itself. Take it out there, or of grid.")
        column = distinct_from(name, _RESERVED_COLUMNS)
        variants[column] = {label: {name: value} for label, value in zip(_labels(values), values, strict=True)}
    return variants


def _is_well_formed(variants: object) -> bool:
    if not isinstance(variants, Mapping):
        return False
    for by_name in variants.values():
        if not by_name or not isinstance(by_name, Mapping):
            return False
        if not all(isinstance(keywords, Mapping) for keywords in by_name.values()):
            return False
    return True


def _check_variants(variants: Variants, grid: Variants) -> None:
    if not _is_well_formed(variants):
        raise InputError(
            'variants must be {column: {name: keywords}}, such as {"step": {"long": {"learning_rate": 1}}}.'
        )
    taken = variants.keys() & {*_RESERVED_COLUMNS, *grid}
    if taken:
        raise InputError(f"The result has a column {listing(taken)} already. Give the variants another.")
    varied: set[str] = set()
    for by_name in variants.values():
        varied.update(*by_name.values())
    set_twice = grid.keys() & varied
    if set_twice:
        raise InputError(f"{listing(set_twice)} is set both by a variant and in grid. Keep one.")


def variant_specs(
    table: Table, variants: Variants, grid: Variants, keywords: Mapping[str, Any]
) -> tuple[list[RunSpec], dict[str, list[object]]]:
    """List the runs under every combination of variants, and each further column's value for each run."""
    _check_variants(variants, grid)
    variants = {**variants, **grid}
    specs: list[RunSpec] = []
    labels: dict[str, list[object]] = {column: [] for column in variants}
    for names in product(*variants.values()):
        combination = dict(zip(variants, names, strict=True))
        changed = dict(keywords)
        for column, name in combination.items():
            changed.update(variants[column][name])
        new_cells = make_specs(table, **changed)
        specs += new_cells
        check_limit("runs", len(specs), "The grid")
        for column, name in combination.items():
            labels[column] += [name] * len(new_cells)
    return specs, labels
