"""A site's side of a study. It takes only totals from the coordinator, and derives each question itself."""

import json
import secrets
import shlex
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from pydantic import ValidationError

from fbhelpers.analyses.release.own_rows import OwnRows
from fbhelpers.analyses.release.questions import UNIT
from fbhelpers.analyses.release.site import Site, site_step
from fbhelpers.errors import InputError, brief, listing, one_of
from fbhelpers.privacy.discrete import add_discrete_gaussian
from fbhelpers.privacy.secure_sum import MAX_PARTIES, pair_masks
from fbhelpers.sites import keys, log
from fbhelpers.sites.budget import admit
from fbhelpers.sites.closing import erase_mask_keys
from fbhelpers.sites.describing import as_json, in_words
from fbhelpers.sites.ledger import share_of
from fbhelpers.sites.messages import HELLO, RELEASED, VERSION, Greeting, Instruction, Message, digest
from fbhelpers.sites.parts import Sum
from fbhelpers.sites.procedure import NO_EXACT_SECOND_TOTAL, Procedure
from fbhelpers.sites.records import CLOSED, Journal, Record, now
from fbhelpers.sites.series import earlier_studies, shared_reference
from fbhelpers.sites.site_file import SiteFile, subset
from fbhelpers.sites.study_file import StudyFile
from fbhelpers.sites.tallies import ALL, HELD_OUT, TRAINING

_LOGGED = ("content", "asked", "rows", "share", "noise", "numbers")  # the fields of a sum's record that go into the log


class Refusal(InputError):
    """Why a site does not answer a message. The coordinator is told, so it must not depend on the rows."""


class Unagreed(InputError):
    """The coordinator proposes a roster that the site has not agreed to. The site stops, and does not reply."""


def held_out_people(study: StudyFile, rows: OwnRows, secret: int) -> np.ndarray:
    """Hold out each person independently, since a split of fixed sizes would let one person's presence move others."""
    if study.split:
        return (rows.frame[study.split] == "test").to_numpy()[rows.people.edges[:-1]]
    return np.random.default_rng(secret).random(len(rows.people.sizes)) < study.held_out


def _statement(study: StudyFile, site: str, mask_key: str, roster: Collection[str]) -> str:
    """Return the text that a site signs to vouch for its mask key, and to agree to a roster."""
    return json.dumps(["fbhelpers mask key", mask_key, study.fingerprint, site, sorted(roster)])


