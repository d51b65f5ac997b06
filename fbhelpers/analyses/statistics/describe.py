"""A paper's Table 1, as rows and as it is printed."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd

from fbhelpers.analyses.release.site import Asking
from fbhelpers.analyses.statistics.analysis import Analysis, Findings, methods_of, significant, weighting_in_words
from fbhelpers.analyses.statistics.asking import Asker
from fbhelpers.analyses.statistics.cohort import ROWS, Cohort
from fbhelpers.analyses.statistics.columns import Factor, column_of
from fbhelpers.analyses.statistics.groups import (
    MOST_GROUPS,
    OVERALL,
    by_group,
    group_names,
    groups_of,
)
from fbhelpers.data.schema import OTHER, Labels, Name, Schema
from fbhelpers.errors import InputError, listing

_UNDER_DP = (
    "± and square brackets give 95% intervals for the noise, and not for sampling. Counts were adjusted to agree. For "
    "a mean or an SD, values were clipped to any declared bounds, or else to a range that was found under the same "
    "privacy, in which case the interval allows for tails that go on as a power law."
)


def _figure(row: pd.Series, is_exact: bool) -> str:
    """Write a value with its margin, or with its interval if that is lopsided or the margin would pass zero."""
    value, low, high = row[["value", "low", "high"]]
    is_count = row.name in ("count", "missing")
    write = "{:,.0f}".format if is_count else partial(significant, digits=4 if is_exact else 3)
    margin = max(high - value, value - low)
    if is_exact:
        return write(value)
    if value - margin <= 0 <= low or (not is_count and margin > 2 * min(high - value, value - low)):
        return f"{write(value)} [{write(low)} to {write(high)}]"
    return f"{write(value)} ±{write(margin) if is_count else significant(margin, 2)}"


def _cell(rows: pd.DataFrame, statistics: Sequence[str], is_exact: bool) -> str:
    """Write one group's cell of a printed Table 1."""
    value, *others = rows.loc[list(statistics), "value"]
    if math.isnan(value):
        return "–"
    text = _figure(rows.loc[statistics[0]], is_exact)
    if not others or math.isnan(others[0]):
        return text
    if statistics[-1] == "share":
        return f"{text} ({others[0]:.1%})"
    if statistics[-1] == "sd":
        return f"{text} ({_figure(rows.loc['sd'], is_exact)})"
    return f"{text} ({' to '.join(significant(other, 4 if is_exact else 3) for other in others)})"


def _printed(table: pd.DataFrame, is_exact: bool) -> pd.DataFrame:
    lines = {}
    for (column, level), rows in table.groupby(["column", "level"], sort=False):
        present = set(rows["statistic"])
        missing = rows[rows["statistic"] == "missing"].head(1)  # of all groups together
        kinds = {
            f"{column}": (["count"], column == ROWS and len(present) == 1),
            f"{column}: {level}": (["count", "share"], "share" in present),
            f"{column}: mean (SD)": (["mean", "sd"], "mean" in present),
            f"{column}: median (quartiles)": (["median", "q1", "q3"], "mean" in present),
            f"{column}: missing": (["missing"], not (2 * missing["value"] <= missing["high"]).all()),
        }
        for name, (statistics, applies) in kinds.items():
            groups = rows.set_index("statistic").groupby("by", sort=False)
            if applies:
                lines[name] = {group: _cell(cells, statistics, is_exact) for group, cells in groups}
    return pd.DataFrame.from_dict(lines, "index").rename_axis("characteristic").reset_index()


class Describe(Analysis):
    """The arguments of `fb.describe`."""

    kind: Literal["describe"]
    by: Name = None
    columns: Labels = ()

    def _cohort(self, schema: Schema, by: Factor | None) -> tuple[Cohort, list[str]]:
        """Return the columns to describe, and the names of the categories whose levels are unlisted or too many."""
        with_roles = (schema.person, schema.split, schema.client, by and by.name)
        usual = {
            name: variable
            for name, variable in schema.variables.items()
            if name not in with_roles and variable.type != "token"
        }
        skipped = [name for name, one in usual.items() if one.is_category and not 0 < len(one.labels) <= MOST_GROUPS]
        names = self.columns or [name for name in usual if name not in skipped]
        if not names:
            raise InputError("There is no column to describe.")
        columns = dict.fromkeys(column_of(schema, name, "described") for name in names)
        return Cohort(tuple(columns)), [] if self.columns else skipped

    def steps(self, asker: Asker) -> Asking[Findings]:
        by = groups_of(asker.study.schema, self.by)
        cohort, skipped = self._cohort(asker.study.schema, by)
        asker = yield from asker.knowing_people(1)
        results = yield from by_group(asker, cohort, by)
        names = np.array(group_names(by))
        is_shown = (names != OTHER) | (results[:, 0, 0] > 0)
        results = results[is_shown]
        if asker.is_exact:  # once more, since a site that measures alone knows of no other site's cells
            results = cohort.disclosable(asker, results)
        table = pd.concat(cohort.rows.assign(by=name) for name in names[is_shown].tolist())
        table = table[["column", "level", "by", "statistic"]]
        table[["value", "low", "high"]] = results.reshape(-1, 3)
        is_other = table["level"] == OTHER
        has_others = table["column"][
            is_other & (table["by"] == OVERALL) & (table["statistic"] == "count") & (table["value"] != 0)
        ]
        table = table[~is_other | table["column"].isin(has_others)].sort_index(kind="stable").reset_index(drop=True)

        size = significant(results[0, 0, 0], 1) if results[0, 0, 0] >= 10 else "too small to tell"
        about = "" if asker.is_exact or size.startswith("too") else "about "
        counted = f" with a value of {by.name}" if by and by.name != asker.study.schema.client else ""
        summary = f"The number of rows{counted} is {about}{size}."
        cautions = [f"Left out {listing(skipped)}, whose levels are not listed or too many."] if skipped else []
        groups = f" by {by.name}" if by else ""
        methods = methods_of(
            asker,
            f"We described the rows{groups} with counts, shares of the known values, means with standard deviations, "
            "and quartiles.",
            "" if asker.is_exact else _UNDER_DP,
            weighting_in_words(asker),
        )
        return Findings(
            self.kind, f"The cohort{groups}", summary, table, _printed(table, asker.is_exact), methods, cautions
        )
