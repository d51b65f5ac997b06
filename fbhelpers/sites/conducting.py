"""The coordinator's side of a study: it adds the masked replies, sends the totals back, and records every step."""

import shlex
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel, ValidationError

from fbhelpers.errors import InputError, listing
from fbhelpers.sites import keys
from fbhelpers.sites.messages import DECLINED, HELLO, RELEASED, VERSION, Answer, Greeting, Message
from fbhelpers.sites.procedure import NO_EXACT_SECOND_TOTAL, Procedure
from fbhelpers.sites.records import Journal, Record
from fbhelpers.sites.released import StudyResults
from fbhelpers.sites.series import comparable, earlier_studies, shared_reference
from fbhelpers.sites.study_file import StudyFile
from fbhelpers.sites.tallies import About

# Sends one message to these sites, and yields each one's name and reply as they come. It may send more than once.
Exchange = Callable[[Message, Collection[str]], Iterator[tuple[str, Any]]]
_Reply = TypeVar("_Reply", bound=BaseModel)
_LONGEST_REFUSAL = 500  # characters


class Absent(InputError):
    """An `Exchange` has stopped waiting for the replies of these `sites`."""

    def __init__(self, sites: list[str], seconds: float) -> None:
        super().__init__(
            f"No reply from {listing(sites, 40)} in {seconds:g} s. When they are back, the same command goes on from "
            "here, and spends no ε twice. To go on without a site, every party adds --without and its name."
        )
        self.sites = sites


def _malformed(site: str) -> InputError:
    return InputError(f"Site {site!r} has sent a reply that the protocol does not have. Nothing was opened.")


def _as_content(greetings: dict[str, Greeting]) -> Message:
    return {"greetings": {site: greeting.model_dump() for site, greeting in greetings.items()}}


class Conductor:
    """The coordinator in one study. Its state is on disk, so a new conductor resumes where the last one stopped.

    `say` receives a line of progress for each step. The other sites are asked to go on `without` these.
    """

    def __init__(self, study: StudyFile, home: Path, say: Callable[[str], None], without: Collection[str] = ()) -> None:
        keys.coordinator_key(home, study)
        self.study = study
        self._say = say
        self._folder = keys.coordinator_folder(home)
        self.journal = Journal.of(self._folder, study)
        if 1 not in self.journal:
            self.journal.write("start", {"study": study.terms, "fbhelpers": VERSION})
        self.journal.check_version()
        rosters = [step["message"]["greetings"] for step in self.journal.steps if "greetings" in step["message"]]
        present = rosters[-1] if rosters else study.names
        self._roster = study.among([site for site in present if site not in without]).names
        if rosters and study.is_exact and len(self._roster) < len(present):
            raise InputError(NO_EXACT_SECOND_TOTAL)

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
        sites = StudyResults(self.released).sites if self.ended else self._roster
        return [site for site in self._roster if site in sites and site not in served]

    def _message(self, step: str | int, **content: Any) -> Message:
        return {"fbhelpers": VERSION, "study": self.study.fingerprint, "step": step, **content}

    def _ask(self, message: Message, sites: Collection[str]) -> Iterator[tuple[str, Any]]:
        for site, reply in self._exchange(message, sites):
            if reply == DECLINED and message["step"] != RELEASED:
                raise InputError(
                    f"Site {site!r} has declined, and closed the study. The others can go on without it: every party "
                    f"runs its command again with --without {shlex.quote(site)}."
                )
            if isinstance(reply, dict) and "refusal" in reply:
                reason = "".join(filter(str.isprintable, str(reply["refusal"])[:_LONGEST_REFUSAL]))
                raise InputError(f"Site {site!r} has refused. {reason}")
            yield site, reply

    def _replies(self, message: Message, sites: Collection[str], kind: type[_Reply]) -> Iterator[tuple[str, _Reply]]:
        for site, reply in self._ask(message, sites):
            try:
                yield site, kind.model_validate(reply)
            except ValidationError:
                raise _malformed(site) from None

    def _sent_with(self, step: int) -> dict[str, Greeting]:
        """Return any greetings that this step has been sent with, since the sites accept no others."""
        stored = self.journal[step]["message"].get("greetings", {}) if step in self.journal else {}
        return {site: Greeting.model_validate(greeting) for site, greeting in stored.items()}

    def _greet(self) -> dict[str, Greeting]:
        """Have each site of the roster sign it."""
        without = [site for site in self.study.names if site not in self._roster]
        if without:
            self._say(f"Asking the other sites to go on without {listing(without)}.")
        earlier = list(earlier_studies(self._folder, self.study))
        hello = self._message(HELLO, terms=self.study.terms, earlier=earlier, without=without)
        return dict(sorted(self._replies(hello, self._roster, Greeting)))

    def _answers(self, message: Message, procedure: Procedure) -> dict[str, list[int]]:
        """Collect the roster's masked replies to one message. Those that the journal has are not asked for again."""
        step = message["step"]
        if step not in self.journal:
            self._say(f"Step {step}: {procedure.content}")
            self.journal.write(step, {"message": message, "masked": {}})
        masked = self.journal[step]["masked"]
        silent = [site for site in self._roster if site not in masked]
        if silent:
            try:
                for site, answer in self._replies(message, silent, Answer):
                    if len(answer.masked) != procedure.size:
                        raise _malformed(site)
                    masked[site] = answer.masked
            finally:
                self.journal.write(step, {"message": message, "masked": masked})
        return masked

    def _history(self, reference: About) -> list[Record]:
        """Return the tallies of the earlier studies that this one is compared with."""
        history = []
        for journal in earlier_studies(self._folder, self.study).values():
            tallies = comparable(journal[RELEASED]["tallies"], journal, reference)
            sites = StudyResults(journal[RELEASED]).sites
            history.append({"name": journal.study.name, "sites": sites, "tallies": tallies})
        return history

    def conduct(self, exchange: Exchange) -> None:
        """Run the study's remaining steps, and record its results."""
        self._exchange = exchange
        if self.ended:
            return
        greetings = self._sent_with(1) or self._greet()
        procedure = Procedure(self.study, greetings, shared_reference(self._folder, self.study, greetings))
        content = _as_content(greetings)
        step = 1
        while procedure.sums:
            masked = self._answers(self._message(step, transcript=procedure.transcript, **content), procedure)
            step += 1
            if masked.keys() == procedure.mask_keys.keys():
                total = np.array(list(masked.values()), np.uint64).sum(axis=0).astype(np.int64).tolist()
                procedure.advance(total)
                content = {"total": total}
            else:
                greetings = self._sent_with(step) or self._greet()
                procedure.regroup(greetings)
                content = _as_content(greetings)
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
