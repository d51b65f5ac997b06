"""The option `recode`: other labels, other units or bands for a column, at all clients or at one."""

import unicodedata
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from fbhelpers.data.account import Account
from fbhelpers.data.options import CONVERSION, SPELLINGS, Options
from fbhelpers.data.reading.cells import MAYBE_MISSING, Cells, as_arrow
from fbhelpers.data.reading.columns import as_text
from fbhelpers.data.reading.numbers import as_floats
from fbhelpers.data.table import MISSING, label_text
from fbhelpers.errors import InputError, listing, unknown


def label_key(label: object) -> str:
    """What is left of a label without the differences that reading overlooks."""
    text = unicodedata.normalize("NFKC", label_text(label)).casefold().strip()
    try:
        return text if text[:2].isdigit() and text[0] == "0" else label_text(float(text))
    except ValueError:
        return text.removesuffix(".")


def _spellings(label: object) -> tuple[str, ...]:
    """YAML turns yes into true."""
    return SPELLINGS[label_key(label)] if isinstance(label, bool) else (label_key(MISSING if label == "" else label),)


def _numbers(text: pd.Series, name: str, purpose: str) -> pd.Series:
    numbers = as_floats(text)
    if numbers.isna().all() and text.notna().any():
        raise InputError(f"recode cannot {purpose} {name!r}: it holds no numbers.")
    return numbers


def banded(text: pd.Series, name: str, cuts: tuple[float, ...]) -> pd.Series:
    """A band includes its lower end. A word, such as 90+, stays a category of its own."""
    ends = list(map(label_text, cuts))
    bands = [f"under {ends[0]}", *(f"{low} to under {high}" for low, high in pairwise(ends)), f"{ends[-1]} and over"]
    text = text.mask(text.str.lower().isin(MAYBE_MISSING))
    if not text.isin(bands).any():
        numbers = _numbers(text, name, "make bands of")
        text = text.mask(numbers.notna(), np.array(bands)[np.digitize(numbers.fillna(0), cuts)])
    levels = [*bands, *sorted(set(text.dropna()) - set(bands))]
    return text.astype(pd.CategoricalDtype(levels)).cat.remove_unused_categories()


def _relabelled(text: pd.Series, name: str, rule: Mapping[Any, Any], known: list[str], account: Account) -> pd.Series:
    """`known` holds the whole column's labels. One that is spelt exactly as in the rule wins over a near match."""
    codes, distinct = pd.factorize(text, use_na_sentinel=False)
    keys = np.array(list(map(label_key, distinct)), object)
    labels = np.array(distinct, object)
    spelt_exactly = np.asarray(distinct.isin(list(map(str, rule))))
    unused = []
    for old, new in rule.items():
        matches = np.asarray(distinct == str(old)) | (np.isin(keys, _spellings(old)) & ~spelt_exactly)
        if isinstance(new, bool):
            new = next((label for label in known if label_key(label) in _spellings(new)), new)
        labels[matches] = None if new is None else label_text(new)
        if not matches.any():
            unused.append(old)
    if unused:
        account.warn(
            f"recode names {listing(unused)} for {name!r}, which no row has there. Check for a typo.",
            shared=f"recode names a value for {name!r} that no row has there. Check for a typo.",
        )
    return pd.Series(labels[codes], text.index, "str")


def _applied(text: pd.Series, name: str, rule: Mapping[Any, Any], known: list[str], account: Account) -> pd.Series:
    if rule and rule.keys() <= set(CONVERSION):
        numbers = _numbers(text, name, "convert") * rule.get("times", 1) + rule.get("plus", 0)
        return text.mask(numbers.notna(), numbers.round(10).astype("str"))
    return _relabelled(text, name, rule, known, account) if rule else text


def for_all_clients(rule: Any) -> Any:
    return (
        {old: new for old, new in rule.items() if not isinstance(new, Mapping)} if isinstance(rule, Mapping) else rule
    )


def recoded(text: pd.Series, name: str, clients: pd.Series | None, options: Options, account: Account) -> pd.Series:
    """The column under its rule, as text that is still to be typed, or as bands. A client's own rule comes first."""
    rule = options.recode[name]
    cells = Cells.of(as_arrow(text), options.missing_words(name))
    text = cells.spread(cells.text.mask(as_floats(cells.text).isin(options.missing_numbers(name))), text.index)
    account.remark(name, "recoded")
    if not isinstance(rule, Mapping):
        return banded(text, name, rule)
    known = cells.text.dropna().tolist()
    for client, own in rule.items():
        if not isinstance(own, Mapping):
            continue
        if clients is None:
            raise InputError(f"recode has a rule for {name!r} at the client {client!r}, but there is no client column.")
        owners = as_text(clients)
        names = {label_key(owner): owner for owner in owners.dropna().unique()}
        if label_key(client) not in names:
            raise unknown("client in recode,", str(client), names.values())
        rows = owners == names[label_key(client)]
        text = text.mask(rows, _applied(text[rows], name, own, known, account))
    return _applied(text, name, for_all_clients(rule), known, account)
