"""A site's side of a study: from the coordinator's message to the reply, with its ledger in between."""

import math
import secrets
from functools import cached_property
from pathlib import Path

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from fbhelpers.errors import InputError, listing, one_of
from fbhelpers.privacy.discrete import discrete_gaussian
from fbhelpers.privacy.secure_sum import pair_masks
from fbhelpers.releasing.questions import Design, Histograms, Moments, OwnRows
from fbhelpers.releasing.site import Request, Site, site_step
from fbhelpers.sites import keys
from fbhelpers.sites.ledger import check_budget, log_sent
from fbhelpers.sites.messages import QUESTIONS, VERSION, Message, decode, digest
from fbhelpers.sites.own_file import OwnFile, subset
from fbhelpers.sites.records import Journal, Record, now
from fbhelpers.sites.study_file import StudyFile
from fbhelpers.sites.tallies import ALL, HELD_OUT, TRAINING, TallyQuestion, model_study, tallies_of

HELLO, RELEASED = "hello", "released"
_LEAST_SHARE = 1e-6
_LEAST_BOUND = 0.5


class Refusal(InputError):
    """Its text goes to the coordinator, so it says nothing of the rows."""


def held_out_people(study: StudyFile, rows: OwnRows, secret: int) -> np.ndarray:
    """A coin for each, since a split of fixed sizes would let one person's presence move others."""
    if study.split:
        return (rows.frame[study.split] == "test").to_numpy()[rows.people.edges[:-1]]
    return np.random.default_rng(secret).random(len(rows.people.sizes)) < study.held_out


def _statement(study: StudyFile, site: str, mask_key: str) -> str:
    return f"fbhelpers mask key {mask_key} in study {study.fingerprint} of site {site}"


def _check_request(study: StudyFile, request: Request) -> None:
    """Refuse a request whose answer would have less noise than it is charged for, or would tell people apart."""
    question = request.question
    if request.share < _LEAST_SHARE:
        raise Refusal("A request's share of the budget is too small for its noise to be drawn.")
    if isinstance(question, Moments) and not question.bound >= _LEAST_BOUND:
        raise Refusal("A request's clipping bound is too small.")
    if not _columns_read(question) <= set(study.columns):
        raise Refusal("A request names a column that the study does not release.")


def _columns_read(question: object) -> set[str]:
    if isinstance(question, Histograms):
        return {name for grid in question.grids for name in grid.columns}
    if isinstance(question, Design):
        return {*question.group, *(part.column.name for part in question.encoder.parts)}
    parts = [getattr(question, name) for name in ("design", "model", "labels") if hasattr(question, name)]
    return {name for part in parts for name in _columns_read(part)}


