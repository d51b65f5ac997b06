"""`fbhelpers rehearse`: a table's clients as real sites on this machine. Each is given only its own rows."""

import hashlib
import json
import os
import pickle
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from fbhelpers.data.schema import Schema
from fbhelpers.data.table import Table, label_text, with_columns
from fbhelpers.errors import InputError
from fbhelpers.folders import create_private_file, home_folder, make_private_folder
from fbhelpers.sites import keys
from fbhelpers.sites.budget import Budget, check_budget, rho_with, set_budget, stored_budget
from fbhelpers.sites.children import child
from fbhelpers.sites.ledger import shown_epsilon
from fbhelpers.sites.participant import Participant
from fbhelpers.sites.records import read_record, sole_use, write_record
from fbhelpers.sites.site_file import read_site_file
from fbhelpers.sites.study_file import StudyFile

MAX_SITES = 40  # each takes a process of its own
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def check_table(table: Table, needs_processes: bool = True) -> None:
    if not table.client:
        raise InputError(
            f"A rehearsal makes a site of each client, and {table.name} has no client column. Name one with "
            "-p client COLUMN, or give a file for each site."
        )
    sites = len(table.owners.names)
    if needs_processes and sites > MAX_SITES:
        raise InputError(
            f"{table.name} has {sites:,} clients, and a rehearsal starts a process for each of at most "
            f"{MAX_SITES}. Rehearse with --exchange FOLDER, which needs only one, or merge clients with recode."
        )


def _with_keys(study: StudyFile, home: Path) -> StudyFile:
    public = home / "public-keys"
    make_private_folder(public)
    for site in study.sites:
        keys.make_site_key(home, site, public)
    keys.make_certificate(home, [], public)
    return keys.with_keys(study, public)


def agreed_study(table: Table, drafted: StudyFile, named: bool, home: Path) -> StudyFile:
    """Return the rehearsal's study, with keys.

    The same rows and settings give the same study again, so that it resumes. Any others give a new study. `named` says
    whether the user chose the study's name.
    """
    path = home / "rehearsals.json"
    studies = read_record(path)["studies"] if path.exists() else {}
    settings = drafted.terms | {"name": drafted.name if named else None}
    key = hashlib.sha256(json.dumps([table.fingerprint, settings]).encode()).hexdigest()
    if key not in studies:
        name = drafted.name if named else f"{drafted.target or 'analyses'}, rehearsal {len(studies) + 1}"
        studies[key] = _with_keys(StudyFile.of(drafted.terms | {"name": name}), home).terms
        write_record(path, {"studies": studies})
    return StudyFile.of(studies[key])


def save_study(study: StudyFile, out: Path) -> None:
    """Write the study file, unless that would replace one that real sites may have agreed to."""
    path = out / "study.yaml"
    is_rehearsed = not path.exists() or (out / "released.json").exists() or study.coordinator == _coordinator_of(path)
    if not is_rehearsed:
        raise InputError(f"{path} is not from this rehearsal, and would be replaced. Give another folder as --out.")
    study.save(path)


def _coordinator_of(path: Path) -> str | None:
    with suppress(InputError):
        return StudyFile.load(path).coordinator
    return None


def home_for(out: Path, given: Path | None) -> Path:
    """Choose where the keys, ledgers and sites' own reports go. `out` gets only what may be shared."""
    out = out.resolve()
    label = hashlib.sha256(os.fsencode(out)).hexdigest()[:12]
    home = (given or home_folder() / "rehearsals" / label).expanduser().resolve()
    if home.is_relative_to(out):
        raise InputError(f"{home} holds keys and reports without DP, so it cannot lie in --out. Give another --home.")
    if any(out.glob(f"sites/*/{keys.KEY}")) or any(out.glob("sites/*/results.json")):
        raise InputError(
            f"{out} holds keys or sites' own reports, which must not be shared. Rename it. To go on with its ledgers, "
            "give the renamed folder as --home."
        )
    return home


def reports_folder(home: Path) -> Path:
    return home / "site-reports"


