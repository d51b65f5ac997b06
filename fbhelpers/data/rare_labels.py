"""Aliases for the classes, groups and clients of under five rows, whose names may be one person's cell.

Results keep the true names. Reading a table records its rare ones here, and reports pass their text through `masked`.
The record belongs to the process, because a DataFrame or a sentence does not say which table it came from.
"""

import re
from functools import lru_cache

from fbhelpers.data.contents import TableContents
from fbhelpers.data.labels import MISSING, TINY, RowLabels

# Numbers, initials and these words occur in any report's own sentences.
_ORDINARY = re.compile(r"[-+−\d.,]+|..?|all|none|yes|others?|unknown|missing|test|small|large", re.IGNORECASE)
_aliases: dict[str, str] = {}


def _labellings(table: TableContents) -> list[tuple[str, RowLabels]]:
    labellings = [("class", table.classes), ("group", table.groups), ("client", table.owners)]
    if len(table.group) > 1:
        labellings += [("value", RowLabels.of(table.frame[[column]])) for column in table.group]
    return labellings


def record_rare_labels(table: TableContents, public: bool = False) -> None:
    """Give each rare label an alias, unless the table is public. A label that is common here loses an earlier one."""
    labellings = _labellings(table)
    common = {MISSING}
    for _, labels in labellings:
        common.update(labels.named(labels.counts >= TINY))
    for name in common:
        _aliases.pop(name, None)
    if not public:
        for noun, labels in reversed(labellings):  # a label with several roles keeps the alias of the first
            rare = [name for name in labels.names if name not in common]
            for number, name in enumerate(rare, start=1):
                _aliases[name] = f"rare {noun} {number}"
    _replacements.cache_clear()


def forget_rare_labels() -> None:
    """Empty the record, as in a new process."""
    _aliases.clear()
    _replacements.cache_clear()


def _pattern(name: str) -> str:
    """Return a pattern that finds a name in a text. A name that could be an ordinary word must be in quotes."""
    if _ORDINARY.fullmatch(name):
        return f"(?<=“){re.escape(name)}(?=”)"
    return rf"(?<![^\W_]){re.escape(name)}(?![^\W_])"


@lru_cache(maxsize=1)
def _replacements() -> tuple[dict[str, str], re.Pattern[str]]:
    """Return each recorded name's alias, also capitalised as at a sentence's start, and a pattern that finds them."""
    aliases = dict(_aliases)
    for name, alias in _aliases.items():
        if not _ORDINARY.fullmatch(name):
            aliases.setdefault(name[:1].upper() + name[1:], alias.capitalize())
    for alias in list(aliases.values()):
        aliases[alias] = alias  # so that masking twice changes nothing, even if a label is "rare"
    longest_first = sorted(aliases, key=len, reverse=True)
    return aliases, re.compile("|".join(map(_pattern, longest_first)))


def masked(text: str) -> str:
    """Replace each rare label in a text by its alias, such as "rare class 1"."""
    aliases, pattern = _replacements()
    if not aliases:
        return text
    if text in aliases:
        return aliases[text]
    return pattern.sub(lambda match: aliases[match[0]], text)


def masked_label(label: object) -> object:
    """Mask a label if it is text. A simulated client's number does not come from the data, and stays."""
    if isinstance(label, str):
        return masked(label)
    return label
