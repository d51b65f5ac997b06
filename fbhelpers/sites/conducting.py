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
    """An `Exchange` has stopped waiting for a site's reply."""


def _malformed(site: str) -> InputError:
    return InputError(f"Site {site!r} has sent a reply that the protocol does not have. Nothing was opened.")


class Conductor:
    """The coordinator in one study. Its state is on disk, so a new conductor resumes where the last one stopped.

    `say` receives a line of progress for each step.
    """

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
        """Whether the results have been computed."""
        return RELEASED in self.journal

    @property
    def released(self) -> Record:
        return self.journal[RELEASED]

    @property
    def _served(self) -> list[str]:
        """The sites that have confirmed that they have the results."""
        if "receipts" not in self.journal:
            return []
        return self.journal["receipts"]["sites"]

    @property
    def waiting(self) -> list[str]:
        """The sites that still lack the results."""
        if self.journal["start"]["fbhelpers"] != VERSION:  # the sites could not derive that version's results
            return []
        served = self._served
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
        """Collect the sites' greetings, or reuse those sent with the first sum, since the sites accept no others."""
        if 1 in self.journal:
            stored = self.journal[1]["message"]["greetings"]
            return {site: Greeting.model_validate(greeting) for site, greeting in stored.items()}
        earlier = list(earlier_studies(self._folder, self.study))
        return self._ask_all(self._message(HELLO, terms=self.study.terms, earlier=earlier), Greeting)

    def _total(self, message: Message, procedure: Procedure) -> list[int]:
        """Add up the sites' masked replies to one message. Replies that the journal has are not asked for again."""
        step = message["step"]
        if step not in self.journal or "masked" not in self.journal[step]:
            self._say(f"Step {step}: {procedure.content}")
            self.journal.write(step, {"message": message})
            masked = {site: answer.masked for site, answer in self._ask_all(message, Answer).items()}
            for site, numbers in masked.items():
                if len(numbers) != procedure.size:
                    raise _malformed(site)
            self.journal.write(step, {"message": message, "masked": masked})
        replies = np.array(list(self.journal[step]["masked"].values()), np.uint64)
        return replies.sum(axis=0).astype(np.int64).tolist()

    def _history(self, reference: About) -> list[Record]:
        """Return the tallies of the earlier studies that this one is compared with."""
        history = []
        for journal in earlier_studies(self._folder, self.study).values():
            tallies = comparable(journal[RELEASED]["tallies"], journal, reference)
            history.append({"name": journal.study.name, "sites": journal.study.names, "tallies": tallies})
        return history

    def conduct(self, exchange: Exchange) -> None:
        """Run the study's remaining steps, and record its results."""
        self._exchange = exchange
        if self.ended:
            return
        greetings = self._greetings()
        procedure = Procedure(self.study, greetings, shared_reference(self._folder, self.study, greetings))
        content: Message = {"greetings": {site: greeting.model_dump() for site, greeting in greetings.items()}}
        step = 1
        while procedure.sums:
            total = self._total(self._message(step, transcript=procedure.transcript, **content), procedure)
            procedure.advance(total)
            content = {"total": total}
            step += 1
        last_message = self._message(RELEASED, transcript=procedure.transcript, **content)
        self.journal.write("last-message", {"message": last_message})
        earlier = self._history(procedure.released["reference"])
        self.journal.write(RELEASED, procedure.released | {"earlier": earlier})

    def deliver(self, exchange: Exchange) -> None:
        """Send the last total to the sites that lack it. An absent site does not keep the study from ending."""
        self._exchange = exchange
        with suppress(Absent):
            for site, _ in self._ask(self.journal["last-message"]["message"], self.waiting):
                self.journal.write("receipts", {"sites": sorted({*self._served, site})})
