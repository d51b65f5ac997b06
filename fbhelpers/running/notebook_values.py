"""Finding a running notebook's parameters among the cells that its kernel has run."""

import ast
from collections.abc import Collection, Mapping
from typing import Any

_INJECTED = "# Parameters\n"  # how papermill starts its cell
_MARKED = "# Parameters."  # how the chapters start theirs


def _assigned(source: str) -> list[str]:
    try:
        nodes = ast.walk(ast.parse(source))
    except SyntaxError:  # the history also has cells that failed
        return []
    return [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]


def cell_values(source: str, variables: Mapping[str, Any]) -> dict[str, Any]:
    """What a cell assigns. It is run again, apart, since a later cell may have used the same names."""
    scope = dict(variables)
    exec(source, scope)
    return {name: scope[name] for name in _assigned(source) if name in scope}


def notebook_values(variables: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    """The known names that the parameters cell sets, overridden by all that papermill injected after it.

    A kernel is not told a cell's tags. So the parameters cell is the latest that starts as the chapters' do, or sets
    over half as many parameters as any cell has. Outside a notebook, all variables with known names count.
    """
    if "In" not in variables:
        return {name: variables[name] for name in known if name in variables}
    cells = list(variables["In"])
    counts = [0 if cell.startswith(_INJECTED) else len(set(_assigned(cell)) & set(known)) for cell in cells]
    candidates = [at for at, cell in enumerate(cells) if cell.startswith(_MARKED) or 2 * counts[at] > max(counts)]
    values = {}
    if candidates:
        cells = cells[candidates[-1] :]
        values = {name: value for name, value in cell_values(cells[0], variables).items() if name in known}
    for cell in cells:
        if cell.startswith(_INJECTED):
            values |= cell_values(cell, variables)
    return values
