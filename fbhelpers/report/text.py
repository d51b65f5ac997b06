"""Results in words: three templates for a finding, and the phrases from which to write any other sentence.

`level` says what a score is, `difference` how it differs from a reference, and `choice` what the validation rows
picked. Each takes rows of `fb.summarise` or `fb.differences`, names the setting of every number from the columns
before `value`, marks a void ε, and gives no text for no rows.
"""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import pandas as pd

from fbhelpers.data.rare_labels import masked_label
from fbhelpers.data.table import EVERYONE, Table
from fbhelpers.errors import counted as counted
from fbhelpers.metrics.confusion import SMALL
from fbhelpers.metrics.measures import BY_LABEL, MEASURES
from fbhelpers.report.tables import decimals as decimals
from fbhelpers.report.tables import interval as interval
from fbhelpers.report.tables import number as number
from fbhelpers.report.tables import size as size

_MOST_LISTED = 3  # values in one sentence
_IDLE = "(where the rule had no effect)"
_VOID = "(ε void)"
_NO_REAL_BOUND = 0.5  # half of a score's range


def sentences(*parts: str | None) -> str:
    """Join sentences into one text, leaving out those that are empty or None."""
    return " ".join(filter(None, parts))


def capitalised(text: str) -> str:
    """Start the text with a capital letter, and leave the rest as it is."""
    return text[:1].upper() + text[1:]


def joined(items: Iterable[object], most: int = 6) -> str:
    """Write a list as "a, b and c". A list longer than `most` ends in "and 4 others"."""
    names = [str(masked_label(item)) for item in items]
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} others"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def span(values: Iterable[float], write: Callable[[float], str] = number) -> str:
    """Write a range as "0.812 to 0.834", or as one number if both ends read the same."""
    known = [value for value in values if not np.isnan(value)] or [np.nan]
    return " to ".join(dict.fromkeys([write(min(known)), write(max(known))]))


def signed(value: float, digits: int = 3) -> str:
    """Write a change with its sign, as "+0.012" or "−0.012"."""
    return "+" * bool(value >= 0.5 * 10**-digits) + number(value, digits)


def in_units(value: float) -> str:
    """Write a number in a continuous target's units, with at least three significant digits."""
    return number(value, MEASURES["rmse"].decimals(value))


def at(epsilon: float | None) -> str:
    """Name a privacy setting: "at ε = 1", or "without DP" for None and infinity."""
    if epsilon is None or np.isinf(epsilon):
        return "without DP"
    return f"at ε = {epsilon:g}"


def under(scenario: str) -> str:
    """Say whether a scenario's clients are the data's own or simulated."""
    if scenario == "natural":
        return "with the data's own clients"
    return f"with simulated clients ({scenario})"


def minorities(table: Table) -> str:
    """Name the groups with less than an even share of the rows, as "small groups (F: 46% of the rows)".

    Less than an even share can be far from small, so the words say who they are. Without groups it names rare classes.
    """
    noun = "small groups" if table.reports_groups else "rare classes"
    labels = table.groups_or_classes
    small = np.flatnonzero(labels.small)
    if not len(small):
        return noun
    who = joined(labels.named(small)) if len(small) <= 2 else f"{len(small)} of {len(labels.names)}"
    share = labels.counts[small].sum() / len(table)
    percent = f"{share:.0%}" if share >= 0.01 else "under 1%"
    return f"{noun} ({who}: {percent} of the rows)"


def ruled_out(changes: pd.DataFrame) -> str:
    """Say how large a difference these intervals still allow, as "any difference is at most 0.012"."""
    widest = changes[["low", "high"]].abs().max(axis=None)
    has_unit = any(name in BY_LABEL and BY_LABEL[name].has_unit for name in changes.get("measure", ()))
    if not widest < (np.inf if has_unit else _NO_REAL_BOUND):
        return "the runs vary too much to rule out a large difference"
    if widest == 0:
        return "the scores are identical"
    digits = decimals(changes.assign(value=widest))
    return f"any difference is at most {number(np.ceil(widest * 10**digits) / 10**digits, digits)}"


def _phrase(column: str, value: object, alone: bool) -> str:
    """Name one setting. A scenario that stands `alone` says whose clients it has."""
    if column == "epsilon":
        return at(float(str(value)))
    if column == "scenario":
        return under(str(value)) if alone or value == "natural" else f"under {value}"
    if column in ("name", "client"):
        return "" if value == EVERYONE else f"for “{value}”"
    if isinstance(value, int | float | np.number):
        return f"with {column.replace('_', ' ')} {value:,g}"
    return str(value) if str(value).startswith("with") else f"with {value}"


