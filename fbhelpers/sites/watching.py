"""`fb.Monitor` over a series of studies. Each study is a round, and each site is compared with its own past.

The usual detectors need several rounds of exact signals. These need one earlier study, and allow for the noise.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from fbhelpers.analyses.drift.detectors import Detection
from fbhelpers.analyses.drift.signals import Signals
from fbhelpers.analyses.drift.watching import Monitor
from fbhelpers.metrics.noised import NoisedCounts
from fbhelpers.sites.records import Record

FALSE_ALARMS = 0.01  # the most that a study's chance is of naming any site, if none has changed
KINDS = {"classes": "label", "errors": "concept", "columns": "feature"}  # by tally
_COLUMNS = ["site", "kind", "signal", "cell", "before", "now", "strength", "alarm"]


class HistogramKey(NamedTuple):
    tally: str
    name: str
    cells: tuple[str, ...]


@dataclass(frozen=True)
class _Round(Signals):
    histograms: Mapping[HistogramKey, Sequence[NoisedCounts]] = field(default_factory=dict)  # of each client


def histograms_of(tallies: Mapping[str, Record]) -> dict[HistogramKey, list[NoisedCounts]]:
    found = {}
    for tally, record in tallies.items():
        ends = np.cumsum([len(cells) for cells in record["layout"].values()])
        blocks = np.split(np.array(record["counts"]), ends[:-1], axis=1)
        for (name, cells), block in zip(record["layout"].items(), blocks, strict=True):
            found[HistogramKey(tally, name, tuple(cells))] = [
                NoisedCounts(row, record["deviation"] ** 2) for row in block
            ]
    return found


class _ShareShift:
    """A detector for one histogram. `latest` has the most changed cell of each site in the last round."""

    def __init__(self, histogram: HistogramKey, level: float) -> None:
        self.name = histogram.name
        self._histogram = histogram
        self._level = level
        self._past: dict[Hashable, list[NoisedCounts]] = {}
        self.latest: list[tuple[object, ...]] = []

    def update(self, signals: Signals) -> list[Detection]:
        assert isinstance(signals, _Round)
        cells = self._histogram.cells
        kind = KINDS[self._histogram.tally]
        tests = len(signals.clients) * (len(cells) if len(cells) > 2 else 1)
        limit = -ndtri(self._level / tests / 2)
        found = []
        self.latest = []
        if self._histogram not in signals.histograms:  # that study listed other levels
            return []
        for site, now in zip(signals.clients, signals.histograms[self._histogram], strict=True):
            past = self._past.setdefault(site, [])
            if past:
                before = reduce(NoisedCounts.plus, past)
                shifts = now.shift(before)
                largest = int(abs(shifts).round(9).argmax())
                strength = float(abs(shifts[largest]))
                shares = before.share(largest)[0], now.share(largest)[0]
                self.latest.append((site, kind, self.name, cells[largest], *shares, strength, strength > limit))
                if strength > limit:
                    found.append(Detection(site, kind, strength))
            past.append(now)
        return found

    def forget(self, client: Hashable | None) -> None:
        """The study that showed the change is the new baseline."""
        self._past |= {site: past[-1:] for site, past in self._past.items() if client in (None, site)}


def watch(studies: Sequence[Record]) -> tuple[Monitor, pd.DataFrame]:
    """The monitor after these studies, each with `sites` and `tallies`, and the last one's tests, strongest first."""
    rounds = [
        histograms_of({name: one["tallies"][name] for name in KINDS if name in one["tallies"]}) for one in studies
    ]
    kinds = [histogram.tally for histogram in rounds[-1]]
    detectors = [_ShareShift(one, FALSE_ALARMS / len(KINDS) / kinds.count(one.tally)) for one in rounds[-1]]
    monitor = Monitor(detectors)
    for study, histograms in zip(studies, rounds, strict=True):
        counts = np.array(study["tallies"]["classes"]["counts"])
        monitor.see(_Round(tuple(study["sites"]), counts, histograms=histograms))
    tests = pd.DataFrame([row for detector in detectors for row in detector.latest], columns=_COLUMNS)
    return monitor, tests.astype({"alarm": bool}).sort_values("strength", ascending=False, ignore_index=True)
