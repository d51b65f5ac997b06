"""`Figures`: all that a study released, as tables. Every party derives the same from the totals."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from fbhelpers.metrics.intervals import CRITICAL_Z
from fbhelpers.sites.noised import NoisedCounts
from fbhelpers.sites.records import Record, read_record
from fbhelpers.sites.study_file import StudyFile
from fbhelpers.sites.watching import histograms_of
from fbhelpers.training.predictor import Predictor

_ESTIMATE = ["value", "low", "high"]
_CLEAR = 3  # deviations of noise that a site's count of rows must exceed


@dataclass(frozen=True, eq=False)
class Figures:
    record: Record

    @classmethod
    def load(cls, path: str | Path) -> "Figures":
        return cls(read_record(Path(path)))

    @cached_property
    def study(self) -> StudyFile:
        return StudyFile.of(self.record["study"])

    @cached_property
    def model(self) -> Predictor:
        return Predictor.from_saved(self.record["model"])

    @property
    def sums(self) -> pd.DataFrame:
        """Every sum that was opened: its `share` of ρ, and the `deviation` of the noise in each of its `numbers`."""
        return pd.DataFrame(self.record["sums"]).set_index("step")

    @property
    def exchanges(self) -> int:
        """With the greeting and the results."""
        return len(self.record["sums"]) + 2

    @property
    def series(self) -> list[Record]:
        """The earlier studies and this one, for `watch`. Empty without monitoring."""
        latest = {"name": self.study.name, "sites": self.study.names, "tallies": self.record["tallies"]}
        return [*self.record["earlier"], latest] if "monitoring" in self.study.release else []

    def _tally(self, name: str) -> tuple[tuple[str, ...], list[NoisedCounts]]:
        ((histogram, counts),) = histograms_of({name: self.record["tallies"][name]}).items()
        return histogram.cells, counts

    @property
    def counts(self) -> pd.DataFrame:
        """Each site's noised count of each class, rounded, and at least 0."""
        cells = np.array(self.record["tallies"]["classes"]["counts"]).clip(0).round().astype(int)
        return pd.DataFrame(cells, pd.Index(self.study.names, name="client"), list(self.study.classes))

    @property
    def mix(self) -> pd.DataFrame:
        """Each site's share of positives, its `units`, their 95% `margin`, and whether they are `clear` of noise."""
        _, counts = self._tally("classes")
        positive = self.study.classes.index(self.study.positive)
        shares = pd.DataFrame([one.share(positive) for one in counts], self.counts.index, _ESTIMATE)
        deviation = (counts[0].noise * len(self.study.classes)) ** 0.5
        units = self.counts.sum(axis=1)
        return shares.assign(units=units, margin=round(CRITICAL_Z * deviation), clear=units > _CLEAR * deviation)

    @property
    def scores(self) -> pd.DataFrame:
        """On all held-out rows: accuracy, that of always giving the commonest class, and each class's recall."""
        _, (counts,) = self._tally("scores")
        pairs = counts.cells.reshape(-1, 2)
        commonest = 2 * int(pairs.sum(axis=1).argmax())
        rows = {"accuracy": counts.share(slice(1, None, 2)), "commonest": counts.share(slice(commonest, commonest + 2))}
        for name, pair in zip(self.study.classes, pairs, strict=True):
            rows[f"recall of {name}"] = NoisedCounts(pair, counts.noise).share(1)
        return pd.DataFrame.from_dict(rows, "index", columns=_ESTIMATE).rename_axis("measure")

    @property
    def beats_commonest(self) -> bool:
        """Clearly, in accuracy. It is McNemar's test, with the noise added to the variance."""
        _, (counts,) = self._tally("scores")
        wrong, right = counts.cells.reshape(-1, 2).T
        commonest = (wrong + right).argmax()
        won = right.sum() - right[commonest]
        variance = max(won + wrong[commonest], 0) + len(right) * counts.noise
        return bool(won - wrong[commonest] > CRITICAL_Z * variance**0.5)

    @property
    def recall_by_group(self) -> pd.DataFrame:
        """Of the positive class. Empty if the study has no groups with listed levels."""
        rows = {}
        if "groups" in self.record["tallies"]:
            cells, (counts,) = self._tally("groups")
            for cell, pair in zip(cells[1::2], counts.cells.reshape(-1, 2), strict=True):
                rows[cell.removesuffix(": found")] = NoisedCounts(pair, counts.noise).share(1)
        return pd.DataFrame.from_dict(rows, "index", columns=_ESTIMATE).rename_axis("group")
