"""A site's ledger of all its studies, and its log of every message."""

import csv
import math
import os
from pathlib import Path
from urllib.parse import unquote

import pandas as pd

from fbhelpers.errors import InputError
from fbhelpers.folders import writing_to
from fbhelpers.sites.messages import Message, digest
from fbhelpers.sites.records import Journal, now
from fbhelpers.sites.study_file import StudyFile

LOG = "sent.csv"
_LOG_COLUMNS = ("time", "study", "step", "content", "numbers", "sha256")


def ledger(site: Path) -> pd.DataFrame:
    """A study is charged in full with its first sum, also if it never ends."""
    rows = []
    for journal in Journal.all(site):
        steps = journal.steps
        if steps or "asked-1" in journal:
            study = journal.study
            ended = "released" in journal
            about = journal.folder.name, study.name, journal["start"]["time"][:10], len(steps), "yes" if ended else "no"
            rows.append((*about, study.unit, study.epsilon, study.delta))
    return pd.DataFrame(rows, columns=["fingerprint", "study", "begun", "sums", "ended", "unit", "epsilon", "delta"])


def spent_before(site: Path, study: StudyFile) -> float:
    """On other studies. The ε are added up, as if all studies had the same people."""
    studies = ledger(site)
    return math.fsum(studies.loc[studies["fingerprint"] != Journal.of(site, study).folder.name, "epsilon"])


def check_budget(site: Path, study: StudyFile, budget: float) -> None:
    if (spent := spent_before(site, study)) + study.epsilon > budget * (1 + 1e-9):
        before = f", and other studies have spent {spent:g}" if spent else ""
        raise InputError(
            f"The study takes ε = {study.epsilon:g}{before}. That would pass the budget of {budget:g} at "
            f"{unquote(site.name)!r}, so nothing was sent."
        )


def log_sent(site: Path, study: StudyFile, step: object, content: str, reply: Message) -> None:
    """Before the message leaves. A sum's numbers are in the record of its step."""
    with writing_to(site), (site / LOG).open("a", encoding="utf-8", newline="") as file:
        line = now(), study.fingerprint[:16], step, content, len(reply.get("masked", ())), digest(reply)
        csv.writer(file).writerows([line] if file.tell() else [_LOG_COLUMNS, line])
        file.flush()
        os.fsync(file.fileno())
