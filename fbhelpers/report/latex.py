"""`fb.latex`: tables for a paper."""

import re
import warnings
from collections.abc import Sequence
from itertools import chain
from typing import Any

import pandas as pd
from pandas.io.formats.style import Styler
from pylatexenc.latexencode import RULE_DICT, UnicodeToLatexConversionRule, UnicodeToLatexEncoder

from fbhelpers.errors import InputError, listing, one_of, whole
from fbhelpers.metrics.confusion import SMALL
from fbhelpers.metrics.measures import BY_LABEL
from fbhelpers.metrics.scores import as_list
from fbhelpers.report.tables import epsilon_label, flat, is_numeric, number, varying

# What LaTeX's default font encoding lacks or would misprint.
_OURS = {"−": "$-$", "|": "$|$", '"': "''", "`": r"\`{}", "[": "{[}", "]": "{]}", "*": "{*}", "-": "-{}"}
_ENCODER = UnicodeToLatexEncoder(
    conversion_rules=[
        UnicodeToLatexConversionRule(RULE_DICT, {ord(old): new for old, new in _OURS.items()}),
        "defaults",
    ],
    replacement_latex_protection="braces",
    unknown_char_warning=False,
)
_NOTES = {
    "†": f"† On fewer than {SMALL} test rows.",
    "‡": "‡ ε is void.",
    "§": "§ The rule had no effect in some or all runs.",
}
_BOLD = "\U0010fffd"  # a private character, which ends a cell that is to be bold


def escaped(value: object) -> str:
    """Text that prints as it reads, and runs no command."""
    text = _ENCODER.unicode_to_latex(re.sub(r"[\s\x00-\x1f\x7f]+", " ", str(value)).strip())
    return re.sub(r"-\{\}(?!-)", "-", text)  # only a second hyphen would make a dash


def _caption(text: str, math: bool) -> str:
    """Escape a caption, but for what stands between dollar signs if it has `math`."""
    if not math:
        return escaped(text)
    parts = re.split(r"(?<!\\)\$", text)
    if len(parts) % 2 == 0:
        raise InputError("The caption has a $ that nothing closes. Write a dollar sign itself as \\$.")
    prose = (_ENCODER.unicode_to_latex(re.sub(r"\s+", " ", part).replace("\\$", "$")) for part in parts[::2])
    return "".join(chain(*zip(prose, [*(f"${part}$" for part in parts[1::2]), ""], strict=True))).replace("-{}", "-")


def _is_best(summary: pd.DataFrame, among: str, digits: int) -> pd.Series:
    """Flag the best of the rows that differ only in this column, and any that print the same."""
    one_of("column of the summary,", among, summary.columns)
    if among == "measure" or not set(summary.get("measure", [""])) <= BY_LABEL.keys():
        raise InputError("best compares the values of one known measure, so name another column, such as 'fusion'.")
    merits = summary.apply(lambda row: BY_LABEL[row["measure"]].merit(round(row["value"], digits)), axis=1)
    return merits == merits.groupby([summary[name] for name in ("measure", *varying(summary, among))]).transform("max")


def _cells(summary: pd.DataFrame, digits: int, best: str | None) -> pd.Series:
    def cell(row: pd.Series) -> str:
        low, high = (number(float(row[end]), digits) for end in ("low", "high"))
        spread = "" if pd.isna(row["low"]) else f" ({low}, {high})"
        if "sd" in row:
            spread = "" if pd.isna(row["sd"]) else f" ± {number(float(row['sd']), digits)}"
        marks = {"†": 0 < row.get("n", 0) < SMALL, "‡": row.get("guarantee") == "void", "§": row.get("no_effect")}
        return number(float(row["value"]), digits) + spread + "".join(mark for mark, holds in marks.items() if holds)

    cells = summary.apply(cell, axis=1)
    return cells.mask(_is_best(summary, best, digits), cells + _BOLD) if best else cells


def _laid_out(
    summary: pd.DataFrame, rows: Sequence[str] | None, columns: Sequence[str], digits: int, best: str | None
) -> pd.DataFrame:
    """Its index and its columns are named after those of the summary."""
    if "metric" in summary and "seed" in summary:
        raise InputError(
            "This table has every run's scores. Summarise it first: fb.summarise(grid, measure, by=[...])."
        )
    for name in [*(rows or ()), *columns]:
        one_of("column of the summary,", name, summary.columns)
    rows = rows or varying(summary, *columns) or [next(iter(summary.columns.drop(columns)))]
    if summary.duplicated([*rows, *columns]).any():
        raise InputError(f"This table has no place for {listing(varying(summary, *rows, *columns))}. Add it to rows.")
    cells = summary.assign(cell=_cells(summary, digits, best))
    if "epsilon" in cells:
        cells["epsilon"] = cells["epsilon"].map(epsilon_label)
    cells = cells.assign(
        **{name: cells[name].map("{:g}".format) for name in [*rows, *columns] if cells[name].dtype == float}
    )
    if not columns:
        (title, *others) = set(cells.get("measure", ["value"]))
        return cells.set_index(list(rows))[["cell"]].set_axis(["value" if others else title], axis=1)
    return cells.pivot_table("cell", rows, columns, aggfunc="first", sort=False).fillna("–")


