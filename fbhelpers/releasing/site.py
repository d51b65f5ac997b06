"""A site's step in a release: from its own rows, its ledger and the server's request, to integers for a secure sum."""

import math
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from fbhelpers.privacy.discrete import discrete_gaussian, rho_for
from fbhelpers.releasing.questions import UNIT, OwnRows, Question
from fbhelpers.releasing.study import Study

MOST_SUMS = 25
Sampler = Callable[[float, int], np.ndarray]
Result = TypeVar("Result")


class Request(NamedTuple):
    """A question, and the share of the study's ρ to spend on it."""

    question: Question
    share: float

    def deviation(self, study: Study) -> float:
        """Of the noise that one site adds. That of `study.honest` sites together pays for the answer."""
        return self.question.sensitivity / math.sqrt(
            2 * self.share * rho_for(study.epsilon, study.delta) * study.honest
        )


# The server's side: it yields requests, and is sent the sum of all sites' replies to each.
Asking: TypeAlias = Generator[Request, np.ndarray, Result]


@dataclass(eq=False)
class Site:
    """`spent` is the ledger: the share of each request that the site has answered."""

    study: Study
    own: OwnRows
    sampler: Sampler = discrete_gaussian
    spent: tuple[float, ...] = ()

    def affords(self, request: Request) -> bool:
        total = math.fsum([*self.spent, request.share])
        return request.share > 0 and total <= 1 + 1e-9 and len(self.spent) < MOST_SUMS


def site_step(site: Site, request: Request) -> np.ndarray:
    """The site works out the noise itself, and charges its ledger first. One without rows still adds its share."""
    if not site.affords(request):
        raise RuntimeError("This request would overspend the study's budget.")
    site.spent += (request.share,)
    exact = np.rint(request.question.answer(site.own) / UNIT).astype(np.int64)
    return exact + site.sampler(request.deviation(site.study) / UNIT, len(exact))


def ask(study: Study, question: Question, share: float) -> Asking[tuple[np.ndarray, float]]:
    """For the server: the noised sum of the answers, and the deviation of its noise."""
    request = Request(question, share)
    total = yield request
    return total * UNIT, request.deviation(study) * math.sqrt(study.clients)
