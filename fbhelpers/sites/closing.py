"""A site's leaving of a study. It reads no row, so nothing about it can depend on them."""

from pathlib import Path
from typing import Any

from fbhelpers.errors import InputError
from fbhelpers.sites import keys, log
from fbhelpers.sites.ledger import share_of
from fbhelpers.sites.messages import DECLINED, RELEASED, Message, digest
from fbhelpers.sites.records import CLOSED, Journal
from fbhelpers.sites.study_file import StudyFile


def erase_mask_keys(site: Path) -> None:
    """Erase the mask keys of finished and closed studies. With one, a recorded reply could be unmasked later."""
    for journal in Journal.all(site):
        start = journal["start"]
        if (RELEASED in journal or CLOSED in journal) and "mask_key" in start:
            del start["mask_key"]
            journal.write("start", start)


def close(site: Path, study: StudyFile) -> float:
    """Close a study for good, and return the share of its ρ that the site is charged: that of the replies it made."""
    journal = Journal.of(site, study)
    if RELEASED in journal:
        raise InputError(f"The study {study.title} has ended, so there is nothing to decline.")
    if CLOSED not in journal:
        steps = journal.steps
        share = 1.0  # a step of format 1 does not list its sums
        if all("sums" in step for step in steps):
            share = min(share_of([step for step in steps if "masked" in step]), 1)
        content = f"The study was closed after {len(steps)} steps"
        log.append(site, {"study": study.short_fingerprint, "step": CLOSED, "content": content, "share": share})
        journal.write(CLOSED, {"share": share})
    erase_mask_keys(site)
    return journal[CLOSED]["share"]


class Decliner:
    """A site that has closed a study. It says so in reply to any message, and then it has `ended`."""

    refusal: Exception | None = None

    def __init__(self, study: StudyFile, name: str, home: Path) -> None:
        self.study = study
        self.name = name
        self.key = keys.site_key(home, study, name)
        self.ended = False
        self._folder = keys.site_folder(home, name)

    def __call__(self, message: Any) -> Message:
        sent = {"study": self.study.short_fingerprint, "numbers": 0, "sha256": digest(DECLINED)}
        log.append(self._folder, sent | {"step": CLOSED, "content": "Word that the site declines"})
        self.ended = True
        return DECLINED
