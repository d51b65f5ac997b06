"""A site's step in a release: from its own rows, its ledger and the server's request, to integers for a secure sum."""

import math
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from fbhelpers.analyses.release.own_rows import OwnRows
from fbhelpers.analyses.release.questions import UNIT, Question
from fbhelpers.analyses.release.rounding import rounded_up
from fbhelpers.analyses.release.study import Study
from fbhelpers.errors import InputError
from fbhelpers.privacy.discrete import add_discrete_gaussian

MOST_SUMS = 27
Sampler = Callable[[np.ndarray, float], np.ndarray]  # adds noise of this deviation to these integers
Result = TypeVar("Result")
Asked = TypeVar("Asked")


def simulated_noise(rng: np.random.Generator) -> Sampler:
    """Make a fast, repeatable sampler, for trial models that are scored and thrown away."""
    return lambda exact, deviation: exact + rng.normal(0, deviation, len(exact)).astype(np.int64)


class Request(NamedTuple):
    """A question, and the share of the study's ρ to spend on it."""

    question: Question
    share: float

    @property
    def size(self) -> int:
        return self.question.size

    def deviation(self, study: Study) -> float:
        """Return the standard deviation of one site's noise. The noise of `study.honest` sites together suffices."""
        if study.is_exact:
            return 0.0
        return rounded_up(self.question.sensitivity / math.sqrt(2 * self.share * study.rho * study.honest))


# The server's side. It yields requests that can travel together, and is sent the sum of all sites' replies to each.
Asking: TypeAlias = Generator[list[Request], list[np.ndarray], Result]


def together(
    *strands: Generator[list[Any], list[np.ndarray], Any],
) -> Generator[list[Any], list[np.ndarray], list[Any]]:
    """Ask these independent strands of questions side by side, and return the result of each."""
    results: list[Any] = [None] * len(strands)
    totals: dict[int, Any] = dict.fromkeys(range(len(strands)))
    while True:
        asked: dict[int, Sequence[Any]] = {}
        for number, own_totals in totals.items():
            try:
                asked[number] = strands[number].send(own_totals)
            except StopIteration as end:
                results[number] = end.value
        if not asked:
            return results
        opened = iter((yield [request for requests in asked.values() for request in requests]))
        totals = {number: [next(opened) for _ in requests] for number, requests in asked.items()}


@dataclass(eq=False)
class Site:
    """One site in a release. `spent` is its ledger: the share of ρ of each request that it has answered."""

    study: Study
    rows: OwnRows
    sampler: Sampler = add_discrete_gaussian
    spent: tuple[float, ...] = ()

    def affords(self, request: Request) -> bool:
        if self.study.is_exact:
            return True
        total = math.fsum([*self.spent, request.share])
        return request.share > 0 and total <= 1 + 1e-9 and len(self.spent) < MOST_SUMS + bool(self.study.target)


def site_step(site: Site, request: Request) -> np.ndarray:
    """Charge the site's ledger, and then answer the request with noise.

    The site works out the amount of noise itself. A site without rows still adds its share.
    """
    if not site.affords(request):
        raise RuntimeError("This request would overspend the study's budget.")
    site.spent += (request.share,)
    with np.errstate(all="ignore"):  # a warning could be raised as an error, and would depend on the rows
        answer = request.question.answer(site.rows)
    exact = np.rint(np.asarray_chkfinite(answer) / UNIT).astype(np.int64)
    if site.study.is_exact:
        if np.abs(answer).max() * site.study.clients > 2**62 * UNIT:
            raise InputError("A sum is too large to send. Look for wild values, or declare bounds in the schema.")
        return exact
    return site.sampler(exact, request.deviation(site.study) / UNIT)


def ask(study: Study, question: Question, share: float) -> Asking[tuple[np.ndarray, float]]:
    """Ask all sites a question. Return the noised sum of their answers, and the standard deviation of its noise."""
    request = Request(question, share)
    (total,) = yield [request]
    return total * UNIT, request.deviation(study) * math.sqrt(study.clients)


def relayed(
    steps: Asking[Result], change: Callable[[Request], Asked]
) -> Generator[list[Asked], list[np.ndarray], Result]:
    """Pass on what `change` makes of each request, and pass the totals back."""
    totals: Any = None
    while True:
        try:
            requests = steps.send(totals)
        except StopIteration as end:
            return end.value
        totals = yield list(map(change, requests))


def answered(steps: Asking[Result], total_of: Callable[[Request], np.ndarray]) -> Result:
    """Run the steps to their result in this process. `total_of` gives the sum of the sites' replies to a request."""
    answers = relayed(steps, total_of)
    totals: Any = None
    try:
        while True:
            totals = answers.send(totals)
    except StopIteration as end:
        return end.value