class SiteJob(NamedTuple):
    """Everything that a site is given. Its models get `schema`, which reads the table's own file."""

    study: StudyFile
    name: str
    rows: pd.DataFrame
    reading: dict[str, Any]
    schema: Schema
    budget: float | None
    home: Path
    out: Path

    def participant(self) -> Participant:
        data = read_site_file(self.rows, self.study, self.reading)._replace(schema=self.schema)
        return Participant(self.study, self.name, data, self.home, self.budget, allow_exact=True)


def _rows_of(table: Table, study: StudyFile, site: str) -> pd.DataFrame:
    is_at_site = table.owners.codes == table.owners.names.index(site)
    rows = table.frame.loc[is_at_site, study.read_columns].reset_index(drop=True)
    if study.target:  # a draft leaves out a rare class
        is_listed = rows[study.target].astype(object).map(label_text).isin(study.classes)
        rows = with_columns(rows, {study.target: rows[study.target].where(is_listed)})
    categories = rows.select_dtypes("category")
    return with_columns(rows, {name: values.cat.remove_unused_categories() for name, values in categories.items()})


def _schema_of(table: Table, study: StudyFile, site: str) -> Schema:
    file = table.schema.format_of(site).only(study.read_columns)
    client = None if table.client in study.read_columns else table.client
    return study.as_schema.but(client=client, file=replace(file, client=site))


def _grant_budget(site: Path, study: StudyFile, budget: float | None) -> None:
    """Give a rehearsed site this budget, or else just enough. A budget that a real site has set is kept."""
    if study.epsilon is None:
        return
    with sole_use(site):
        stored = stored_budget(site)
        if stored is None or stored.rehearsal:
            enough = max(shown_epsilon(rho_with(site, study), study.delta), study.epsilon)
            set_budget(site, Budget(budget or enough, study.delta, rehearsal=True))
        check_budget(site, study, budget)


def site_jobs(table: Table, study: StudyFile, budget: float | None, home: Path) -> list[SiteJob]:
    """Give each site its budget and its rows. Those have been recoded, so no site does that again."""
    reading: dict[str, Any] = {"recode": {name: {} for name in study.as_schema.file.recode}}
    make_private_folder(reports_folder(home))
    jobs = []
    for site in study.names:
        _grant_budget(keys.site_folder(home, site), study, budget)
        out = reports_folder(home) / keys.file_name(site)
        rows, schema = _rows_of(table, study, site), _schema_of(table, study, site)
        jobs.append(SiteJob(study, site, rows, reading, schema, budget, home, out))
    return jobs


@contextmanager
def running_sites(jobs: list[SiteJob], coordinator: str) -> Iterator[dict[str, subprocess.Popen[bytes]]]:
    """Start a process for each site."""
    with ExitStack() as stack:
        processes = {}
        for job in jobs:
            terminal = keys.site_folder(job.home, job.name) / "terminal.log"
            terminal.unlink(missing_ok=True)
            output = stack.enter_context(create_private_file(terminal))
            processes[job.name] = stack.enter_context(
                child("fbhelpers.cli.rehearsed", [coordinator], output, os.environ | _ONE_THREAD)
            )
        try:
            for job in jobs:
                _send(job, processes[job.name])
            yield processes
        finally:
            for process in processes.values():  # all at once, which is quicker than in turn
                process.terminate()


def _send(job: SiteJob, process: subprocess.Popen[bytes]) -> None:
    assert process.stdin
    with suppress(BrokenPipeError):  # the site has stopped, and `check_sites` will say why
        pickle.dump(job, process.stdin)
        process.stdin.flush()


def check_sites(processes: Mapping[str, subprocess.Popen[bytes]], home: Path) -> None:
    """Raise an error with a site's last output if its process has failed."""
    for site, process in processes.items():
        if process.poll():
            output = (keys.site_folder(home, site) / "terminal.log").read_text("utf-8", "replace").strip()
            raise InputError(
                f"Site {site!r} has stopped, with exit status {process.returncode}. The same command goes on from "
                f"here. It said:\n{output[-2000:]}"
            )


def wait_for_sites(processes: Mapping[str, subprocess.Popen[bytes]], home: Path, say: Callable[[str], None]) -> None:
    say("Waiting for the sites' own reports.")
    while any(process.poll() is None for process in processes.values()):
        time.sleep(0.2)
    check_sites(processes, home)
