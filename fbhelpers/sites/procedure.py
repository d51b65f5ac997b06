"""The sums of a study, in order. The coordinator and every site each run this procedure on the totals so far.

No party chooses a question or its share of the budget. A false total can only lead to another of the questions that
the procedure asks of honest data.
"""

import json
from collections.abc import Generator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias, TypeVar

import numpy as np
import pandas as pd

from fbhelpers.analyses.release.coordinator import release_steps
from fbhelpers.analyses.release.questions import UNIT
from fbhelpers.analyses.release.release import predictor_of
from fbhelpers.analyses.release.site import Request, relayed, together
from fbhelpers.analyses.release.study import Study
from fbhelpers.analyses.statistics.analysis import Analysis, Findings, Withheld
from fbhelpers.analyses.statistics.validate import OfOwnModel
from fbhelpers.sites.describing import QUESTIONS, as_json
from fbhelpers.sites.messages import VERSION, Greeting, digest
from fbhelpers.sites.records import Record
from fbhelpers.sites.study_file import StudyFile
from fbhelpers.sites.tallies import (
    ALL,
    HELD_OUT,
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


def _analysis(analysis: Analysis, trust: Study, content: str, rows: str) -> _Summing[Record]:
    try:
        steps = analysis.run(trust)
        found = yield from relayed(steps, partial(Sum, trust=trust, content=content, rows=rows))
    except Withheld as reason:
        found = Findings(analysis.kind, content, f"Withheld. {reason}", pd.DataFrame(), pd.DataFrame(), "")
    return found.as_record()


def analyses(study: StudyFile) -> _Summing[list[Record]]:
    strands = []
    for number, (analysis, share) in enumerate(zip(study.analyses, study.shares, strict=False), start=1):
        strands.append(_analysis(analysis, study.for_analysis(share), f"Analysis {number}, {analysis.kind}", ALL))
    return together(*strands)


def _tally(study: StudyFile, name: str, about: About) -> _Summing[dict[str, Record]]:
    """Ask for one tally, if the study releases it."""
    tally = tallies_of(study).get(name)
    if tally is None:
        return {}
    question = TallyQuestion(study, name, about)
    (total,) = yield [Sum(question.request, question.trust, tally.what, tally.rows, tally.by_site)]
    counts = (total * UNIT).reshape(-1, question.size).tolist()
    return {name: {"layout": question.layout, "deviation": question.deviation, "counts": counts}}


def validation(study: StudyFile, model: Record) -> _Summing[Record | None]:
    """Validate the model on the held-out rows. For an empty model, this only shows which sums that takes."""
    if "scores" not in study.release:
        return None
    trust = study.for_analysis(study.shares[-1] * VALIDATION_SHARE)
    analysis = OfOwnModel(kind="validate", model=json.dumps(model))
    return (yield from _analysis(analysis, trust, "The model's AUC and calibration", HELD_OUT))


def _model(study: StudyFile, reference: About | None) -> _Summing[Record]:
    """Train the model, and then ask for all that is counted with it."""
    if not study.has_model:
        return {"reference": None, "model": None, "tallies": {}}
    trust = model_study(study)
    training = relayed(release_steps(trust), lambda asked: Sum(asked, trust, QUESTIONS[type(asked.question)], TRAINING))
    tallies, trained = yield from together(_tally(study, "classes", {}), training)
    model = json.loads(predictor_of(trust, trained).to_json())
    reference = reference or {"model": model, "cuts": cuts_of(trained.model.design)}
    *counted, validated = yield from together(
        _tally(study, "scores", {"model": model}),
        _tally(study, "groups", {"model": model}),
        _tally(study, "errors", {"model": reference["model"]}),
        _tally(study, "columns", {"cuts": reference["cuts"]}),
        validation(study, model),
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


class Procedure:
    """The state of a study, which each party derives for itself.

    Args:
        greetings: Every site's reply to the first message.
        reference: The earlier model and cut points that monitoring uses, or None to use this study's own.

    Attributes:
        sums: What the sites answer next, in one message. At the end there are none, and `released` holds the results.
        transcript: A hash of the study file, the mask keys, and every total and question so far, `sums` included.
    """

    released: Record

    def __init__(self, study: StudyFile, greetings: Mapping[str, Greeting], reference: About | None) -> None:
        self._study = study
        self._opened: list[Record] = []
        self._step = 0
        self._steps = together(_model(study, reference), analyses(study))
        self.sums: list[Sum] = next(self._steps)
        mask_keys = [greetings[site].mask_key for site in study.names]
        self.transcript = digest([VERSION, study.fingerprint, mask_keys, reference, self._identity])

    @property
    def _identity(self) -> list[object]:
        """What the transcript records of the next sums: their questions and their noise."""
        return [[as_json(one.request.question), one.site_deviation] for one in self.sums]

    @property
    def sizes(self) -> list[int]:
        return [one.request.size * (len(self._study.sites) if one.by_site else 1) for one in self.sums]

    @property
    def size(self) -> int:
        """The length of the next total."""
        return sum(self.sizes)

    @property
    def content(self) -> str:
        return "; ".join(dict.fromkeys(one.content for one in self.sums))

    def advance(self, total: list[int]) -> None:
        """Take the totals of the current sums, end to end, and derive the next sums or the results."""
        self._step += 1
        for done, size in zip(self.sums, self.sizes, strict=True):
            about = {name: getattr(done, name) for name in ("content", "rows", "share", "by_site", "deviation")}
            self._opened.append({"step": self._step, **about, "numbers": size})
        try:
            with np.errstate(all="ignore"):  # false totals may overflow, and what follows from them is bounded
                self.sums = self._steps.send(np.split(np.array(total, np.int64), np.cumsum(self.sizes)[:-1]))
            derived = self._identity
        except StopIteration as end:
            self.sums = []
            of_model, found = end.value
            self.released = {"study": self._study.terms, "fbhelpers": VERSION, "sums": self._opened}
            self.released |= of_model | {"analyses": found}
            derived = of_model["model"]
        self.transcript = digest([self.transcript, total, derived])
