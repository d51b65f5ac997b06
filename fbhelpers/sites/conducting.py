"""The coordinator's side of a study: it asks, adds the masked replies, and keeps every step so that it can go on."""

import json
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from fbhelpers.errors import InputError
from fbhelpers.privacy.discrete import rho_for
from fbhelpers.releasing.coordinator import Coordinator, Released
from fbhelpers.releasing.questions import UNIT
from fbhelpers.releasing.release import predictor_of
from fbhelpers.sites import keys
from fbhelpers.sites.messages import QUESTIONS, VERSION, Message, encode
from fbhelpers.sites.participant import HELLO, RELEASED
from fbhelpers.sites.records import Journal, Record
from fbhelpers.sites.study_file import StudyFile
from fbhelpers.sites.tallies import TRAINING, About, TallyQuestion, cuts_of, model_study, tallies_of

# Sends one message to these sites, and yields each one's name and reply as they come. It may send more than once.
Exchange = Callable[[Message, Collection[str]], Iterator[tuple[str, Message]]]


class Absent(InputError):
    """What an `Exchange` raises when it gives up."""


def _earlier(party: Path, study: StudyFile) -> list[str]:
    """The folders of the finished studies that this one is compared with, the oldest first."""
    alike = [
        one
        for one in Journal.all(party)
        if RELEASED in one
        and one.study.layout == study.layout
        and "monitoring" in {*study.release} & {*one.study.release}
    ]
    return [one.folder.name for one in alike if one[RELEASED]["reference"] == alike[0][RELEASED]["reference"]]


class Conductor:
    """`say` is told of each step. `ended` is whether the results are there, and `waiting` who still lacks them."""

    def __init__(self, study: StudyFile, home: Path, say: Callable[[str], None]) -> None:
        keys.check_coordinator(home, study)
        self.study = study
        self._say = say
        party = keys.coordinator_folder(home)
        self.journal = Journal.of(party, study)
        if 1 not in self.journal:
            self.journal.write("start", {"study": study.terms, "fbhelpers": VERSION, "earlier": _earlier(party, study)})
        elif not self.ended and (version := self.journal["start"]["fbhelpers"]) != VERSION:
            raise InputError(f"This study was begun with fbhelpers {version}. Finish it with that, or rename it.")

    @property
    def ended(self) -> bool:
        return RELEASED in self.journal

    @property
    def released(self) -> Record:
        return self.journal[RELEASED]

    @property
    def waiting(self) -> list[str]:
        served = self.journal["receipts"]["sites"] if "receipts" in self.journal else ()
        return [site for site in self.study.names if site not in served]

    def _message(self, step: str | int, **content: Any) -> Message:
        return {"fbhelpers": VERSION, "study": self.study.fingerprint, "step": step, **content}

    def _ask(self, message: Message, sites: Collection[str]) -> Iterator[tuple[str, Message]]:
        for site, reply in self._exchange(message, sites):
            if "refusal" in reply:
                raise InputError(f"Site {site!r} has refused. {reply['refusal']}")
            yield site, reply

    def _sum(self, row: Record, **content: Any) -> np.ndarray:
        """A question that has been sent is sent again as it was, since the sites take no other for that step."""
        step = len(self._sums) + 1
        first = {"greetings": self._greetings} if step == 1 else {}
        if step not in self.journal:
            self.journal.write(step, {"message": self._message(step, **content, **first)})
        record = self.journal[step]
        if "masked" not in record:
            self._say(f"Step {step}: {row['content']}")
            replies = {site: reply["masked"] for site, reply in self._ask(record["message"], self.study.names)}
            record = self.journal.write(step, record | {"masked": replies})
        total = np.array(list(record["masked"].values()), np.uint64).sum(axis=0).astype(np.int64)
        self._sums.append({"step": step, **row, "numbers": len(total)})
        return total

    def _tally(self, name: str, about: About) -> None:
        if tally := tallies_of(self.study).get(name):
            question = TallyQuestion(self.study, name, about)
            row = {"content": tally.what, "rows": tally.rows, "share": tally.share, "by_site": tally.by_site}
            total = self._sum(row | {"deviation": question.deviation}, tally=name, about=about)
            counts = (total * UNIT).reshape(len(self.study.sites) if tally.by_site else 1, -1).tolist()
            self._tallies[name] = {"layout": question.layout, "deviation": question.deviation, "counts": counts}

    def _train(self) -> Released:
        study = model_study(self.study)
        part = rho_for(study.epsilon, study.delta) / rho_for(self.study.epsilon, self.study.delta)
        with threadpool_limits(1):  # so that going over the stored sums again gives the same questions
            server = Coordinator(study)
            while request := server.request:
                row = {"content": QUESTIONS[type(request.question)], "rows": TRAINING, "share": part * request.share}
                row |= {"by_site": False, "deviation": request.deviation(study) * study.clients**0.5}
                server.step(self._sum(row, question=encode(request.question), share=request.share))
        return server.result

    def conduct(self, exchange: Exchange) -> None:
        """Take the study to its end, from wherever it is."""
        self._exchange = exchange
        if self.ended:
            return
        self._sums: list[Record] = []
        self._tallies: dict[str, Record] = {}
        self._greetings = dict(self._ask(self._message(HELLO, terms=self.study.terms), self.study.names))
        self._tally("classes", {})
        released = self._train()
        model = json.loads(predictor_of(model_study(self.study), released).to_json())
        earlier = [Journal(self.journal.folder.with_name(name))[RELEASED] for name in self.journal["start"]["earlier"]]
        reference = earlier[0]["reference"] if earlier else {"model": model, "cuts": cuts_of(released.model.design)}
        self._tally("scores", {"model": model})
        self._tally("groups", {"model": model})
        self._tally("errors", {"model": reference["model"]})
        self._tally("columns", {"cuts": reference["cuts"]})
        history = [
            {"name": one["study"]["name"], "sites": sorted(one["study"]["sites"]), "tallies": one["tallies"]}
            for one in earlier
        ]
        figures = {"model": model, "signal": released.signal, "sums": self._sums, "tallies": self._tallies}
        context = {"study": self.study.terms, "fbhelpers": VERSION, "reference": reference, "earlier": history}
        self.journal.write(RELEASED, context | figures)

    def deliver(self, exchange: Exchange) -> None:
        """Send the results to the sites that lack them. One that stays away no longer holds the study up."""
        self._exchange = exchange
        with suppress(Absent):
            for site, _ in self._ask(self._message(RELEASED, released=self.released), self.waiting):
                served = {*self.study.names} - {*self.waiting}
                self.journal.write("receipts", {"sites": sorted({*served, site})})
