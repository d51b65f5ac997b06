"""What a site works out for itself once the model is there. It has no DP, so it never leaves the site."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from fbhelpers.analyses.compare.arms import regression_logits
from fbhelpers.analyses.compare.comparison import ALONE, COLUMNS, FEDERATED, METRICS, PERSONALISED, estimates
from fbhelpers.analyses.release.questions import OwnRows
from fbhelpers.data.encoding import Encoder
from fbhelpers.data.rows import Rows
from fbhelpers.data.table import Column, Labels
from fbhelpers.folders import make_private_folder, write_whole
from fbhelpers.metrics.folds import Sample
from fbhelpers.metrics.measures import MEASURES
from fbhelpers.sites import log
from fbhelpers.sites.budget import DEFAULT_DELTA, Budget, stored_budget
from fbhelpers.sites.ledger import ledger
from fbhelpers.sites.messages import RELEASED
from fbhelpers.sites.participant import Participant
from fbhelpers.sites.records import Record, read_record, write_record
from fbhelpers.sites.released import Figures
from fbhelpers.sites.series import comparable, earlier_studies
from fbhelpers.sites.site_file import persons_of
from fbhelpers.sites.study_file import StudyFile
from fbhelpers.sites.tallies import HELD_OUT, TRAINING, TallyQuestion, tallies_of
from fbhelpers.sites.watching import KINDS
from fbhelpers.training.predictor import Predictor

_OWN = "own"  # the record of a site's exact tallies


def _alone(study: StudyFile, training: OwnRows, held_out: OwnRows) -> np.ndarray:
    """As in `fb.compare`."""
    columns = tuple(Column.of(training.frame[name], column.bounds) for name, column in study.inputs.items())
    encoder = Encoder.fit(columns, training.frame, np.arange(len(training.frame)))
    rows = Rows(encoder.transform(training.frame), training.classes, np.zeros_like(training.classes))
    return regression_logits(columns, len(study.classes), rows, persons_of(training), encoder.transform(held_out.frame))


def _logits(study: StudyFile, model: Predictor, training: OwnRows, held_out: OwnRows) -> dict[str, np.ndarray]:
    models = {FEDERATED: model, PERSONALISED: model.personalised(training.frame, study.person, recode={})}
    chances = {arm: one.probabilities(held_out.frame, recode={}).to_numpy(float) for arm, one in models.items()}
    return {ALONE: _alone(study, training, held_out)} | {arm: np.log(one + 1e-300) for arm, one in chances.items()}


def _scores(rows: OwnRows, logits: Mapping[str, np.ndarray], chosen: np.ndarray, *metrics: str) -> list[list[object]]:
    places = np.flatnonzero(chosen)
    sample = Sample(rows.classes, persons_of(rows), np.zeros((1, len(chosen)), int)).take(places)
    found = []
    for metric in metrics:
        fits = {arm: sample.fit(MEASURES[metric], one[None, places]) for arm, one in logits.items()}
        found += [[None if pd.isna(cell) else cell for cell in row] for row in estimates(sample, metric, fits)]
    return found


def _comparison(site: Participant, model: Predictor) -> Record:
    study = site.study
    held_out = site.parts[HELD_OUT]
    if not (len(held_out.classes) and len(site.parts[TRAINING].classes)):
        return {"scores": [], "groups": []}
    logits = _logits(study, model, site.parts[TRAINING], held_out)
    groups = Labels.of(held_out.frame[list(study.group)]).pooled
    positive = held_out.classes == study.classes.index(study.positive)
    by_group = [
        [name, *row]
        for code, name in enumerate(groups.names if len(groups.names) > 1 else ())
        for row in _scores(held_out, logits, positive & (groups.codes == code), "true_positive_rate")
    ]
    return {"scores": _scores(held_out, logits, np.ones(len(positive), bool), *METRICS), "groups": by_group}


def _series(site: Participant, reference: Record) -> list[Record]:
    """The monitor's tallies of all rows, without noise, in this study and in the site's earlier ones of its series."""
    if "monitoring" not in site.study.release:
        return []
    tallies = {}
    for name in KINDS.keys() & tallies_of(site.study).keys():
        question = TallyQuestion(site.study, name, reference)
        counts = [question.answer(site.data.rows).tolist()]
        tallies[name] = {"layout": question.layout, "deviation": 0.0, "counts": counts}
    latest = site.journal.write(_OWN, {"name": site.study.name, "sites": [site.name], "tallies": tallies})
    series = []
    for journal in earlier_studies(site.folder, site.study).values():
        if _OWN in journal and journal["start"]["time"] < site.journal["start"]["time"]:
            earlier = comparable(journal[_OWN]["tallies"], journal, reference)
            series.append({"name": journal.study.name, "sites": [site.name], "tallies": earlier})
    return [*series, latest]


def write_results(site: Participant, out: Path) -> None:
    """results.json for the site's report, the study's model.json, and personalised.json from all the site's rows."""
    make_private_folder(out)
    released = site.journal[RELEASED] | {"study": site.study.terms}  # a record of format 1 has the coordinator's
    model = Figures(released).model
    rows = site.data.rows
    with warnings.catch_warnings(action="ignore"):
        write_whole(out / "model.json", model.to_json(), private=True)
        model.personalised(rows.frame, site.study.person, recode={}).save(out / "personalised.json")
        comparison = _comparison(site, model)
    sent = pd.DataFrame(log.read(site.folder))
    budget = stored_budget(site.folder)
    assert budget
    facts = {
        "site": site.name,
        "rows": {part: len(own.classes) for part, own in site.parts.items()},
        "counts": np.bincount(rows.classes, rows.people.shares, len(site.study.classes)).round().tolist(),
        "warnings": site.data.warnings,
        "failures": site.failures,
        "series": _series(site, released["reference"]),
        "budget": budget.epsilon,
        "budget_delta": budget.delta,
        "ledger": ledger(site.folder).to_dict("list"),
        "sent": sent[sent["study"].str.startswith(site.journal.folder.name)].drop(columns="study").to_dict("list"),
    }
    write_record(out / "results.json", facts | comparison | {RELEASED: released})


