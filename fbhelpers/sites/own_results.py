"""What a site works out for itself once the model is there. It has no DP, so it never leaves the site."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from fbhelpers.analyses.compare.alone import regression_logits, with_all_levels
from fbhelpers.analyses.compare.arms import ALONE, FEDERATED, PERSONALISED
from fbhelpers.analyses.compare.comparison import COLUMNS, estimates
from fbhelpers.analyses.compare.verdicts import (
    JOIN,
    METRICS,
    OPEN,
    STAY,
    WORTHWHILE,
    gain_in_words,
    harms,
    harms_in_words,
    verdicts,
)
from fbhelpers.analyses.release.own_rows import OwnRows
from fbhelpers.data.copies import copies_in_words, originals, units_of
from fbhelpers.data.encoding import Encoder
from fbhelpers.data.rows import Rows
from fbhelpers.data.table import Column, RowLabels
from fbhelpers.folders import make_private_folder, write_whole
from fbhelpers.metrics.folds import Sample
from fbhelpers.metrics.measures import MEASURES
from fbhelpers.metrics.probabilities import bands
from fbhelpers.metrics.scores import calibration_curve
from fbhelpers.sites import log
from fbhelpers.sites.budget import DEFAULT_DELTA, Budget, budget_delta, stored_budget
from fbhelpers.sites.changes import Changes
from fbhelpers.sites.ledger import ledger, total_in_words
from fbhelpers.sites.messages import RELEASED
from fbhelpers.sites.participant import Participant
from fbhelpers.sites.records import Record, read_record, write_record
from fbhelpers.sites.released import StudyResults, diagnosis_of
from fbhelpers.sites.series import comparable, earlier_studies
from fbhelpers.sites.site_file import persons_of
from fbhelpers.sites.study_file import StudyFile
from fbhelpers.sites.tallies import HELD_OUT, TRAINING, TallyQuestion, tallies_of
from fbhelpers.sites.watching import KINDS
from fbhelpers.training.predictor import Predictor

_OWN = "own"  # the record of a site's exact tallies
_UNIT = "person, with copies"
_NOT_COMPARED: Record = {"scores": [], "groups": [], "copies": 0, "observed_expected": [], "bands": {}}


def _alone(study: StudyFile, training: OwnRows, units: np.ndarray, held_out: OwnRows) -> np.ndarray:
    """As in `fb.compare`."""
    columns = []
    for name, variable in study.inputs.items():
        column = Column.of(training.frame[name], variable.bounds)
        columns.append(with_all_levels(column, len(variable.labels)))
    encoder = Encoder.fit(tuple(columns), training.frame, np.arange(len(training.frame)))
    rows = Rows(encoder.transform(training.frame), training.targets, np.zeros_like(training.targets))
    return regression_logits(tuple(columns), len(study.classes), rows, units, encoder.transform(held_out.frame))


def _units(study: StudyFile, *parts: OwnRows) -> tuple[np.ndarray, int]:
    """Number the people of these parts in turn, so that copies share a number. Return that, and the count of copies."""
    starts = np.cumsum([0, *(len(part.targets) for part in parts)])
    people = np.concatenate([start + persons_of(part) for start, part in zip(starts, parts, strict=False)])
    frame = pd.concat(part.frame for part in parts)
    copied = originals(frame, list(study.inputs), np.concatenate([part.targets for part in parts]))
    return units_of(people, copied), int((people[copied] != people).sum())


def _personalised(model: Predictor, rows: OwnRows, units: np.ndarray) -> Predictor:
    return model.personalised(rows.frame.assign(**{_UNIT: units}), _UNIT, recode={})


def _as_cells(rows: Iterable[Iterable[object]]) -> list[list[object]]:
    return [[None if pd.isna(cell) else cell for cell in row] for row in rows]


def _scores(sample: Sample, logits: Mapping[str, np.ndarray], chosen: np.ndarray, *metrics: str) -> list[list[object]]:
    places = np.flatnonzero(chosen)
    sample = sample.take(places)
    found = []
    for metric in metrics:
        fits = {arm: sample.fit(MEASURES[metric], one[None, places]) for arm, one in logits.items()}
        found += _as_cells(estimates(sample, metric, fits))
    return found


def _comparison(site: Participant, model: Predictor) -> Record:
    """Score the three models on the held-out rows, less any that copy a training row."""
    study = site.study
    training, held_out = site.parts[TRAINING], site.parts[HELD_OUT]
    if not (len(held_out.targets) and len(training.targets)):
        return _NOT_COMPARED
    units, copies = _units(study, training, held_out)
    trained, tested = np.split(units, [len(training.targets)])
    logits = {ALONE: _alone(study, training, trained, held_out)}
    for arm, one in ((FEDERATED, model), (PERSONALISED, _personalised(model, training, trained))):
        logits[arm] = np.log(one.probabilities(held_out.frame, recode={}).to_numpy(float) + 1e-300)

    sample = Sample(held_out.targets, tested, np.zeros((1, len(tested)), int))
    is_new = ~np.isin(tested, trained)
    new = sample.take(np.flatnonzero(is_new))
    positive = study.for_release().positive
    groups = RowLabels.of(held_out.frame[list(study.group)]).pooled
    by_group = []
    for code, name in enumerate(groups.names if len(groups.names) > 1 else ()):
        chosen = is_new & (held_out.targets == positive) & (groups.codes == code)
        by_group += [[name, *row] for row in _scores(sample, logits, chosen, "true_positive_rate")]
    return {
        "scores": _scores(sample, logits, is_new, *METRICS),
        "groups": by_group,
        "copies": copies,
        "observed_expected": _as_cells(
            (arm, *new.observed_expected(one[is_new], positive)) for arm, one in logits.items()
        ),
        "bands": {arm: bands(one[is_new], new.targets).tolist() for arm, one in logits.items()},
    }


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


def _write_models(site: Participant, model: Predictor, out: Path) -> Record:
    """Write the study's model.json, and personalised.json from all the site's rows. Return how they compare."""
    model = replace(model, schema=site.data.schema.only(model.schema.variables))  # so that it reads this site's files
    rows = site.data.rows
    with warnings.catch_warnings(action="ignore"):
        write_whole(out / "model.json", model.to_json(), private=True)
        _personalised(model, rows, _units(site.study, rows)[0]).save(out / "personalised.json")
        return _comparison(site, model)


def write_results(site: Participant, out: Path) -> None:
    """Write results.json for the site's report, and any models."""
    make_private_folder(out)
    released = site.journal[RELEASED] | {"study": site.study.terms}  # a record of format 1 has the coordinator's
    comparison = _write_models(site, StudyResults(released).model, out) if site.study.has_model else _NOT_COMPARED
    rows = site.data.rows
    sent = pd.DataFrame(log.read(site.folder))
    budget = stored_budget(site.folder)
    facts = {
        "site": site.name,
        "rows": {part: len(own.targets) for part, own in site.parts.items()},
        "counts": np.bincount(rows.targets, rows.people.shares, len(site.study.classes)).round().tolist(),
        "warnings": site.data.warnings,
        "failures": site.failures,
        "series": _series(site, released["reference"]),
        "budget": budget and budget.epsilon,
        "budget_delta": budget_delta(site.folder),
        "ledger": ledger(site.folder).replace(np.nan, None).to_dict("list"),
        "sent": sent[sent["study"].str.startswith(site.journal.folder.name)].drop(columns="study").to_dict("list"),
    }
    write_record(out / "results.json", facts | comparison | {RELEASED: released})


