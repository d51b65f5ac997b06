"""The coordinator's side of a study: it adds the masked replies, sends the totals back, and records every step."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel, ValidationError

from fbhelpers.errors import InputError
from fbhelpers.sites import keys
from fbhelpers.sites.messages import HELLO, RELEASED, VERSION, Answer, Greeting, Message
from fbhelpers.sites.procedure import Procedure
from fbhelpers.sites.records import Journal, Record
from fbhelpers.sites.series import comparable, earlier_studies, shared_reference
from fbhelpers.sites.study_file import StudyFile
from fbhelpers.sites.tallies import About

# Sends one message to these sites, and yields each one's name and reply as they come. It may send more than once.
Exchange = Callable[[Message, Collection[str]], Iterator[tuple[str, Any]]]
_Reply = TypeVar("_Reply", bound=BaseModel)
_LONGEST_REFUSAL = 500  # characters


class Absent(InputError):
    """What an `Exchange` raises when it gives up."""


def _malformed(site: str) -> InputError:
    return InputError(f"Site {site!r} has sent a reply that the protocol does not have. Nothing was opened.")


class Conductor:
    """`say` is told of each step. `ended` is whether the results are there, and `waiting` who still lacks them."""

    def __init__(self, study: StudyFile, home: Path, say: Callable[[str], None]) -> None:
        keys.check_coordinator(home, study)
        self.study = study
        self._say = say
        self._folder = keys.coordinator_folder(home)
        self.journal = Journal.of(self._folder, study)
        if 1 not in self.journal:
            self.journal.write("start", {"study": study.terms, "fbhelpers": VERSION})
        self.journal.check_version()

    @property
    def ended(self) -> bool:
        return RELEASED in self.journal

    @property
    def released(self) -> Record:
        return self.journal[RELEASED]

    @property
    def waiting(self) -> list[str]:
        if self.journal["start"]["fbhelpers"] != VERSION:  # the sites could not derive that version's results
            return []
        served = self.journal["receipts"]["sites"] if "receipts" in self.journal else ()
        return [site for site in self.study.names if site not in served]

    def _message(self, step: str | int, **content: Any) -> Message:
        return {"fbhelpers": VERSION, "study": self.study.fingerprint, "step": step, **content}

    def _ask(self, message: Message, sites: Collection[str]) -> Iterator[tuple[str, Any]]:
        for site, reply in self._exchange(message, sites):
            if isinstance(reply, dict) and "refusal" in reply:
                reason = "".join(filter(str.isprintable, str(reply["refusal"])[:_LONGEST_REFUSAL]))
                raise InputError(f"Site {site!r} has refused. {reason}")
            yield site, reply

    def _ask_all(self, message: Message, kind: type[_Reply]) -> dict[str, _Reply]:
        replies = {}
        for site, reply in self._ask(message, self.study.names):
            try:
                replies[site] = kind.model_validate(reply)
            except ValidationError:
                raise _malformed(site) from None
        return replies

    def _greetings(self) -> dict[str, Greeting]:
        """Once the first sum has been asked for, the sites take no other greetings than it had."""
        if 1 in self.journal:
            stored = self.journal[1]["message"]["greetings"]
            return {site: Greeting.model_validate(greeting) for site, greeting in stored.items()}
        earlier = list(earlier_studies(self._folder, self.study))
        return self._ask_all(self._message(HELLO, terms=self.study.terms, earlier=earlier), Greeting)

    def _total(self, message: Message, procedure: Procedure) -> list[int]:
        assert procedure.sum
        step = message["step"]
        if step not in self.journal or "masked" not in self.journal[step]:
            self._say(f"Step {step}: {procedure.sum.content}")
            self.journal.write(step, {"message": message})
            masked = {site: answer.masked for site, answer in self._ask_all(message, Answer).items()}
            for site, numbers in masked.items():
                if len(numbers) != procedure.size:
                    raise _malformed(site)
            self.journal.write(step, {"message": message, "masked": masked})
        replies = np.array(list(self.journal[step]["masked"].values()), np.uint64)
        return replies.sum(axis=0).astype(np.int64).tolist()

    def _history(self, reference: About) -> list[Record]:
        history = []
        for journal in earlier_studies(self._folder, self.study).values():
            tallies = comparable(journal[RELEASED]["tallies"], journal, reference)
            history.append({"name": journal.study.name, "sites": journal.study.names, "tallies": tallies})
        return history

    def conduct(self, exchange: Exchange) -> None:
        """Take the study to its end, from wherever it is."""
        self._exchange = exchange
        if self.ended:
            return
        greetings = self._greetings()
        procedure = Procedure(self.study, greetings, shared_reference(self._folder, self.study, greetings))
        news: Message = {"greetings": {site: greeting.model_dump() for site, greeting in greetings.items()}}
        step = 1
        while procedure.sum:
            total = self._total(self._message(step, transcript=procedure.transcript, **news), procedure)
            procedure.advance(total)
            news = {"total": total}
            step += 1
        self.journal.write(
            "last-message", {"message": self._message(RELEASED, transcript=procedure.transcript, **news)}
        )
        self.journal.write(RELEASED, procedure.released | {"earlier": self._history(procedure.released["reference"])})

    def deliver(self, exchange: Exchange) -> None:
        """Send the last total to the sites that lack it. One that stays away no longer holds the study up."""
        self._exchange = exchange
        with suppress(Absent):
            for site, _ in self._ask(self.journal["last-message"]["message"], self.waiting):
                served = {*self.study.names} - {*self.waiting}
                self.journal.write("receipts", {"sites": sorted({*served, site})})
