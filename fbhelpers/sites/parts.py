"""The secure sums that each part of a study asks for, and what becomes of each part if a site leaves."""

import json
from collections import defaultdict
from collections.abc import Generator
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from fbhelpers.analyses.release.coordinator import Release, Released
from fbhelpers.analyses.release.questions import UNIT
from fbhelpers.analyses.release.release import predictor_of
from fbhelpers.analyses.release.site import Request, relayed, together
from fbhelpers.analyses.release.study import Study
from fbhelpers.analyses.statistics.analysis import Analysis, Findings, Withheld
from fbhelpers.analyses.statistics.validate import OfOwnModel
from fbhelpers.sites.describing import QUESTIONS
from fbhelpers.sites.records import Record
from fbhelpers.sites.study_file import StudyFile
from fbhelpers.sites.tallies import (
    ALL,
    HELD_OUT,
    TALLIES,
    TRAINING,
    VALIDATION_SHARE,
    About,
    TallyQuestion,
    cuts_of,
    model_study,
    tallies_of,
)


@dataclass(frozen=True)
class Sum:
    """One secure sum.

    Attributes:
        trust: The budget that the request's share is of, and how many sites add up its noise.
        content: The kind of question, in words.
        rows: Which of a site's rows answer it.
        by_site: Whether each site's answer has its own place in the total, so that all parties can read it.
    """

    request: Request
    trust: Study
    content: str
    rows: str
    by_site: bool = False

    @property
    def share(self) -> float:
        """The share of the whole study's ρ."""
        return self.request.share * self.trust.budget_share

    @property
    def site_deviation(self) -> float:
        """The standard deviation of the noise that one site adds."""
        return self.request.deviation(self.trust)

    @property
    def deviation(self) -> float:
        """The standard deviation of the noise in a number of the total."""
        return self.site_deviation * self.trust.clients**0.5


_Result = TypeVar("_Result")
_Summing: TypeAlias = Generator[list[Sum], list[np.ndarray], _Result]  # yields sums, and is sent their totals
_LEAST_LEFT = 0.01  # of a part's budget; with less, it is not begun again
_MODEL = "The model"
_LOST = "Lost. Its budget went into the sum that stalled when a site left."


class Parts:
    """The parts of a study, each with a budget of its own: the model, each tally, and each analysis.

    If a site leaves, a part that has finished keeps its result. The model goes on with what it has left, and an
    analysis begins again with that. A part that has nothing left is lost.

    Attributes:
        study: The study, among the sites that take part now.
        lost: The names of the lost parts.
    """

    def __init__(self, study: StudyFile, reference: About | None = None) -> None:
        self.study = study
        self._finished: dict[str, Any] = {}
        self.lost: dict[str, None] = {}
        self._at_first = study
        self._reference = reference
        self._release = Release()
        self._spent: defaultdict[str, float] = defaultdict(float)

    @property
    def kept(self) -> list[str]:
        """The names of the parts in which a site's rows would remain if it left now."""
        names = [*([_MODEL] if self._release.has_encoder else []), *self._finished]
        by_site = {tally.what for tally in TALLIES.values() if tally.by_site}
        return [name for name in dict.fromkeys(names) if name not in by_site]

    def _left(self, name: str, trust: Study) -> Study:
        left = trust.budget_share - self._spent[name]
        return replace(trust, budget_share=left if left > _LEAST_LEFT * trust.budget_share else 0.0)

    def _charged(self, name: str, asked: Sum) -> Sum:
        """A sum is charged when it is derived, since one that stalls may have been opened all the same."""
        if not self.study.is_exact:
            self._spent[name] += asked.share
        return asked

    def _analysis(self, analysis: Analysis, share: float, name: str, rows: str) -> _Summing[Record]:
        if name in self._finished:
            return self._finished[name]
        trust = self._left(name, self.study.for_analysis(share))
        if not trust.budget_share:
            self.lost[name] = None
            return Findings(analysis.kind, name, _LOST, pd.DataFrame(), pd.DataFrame(), "").as_record()
        try:
            steps = analysis.run(trust)
            found = yield from relayed(steps, lambda request: self._charged(name, Sum(request, trust, name, rows)))
        except Withheld as reason:
            found = Findings(analysis.kind, name, f"Withheld. {reason}", pd.DataFrame(), pd.DataFrame(), "")
        self._finished[name] = found.as_record()
        return self._finished[name]

    def analyses(self) -> _Summing[list[Record]]:
        strands = []
        for number, (analysis, share) in enumerate(zip(self.study.analyses, self.study.shares, strict=False), start=1):
            strands.append(self._analysis(analysis, share, f"Analysis {number}, {analysis.kind}", ALL))
        return together(*strands)

    def validation(self, model: Record) -> _Summing[Record | None]:
        """Validate the model on the held-out rows. For an empty model, this only shows which sums that takes."""
        if "scores" not in self.study.release:
            return None
        analysis = OfOwnModel(kind="validate", model=json.dumps(model))
        share = self.study.shares[-1] * VALIDATION_SHARE
        return (yield from self._analysis(analysis, share, "The model's AUC and calibration", HELD_OUT))

    def _tally(self, key: str, about: About) -> _Summing[dict[str, Record]]:
        """Ask for one tally, if the study releases it. One that is by site keeps only the sites that remain."""
        tally = tallies_of(self.study).get(key)
        if tally is None:
            return {}
        name = tally.what
        if name not in self._finished:
            if self._spent[name]:
                self.lost[name] = None
                return {}
            question = TallyQuestion(self.study, key, about)
            (total,) = yield [
                self._charged(name, Sum(question.request, question.trust, name, tally.rows, tally.by_site))
            ]
            self._finished[name] = question, (total * UNIT).reshape(-1, question.size)
        question, counts = self._finished[name]
        if tally.by_site:
            counts = counts[np.isin(question.study.names, self.study.names)]
        return {key: {"layout": question.layout, "deviation": question.deviation, "counts": counts.tolist()}}

    def _training(self) -> _Summing[Released]:
        if _MODEL not in self._finished:
            trust = self._left(_MODEL, model_study(self.study))
            self._finished[_MODEL] = yield from relayed(
                self._release.steps(trust),
                lambda request: self._charged(_MODEL, Sum(request, trust, QUESTIONS[type(request.question)], TRAINING)),
            )
        return self._finished[_MODEL]

    def model(self) -> _Summing[Record]:
        """Train the model, and then ask for all that is counted with it."""
        if not self.study.has_model:
            return {"reference": None, "model": None, "tallies": {}}
        tallies, trained = yield from together(self._tally("classes", {}), self._training())
        model = json.loads(predictor_of(model_study(self._at_first), trained).to_json())
        reference = self._reference or {"model": model, "cuts": cuts_of(trained.model.design)}
        *counted, validated = yield from together(
            self._tally("scores", {"model": model}),
            self._tally("groups", {"model": model}),
            self._tally("errors", {"model": reference["model"]}),
            self._tally("columns", {"cuts": reference["cuts"]}),
            self.validation(model),
        )
        for tally in counted:
            tallies |= tally
        return {
            "reference": reference,
            "model": model,
            "signal": trained.signal,
            "tallies": tallies,
            "validation": validated,
        }
