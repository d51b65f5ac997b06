"""The counts that a study releases besides its model, and how the budget is shared.

A tally is one or more histograms, in each of which a unit counts once at most. A unit is either trained on or held
out, by a secret coin of its own. So the model and the tallies of held-out rows can each spend the same part of ρ.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fbhelpers.analyses.release.own_rows import Design, OwnRows
from fbhelpers.analyses.release.questions import Grid
from fbhelpers.analyses.release.site import Request
from fbhelpers.analyses.release.study import Study
from fbhelpers.data.encoding import Scaler
from fbhelpers.data.table import MAX_LEVELS, label_text
from fbhelpers.sites.study_file import StudyFile
from fbhelpers.training.predictor import Predictor

ALL, HELD_OUT, TRAINING = "all", "held-out", "training"
VALIDATION_SHARE = 0.2  # of the held-out rows' budget, for the model's AUC and calibration
Layout = dict[str, list[str]]  # each histogram's cells, by name
About = Mapping[str, Any]  # what a tally needs of this study or an earlier one: a `model` as saved, and `cuts`
Cells = Callable[[StudyFile, OwnRows, About], list[np.ndarray]]  # each row's cell in each histogram, or −1


def _is_right(study: StudyFile, rows: OwnRows, about: About) -> np.ndarray:
    return Predictor.from_saved(about["model"]).decisions(rows.frame) == rows.targets


def _group_levels(study: StudyFile) -> list[tuple[str, ...]]:
    columns = [study.columns[name] for name in study.group]
    return [column.levels or ("0", "1") if column.type == "boolean" else column.labels for column in columns]


def _groups_layout(study: StudyFile, about: About) -> Layout:
    levels = _group_levels(study)
    groups = product(*levels) if 1 < math.prod(map(len, levels)) <= MAX_LEVELS else ()
    cells = [f"{'_'.join(group)}: {outcome}" for group in groups for outcome in ("missed", "found")]
    return {"groups": cells} if cells else {}


def _groups_cells(study: StudyFile, rows: OwnRows, about: About) -> list[np.ndarray]:
    labels = pd.MultiIndex.from_frame(rows.frame[list(study.group)].astype(object).map(label_text))
    groups = pd.MultiIndex.from_product(_group_levels(study)).get_indexer(labels)
    counts = (groups >= 0) & (rows.targets == study.for_release().positive)
    return [np.where(counts, 2 * groups + _is_right(study, rows, about), -1)]


def cuts_of(design: Design) -> dict[str, float]:
    """For each number, the middle one of a model's cut points."""
    cuts = {}
    at = 0
    for part in design.encoder.parts:
        points = [end for ramp in design.basis.ramps if ramp.source == at for end in (ramp.low, ramp.high)]
        if isinstance(part, Scaler):
            cuts[part.column.name] = float(np.median(points) * part.scale + part.centre) if points else 0.5
        at += part.column.width
    return cuts


def _grids(study: StudyFile, about: About) -> dict[str, Grid]:
    """Of each input but the categories without levels."""
    cuts = about["cuts"]
    return {
        name: Grid((name,), levels=column.labels) if column.labels else Grid((name,), np.array([float(cuts[name])]))
        for name, column in study.inputs.items()
        if column.labels or not column.is_category
    }


def _cell_names(kind: str, grid: Grid) -> list[str]:
    if grid.edges is None:
        return [*(grid.levels or ()), "another value", "missing"]
    if kind == "boolean":
        return ["0", "1", "missing"]
    cut = np.datetime64(round(grid.edges[0]), "D") if kind == "date" else f"{float(f'{grid.edges[0]:.3g}'):g}"
    return [f"up to {cut}", f"above {cut}", "missing"]


class Tally(NamedTuple):
    """One that is `by_site` keeps each site's counts apart, so each site adds the whole noise itself."""

    what: str
    parts: tuple[str, ...]  # of the study's `release`, any of which asks for it
    rows: str
    share: float
    by_site: bool
    layout: Callable[[StudyFile, About], Layout]
    cells: Cells


TALLIES = {
    "classes": Tally(
        "Each site's count of each class",
        ("diagnostics", "monitoring"),
        ALL,
        0.1,
        True,
        lambda study, about: {"classes": list(study.classes)},
        lambda study, rows, about: [rows.targets],
    ),
    "scores": Tally(
        "The model's right and wrong answers, by class",
        ("scores",),
        HELD_OUT,
        0.125,
        False,
        lambda study, about: {"scores": [f"{name}: {one}" for name in study.classes for one in ("wrong", "right")]},
        lambda study, rows, about: [2 * rows.targets + _is_right(study, rows, about)],
    ),
    "groups": Tally(
        "The positives that the model finds and misses, by group",
        ("scores",),
        HELD_OUT,
        0.125,
        False,
        _groups_layout,
        _groups_cells,
    ),
    "errors": Tally(
        "Each site's count of the reference model's errors",
        ("monitoring",),
        ALL,
        0.1,
        True,
        lambda study, about: {"errors": ["wrong", "right"]},
        lambda study, rows, about: [_is_right(study, rows, about).astype(int)],
    ),
    "columns": Tally(
        "Each site's coarse histogram of each column",
        ("monitoring",),
        HELD_OUT,
        0.35,
        True,
        lambda study, about: {
            name: _cell_names(study.columns[name].kind, grid) for name, grid in _grids(study, about).items()
        },
        lambda study, rows, about: [grid.cells(rows.frame) for grid in _grids(study, about).values()],
    ),
}


def placeholder(study: StudyFile) -> About:
    """Enough to count a tally's cells before there is a model."""
    return {"cuts": dict.fromkeys(study.columns, 0.0)}


def tallies_of(study: StudyFile) -> dict[str, Tally]:
    return {
        name: tally
        for name, tally in TALLIES.items()
        if set(tally.parts) & set(study.release) and tally.layout(study, placeholder(study))
    }


def model_share(study: StudyFile) -> float:
    of_all_rows = math.fsum(tally.share for tally in tallies_of(study).values() if tally.rows == ALL)
    return study.shares[-1] * (1 - of_all_rows)


def model_study(study: StudyFile) -> Study:
    return study.for_release(model_share(study))


@dataclass(frozen=True)
class TallyQuestion:
    """A tally as the release's steps take it."""

    study: StudyFile
    name: str
    about: About

    @property
    def layout(self) -> Layout:
        return TALLIES[self.name].layout(self.study, self.about)

    @property
    def sensitivity(self) -> float:
        return len(self.layout) ** 0.5

    @property
    def size(self) -> int:
        return sum(map(len, self.layout.values()))

    def answer(self, own: OwnRows) -> np.ndarray:
        if not len(own.targets):
            return np.zeros(self.size)
        sizes = [len(cells) for cells in self.layout.values()]
        histograms = zip(TALLIES[self.name].cells(self.study, own, self.about), sizes, strict=True)
        return np.concatenate([np.bincount(cells + 1, own.people.shares, size + 1)[1:] for cells, size in histograms])

    @property
    def request(self) -> Request:
        return Request(self, TALLIES[self.name].share)

    @property
    def trust(self) -> Study:
        """The model's part of the study, with those who add this tally's noise as its clients."""
        whole = self.study.for_release(self.study.shares[-1])
        return replace(whole, clients=1, honest=1) if TALLIES[self.name].by_site else whole

    @property
    def deviation(self) -> float:
        """Of the noise in a released count."""
        return self.request.deviation(self.trust) * self.trust.clients**0.5
