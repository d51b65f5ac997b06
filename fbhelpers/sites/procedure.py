"""The sums of a study, in order. The coordinator and every site each run this procedure on the totals so far.

No party chooses a question or its share of the budget. A false total can only lead to another of the questions that
the procedure asks of honest data.
"""

import json
from collections.abc import Generator, Mapping
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

import numpy as np

from fbhelpers.analyses.release.coordinator import Coordinator, Released
from fbhelpers.analyses.release.questions import UNIT
from fbhelpers.analyses.release.release import predictor_of
from fbhelpers.analyses.release.site import Request
from fbhelpers.analyses.release.study import Study
from fbhelpers.sites.describing import QUESTIONS, as_json
from fbhelpers.sites.messages import VERSION, Greeting, digest
from fbhelpers.sites.records import Record
from fbhelpers.sites.study_file import StudyFile
from fbhelpers.sites.tallies import TRAINING, About, TallyQuestion, cuts_of, model_study, tallies_of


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
_Summing: TypeAlias = Generator[Sum, np.ndarray, _Result]  # yields each sum, and is sent its total


class Procedure:
    """The state of a study, which each party derives for itself.

    Args:
        greetings: Every site's reply to the first message.
        reference: The earlier model and cut points that monitoring uses, or None to use this study's own.

    Attributes:
        sum: What the sites answer next. It is None at the end, when `released` holds the results.
        transcript: A hash of the study file, the mask keys, and every total and question so far, `sum` included.
    """

    released: Record

    def __init__(self, study: StudyFile, greetings: Mapping[str, Greeting], reference: About | None) -> None:
        self._study = study
        self._sums: list[Record] = []
        self._tallies: dict[str, Record] = {}
        self._steps = self._run(reference)
        first = next(self._steps)
        self.sum: Sum | None = first
        mask_keys = [greetings[site].mask_key for site in study.names]
        self.transcript = digest([VERSION, study.fingerprint, mask_keys, reference, _identity(first)])

    @property
    def size(self) -> int:
        """The length of the next total."""
        assert self.sum
        return self.sum.request.question.size * (len(self._study.sites) if self.sum.by_site else 1)

    def advance(self, total: list[int]) -> None:
        """Take the total of the current sum, and derive the next sum or the results."""
        assert self.sum
        done = self.sum
        self._sums.append(
            {
                "step": len(self._sums) + 1,
                "content": done.content,
                "rows": done.rows,
                "share": done.share,
                "by_site": done.by_site,
                "deviation": done.deviation,
                "numbers": len(total),
            }
        )
        try:
            with np.errstate(all="ignore"):  # false totals may overflow, and what follows from them is bounded
                self.sum = self._steps.send(np.array(total, np.int64))
            derived = _identity(self.sum)
        except StopIteration as end:
            self.sum = None
            self.released = end.value
            derived = self.released["model"]
        self.transcript = digest([self.transcript, total, derived])

    def _tally(self, name: str, about: About) -> _Summing[None]:
        """Ask for one tally and record its counts, if the study releases it."""
        tally = tallies_of(self._study).get(name)
        if tally is None:
            return
        question = TallyQuestion(self._study, name, about)
        total = yield Sum(question.request, question.trust, tally.what, tally.rows, tally.by_site)
        counts = (total * UNIT).reshape(-1, question.size).tolist()
        self._tallies[name] = {"layout": question.layout, "deviation": question.deviation, "counts": counts}

    def _train(self, study: Study) -> _Summing[Released]:
        server = Coordinator(study)
        while server.request:
            total = yield Sum(server.request, study, QUESTIONS[type(server.request.question)], TRAINING)
            server.step(total)
        return server.result

    def _run(self, reference: About | None) -> _Summing[Record]:
        yield from self._tally("classes", {})
        study = model_study(self._study)
        trained = yield from self._train(study)
        model = json.loads(predictor_of(study, trained).to_json())
        reference = reference or {"model": model, "cuts": cuts_of(trained.model.design)}
        yield from self._tally("scores", {"model": model})
        yield from self._tally("groups", {"model": model})
        yield from self._tally("errors", {"model": reference["model"]})
        yield from self._tally("columns", {"cuts": reference["cuts"]})
        return {
            "study": self._study.terms,
            "fbhelpers": VERSION,
            "reference": reference,
            "model": model,
            "signal": trained.signal,
            "sums": self._sums,
            "tallies": self._tallies,
        }


def _identity(secure_sum: Sum) -> list[object]:
    """Return what the transcript records of a sum: its question and its noise."""
    return [as_json(secure_sum.request.question), secure_sum.site_deviation]