def _settings(rows: pd.DataFrame, label: str | None) -> tuple[str, pd.DataFrame]:
    """Return the words for what all rows share, and the rows with a column `words` for what sets each apart."""
    keys = [name for name in rows.columns[: list(rows).index("value")] if name not in ("measure", "scope")]
    varying = [name for name in keys if rows[name].nunique() > 1 or f"{{{name}" in (label or "")]
    if not varying:  # "the accuracy with krum" reads better than one more phrase at the start
        varying = [name for name in keys if name not in ("scenario", "epsilon")]
    shared = [_phrase(name, rows[name].iloc[0], alone=True) for name in keys if name not in varying]
    words = []
    for row in rows.to_dict("records"):
        parts = [_phrase(name, row[name], alone=False) for name in varying if f"{{{name}" not in (label or "")]
        if label:
            parts.insert(0, label.format_map(row))
        if row.get("guarantee") == "void":
            parts.append(_VOID)
        if row.get("no_effect") is True:
            parts.append(_IDLE)
        if "name" in keys and 0 < row.get("n", 0) < SMALL:
            parts.append(f"({size(row['n'])} test rows)")
        words.append(sentences(*parts))
    return sentences(*shared), rows.assign(words=words)


def _in_sentences(lead: Iterable[str], clauses: Iterable[str]) -> str:
    """Write a sentence for each clause. The first starts with the lead."""
    first, *rest = clauses
    first = ", ".join([*filter(None, lead), first])
    return " ".join(f"{capitalised(clause)}." for clause in (first, *rest))


def _with_marks(text: str, rows: pd.DataFrame) -> str:
    """Add a warning if the text sums up rows with a void ε or a rule without effect, and names none of them."""
    if "void" in set(rows.get("guarantee", ())) and _VOID not in text:
        text += " This includes runs whose ε is void."
    if True in set(rows.get("no_effect", ())) and _IDLE not in text:
        text += " This includes runs in which the fusion rule had no effect."
    return text


def _level_clause(measure: str, rows: pd.DataFrame) -> str:
    write = partial(number, digits=decimals(rows))
    lowest = rows.iloc[rows["value"].argmin()]
    highest = rows.iloc[rows["value"].argmax()]
    if len(rows) <= _MOST_LISTED:
        values = [sentences(write(value), words) for value, words in zip(rows["value"], rows["words"], strict=True)]
        clause = f"the {measure} is {joined(values)}"
    elif write(lowest["value"]) == write(highest["value"]):
        return f"the {measure} is {write(lowest['value'])} in all {len(rows)} cases"
    else:
        ends = [f"{write(row['value'])} {row['words']}" for row in (lowest, highest)]
        clause = f"the {measure} runs from {ends[0]} to {ends[1]}"
    if lowest.get("name") != highest.get("name") and not lowest["high"] < highest["low"]:
        clause += ", perhaps by chance"
    return clause


def level(summary: pd.DataFrame, label: str | None = None) -> str:
    """Say what each measure is: up to three values in the rows' order, or else the lowest and the highest.

    >>> fb.text.level(fb.summarise(grid, "accuracy", by="epsilon"))
    'The accuracy is 0.831 without DP and 0.821 at ε = 1.'

    Where classes or groups are compared, it says if their intervals overlap, and if one has under 30 test rows.

    Args:
        label: Your own words for a row, with columns in braces, such as "at a share of {minority_share:.0%}".
    """
    known = summary.dropna(subset="value")
    if known.empty:
        return ""
    shared, rows = _settings(known, label)
    clauses = [_level_clause(str(name), part) for name, part in rows.groupby("measure", sort=False)]
    return _with_marks(_in_sentences([shared], clauses), rows)


def _one_change(measure: str, row: pd.Series) -> str:
    subject = sentences(f"the {measure}", row["words"])
    if row["side"]:
        return f"{subject} is {number(abs(row['value']), decimals(row))} {'higher' if row['side'] > 0 else 'lower'}"
    if row["low"] == row["high"] == 0:
        return f"{subject} is identical"
    return (
        f"{subject} changes by {signed(row['value'], decimals(row))}, perhaps by chance ({ruled_out(row.to_frame().T)})"
    )


