"""Results by group: a table with the overall results first, under the disclosure rules if it is exact."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from fbhelpers.analyses.release.own_rows import OwnRows
from fbhelpers.analyses.release.site import Asking, Site, answered, site_step, together
from fbhelpers.analyses.statistics.asking import Asker
from fbhelpers.analyses.statistics.columns import Factor, factor_of
from fbhelpers.data.schema import Schema
from fbhelpers.errors import InputError

OVERALL = "overall"
MOST_GROUPS = 500


class Measurement(Protocol):
    """What can be measured in each group of rows. Its `str` says what, for a site's log."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def measured(self, asker: Asker, by: Factor | None) -> Asking[np.ndarray]:
        """Return an array of `shape` for all rows and then for each group, with NaN for what is withheld or unknown."""


def groups_of(schema: Schema, name: str | None) -> Factor | None:
    if name is None:
        return None
    by = factor_of(schema, name, "by")
    if len(by.levels) > MOST_GROUPS or OVERALL in by.levels:
        raise InputError(f"To group by {by.name!r}, it needs at most {MOST_GROUPS} levels, and none called {OVERALL}.")
    return by


def group_names(by: Factor | None) -> tuple[str, ...]:
    return OVERALL, *(by.labels if by else ())


@dataclass(frozen=True)
class OwnResults:
    """Ask each site for its own exact results, which it works out alone and sends only if they may be disclosed.

    Exact totals by site would show every site's small cells to all parties. A result travels as the four quarters of
    its 64 bits, inverted, so that the zeros of all other sites leave it as it is, and stand for NaN by themselves.
    """

    measurement: Measurement
    asker: Asker
    sites: Factor
    sensitivity = math.inf

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.sites.labels), *self.measurement.shape

    @property
    def size(self) -> int:
        return 4 * math.prod(self.shape)

    def __str__(self) -> str:
        return f"each site's own {self.measurement}, less what rests on under {self.asker.fewest_people} people"

    def answer(self, rows: OwnRows) -> np.ndarray:
        quarters = np.zeros((len(self.sites.labels), self.size // len(self.sites.labels)))
        codes = self.sites.codes(rows.frame)
        for site in np.unique(codes[codes >= 0]):
            alone = Site(self.asker.study, OwnRows.of(rows.frame[codes == site]))
            results = answered(self.measurement.measured(self.asker, None), partial(site_step, alone))
            quarters[site] = ~results.ravel().astype("<f8").view("<u2")
        return quarters.ravel()

    def gathered(self) -> Asking[np.ndarray]:
        quarters, _ = yield from self.asker.ask(self, 1)
        return (~quarters.astype(int).astype("<u2")).view("<f8").reshape(self.shape)


def by_group(asker: Asker, measurement: Measurement, by: Factor | None) -> Asking[np.ndarray]:
    if not (asker.is_exact and by and by.name == asker.study.schema.client):
        return (yield from measurement.measured(asker, by))
    results = yield from together(measurement.measured(asker, None), OwnResults(measurement, asker, by).gathered())
    return np.concatenate(results)


def is_small(asker: Asker, counts: np.ndarray) -> np.ndarray:
    """Find the exact counts that the disclosure rules withhold."""
    return asker.is_exact & (counts > 0) & (counts < asker.smallest_cell)


def with_complements(is_hidden: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Hide more cells of a table, until no row or column has just one hidden, which its total would give away.

    The smallest cell that is not empty goes first. A single row or column has no totals across it.
    """
    is_hidden = is_hidden.copy()
    sizes = np.where(sizes > 0, sizes, np.inf)
    lines = [*zip(is_hidden, sizes, strict=True), *zip(is_hidden.T, sizes.T, strict=True)]
    count = -1
    while count != (count := is_hidden.sum()):
        for hidden, line_sizes in lines:
            candidates = np.where(hidden, np.inf, line_sizes)
            if hidden.sum() == 1 and candidates.min() < np.inf:
                hidden[candidates.argmin()] = True
    return is_hidden
