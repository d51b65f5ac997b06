"""The rules of `recode`: other labels or other units for a column, at all clients or at one."""

import hashlib
import json
from collections.abc import Callable

import numpy as np
import pandas as pd

from fbhelpers.data.file_format import CONVERSION, Rule, client_parts, shared_part
from fbhelpers.data.labels import MISSING
from fbhelpers.data.matching import SPELLINGS, finder
from fbhelpers.data.reading.cells import Cells
from fbhelpers.data.reading.numbers import as_floats
from fbhelpers.errors import InputError

RECODED = "recoded by fbhelpers"  # in the `attrs` of a table's frame, which its slices and copies keep


def rule_mark(name: str, rule: Rule) -> str:
    """Identify a column's rule, so that a frame to which it has been applied does not get it again."""
    return hashlib.sha256(json.dumps([name, rule], sort_keys=True).encode()).hexdigest()[:16]


def key_finder(rule: Rule) -> Callable[[str | None], str | None]:
    """Make a function that gives the key of a rule that a label matches. The key "" is for missing values."""
    spellings = {old: old for old in rule}
    for old in rule:
        for spelling in SPELLINGS.get(old, ()):  # YAML turns yes into true
            spellings.setdefault(spelling, old)
    if MISSING in rule:
        spellings[""] = MISSING
    find = finder(tuple(spellings))
    keys = list(spellings.values())

    def key_of(label: str | None) -> str | None:
        place = find(label or "")
        return None if place is None else keys[place]

    return key_of


def _applied(cells: Cells, rule: Rule) -> Cells:
    if not rule:
        return cells
    if rule.keys() <= set(CONVERSION):
        numbers = as_floats(cells.text) * rule.get("times", 1) + rule.get("plus", 0)
        return cells.holding(cells.text.mask(numbers.notna(), numbers.round(10).astype("str")))
    keys = map(key_finder(rule), cells.labels)
    return cells.holding([label if key is None else rule[key] for label, key in zip(cells.labels, keys, strict=True)])


def recoded(cells: Cells, name: str, rule: Rule, clients: pd.Categorical | None) -> Cells:
    """Apply a rule. A client's own part comes first."""
    shared = cells
    for client, part in client_parts(rule).items():
        if clients is None:
            raise InputError(f"recode has a rule for {name!r} at the client {client!r}, but there is no client column.")
        place = finder(tuple(clients.categories))(client)
        if place is not None:
            both = Cells.joined([cells, _applied(shared, part)])
            others, own = np.split(both.codes, 2)
            cells = Cells(np.where(clients.codes == place, own, others), both.values)
    return _applied(cells, shared_part(rule))
