"""`StudyResults`: all that a study released, as tables. Every party derives the same from the totals."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from fbhelpers.analyses.pdfl.diagnosis import predict_clients
from fbhelpers.analyses.pdfl.imbalance import imbalance
from fbhelpers.analyses.pdfl.verdicts import Outlook
from fbhelpers.analyses.release.notes import is_weak
from fbhelpers.analyses.statistics.analysis import Findings
from fbhelpers.errors import InputError
from fbhelpers.metrics.intervals import CRITICAL_Z
from fbhelpers.metrics.noised import NoisedCounts
from fbhelpers.sites.changes import Changes
from fbhelpers.sites.records import Record, read_record
from fbhelpers.sites.study_file import StudyFile
from fbhelpers.sites.watching import histograms_of
from fbhelpers.training.predictor import Predictor
from fbhelpers.training.recipe import FAIRNESS_REMEDIES

_ESTIMATE = ["value", "low", "high"]
_CLEAR = 3  # deviations of noise that a site's count of rows must exceed
_HOPELESS = 0.5  # an interval this wide says nothing


def _quoted(names: Iterable[str]) -> str:
    return ", ".join(f"“{name}”" for name in names)


def _loss_in_words(loss: Record) -> str:
    sites = _quoted(loss["sites"])
    if not loss["step"]:
        return f"{sites} took no part."
    kept = "; ".join(name[0].lower() + name[1:] for name in loss["kept"])
    remain = f"only in {kept}" if kept else "in no result"
    whose = "Its" if len(loss["sites"]) == 1 else "Their"
    return f"{sites} left at step {loss['step']}, whose sums stalled but are spent. {whose} rows count {remain}."


def diagnosis_of(counts: pd.DataFrame, study: StudyFile) -> pd.DataFrame:
    """Return each site's imbalance beside its predicted contribution, for `StudyResults.diagnosis`."""
    if counts.any(axis=1).sum() < 2 or counts.any(axis=0).sum() < 2:
        return pd.DataFrame()
    predicted = predict_clients(counts, epsilon=study.epsilon, delta=study.delta, noise="shared")
    diagnosis = imbalance(counts, secure=False).drop(columns="FI")
    # From noised counts alone the predicted gain is little better than a guess, and each site measures its own.
    for target, rows in Outlook(predicted).estimates.query("target != 'gain'").set_index("client").groupby("target"):
        diagnosis[[target, f"{target}_low", f"{target}_high"]] = rows[_ESTIMATE]
        diagnosis[f"p_{target}"] = rows["chance"]
    return diagnosis.assign(unfamiliar=predicted["unfamiliar"])