class Participant:
    """Making one checks all that can be checked offline. Its state is on disk, so a new one goes on where the last was.

    Attributes:
        refusal: Why it has stopped answering, if it has.
    """

    def __init__(self, study: StudyFile, name: str, own: OwnFile, home: Path, budget: float) -> None:
        self.study = study
        self.name = one_of("site", name, study.sites)
        self.own = own
        self.key = keys.site_key(home, study, name)
        self.folder = keys.site_folder(home, name)
        self.journal = Journal.of(self.folder, study)
        self.refusal: Exception | None = None
        check_budget(self.folder, study, budget)
        start = self.journal["start"] if "start" in self.journal else self._new_start()
        if 1 not in self.journal and "asked-1" not in self.journal:
            start = self.journal.write("start", start | {"rows": own.fingerprint, "time": now()})
        elif start["rows"] != own.fingerprint:
            raise InputError(
                f"This site has answered the study {study.title} from other rows. To go on, give the same file and "
                "options as then. For new rows, all parties need a study file with a new name."
            )
        self._mask_key = X25519PrivateKey.from_private_bytes(bytes.fromhex(start["mask_key"]))
        self._steps = self.journal.steps
        held_out = held_out_people(study, own.rows, int(start["split_secret"], 16))
        self.parts = {ALL: own.rows, HELD_OUT: subset(own.rows, held_out), TRAINING: subset(own.rows, ~held_out)}

    def _new_start(self) -> Record:
        return {"study": self.study.terms, "mask_key": secrets.token_hex(32), "split_secret": secrets.token_hex(32)}

    @property
    def ended(self) -> bool:
        return RELEASED in self.journal

    def __call__(self, message: Message) -> Message:
        """Whatever fails, the coordinator learns no more than a `Refusal` says."""
        try:
            if self.refusal:
                raise self.refusal
            content, reply = self._answer(message)
        except Exception as error:
            self.refusal = error
            content = str(error) if isinstance(error, Refusal) else "It has failed. Its own terminal says why."
            reply = {"refusal": content}
            content = f"Refusal: {content}"
        log_sent(self.folder, self.study, "" if self.refusal else message["step"], content, reply)
        return reply

    def _answer(self, message: Message) -> tuple[str, Message]:
        """What the log calls the reply, and the reply."""
        if message["fbhelpers"] != VERSION:
            raise Refusal(f"The site has fbhelpers {VERSION}, and the coordinator version {message['fbhelpers']}.")
        if message["study"] != self.study.fingerprint:
            theirs = message.get("terms", {})
            ours = self.study.terms
            fields = [field for field in ours | theirs if ours.get(field) != theirs.get(field)] or ["columns"]
            raise Refusal(f"The coordinator's study file differs from the site's in {listing(fields)}.")
        step = message["step"]
        if step == HELLO:
            return "A signed public key, for the masks", self._greeting
        if step == RELEASED:
            if not self.ended:
                self.journal.write(RELEASED, message[RELEASED])
            return "A receipt for the results", {"received": True}
        if not isinstance(step, int) or not 0 < step <= len(self._steps) + 1:
            raise Refusal(f"Step {step} was asked for, and the site's ledger has {len(self._steps)} steps.")
        if step <= len(self._steps):
            record = self._steps[step - 1]
            if record["request"] != digest(message):
                raise Refusal(f"Step {step} has been answered, and is now asked with another question.")
            return f"{record['content']} (the stored reply, again)", {"masked": record["masked"]}
        if self.ended:
            raise Refusal("The study has ended.")
        self._steps.append(self.journal.write(step, self._new_step(message)))
        return self._steps[-1]["content"], {"masked": self._steps[-1]["masked"]}

    @cached_property
    def _greeting(self) -> Message:
        public = self._mask_key.public_key().public_bytes_raw().hex()
        return {"mask_key": public, "signature": keys.sign(self.key, _statement(self.study, self.name, public))}

    def _verified(self, greetings: Message) -> list[str]:
        """Each site's mask key. A coordinator that put in its own could remove the masks."""
        known = keys.public_keys(self.study)
        for site in self.study.names:
            statement = _statement(self.study, site, greetings[site]["mask_key"])
            if not keys.is_signed(known[site], statement, greetings[site]["signature"]):
                raise Refusal(f"The mask key that was given for {site!r} is not signed by that site.")
        if greetings[self.name]["mask_key"] != self._greeting["mask_key"]:
            raise Refusal("The study was begun with a ledger that the site no longer has. It needs a new name.")
        return [greetings[site]["mask_key"] for site in self.study.names]

    def _new_step(self, message: Message) -> Record:
        """The masks follow from the whole message, so they cancel only if all sites were asked the same."""
        first = {} if self._steps else {"mask_keys": self._verified(message["greetings"])}
        request = digest(message)
        self._commit_to(message["step"], request)
        record, noised = self._for_tally(message) if "tally" in message else self._for_model(message)
        texts = (first or self._steps[0])["mask_keys"]
        others = {at: X25519PublicKey.from_public_bytes(bytes.fromhex(text)) for at, text in enumerate(texts)}
        masks = pair_masks(self.study.names.index(self.name), self._mask_key, others, len(noised), request.encode())
        return record | first | {"request": request, "masked": (noised.astype(np.uint64) + masks).tolist()}

    def _commit_to(self, step: int, request: str) -> None:
        """Record the request before computing, so that no other can take its place after a failure."""
        name = f"asked-{step}"
        if name in self.journal and self.journal[name]["request"] != request:
            raise Refusal(f"Step {step} has been charged, and is now asked with another question.")
        self.journal.write(name, {"request": request})

    def _for_model(self, message: Message) -> tuple[Record, np.ndarray]:
        request = Request(decode(message["question"]), message["share"])
        spent = tuple(step["share"] for step in self._steps if "tally" not in step)
        site = Site(model_study(self.study), self.parts[TRAINING], discrete_gaussian, spent)
        record = {"content": QUESTIONS[type(request.question)], "share": request.share}
        if not site.affords(request):
            raise Refusal(f"A request would overspend the model's budget, of which {math.fsum(spent):.0%} is spent.")
        _check_request(self.study, request)
        return record, site_step(site, request)

    def _for_tally(self, message: Message) -> tuple[Record, np.ndarray]:
        name = message["tally"]
        if name not in tallies_of(self.study):
            raise Refusal(f"The study file does not release {name!r}.")
        if any(step.get("tally") == name for step in self._steps):
            raise Refusal(f"A second request for {name!r} would overspend the study's budget.")
        tally = tallies_of(self.study)[name]
        question = TallyQuestion(self.study, name, message["about"])
        noised = site_step(Site(question.trust, self.parts[tally.rows], discrete_gaussian), question.request)
        if tally.by_site:
            noised = np.outer(np.array(self.study.names) == self.name, noised).ravel()
        return {"content": tally.what, "tally": name, "share": tally.share}, noised