@dataclass(frozen=True, eq=False)
class OwnResults:
    """A site's results.json."""

    record: Record

    @classmethod
    def load(cls, path: str | Path) -> "OwnResults":
        added_in_format_2 = {"failures": [], "budget_delta": DEFAULT_DELTA}
        return cls(added_in_format_2 | read_record(Path(path)))

    @cached_property
    def released(self) -> Figures:
        return Figures(self.record[RELEASED])

    def _frame(self, name: str, *first: str) -> pd.DataFrame:
        frame = pd.DataFrame(self.record[name], columns=[*first, *COLUMNS[1:]])
        return frame.astype(dict.fromkeys(COLUMNS[3:], float) | {"n": int}).assign(epsilon=self.released.study.epsilon)

    @property
    def scores(self) -> pd.DataFrame:
        """As from `fb.compare`, without the pooled arm. Empty if the site has no held-out or no training rows."""
        return self._frame("scores")

    @property
    def by_group(self) -> pd.DataFrame:
        """Recall of the positive class."""
        return self._frame("groups", "name")

    @property
    def counts(self) -> pd.DataFrame:
        """The site's own exact counts of the classes, among the others' noised ones."""
        counts = self.released.counts
        counts.loc[self.record["site"]] = np.array(self.record["counts"], int)
        return counts

    @property
    def budget(self) -> Budget:
        return Budget(self.record["budget"], self.record["budget_delta"])

    @property
    def ledger(self) -> pd.DataFrame:
        return pd.DataFrame(self.record["ledger"])

    @property
    def sent(self) -> pd.DataFrame:
        return pd.DataFrame(self.record["sent"])
