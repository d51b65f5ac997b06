"""Which earlier studies a study is compared with. Each party finds them in its own records."""

from collections.abc import Mapping
from pathlib import Path

from fbhelpers.errors import InputError
from fbhelpers.sites.messages import RELEASED, Greeting
from fbhelpers.sites.records import Journal, Record
from fbhelpers.sites.study_file import StudyFile
from fbhelpers.sites.tallies import About


def earlier_studies(party: Path, study: StudyFile) -> dict[str, Journal]:
    """Find the other finished studies that monitored the same columns, keyed by folder name and the oldest first."""
    if "monitoring" not in study.release:
        return {}
    found = {}
    for journal in Journal.all(party):
        if RELEASED not in journal or journal.study.fingerprint == study.fingerprint:
            continue
        if journal.study.layout != study.layout or "monitoring" not in journal.study.release:
            continue
        if "classes" not in journal[RELEASED]["tallies"]:  # they were lost with a site
            continue
        group_columns = journal[RELEASED]["reference"]["model"]["group"]
        if set(group_columns) <= set(study.columns):
            found[journal.folder.name] = journal
    return found


def shared_reference(party: Path, study: StudyFile, greetings: Mapping[str, Greeting]) -> About | None:
    """Return the model and cut points of the latest earlier study that every site has finished, if there is one.

    They come from the party's own record of that study, since a site takes no model from the coordinator.
    """
    first, *others = (greetings[site].earlier for site in sorted(greetings))
    shared = set(first).intersection(*others)
    if not shared:
        return None
    latest = max(shared, key=first.index)
    journals = earlier_studies(party, study)
    if latest not in journals:
        raise InputError(f"The study is to be compared with an earlier one, of which {party} has no record.")
    return journals[latest][RELEASED]["reference"]


def comparable(tallies: Mapping[str, Record], journal: Journal, reference: About) -> dict[str, Record]:
    """Keep the tallies of this journal's study that can be compared with those that `reference` gives."""
    if journal[RELEASED]["reference"] == reference:
        return dict(tallies)
    return {"classes": tallies["classes"]}
