"""`Outlook`: predictions as verdicts, and how they compare with what was then measured."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fbhelpers.analyses.pdfl.diagnosis import NO_ROWS, predict_clients
from fbhelpers.analyses.pdfl.examples import WIDE_TARGETS
from fbhelpers.data.federation import Federation

_LIKELY = 2 / 3
_MOST_NAMED = 4  # clients in one sentence
_TITLES = {  # for likely, unlikely and uncertain
    "gain": ("Likely to gain", "Likely to do better alone", "Gain uncertain"),
    "benefit": ("Likely to benefit", "Likely not to benefit", "Benefit uncertain"),
    "contribution": ("Likely to help the model", "Likely not to help it", "Contribution uncertain"),
}


def estimates(results: pd.DataFrame) -> pd.DataFrame:
    """Reshape what `fb.valuate` or `fb.diagnose` returns to the columns client, target, value, low and high."""
    parts = {}
    for target in results.filter(WIDE_TARGETS):
        parts[target] = results[[target, f"{target}_low", f"{target}_high"]].set_axis(["value", "low", "high"], axis=1)
    return pd.concat(parts, names=["target", "client"]).swaplevel().reset_index()


@dataclass(frozen=True, eq=False)
class Outlook:
    """What `fb.diagnose` returned, as verdicts. `fb.pdfl.outlook` makes one, and `str` words it.

    A gain, benefit or contribution is "likely" if its chance is two in three or more, "unlikely" if it is one in three
    or less, and else "uncertain". The verdicts "out of range", "no rows" and "one class" say why there is no
    prediction.

    Attributes:
        predicted: The result of `fb.diagnose`.
    """

    predicted: pd.DataFrame

    def __str__(self) -> str:
        return self.about(*self.estimates["target"].unique())

    def __repr__(self) -> str:
        return f"<Outlook: {self}>"

    @cached_property
    def estimates(self) -> pd.DataFrame:
        """Each `client` and `target`, with its `value`, 90% interval, `chance` of being above 0 and `verdict`.

        The numbers are missing for a client that is unlike all those that the predictor learned from.
        """
        unfamiliar = self.predicted["unfamiliar"]
        known = self.predicted.drop(columns="unfamiliar").mask(unfamiliar != "")
        rows = estimates(known)
        chance = known[[f"p_{target}" for target in rows["target"].unique()]].melt()["value"]
        reason = rows["client"].map(unfamiliar)
        verdicts = {
            NO_ROWS: reason == NO_ROWS,
            "out of range": reason != "",
            "one class": chance.isna(),
            "likely": chance >= _LIKELY,
            "unlikely": chance <= 1 - _LIKELY,
        }
        return rows.assign(chance=chance, verdict=np.select(list(verdicts.values()), list(verdicts), "uncertain"))

    def _table(self, cells: pd.Series) -> pd.DataFrame:
        rows = self.estimates
        cells = cells.where(rows["chance"].notna(), rows["verdict"])
        table = rows.assign(cell=cells).pivot(index="client", columns="target", values="cell")
        return table.loc[self.predicted.index, rows["target"].unique()].rename_axis(columns=None)

    @property
    def verdicts(self) -> pd.DataFrame:
        """A table to read, with a row per client and a column per target. A cell is like "likely (72%)"."""
        return self._table(self.estimates["verdict"] + self.estimates["chance"].map(" ({:.0%})".format))

    @property
    def intervals(self) -> pd.DataFrame:
        """Like `verdicts`, with the predicted values and their 90% intervals, as "+0.020 (−0.100 to 0.100)"."""
        cells = self.estimates.apply("{0[value]:+z.3f} ({0[low]:z.3f} to {0[high]:z.3f})".format, axis=1)
        return self._table(cells.str.replace("-", "−"))

    def _who(self, names: pd.Series | pd.Index) -> str:
        if len(names) == len(self.predicted) > 1:
            return f"all {len(names)} clients"
        if len(names) > _MOST_NAMED:
            return f"{len(names)} clients"
        return ", ".join(f"“{name}”" for name in names)

    def about(self, *targets: str) -> str:
        """Say for whom each of these targets is likely, unlikely and uncertain."""
        parts = []
        for target in targets:
            rows = self.estimates[self.estimates["target"] == target]
            for verdict, title in zip(("likely", "unlikely", "uncertain"), _TITLES[target], strict=True):
                names = rows.loc[rows["verdict"] == verdict, "client"]
                if len(names):
                    parts.append(f"{title}: {self._who(names)}.")
        return " ".join(parts) or "Nothing is predicted, since no client lies in the predictor's range."

    @property
    def warning(self) -> str:
        """Which clients lie outside the predictor's range, and in what way. It is empty if none does."""
        unfamiliar = self.predicted["unfamiliar"]
        outside = unfamiliar[~unfamiliar.isin(["", NO_ROWS])]
        if outside.empty:
            return ""
        ways = ", ".join(outside.str.split(", ").explode().unique())
        return (
            f"The predictor has seen nothing like {self._who(outside.index)} ({ways}), and gives no verdict there. "
            "Go by what is measured."
        )

    def check(self, measured: pd.DataFrame) -> pd.DataFrame:
        """Count, for each target, how often the predictions agree with what was measured.

        Of the clients that are `compared`, so many have their measured value `inside` the predicted interval. Of those
        whose measured sign is `clear`, so many have the sign predicted `right`.

        Args:
            measured: Rows like those of `fb.pdfl.estimates`. A sign is clear if the interval excludes zero.
        """
        clear = (measured["low"] > 0) | (measured["high"] < 0)
        found = measured[["client", "target"]].assign(measured=measured["value"], clear=clear)
        both = found.merge(self.estimates, on=["client", "target"])
        compared = both["measured"].notna() & both["value"].notna()
        counts = {
            "compared": compared,
            "inside": both["measured"].between(both["low"], both["high"]),
            "clear": compared & both["clear"],
            "right": compared & both["clear"] & ((both["value"] > 0) == (both["measured"] > 0)),
        }
        return pd.DataFrame(counts).groupby(both["target"], sort=False).sum()


def outlook(federation: Federation, **keywords: Any) -> Outlook:
    """Predict as `fb.diagnose` does, with its keywords, and return verdicts that are fit to share.

    Clients with under five training rows are left out. `Outlook.warning` takes the place of the warning.
    """
    return Outlook(predict_clients(federation, **keywords).drop(federation.tiny))
