"""`fbhelpers site` and `fbhelpers decline`: take part in a study with one file, or leave it."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fbhelpers.cli.options import Pairs, reading_options, stopping_tidily
from fbhelpers.cli.sites.options import (
    AllowExact,
    Budget,
    Exchange,
    Home,
    Name,
    Once,
    Out,
    Without,
    resolve_home,
    say,
    write_report,
)
from fbhelpers.cli.sites.routes import Coordinator, Proxy, Way
from fbhelpers.errors import InputError, counted, positive
from fbhelpers.folders import make_private_folder, write_whole

if TYPE_CHECKING:
    from fbhelpers.sites.participant import Participant
    from fbhelpers.sites.site_file import SiteFile
    from fbhelpers.sites.study_file import StudyFile


Study = Annotated[Path, typer.Option(metavar="FILE", help="The study file.")]


def _with_flags(options: dict[str, Any], renames: list[str], recodes: list[str]) -> dict[str, Any]:
    """Add what --rename and --recode say to the reading options."""
    options = dict(options)
    for flag in renames:
        ours, is_pair, theirs = flag.rpartition("=")
        if not is_pair:
            raise InputError(
                f"--rename takes this file's name for a column and then the study's, not {flag!r}: Alter=age."
            )
        options["rename"] = {**(options.get("rename") or {}), ours: theirs}
    for flag in recodes:
        column, _, rule = flag.partition(":")
        ours, is_pair, theirs = rule.rpartition("=")
        if not is_pair:
            raise InputError(f"--recode takes a column, this file's code and the study's, not {flag!r}: sex:1=M.")
        rules = options.get("recode") or {}
        options["recode"] = rules | {column: {**rules.get(column, {}), ours: theirs}}
    return options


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
    study: Study,
    name: Name,
    coordinator: Coordinator = None,
    proxy: Proxy = None,
    exchange: Exchange = None,
    once: Once = False,
    without: Without = None,
    budget: Budget = None,
    check: Annotated[
        bool, typer.Option("--check", help="Offline: check the file, and show what would be sent.")
    ] = False,
    allow_exact: AllowExact = False,
    rename: Annotated[
        list[str] | None, typer.Option(metavar="OURS=THEIRS", help="A column's name here, and in the study.")
    ] = None,
    recode: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN:OURS=THEIRS", help="A code here, and in the study.")
    ] = None,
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
    from fbhelpers.sites.keys import secure_home, site_folder, site_key
    from fbhelpers.sites.participant import Participant
    from fbhelpers.sites.preview import preview
    from fbhelpers.sites.records import sole_use
    from fbhelpers.sites.study_file import StudyFile

    agreed = StudyFile.load(study)
    home = resolve_home(home)
    name = agreed.site_named(name)
    folder = site_folder(home, name)
    left_out = [agreed.site_named(other) for other in without or ()]
    if budget is not None:
        positive("--budget", budget)
    check_exact(agreed, allow_exact or check)
    if not agreed.is_exact and (not check or budget is not None or stored_budget(folder)):
        check_budget(folder, agreed, budget)
    options = _with_flags(reading_options(file, parameter, "independent_rows"), rename or [], recode or [])
    data = _read(data_file, agreed, options, schema, check)
    if check:
        typer.echo(preview(agreed, name, data))
        return
    way = Way(exchange, coordinator, proxy)
    if not way:
        raise InputError(
            "To take part, give --coordinator HOST:PORT or --exchange FOLDER. To check the file offline, give --check."
        )
    way.check()
    for warning in data.warnings:
        say(f"Take care: {warning}")
    site_key(home, agreed, name)
    secure_home(home)
    make_private_folder(out)
    with stopping_tidily(), sole_use(folder):
        participant = Participant(agreed, name, data, home, budget, allow_exact, left_out)
        answer_study(participant, way, once)
        if participant.ended:
            write_own_reports({participant: out})
            kept = "It and personalised.json have no DP: keep them" if agreed.has_model else "It has no DP: keep it"
            typer.echo(f"Open {out / 'index.html'}. {kept} with the rows.")


def answer_study(site: "Participant", way: Way, once: bool = False, is_rehearsed: bool = False) -> None:
    """Answer a study to its end, or only what is waiting. One owner runs a rehearsal, so its replies need no delay."""
    from fbhelpers.sites.exchanging import TICK, take_part
    from fbhelpers.sites.folder import FolderRoute

    study = site.study
    say(f"{site.name} takes part in {study.title} with {len(site.data.rows.targets):,} rows, and {study.privacy}.")
    if site.ended and not way.folder:  # that address may serve a later study by now
        return
    with way.opened(site) as route:
        if way.folder and not once:
            say(f"Answering the coordinator's messages as they come to {way.folder.resolve()}.")
        take_part(site, route, say, once, 0 if is_rehearsed else TICK)
    if once and isinstance(route, FolderRoute):
        typer.echo(f"The reply is {route.sent}." if route.sent else f"{way.folder} has no message for this site yet.")
    if not site.ended:
        typer.echo(f"The site has answered {counted(site.journal.step_count, 'step')}. Run this again for the next.")


def write_own_reports(folders: Mapping["Participant", Path]) -> None:
    """Write each site's results and report into its folder, with a kernel for each core."""
    from joblib import Parallel, delayed

    from fbhelpers.sites.own_results import write_results

    with _writing_privately():
        for site, out in folders.items():
            for failure in site.failures:
                say(f"Take care: {failure}")
            write_results(site, out)
        reports = (delayed(write_report)("site", site.study, out) for site, out in folders.items())
        Parallel(-1 if len(folders) > 1 else 1, backend="threading")(reports)


def decline(
    study: Study,
    name: Name,
    coordinator: Coordinator = None,
    proxy: Proxy = None,
    exchange: Exchange = None,
    home: Home = None,
) -> None:
    """Close a study for good, at the cost of only what this site has sent, and tell the coordinator if told how."""
    from fbhelpers.sites import keys
    from fbhelpers.sites.budget import budget_delta
    from fbhelpers.sites.closing import Decliner, close
    from fbhelpers.sites.exchanging import take_part
    from fbhelpers.sites.ledger import summary
    from fbhelpers.sites.records import sole_use
    from fbhelpers.sites.study_file import StudyFile

    agreed = StudyFile.load(study)
    home = resolve_home(home)
    way = Way(exchange, coordinator, proxy)
    way.check()
    decliner = Decliner(agreed, agreed.site_named(name), home)
    folder = keys.site_folder(home, decliner.name)
    keys.secure_home(home)
    with stopping_tidily(), sole_use(folder):
        share = close(folder, agreed)
        charged = "" if agreed.is_exact else f", and charged {share:.1%} of its budget, in ρ"
        typer.echo(f"The study {agreed.title} is closed{charged}.\n\n{summary(folder, budget_delta(folder))}")
        if not way:
            typer.echo("To tell the coordinator, run this again with --coordinator HOST:PORT or --exchange FOLDER.")
            return
        with way.opened(decliner) as route:
            if way.folder:
                route.send(decliner(None))
            else:
                say("Waiting for the coordinator's next message, to say so. Ctrl-C leaves the study closed.")
                take_part(decliner, route, say, tick=0)
        typer.echo(f"Word of that is in {way.folder}." if way.folder else "The coordinator has been told.")


@contextmanager
def _writing_privately() -> Iterator[None]:
    """Make every new file its owner's alone, also those that a report's kernel writes."""
    previous = os.umask(0o077)
    try:
        yield
    finally:
        os.umask(previous)
