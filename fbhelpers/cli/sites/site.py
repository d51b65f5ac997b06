"""`fbhelpers site`: take part in a study with one file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fbhelpers.cli.options import Pairs, reading_options, stopping_tidily
from fbhelpers.cli.sites.options import AllowExact, Budget, Home, Name, Out, resolve_home, say, write_report
from fbhelpers.errors import InputError, one_of, positive
from fbhelpers.folders import PRIVATE_FILE, make_private_folder, write_whole

if TYPE_CHECKING:
    from fbhelpers.sites.site_file import SiteFile
    from fbhelpers.sites.study_file import StudyFile


def _read(source: Path, study: "StudyFile", options: dict[str, Any], schema: Path | None, check: bool) -> "SiteFile":
    """Read the site's file as its schema file says. A check guesses what that leaves open, and writes it there."""
    from fbhelpers.data.schema import Schema
    from fbhelpers.sites.site_file import read_site_file, what_to_write_down

    path = schema or source.with_name(f"{source.name}.schema.yaml")
    written = Schema.load(path) if path.exists() or (schema and not check) else None
    data = read_site_file(source, study, options, written, guess=check)
    found = what_to_write_down(data, study)
    if check and written is not None and written.columns:
        say(f"{path} is a whole data dictionary, and stays as it is. The study will go by its part “file” alone.")
        return read_site_file(source, study, options, written)
    if check and found != written:
        write_whole(path, str(found), private=True)
        say(f"Wrote down in {path} how this file is written. Read it: the study will go by it, and guess nothing.")
    elif written is not None:
        say(f"Reading the file as {path} says.")
    return data


def site(
    data_file: Annotated[Path, typer.Argument(metavar="FILE", help="This site's rows.")],
    study: Annotated[Path, typer.Option(metavar="FILE", help="The study file that this site agrees to.")],
    name: Name,
    coordinator: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Where the coordinator is.")] = None,
    budget: Budget = None,
    check: Annotated[
        bool, typer.Option("--check", help="Offline: check the file, and show what would be sent.")
    ] = False,
    allow_exact: AllowExact = False,
    file: Annotated[Path | None, typer.Option("-f", "--file", help="Reading options and recode, as YAML.")] = None,
    parameter: Pairs = None,
    schema: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Where --check writes down how the file is written; else beside it."),
    ] = None,
    out: Out = Path("site-report"),
    home: Home = None,
) -> None:
    """Take part in a study with one file, and write this site's own report."""
    from fbhelpers.sites.budget import check_budget, check_exact, stored_budget
    from fbhelpers.sites.keys import site_folder
    from fbhelpers.sites.preview import preview
    from fbhelpers.sites.study_file import StudyFile

    agreed = StudyFile.load(study)
    home = resolve_home(home)
    folder = site_folder(home, one_of("site", name, agreed.sites))
    if budget is not None:
        positive("--budget", budget)
    check_exact(agreed, allow_exact or check)
    if not agreed.is_exact and (not check or budget is not None or stored_budget(folder)):
        check_budget(folder, agreed, budget)
    data = _read(data_file, agreed, reading_options(file, parameter, "independent_rows"), schema, check)
    if check:
        typer.echo(preview(agreed, name, data))
    elif coordinator is None:
        raise InputError("To take part, give --coordinator HOST:PORT. To check the file offline, give --check.")
    else:
        for warning in data.warnings:  # not in `run_site`: they quote cells, and a rehearsal's terminal is a file
            say(f"Take care: {warning}")
        run_site(agreed, name, data, coordinator, budget, allow_exact, home, out)


def run_site(
    study: "StudyFile",
    name: str,
    data: "SiteFile",
    coordinator: str,
    budget: float | None,
    allow_exact: bool,
    home: Path,
    out: Path,
) -> None:
    """Answer a study to its end, and write the site's own report."""
    from filelock import FileLock

    from fbhelpers.sites.flower.service import Address
    from fbhelpers.sites.flower.supernode import take_part
    from fbhelpers.sites.keys import secure_home, site_folder, site_key
    from fbhelpers.sites.participant import Participant
    from fbhelpers.sites.records import sole_use

    address = Address.of(coordinator, "--coordinator")
    site_key(home, study, name)
    secure_home(home)
    make_private_folder(out)
    folder = site_folder(home, name)
    with stopping_tidily(), _writing_privately(), sole_use(folder):
        participant = Participant(study, name, data, home, budget, allow_exact)
        say(f"{name} takes part in {study.title} with {len(data.rows.classes):,} rows, and {study.privacy}.")
        take_part(participant, address, say)
        for failure in participant.failures:
            say(f"Take care: {failure}")
        with FileLock(folder.parent / ".reporting.lock", mode=PRIVATE_FILE):  # sites take turns, to save memory
            from fbhelpers.sites.own_results import write_results

            write_results(participant, out)
            write_report("site", study, out)
    kept = "It and personalised.json have no DP: keep them" if study.has_model else "It has no DP: keep it"
    typer.echo(f"Open {out / 'index.html'}. {kept} with the rows.")


@contextmanager
def _writing_privately() -> Iterator[None]:
    """Make every new file its owner's alone, also those that a report's kernel writes."""
    previous = os.umask(0o077)
    try:
        yield
    finally:
        os.umask(previous)