def _several_changes(measure: str, rows: pd.DataFrame) -> str:
    largest_first = rows.sort_values("value", key=abs, ascending=False, kind="stable")
    write = partial(signed, digits=decimals(rows))
    ways = []
    for side, way in ((-1, "lower"), (1, "higher")):
        clear = largest_first[largest_first["side"] == side]
        named = [f"{words} ({write(value)})" for value, words in zip(clear["value"], clear["words"], strict=True)]
        if named:
            ways.append(f"{way} {joined(named, _MOST_LISTED)}")
    unclear = largest_first[largest_first["side"] == 0]
    if not ways:
        return f"the {measure} does not clearly differ in any of {len(rows)} comparisons ({ruled_out(unclear)})"
    clause = f"the {measure} is clearly {', and '.join(ways)}"
    if unclear.empty:
        return clause
    largest = largest_first.iloc[0]
    if largest["side"] == 0:  # a small steady difference must not hide a large unsteady one
        return f"{clause}, but the largest difference, {write(largest['value'])} {largest['words']}, may be chance"
    return f"{clause}; elsewhere {ruled_out(unclear)}"


def _unchecked_changes(measure: str, rows: pd.DataFrame) -> str:
    """Word changes that have no interval: all of a few, or else the largest."""
    largest_first = rows.sort_values("value", key=abs, ascending=False, kind="stable")
    named = [sentences(signed(row["value"], decimals(rows)), row["words"]) for row in largest_first.to_dict("records")]
    if len(named) > _MOST_LISTED:
        return f"the {measure} changes most by {named[0]}"
    return f"the {measure} changes by {joined(named)}"


def difference(changes: pd.DataFrame, against: str, label: str | None = None) -> str:
    """Say how each measure differs from a reference. An unclear difference comes with the size that is ruled out.

    >>> fb.text.difference(fb.differences(grid, "accuracy", of="epsilon", against=inf, by=[]), "no DP")
    'At ε = 1, compared with no DP, the accuracy is 0.010 lower.'

    Args:
        changes: Rows of `fb.differences`.
        against: The reference, in words that can follow "compared with".
        label: As for `level`.
    """
    known = changes.dropna(subset="value")
    if known.empty:
        return ""
    shared, rows = _settings(known, label)
    lead = [shared, f"compared with {against}"]
    measures = [(str(name), part) for name, part in rows.groupby("measure", sort=False)]
    if rows["low"].isna().all():
        clauses = [_unchecked_changes(name, part) for name, part in measures]
        return _with_marks(f"{_in_sentences(lead, clauses)} One seed cannot tell that from chance.", rows)
    clauses = []
    for name, part in measures:
        if len(part) == 1:
            clauses.append(_one_change(name, part.iloc[0]))
        else:
            clauses.append(_several_changes(name, part))
    return _with_marks(_in_sentences(lead, clauses), rows)


def choice(tested: pd.DataFrame, of: str, chosen: object, against: object) -> str:
    """Say which value of the column `of` the validation rows chose, and how it then does on the test rows.

    >>> fb.text.choice(summary, "recipe", "a clip of 5", "your recipe")
    'The validation rows choose a clip of 5. On the test rows, the accuracy is 0.833, against 0.821 with your recipe.'

    Args:
        tested: A summary of the test rows in one setting, with a row for each measure and value of `of`.
        against: The value that would be used otherwise. If the chosen one's interval holds its score, the
            difference is said to be perhaps chance.
    """
    rows = tested[tested[of] == chosen].dropna(subset="value")
    if rows.empty:
        return ""
    shared, rows = _settings(rows.drop(columns=of), None)
    if chosen == against:
        return _with_marks(_in_sentences([shared], [f"the validation rows find nothing better than {against}"]), rows)
    references = tested[tested[of] == against].set_index("measure")["value"]
    clauses = []
    for row in rows.to_dict("records"):
        reference = references.get(row["measure"], np.nan)
        clause = f"the {row['measure']} is {sentences(number(row['value'], decimals(rows)), row['words'])}"
        clause += f", against {number(reference, decimals(rows))} with {against}"
        if not (reference < row["low"] or reference > row["high"]):
            clause += ", perhaps by chance"
        clauses.append(clause)
    return sentences(
        _in_sentences([shared], [f"the validation rows choose {chosen}"]), _in_sentences(["on the test rows"], clauses)
    )
