"""`fbhelpers rehearse`: a table's clients as real sites on this machine. Each process is given only its own file."""

import hashlib
import json
import math
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from fbhelpers.data.table import Table, with_columns
from fbhelpers.errors import InputError
from fbhelpers.sites import keys
from fbhelpers.sites.children import child
from fbhelpers.sites.ledger import check_budget, spent_before
from fbhelpers.sites.records import read_record, write_record
from fbhelpers.sites.study_file import StudyFile

MOST_SITES = 40  # each takes two processes, and about 350 MB
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def check_table(table: Table) -> None:
    if not table.client:
        raise InputError(
            f"A rehearsal makes a site of each client, and {table.name} has no client column. Name one with "
            "-p client COLUMN, or give a file for each site."
        )
    if (sites := len(table.owners.names)) > MOST_SITES:
        raise InputError(
            f"{table.name} has {sites:,} clients, and a rehearsal starts two processes for each of at most "
            f"{MOST_SITES}. Merge clients with recode, or simulate them with fb.compare and fb.release."
        )


def _with_keys(study: StudyFile, home: Path) -> StudyFile:
    public = home / "public-keys"
    public.mkdir(exist_ok=True)
    for site in study.sites:
        keys.make_site_key(home, site, public)
    keys.make_certificate(home, [], public)
    return keys.with_keys(study, public)


def agreed_study(table: Table, drafted: StudyFile, named: bool, home: Path) -> StudyFile:
    """With keys. The same rows and settings give the same study again, so that it goes on; others give the next one."""
    path = home / "rehearsals.json"
    studies = read_record(path)["studies"] if path.exists() else {}
    settings = drafted.terms | {"name": drafted.name if named else None}
    key = hashlib.sha256(json.dumps([table.fingerprint, settings]).encode()).hexdigest()
    if key not in studies:
        name = drafted.name if named else f"{drafted.target}, rehearsal {len(studies) + 1}"
        studies[key] = _with_keys(StudyFile.of(drafted.terms | {"name": name}), home).terms
        write_record(path, {"studies": studies})
    return StudyFile.of(studies[key])


def _write_rows(table: Table, study: StudyFile, site: str, path: Path) -> None:
    columns = [*study.columns, study.target, *filter(None, [study.person, study.split])]
    rows = table.frame.loc[table.owners.codes == table.owners.names.index(site), columns]
    categories = rows.select_dtypes("category")
    rows = with_columns(rows, {name: values.cat.remove_unused_categories() for name, values in categories.items()})
    rows.to_parquet(path, index=False)


@contextmanager
def running_sites(
    table: Table, study_path: Path, coordinator: str, budget: float | None, home: Path, out: Path
) -> Iterator[dict[str, subprocess.Popen[bytes]]]:
    """Without a `budget`, each has just enough. The table's rows have been recoded, so no site does that again."""
    study = StudyFile.load(study_path)
    for site in study.sites:
        check_budget(keys.site_folder(home, site), study, budget or math.inf)
    recoded: dict[str, object] = {name: {} for name, rule in study.recode.items() if isinstance(rule, Mapping)}
    with ExitStack() as stack:
        files = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fbhelpers-")))
        processes = {}
        for site in study.names:
            _write_rows(table, study, site, file := files / f"{keys.file_name(site)}.parquet")
            enough = spent_before(keys.site_folder(home, site), study) + study.epsilon
            line = ["site", file, "--study", study_path, f"--name={site}", "--coordinator", coordinator]
            line += ["--budget", budget or enough, "--home", home]
            line += ["--out", keys.site_folder(out, site), "-p", f"recode={json.dumps(recoded)}"]
            log = stack.enter_context((keys.site_folder(home, site) / "terminal.log").open("wb"))
            processes[site] = stack.enter_context(child("fbhelpers.cli.rehearsed", line, log, os.environ | _ONE_THREAD))
        try:
            yield processes
        finally:
            for process in processes.values():  # all at once, which is quicker than in turn
                process.terminate()


def check_sites(processes: Mapping[str, subprocess.Popen[bytes]], home: Path) -> None:
    for site, process in processes.items():
        if process.poll():
            said = (keys.site_folder(home, site) / "terminal.log").read_text("utf-8", "replace").strip()
            raise InputError(
                f"Site {site!r} has stopped, with exit status {process.returncode}. The same command goes on from "
                f"here. It said:\n{said[-2000:]}"
            )


def wait_for_sites(processes: Mapping[str, subprocess.Popen[bytes]], home: Path, say: Callable[[str], None]) -> None:
    say("Waiting for the sites' own reports.")
    while any(process.poll() is None for process in processes.values()):
        time.sleep(0.2)
    check_sites(processes, home)
