"""Finding a running notebook's parameters among the cells that its kernel has run."""

import ast
from collections.abc import Collection, Mapping, Sequence
from typing import Any

_INJECTED = "# Parameters\n"  # how papermill starts its cell
_MARKED = "# Parameters"  # how a parameters cell may start


def assigned_names(source: str) -> list[str]:
    try:
        nodes = ast.walk(ast.parse(source))
    except SyntaxError:  # the history also has cells that failed
        return []
    return [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]


def cell_values(source: str, variables: Mapping[str, Any]) -> dict[str, Any]:
    """What a cell assigns. It is run again, apart, since a later cell may have used the same names."""
    scope = dict(variables)
    exec(source, scope)
    return {name: scope[name] for name in assigned_names(source) if name in scope}


def _is_injected(cells: Sequence[str], position: int) -> bool:
    """Papermill's cell follows the parameters cell, which may start with the same comment."""
    return cells[position].startswith(_INJECTED) and bool(assigned_names(cells[position - 1]))


def notebook_values(variables: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    """Return the known names that the parameters cell sets, overridden by all that papermill injected after it.

    A kernel is not told a cell's tags. So the parameters cell is the latest that starts with "# Parameters", or sets
    over half as many known names as any cell has. An injected name that an earlier cell sets is the user's own,
    and is left out unless it is known. Outside a notebook, all variables with known names count.
    """
    if "In" not in variables:
        return {name: variables[name] for name in known if name in variables}
    history = list(variables["In"])
    injected = []
    written = {}
    for position, cell in enumerate(history):
        if _is_injected(history, position):
            injected.append(position)
        else:
            written[position] = len(set(assigned_names(cell)) & set(known))
    most = max(written.values())
    candidates = [at for at, count in written.items() if history[at].startswith(_MARKED) or 2 * count > most]
    values = {}
    if candidates:
        injected = [position for position in injected if position > candidates[-1]]
        declared = cell_values(history[candidates[-1]], variables)
        values = {name: value for name, value in declared.items() if name in known}
    for position in injected:
        own = {name for cell in history[:position] for name in assigned_names(cell)} - set(known)
        values |= {name: value for name, value in cell_values(history[position], variables).items() if name not in own}
    return values