@dataclass(frozen=True, eq=False)
class StudyResults:
    """All that a study across sites released. It is covered by the study's ε, so every party may see it.

    >>> released = fb.sites.StudyResults.load("released.json")

    A table is empty if the study did not release what it takes. An estimate has `value`, and `low` and `high` for a
    95% interval that allows for the noise.
    """

    record: Record

    @classmethod
    def load(cls, path: str | Path) -> "StudyResults":
        """Open the released.json that `fbhelpers coordinate` wrote."""
        return cls(read_record(Path(path)))

    @cached_property
    def study(self) -> StudyFile:
        """The study file, with each of its fields as an attribute."""
        return StudyFile.of(self.record["study"])

    @property
    def sites(self) -> list[str]:
        """The sites that took part to the end."""
        left = {site for loss in self.record.get("losses", ()) for site in loss["sites"]}
        return [site for site in self.study.names if site not in left]

    @property
    def losses(self) -> str:
        """In sentences, which sites left and what that means for the results. It is "" if none did."""
        said = [_loss_in_words(loss) for loss in self.record.get("losses", ())]
        if said:
            said.append(f"The other {len(self.sites)} sites went on, still with {self.study.privacy}.")
        if self.record.get("lost"):
            said.append(f"No budget was left to ask again for {_quoted(self.record['lost'])}.")
        return " ".join(said)

    @cached_property
    def model(self) -> Predictor:
        """The model that the sites trained together."""
        if not self.study.has_model:
            raise InputError(f"The study {self.study.title} trained no model.")
        return Predictor.from_saved(self.record["model"])

    @cached_property
    def analyses(self) -> list[Findings]:
        """An `fb.Findings` for each analysis in the study file."""
        return list(map(Findings.from_record, self.record.get("analyses", ())))

    @cached_property
    def validation(self) -> Findings | None:
        """What `fb.validate` finds of the model on the held-out rows, if the study released that."""
        return Findings.from_record(self.record["validation"]) if self.record.get("validation") else None

    @property
    def sums(self) -> pd.DataFrame:
        """Every sum that was asked for: its `share` of ρ, and the `deviation` of the noise in each of its `numbers`."""
        return pd.DataFrame(self.record["sums"]).set_index("step")

    @property
    def exchanges(self) -> int:
        """The number of exchanges with each site, counting the greetings and the results."""
        rosters = 1 + sum(loss["step"] > 0 for loss in self.record.get("losses", ()))
        return self.record["sums"][-1]["step"] + rosters + 1

    @property
    def series(self) -> list[Record]:
        """The earlier studies and this one, for `watch`. Empty without monitoring."""
        latest = {"name": self.study.name, "sites": self.sites, "tallies": self.record["tallies"]}
        is_monitored = "monitoring" in self.study.release and "classes" in self.record["tallies"]
        return [*self.record["earlier"], latest] if is_monitored else []

    @cached_property
    def changes(self) -> Changes:
        """How each site's noised counts have changed since the earlier studies."""
        return Changes(self.series)

    def _tally(self, name: str) -> tuple[tuple[str, ...], list[NoisedCounts]]:
        ((histogram, counts),) = histograms_of({name: self.record["tallies"][name]}).items()
        return histogram.cells, counts

    @property
    def counts(self) -> pd.DataFrame:
        """Each site's noised count of each class, rounded, and at least 0."""
        if "classes" not in self.record["tallies"]:
            return pd.DataFrame(columns=list(self.study.classes)).rename_axis("client")
        cells = np.array(self.record["tallies"]["classes"]["counts"]).clip(0).round().astype(int)
        return pd.DataFrame(cells, pd.Index(self.sites, name="client"), list(self.study.classes))

    @property
    def mix(self) -> pd.DataFrame:
        """Each site's share of positives, its `units`, their 95% `margin`, and whether they are `clear` of noise."""
        if "diagnostics" not in self.study.release or self.counts.empty:
            return pd.DataFrame(columns=[*_ESTIMATE, "units", "margin", "clear"]).rename_axis("client")
        _, counts = self._tally("classes")
        positive = self.study.for_release().positive
        shares = pd.DataFrame([one.share(positive) for one in counts], self.counts.index, _ESTIMATE)
        deviation = (counts[0].noise * len(self.study.classes)) ** 0.5
        units = self.counts.sum(axis=1)
        return shares.assign(units=units, margin=round(CRITICAL_Z * deviation), clear=units > _CLEAR * deviation)

    @property
    def scores(self) -> pd.DataFrame:
        """On all held-out rows: accuracy, that of always giving the commonest class, and each class's recall."""
        if "scores" not in self.record["tallies"]:
            return pd.DataFrame(columns=_ESTIMATE).rename_axis("measure")
        _, (counts,) = self._tally("scores")
        pairs = counts.cells.reshape(-1, 2)
        commonest = 2 * int(pairs.sum(axis=1).argmax())
        rows = {"accuracy": counts.share(slice(1, None, 2)), "commonest": counts.share(slice(commonest, commonest + 2))}
        for name, pair in zip(self.study.classes, pairs, strict=True):
            rows[f"recall of {name}"] = NoisedCounts(pair, counts.noise).share(1)
        return pd.DataFrame.from_dict(rows, "index", columns=_ESTIMATE).rename_axis("measure")

    @property
    def beats_commonest(self) -> bool:
        """Whether the model is clearly more accurate than the commonest class, by McNemar's test with the noise."""
        _, (counts,) = self._tally("scores")
        wrong, right = counts.cells.reshape(-1, 2).T
        commonest = (wrong + right).argmax()
        won = right.sum() - right[commonest]
        variance = max(won + wrong[commonest], 0) + len(right) * counts.noise
        return bool(won - wrong[commonest] > CRITICAL_Z * variance**0.5)

    @property
    def recall_by_group(self) -> pd.DataFrame:
        """Each group's recall of the positive class. Only groups with listed levels have one."""
        rows = {}
        if "groups" in self.record["tallies"]:
            cells, (counts,) = self._tally("groups")
            for cell, pair in zip(cells[1::2], counts.cells.reshape(-1, 2), strict=True):
                rows[cell.removesuffix(": found")] = NoisedCounts(pair, counts.noise).share(1)
        return pd.DataFrame.from_dict(rows, "index", columns=_ESTIMATE).rename_axis("group")

    @property
    def cautions(self) -> list[str]:
        """What a reader must know before trusting the model or its scores, in sentences."""
        notes = []
        if "caution" in self.model.privacy:
            notes.append(self.model.privacy["caution"])
        scores = self.scores
        if scores.empty:
            notes.append("The study gives no accuracy for it: each site has its own score.")
        elif scores.loc["accuracy", "high"] - scores.loc["accuracy", "low"] > _HOPELESS:
            notes.append("The noise hides how good it is: each site has its own score.")
        elif not self.beats_commonest:
            notes.append("It is not clearly better than giving the commonest class: go by each site's own AUC.")
        if is_weak(self.record["signal"], len(self.study.inputs)):
            notes.append(f"There are too few rows for ε = {self.study.epsilon:g}, so it may be no better than a guess.")
        if self.study.drafted:
            notes.append(
                "ε does not cover its columns, classes and levels, which this rehearsal guessed from the rows."
            )
        return notes

    @cached_property
    def diagnosis(self) -> pd.DataFrame:
        """`fb.imbalance` beside `fb.diagnose` less its gain, for the sites whose counts stand out of the noise.

        A site that is `unfamiliar` to the predictor has no predictions.
        """
        if not self.mix["clear"].any():
            return pd.DataFrame()
        diagnosis = diagnosis_of(self.counts, self.study)
        return diagnosis[diagnosis.index.isin(self.mix.query("clear").index)]

    @property
    def provenance(self) -> pd.DataFrame:
        """The facts that identify the study, with a `value` for each `item`."""
        study = self.study
        remedies = [name for name in FAIRNESS_REMEDIES if getattr(study, name)]
        of_model = {
            "inputs": ", ".join(study.inputs),
            "held out": f"the test rows of {study.split}" if study.split else f"{study.held_out:.0%}, by chance",
            "remedies": ", ".join(remedies) or "none",
        }
        facts = {
            "study": study.name,
            "fingerprint of the study file": study.short_fingerprint,
            "ended": self.record["time"][:10],
            "sites": ", ".join(site if site in self.sites else f"{site} (left)" for site in study.names),
            **(of_model if study.has_model else {"columns": ", ".join(study.read_columns)}),
            "exchanges": str(self.exchanges),
            "fbhelpers": self.record["fbhelpers"],
        }
        return pd.Series(facts, name="value").rename_axis("item").to_frame()
