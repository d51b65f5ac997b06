"""The sums of a study, in order. The coordinator and every site each run this procedure on the totals so far.

No party chooses a question or its share of the budget. A false total can only lead to another of the questions that
the procedure asks of honest data.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fbhelpers.analyses.release.site import together
from fbhelpers.errors import InputError
from fbhelpers.sites.describing import as_json
from fbhelpers.sites.messages import VERSION, Greeting, digest
from fbhelpers.sites.parts import Parts, Sum
from fbhelpers.sites.records import Record
from fbhelpers.sites.study_file import StudyFile
from fbhelpers.sites.tallies import About

NO_EXACT_SECOND_TOTAL = (
    "An exact study cannot go on without a site once it has begun. Its totals with and without that site would differ "
    "by exactly the site's own sums."
)


class Procedure:
    """The state of a study, which each party derives for itself.

    Args:
        greetings: The signed keys of the sites that take part, who are the roster.
        reference: The earlier model and cut points that monitoring uses, or None to use this study's own.

    Attributes:
        mask_keys: Those of the present roster, by site, in the order of every sum.
        sums: What the sites answer next, in one message. At the end there are none, and `released` holds the results.
        transcript: A hash of the study file, each roster, and every total and question so far, `sums` included.
    """

    released: Record

    def __init__(self, study: StudyFile, greetings: Mapping[str, Greeting], reference: About | None) -> None:
        self._study = study
        self._parts = Parts(study.among(greetings), reference)
        self._asked: list[Record] = []
        self._losses: list[Record] = []
        self._step = 0
        self.mask_keys = dict.fromkeys(study.names, "")
        self.transcript = digest([VERSION, study.fingerprint, reference])
        self._begin(greetings)

    @property
    def sizes(self) -> list[int]:
        return [one.request.size * (len(self.mask_keys) if one.by_site else 1) for one in self.sums]

    @property
    def size(self) -> int:
        """The length of the next total."""
        return sum(self.sizes)

    @property
    def content(self) -> str:
        return "; ".join(dict.fromkeys(one.content for one in self.sums))

    def advance(self, total: list[int]) -> None:
        """Take the totals of the current sums, end to end, and derive the next sums or the results."""
        self._end_step("")
        self._derive(np.split(np.array(total, np.int64), np.cumsum(self.sizes)[:-1]), total)

    def regroup(self, greetings: Mapping[str, Greeting]) -> None:
        """Go on among fewer sites. The current sums have stalled, and count as spent."""
        if self._study.is_exact:
            raise InputError(NO_EXACT_SECOND_TOTAL)
        self._parts.study = self._study.among(greetings)
        self._end_step(" (stalled)")
        self._begin(greetings)

    def _end_step(self, note: str) -> None:
        self._step += 1
        for done, size in zip(self.sums, self.sizes, strict=True):
            about = {name: getattr(done, name) for name in ("rows", "share", "by_site", "deviation")}
            self._asked.append({"step": self._step, "content": done.content + note, **about, "numbers": size})

    def _begin(self, greetings: Mapping[str, Greeting]) -> None:
        left = [site for site in self.mask_keys if site not in greetings]
        if left:
            self._losses.append({"sites": left, "step": self._step, "kept": self._parts.kept})
        self.mask_keys = {site: greetings[site].mask_key for site in sorted(greetings)}
        self._steps = together(self._parts.model(), self._parts.analyses())
        self._derive(None, self.mask_keys)

    def _derive(self, totals: Any, cause: object) -> None:
        try:
            with np.errstate(all="ignore"):  # false totals may overflow, and what follows from them is bounded
                self.sums: list[Sum] = self._steps.send(totals)
            derived = [[as_json(one.request.question), one.site_deviation] for one in self.sums]
        except StopIteration as end:
            self.sums = []
            of_model, found = end.value
            self.released = {"study": self._study.terms, "fbhelpers": VERSION, "sums": self._asked}
            self.released |= of_model | {"analyses": found, "losses": self._losses, "lost": list(self._parts.lost)}
            derived = of_model["model"]
        self.transcript = digest([self.transcript, cause, derived])
