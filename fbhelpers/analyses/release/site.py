"""A site's step in a release: from its own rows, its ledger and the server's request, to integers for a secure sum."""

import math
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from fbhelpers.analyses.release.questions import UNIT, OwnRows, Question
from fbhelpers.analyses.release.rounding import rounded_up
from fbhelpers.analyses.release.study import Study
from fbhelpers.privacy.discrete import add_discrete_gaussian

MOST_SUMS = 27
Sampler = Callable[[np.ndarray, float], np.ndarray]  # adds noise of this deviation to these integers
Result = TypeVar("Result")


def simulated_noise(rng: np.random.Generator) -> Sampler:
    """Make a fast, repeatable sampler, for trial models that are scored and thrown away."""
    return lambda exact, deviation: exact + rng.normal(0, deviation, len(exact)).astype(np.int64)


class Request(NamedTuple):
    """A question, and the share of the study's ρ to spend on it."""

    question: Question
    share: float

    def deviation(self, study: Study) -> float:
        """Return the standard deviation of one site's noise. The noise of `study.honest` sites together suffices."""
        return rounded_up(self.question.sensitivity / math.sqrt(2 * self.share * study.rho * study.honest))


# The server's side: it yields requests, and is sent the sum of all sites' replies to each.
Asking: TypeAlias = Generator[Request, np.ndarray, Result]


@dataclass(eq=False)
class Site:
    """One site in a release. `spent` is its ledger: the share of ρ of each request that it has answered."""

    study: Study
    rows: OwnRows
    sampler: Sampler = add_discrete_gaussian
    spent: tuple[float, ...] = ()

    def affords(self, request: Request) -> bool:
        total = math.fsum([*self.spent, request.share])
        return request.share > 0 and total <= 1 + 1e-9 and len(self.spent) < MOST_SUMS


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
    return site.sampler(exact, request.deviation(site.study) / UNIT)


def ask(study: Study, question: Question, share: float) -> Asking[tuple[np.ndarray, float]]:
    """Ask all sites a question. Return the noised sum of their answers, and the standard deviation of its noise."""
    request = Request(question, share)
    total = yield request
    return total * UNIT, request.deviation(study) * math.sqrt(study.clients)
