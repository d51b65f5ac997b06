"""Check the rules of `recode` against the rows, since a typo in one would otherwise pass unseen."""

from collections.abc import Sequence
from typing import Any

from fbhelpers.data.account import Account
from fbhelpers.data.file_format import CONVERSION, Rule, client_parts, converts, shared_part
from fbhelpers.data.matching import SPELLINGS, finder
from fbhelpers.data.reading.cells import Cells
from fbhelpers.data.reading.numbers import as_floats
from fbhelpers.data.reading.recoding import key_finder
from fbhelpers.errors import InputError, listing, unknown


def check_holds_numbers(cells: Cells, name: str, purpose: str) -> None:
    if cells.filled.any() and as_floats(cells.text).isna().all():
        raise InputError(f"recode cannot {purpose} {name!r}: it holds no numbers.")


def _with_known_spellings(rule: Rule, labels: Sequence[str | None]) -> Rule:
    """YAML turns yes into true. So a new label True or False is spelt as the column's other cells spell it."""
    key_of = key_finder(shared_part(rule))
    kept = [label for label in labels if label and key_of(label) is None]
    spelt: dict[str, Any] = {}
    for old, new in rule.items():
        if isinstance(new, dict):
            spelt[old] = _with_known_spellings(new, labels)
        else:
            spelt[old] = next((label for label in kept if label.lower() in SPELLINGS.get(new, ())), new)
    return spelt


def checked_rule(rule: Rule, name: str, cells: Cells, clients: Sequence[str] | None, account: Account) -> Rule:
    """Return the rule for a column whose cells are these before it. `clients` is None without a client column."""
    for client in client_parts(rule):
        if clients is not None and finder(tuple(clients))(client) is None:
            raise unknown("client in recode,", client, clients)
    if converts(rule):
        check_holds_numbers(cells, name, "convert")
    labels = [label for label, count in zip(cells.labels, cells.counts, strict=True) if count]
    made = [new for part in client_parts(rule).values() for new in part.values() if isinstance(new, str)]
    unused = []
    for part in (*client_parts(rule).values(), shared_part(rule)):
        if not part.keys() <= set(CONVERSION):
            used = set(map(key_finder(part), [*labels, *made]))
            unused += [old for old in part if old not in used]
    if unused:
        account.warn(
            f"recode names {listing(unused)} for {name!r}, which no row has there. Check for a typo.",
            shared=f"recode names a value for {name!r} that no row has there. Check for a typo.",
        )
    return _with_known_spellings(rule, labels)