def _cell(text: str) -> str:
    if text.endswith(_BOLD):
        return rf"{{\bfseries\boldmath {escaped(text.removesuffix(_BOLD))}}}"
    return escaped(text)


def _styler(texts: pd.DataFrame, label_columns: int) -> Styler:
    """Escape the cells, set columns of numbers to the right, and explain any marks below the table."""
    values = texts.iloc[:, label_columns:]
    alignment = "l" * label_columns
    for _, cells in values.items():
        alignment += "r" if is_numeric(cells) else "l"
    bottom = "bottomrule"
    for mark, note in _NOTES.items():
        if any(mark in cell for cell in values.to_numpy().flat):
            bottom += "\n" + rf"\multicolumn{{{len(alignment)}}}{{l}}{{\footnotesize {escaped(note)}}} \\"
    commands = {"column_format": alignment, "toprule": "toprule", "midrule": "midrule", "bottomrule": bottom}
    styles = [{"selector": name, "props": [("", command)]} for name, command in commands.items()]
    return Styler(texts, table_styles=styles).hide().format(_cell).format_index(escaped, axis="columns")


def _with_spans(text: str) -> str:
    """Draw a rule under each heading that spans columns."""
    lines = []
    for line in text.splitlines(keepends=True):
        lines.append(line)
        rules = []
        start = 1
        for cell in re.split(r"(?<!\\)&", line):
            span = re.match(r"\s*\\multicolumn\{(\d+)\}\{c\}\{(.)", cell)
            end = start + (int(span[1]) if span else 1)
            if span and span[2] != "}":
                rules.append(rf"\cmidrule(lr){{{start}-{end - 1}}}")
            start = end
        lines += [" ".join(rules) + "\n"] * bool(rules)
    return "".join(lines)


def latex(
    table: pd.DataFrame,
    rows: str | Sequence[str] | None = None,
    columns: str | Sequence[str] | None = None,
    *,
    caption: str = "",
    label: str = "",
    digits: int = 3,
    wide: bool = False,
    best: str | None = None,
    math: bool = False,
) -> str:
    """A table as LaTeX, for a document with `\\usepackage{booktabs}`. All text is escaped, the caption too.

    >>> fb.latex(fb.summarise(grid, "accuracy", by=["fusion", "epsilon"]), columns="epsilon", caption="Accuracy")

    In a table with `value`, `low` and `high`, a cell is the value with its interval, or ± `sd` if there is such a
    column. † marks under 30 rows, ‡ a void ε, and § a rule without effect. Any other table is written as it stands.

    Args:
        table: From `fb.summarise` or `fb.differences`, or any DataFrame.
        rows: The columns of a summary that name the rows; by default all that vary and are not in `columns`.
        columns: Those whose values stand side by side. With several, the first ones' headings span the later ones'.
        caption, label: With either, it is a floating `table`, and else only the `tabular`.
        digits: After the decimal point.
        wide: Whether the floating table spans both columns of a page that has two.
        best: A column, such as "fusion". Of the cells that differ only in it, the best mean is bold, clear or not.
        math: Whether what stands between dollar signs in the caption is passed on to LaTeX as it is.
    """
    if not isinstance(table, pd.DataFrame) or table.empty:
        raise InputError("Expected a DataFrame with some rows, such as fb.summarise returns.")
    if not re.fullmatch(r"[\w:.\-/]*", label, re.ASCII):
        raise InputError(f"label can have letters, digits and : . - _ /, but is {label!r}.")
    digits = whole("digits", digits, 0, 15)
    is_summary = {"value", "low", "high"} <= set(table)
    if is_summary:
        table = _laid_out(flat(table), rows and as_list(rows), as_list(columns or ()), digits, best)
    elif rows or columns or best:
        raise InputError("rows, columns and best lay out a summary, which has the columns value, low and high.")
    shown = flat(table.rename_axis(index=lambda name: "privacy" if is_summary and name == "epsilon" else name))
    texts = shown.astype(object).map(number, digits=digits)
    styler = _styler(texts, label_columns=shown.shape[1] - table.shape[1])
    floating: dict[str, Any] = {}
    if caption or label:
        floating = {"environment": "table*" if wide else "table", "position_float": "centering", "label": label or None}
        floating["caption"] = _caption(caption, math) or " "  # without one, a label would have no number to refer to
    text = _with_spans(styler.to_latex(sparse_columns=table.columns.nlevels > 1, multicol_align="c", **floating))
    foreign = sorted({char for char in text if not char.isascii()})
    if foreign:
        warnings.warn(f"pdfLaTeX cannot set {listing(foreign)}. Compile this table with LuaLaTeX.", stacklevel=2)
    return text