class Participant:
    """A site in one study. Its state is on disk, so a new participant goes on where the last one stopped.

    Making one checks all that can be checked offline. `budget`, `allow_exact` and `without` are the command's options.

    Attributes:
        refusal: Why it has stopped answering, if it has.
    """

    def __init__(
        self,
        study: StudyFile,
        name: str,
        data: SiteFile,
        home: Path,
        budget: float | None = None,
        allow_exact: bool = False,
        without: Collection[str] = (),
    ) -> None:
        self.study = study
        self.name = one_of("site", name, study.sites)
        self.data = data
        self.key = keys.site_key(home, study, name)
        self.folder = keys.site_folder(home, name)
        self.journal = Journal.of(self.folder, study)
        self.refusal: Exception | None = None
        self._without = set(without)
        if name in without:
            raise InputError("--without names other sites. To leave the study, run `fbhelpers decline`.")
        study.among([site for site in study.names if site not in without])
        if CLOSED in self.journal:
            raise InputError(f"This site has closed the study {study.title}. To take part again, it needs a new name.")
        admit(self.folder, study, budget, allow_exact)
        erase_mask_keys(self.folder)
        split_secret = int(self._start()["split_secret"], 16)
        held_out = held_out_people(study, data.rows, split_secret)
        rows = replace(data.rows, frame=data.rows.frame.assign(**{str(study.with_sites.client): name}))
        self.parts = {ALL: rows, HELD_OUT: subset(rows, held_out), TRAINING: subset(rows, ~held_out)}
        self._steps = self.journal.steps
        if not self.ended:
            self._resume()

    @property
    def ended(self) -> bool:
        return RELEASED in self.journal

    @property
    def failures(self) -> list[str]:
        """The sums that the site could not compute, with the causes. These stay at the site."""
        return [
            f"Step {number} could not be computed here, so this site sent noise alone. The cause: {step['failure']}"
            for number, step in enumerate(self._steps, 1)
            if "failure" in step
        ]

    def _start(self) -> Record:
        """Return the journal's first record. Until the first sum, the site may still change its rows."""
        if "start" in self.journal:
            start = self.journal["start"]
        else:
            start = {"mask_key": secrets.token_hex(32), "split_secret": secrets.token_hex(32)}
        if 1 not in self.journal:
            setup = {"study": self.study.terms, "fbhelpers": VERSION, "rows": self.data.fingerprint, "time": now()}
            return self.journal.write("start", start | setup)
        if start["rows"] != self.data.fingerprint:
            raise InputError(
                f"This site has answered the study {self.study.title} from other rows. To go on, give the same file "
                "and options as then. For new rows, all parties need a study file with a new name."
            )
        self.journal.check_version()
        return start

    def _resume(self) -> None:
        """Replay the recorded steps, which brings the procedure to where it stopped."""
        for number, step in enumerate(self._steps, 1):
            self._derive(Instruction.model_validate(step["message"]), first=number == 1)

    def __call__(self, message: Any) -> Message:
        """Reply to a message, however malformed it is. The reply is logged before it is returned."""
        try:
            if self.refusal:
                raise self.refusal
            entries, reply = self._reply(self._checked(message))
        except Unagreed:
            raise
        except Exception as error:
            self.refusal = error
            reason = str(error) if isinstance(error, Refusal) else "It has failed. Its own terminal says why."
            entries = [{"content": f"Refusal: {reason}"}]
            reply = {"refusal": reason}
        sent = {"study": self.study.short_fingerprint, "numbers": 0, "sha256": digest(reply)}
        log.append(self.folder, *(sent | entry for entry in entries))
        return reply

    def _checked(self, message: Any) -> Instruction:
        """Parse a message, and refuse it if the coordinator has another version or another study file."""
        if isinstance(message, dict) and message.get("fbhelpers", VERSION) != VERSION:
            version = brief(message["fbhelpers"])
            raise Refusal(f"The site has fbhelpers {VERSION}, and the coordinator version {version}.")
        try:
            instruction = Instruction.model_validate(message)
        except ValidationError:
            raise Refusal("The message is not one that the protocol has.") from None
        if instruction.study != self.study.fingerprint:
            ours = self.study.terms
            theirs = instruction.terms
            if not theirs:
                raise Refusal("The coordinator's study file differs from the site's.")
            fields = [field for field in ours | theirs if ours.get(field) != theirs.get(field)] or ["columns"]
            raise Refusal(f"The coordinator's study file differs from the site's in {listing(fields)}.")
        return instruction

    def _reply(self, instruction: Instruction) -> tuple[list[Record], Message]:
        """Return the log's entries, and the reply."""
        if instruction.step == RELEASED:
            self._finish(instruction)
            return [{"step": RELEASED, "content": "A receipt for the results"}], {"received": True}
        if self.ended:
            raise Refusal("The study has ended.")
        if instruction.step == HELLO:
            without = f", to go on without {listing(instruction.without, MAX_PARTIES)}" if instruction.without else ""
            entry = {"step": HELLO, "content": f"A signed public key, for the masks{without}"}
            return [entry], self._greeting(instruction)
        return self._answer(int(instruction.step), instruction)

    @property
    def _mask_key(self) -> X25519PrivateKey:
        return X25519PrivateKey.from_private_bytes(bytes.fromhex(self.journal["start"]["mask_key"]))

    @property
    def _public_mask_key(self) -> str:
        return self._mask_key.public_key().public_bytes_raw().hex()

    def _greeting(self, instruction: Instruction) -> Message:
        """Sign a roster, if the site's own command allows it."""
        roster = [site for site in self.study.names if site not in instruction.without]
        if self.name not in roster or len(roster) + len(instruction.without) != len(self.study.sites):
            raise Refusal("The sites that are to be left out are not other sites of the study.")
        if instruction.without and self.study.is_exact and self._steps:
            raise Refusal(NO_EXACT_SECOND_TOTAL)
        present = self._procedure.mask_keys if self._steps else self.study.sites
        unagreed = [site for site in instruction.without if site in present and site not in self._without]
        if unagreed:
            options = shlex.join(word for site in unagreed for word in ("--without", site))
            raise Unagreed(
                f"The coordinator asks to go on without {listing(unagreed, MAX_PARTIES)}, within the same ε. If this "
                f"site agrees, run the same command with {options}. If not, `fbhelpers decline` closes the study."
            )
        return Greeting(
            mask_key=self._public_mask_key,
            signature=keys.sign(self.key, _statement(self.study, self.name, self._public_mask_key, roster)),
            earlier=[name for name in earlier_studies(self.folder, self.study) if name in instruction.earlier],
        ).model_dump()

    def _verify(self, greetings: dict[str, Greeting]) -> None:
        """Check that all its sites have signed this roster. A coordinator that put in its own key could unmask."""
        public_keys = keys.public_keys(self.study)
        if self.name not in greetings or not greetings.keys() <= public_keys.keys():
            raise Refusal("The roster lacks this site, or has one that the study does not.")
        for site, given in greetings.items():
            statement = _statement(self.study, site, given.mask_key, greetings)
            if not keys.is_signed(public_keys[site], statement, given.signature):
                raise Refusal(f"The mask key that was given for {site!r} is not signed by that site, for this roster.")
        if greetings[self.name].mask_key != self._public_mask_key:
            raise Refusal("The study was begun with a ledger that the site no longer has. It needs a new name.")

    def _derive(self, instruction: Instruction, first: bool) -> None:
        """Advance the procedure by one step, and check that the coordinator has derived the same question."""
        greetings = instruction.greetings
        if first:
            self._verify(greetings)
            self._procedure = Procedure(self.study, greetings, shared_reference(self.folder, self.study, greetings))
        elif greetings:
            self._verify(greetings)
            if not (self._procedure.sums and greetings.keys() < self._procedure.mask_keys.keys()):
                raise Refusal(f"The roster that came with step {instruction.step} does not follow from the last one.")
            self._procedure.regroup(greetings)
        elif not self._procedure.sums or len(instruction.total) != self._procedure.size:
            raise Refusal(f"The total that came with step {instruction.step} does not fit the sum before it.")
        else:
            self._procedure.advance(instruction.total)
        if self._procedure.transcript != instruction.transcript:
            raise Refusal(
                f"At step {instruction.step}, the site derives another question than the coordinator, and has not "
                "answered it. Either a message was changed, or the two machines round differently. In that case, the "
                "same command goes on from here once both run on the same kind of processor and library versions."
            )

    def _answer(self, number: int, instruction: Instruction) -> tuple[list[Record], Message]:
        """Answer a step, or repeat the stored reply if it has been answered before."""
        answered = sum("masked" in step for step in self._steps)
        if not 0 < number <= answered + 1:
            raise Refusal(f"Step {brief(number)} was asked for, and the site's ledger has {answered} steps.")
        if number > len(self._steps):
            self._charge(number, instruction)
        step = self._steps[number - 1]
        if step["message"]["transcript"] != instruction.transcript:
            raise Refusal(f"Step {number} has been charged, and is now asked after other totals.")
        entries = []
        for asked in step["sums"]:
            entry: Record = {name: asked[name] for name in _LOGGED} | {
                "step": number,
                "transcript": instruction.transcript,
            }
            entry["content"] += " (the stored reply, again)" if number <= answered else ""
            entries.append(entry)
        if number > answered:
            step = self.journal.write(number, step | self._compute())
            self._steps[-1] = step
        return entries, {"masked": step["masked"]}

    def _charge(self, number: int, instruction: Instruction) -> None:
        """Record a step before any row is read for it. After that, no other question can take its place."""
        self._derive(instruction, first=number == 1)
        if not self._procedure.sums:
            raise Refusal(f"Step {number} was asked for, and the study has only {number - 1} steps.")
        sums = [
            {
                "content": current.content,
                "asked": in_words(current.request.question, self.study),
                "question": as_json(current.request.question),
                "rows": current.rows,
                "share": current.share,
                "noise": current.site_deviation,
                "numbers": size,
            }
            for current, size in zip(self._procedure.sums, self._procedure.sizes, strict=True)
        ]
        if not self.study.is_exact and share_of([*self._steps, {"sums": sums}]) > 1 + 1e-9:
            raise Refusal(f"Step {number} would overspend the study's budget.")
        step = {"message": instruction.model_dump(exclude_defaults=True), "sums": sums}
        self._steps.append(self.journal.write(number, step))

    def _noised(self, current: Sum) -> tuple[np.ndarray, Record]:
        """Answer with noise alone if computing fails, since a refusal would tell the coordinator about the rows.

        An exact study stops instead, since its results would silently lack this site.
        """
        try:
            site = Site(current.trust, self.parts[current.rows], add_discrete_gaussian)
            return site_step(site, current.request), {}
        except Exception as error:
            if self.study.is_exact:
                raise
            zeros = np.zeros(current.request.size, np.int64)
            return add_discrete_gaussian(zeros, current.site_deviation / UNIT), {"failure": repr(error)}

    def _compute(self) -> Record:
        """Compute the noised and masked answers to the current sums.

        The masks follow from the transcript, so they cancel only among sites that were told the same totals.
        """
        answers = []
        failure: Record = {}
        for current in self._procedure.sums:
            answer, failed = self._noised(current)
            failure |= failed
            is_own = np.array(list(self._procedure.mask_keys)) == self.name
            answers.append(np.outer(is_own, answer).ravel() if current.by_site else answer)
        noised = np.concatenate(answers)
        mask_keys = self._procedure.mask_keys
        public_keys = [X25519PublicKey.from_public_bytes(bytes.fromhex(key)) for key in mask_keys.values()]
        position = list(mask_keys).index(self.name)
        transcript = self._procedure.transcript.encode()
        masks = pair_masks(position, self._mask_key, dict(enumerate(public_keys)), len(noised), transcript)
        return failure | {"masked": (noised.astype(np.uint64) + masks).tolist()}

    def _finish(self, instruction: Instruction) -> None:
        """Derive the results from the last total. Their ε and trust model are those of the site's own study file."""
        if self.ended:
            return
        if self._steps:
            self._derive(instruction, first=False)
        if not self._steps or self._procedure.sums:
            raise Refusal("The results were announced before the last sum.")
        self.journal.write(RELEASED, self._procedure.released | {"earlier": []})
        erase_mask_keys(self.folder)