@dataclass(frozen=True, eq=False)
class SiteResults:
    """What one site found for itself. It is made from exact rows and has no DP, so it must stay with them.

    >>> own = fb.sites.SiteResults.load("results.json")
    >>> print(own)  # whether joining beats going alone
    """

    record: Record

    def __str__(self) -> str:
        if self.verdict is None:
            return "Too few rows to tell. An AUC takes training rows, and held-out rows of two classes."
        row = verdicts(self.scores).iloc[0]
        lead = {JOIN: "Yes", STAY: "No", OPEN: "Too few rows to tell"}[self.verdict]
        text = f"{lead}. Joining changes this site's AUC {gain_in_words(row)}."
        text += f" The federated model as it comes has {row[FEDERATED]:.3f}."
        if self.verdict == STAY:
            text += f" A gain of {WORTHWHILE:g} is ruled out."
        return text

    @classmethod
    def load(cls, path: str | Path) -> "SiteResults":
        """Open the results.json that `fbhelpers site` wrote."""
        added_in_format_2 = {"failures": [], "budget_delta": DEFAULT_DELTA} | _NOT_COMPARED
        return cls(added_in_format_2 | read_record(Path(path)))

    @property
    def site(self) -> str:
        """The site's name."""
        return self.record["site"]

    @property
    def rows(self) -> dict[str, int]:
        """How many rows the site has: "all", "training" and "held-out"."""
        return self.record["rows"]

    @property
    def warnings(self) -> list[str]:
        """The warnings from reading the site's file."""
        return self.record["warnings"]

    @property
    def failures(self) -> list[str]:
        """A sentence for each sum to which the site could send only noise."""
        return self.record["failures"]

    @cached_property
    def released(self) -> StudyResults:
        """What the study released to every party."""
        return StudyResults(self.record[RELEASED])

    def _frame(self, name: str, *first: str) -> pd.DataFrame:
        frame = pd.DataFrame(self.record[name], columns=[*first, *COLUMNS[1:]])
        return frame.astype(dict.fromkeys(COLUMNS[3:], float) | {"n": int}).assign(epsilon=self.released.study.epsilon)

    @property
    def scores(self) -> pd.DataFrame:
        """As from `fb.compare`, without the pooled arm. Empty if the site has no held-out or no training rows."""
        return self._frame("scores")

    @property
    def verdict(self) -> str | None:
        """Whether the site should join, by the rule of `fb.Decision` on its measured gain. None without an AUC."""
        if self.scores.query("metric == 'auc'")["value"].isna().all():
            return None
        return str(verdicts(self.scores)["verdict"].item())

    @property
    def by_group(self) -> pd.DataFrame:
        """Like `scores`, for each group (`name`) and its recall of the positive class."""
        return self._frame("groups", "name")

    @property
    def harms(self) -> str:
        """In a sentence, which scores joining clearly worsens, here or for a group. It is "" if there is none."""
        return harms_in_words(harms(self.scores, self.by_group, str(self.released.study.positive)))

    @property
    def observed_expected(self) -> pd.DataFrame:
        """For each arm, the held-out positives over the sum of their predicted probabilities, with a 95% interval."""
        frame = pd.DataFrame(self.record["observed_expected"], columns=["arm", "value", "low", "high"])
        return frame.set_index("arm").astype(float)

    @property
    def calibration(self) -> pd.DataFrame:
        """Each `arm`'s calibration curve on the held-out rows, for `fb.plots.calibration`."""
        classes = self.released.study.classes
        by_arm = self.record["bands"]
        curves = [calibration_curve(np.array(one), classes).assign(arm=arm) for arm, one in by_arm.items()]
        return pd.concat(curves, ignore_index=True) if curves else pd.DataFrame()

    @property
    def copies_note(self) -> str:
        """In a sentence or two, how many of the site's rows are copies of others. It is "" if none is."""
        return copies_in_words(self.record["copies"])

    @property
    def counts(self) -> pd.DataFrame:
        """The site's own exact counts of the classes, among the others' noised ones."""
        counts = self.released.counts
        counts.loc[self.site] = np.array(self.record["counts"], int)
        return counts

    @cached_property
    def diagnosis(self) -> pd.DataFrame:
        """The site's own row of `StudyResults.diagnosis`, from `counts`. It is empty without such counts."""
        if self.released.mix.empty:
            return pd.DataFrame()
        return diagnosis_of(self.counts, self.released.study).filter([self.site], axis=0)

    @cached_property
    def changes(self) -> Changes:
        """How the site's exact counts have changed since its earlier studies."""
        return Changes(self.record["series"])

    @property
    def spent(self) -> str:
        """What all studies in the `ledger` cost together, as "ε = 2 at δ = 1e-05 for one row"."""
        return total_in_words(self.ledger, self.record["budget_delta"])

    @property
    def budget(self) -> Budget | None:
        """The `epsilon` and `delta` that the site allows all its studies together. Exact ones need none."""
        return Budget(self.record["budget"], self.record["budget_delta"]) if self.record["budget"] else None

    @property
    def ledger(self) -> pd.DataFrame:
        """The studies that the site has answered, each with its `epsilon`, `delta` and the share that was `charged`."""
        studies = self.record["ledger"]
        return pd.DataFrame(studies).astype({"epsilon": float}).assign(charged=studies.get("charged", 1.0))

    @property
    def sent(self) -> pd.DataFrame:
        """The lines of the site's log for this study, one for each sum or other message that it sent."""
        return pd.DataFrame(self.record["sent"])
