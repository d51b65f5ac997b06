"""The commands for a study across real sites. Only `site`, `coordinate` and `rehearse` need Flower."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fbhelpers.cli.options import File, Pairs, file_values, flag_values, saying_warnings, stopping_tidily
from fbhelpers.errors import InputError, listing, one_of, positive
from fbhelpers.folders import PRIVATE_FILE, home_folder, make_folder, make_private_folder, workbook_folder

if TYPE_CHECKING:
    from fbhelpers.data.table import Table
    from fbhelpers.sites.conducting import Conductor
    from fbhelpers.sites.own_file import OwnFile
    from fbhelpers.sites.study_file import StudyFile

Home = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Where keys and ledgers are kept; else FBHELPERS_HOME, or the user's."),
]
Out = Annotated[Path, typer.Option(metavar="DIR", help="Where the report and the model go.")]
Name = Annotated[str, typer.Option("--name", metavar="NAME", help="This site, as the study file names it.")]
Budget = Annotated[
    float | None,
    typer.Option(metavar="EPSILON", help="The most that a site spends over all studies. The first one is stored."),
]
Wait = Annotated[float, typer.Option(metavar="SECONDS", help="How long to wait for a site's reply.")]
_WAIT = 600.0


def _say(line: str) -> None:
    typer.echo(line, err=True)


def _home(given: Path | None) -> Path:
    return (given or home_folder()).expanduser().resolve()


def _report(name: str, out: Path) -> None:
    from fbhelpers.report.runner import run_report

    run_report(workbook_folder() / "notebooks" / "sites" / f"{name}.ipynb", out)


def _drafted(values: dict[str, Any], check: Callable[["Table"], None] | None = None) -> tuple["Table", "StudyFile"]:
    from fbhelpers.chapters.parameters import Parameters
    from fbhelpers.experiments.checks import load_table
    from fbhelpers.sites.drafting import USED, StudyParameters, draft

    for name in values:
        one_of("parameter", name, dict.fromkeys([*StudyParameters.model_fields, *Parameters.model_fields]))
    if unused := [name for name in values if name not in USED]:
        _say(f"A study does not use {listing(unused, 40)}.")
    parameters = StudyParameters.of({name: value for name, value in values.items() if name in USED})
    table = load_table(parameters)
    if check:
        check(table)
    for warning in table.account.warnings:
        _say(f"Take care: {warning}")
    with saying_warnings():
        return table, draft(table, parameters)


def _save(study: "StudyFile", path: Path) -> None:
    from fbhelpers.sites.keys import keyless, with_keys

    study = with_keys(study, path.parent)
    study.save(path)
    typer.echo(f"Wrote {path}: the study {study.title} of {len(study.sites)} sites, at ε = {study.epsilon:g}.")
    if lacking := keyless(study):
        typer.echo(
            f"It has no key yet for {listing(lacking)}. Each runs `fbhelpers keys`; put the files that it writes "
            f"beside the study, and run `fbhelpers keys --study {path}`."
        )


def study(
    file: File = "default",
    parameter: Pairs = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The study file to write.")] = Path("study.yaml"),
) -> None:
    """Draft the public study file that all sites agree to, from an example of their data."""
    _, drafted = _drafted(file_values(file) | flag_values(parameter))
    make_folder(out.parent)
    _save(drafted, out)
    typer.echo("Read it before you share it: its columns, classes and levels come from the rows, without DP.")


def keys(
    name: Annotated[list[str] | None, typer.Option("--name", metavar="NAME", help="Make this site's key.")] = None,
    coordinator: Annotated[
        list[str] | None, typer.Option(metavar="HOST", help="Make the coordinator's, for the name that sites call.")
    ] = None,
    study: Annotated[Path | None, typer.Option(metavar="FILE", help="Add the public keys beside it to this.")] = None,
    home: Home = None,
) -> None:
    """Make a party's key, or add the public halves to a study file. A key that exists is kept."""
    from fbhelpers.sites.keys import make_certificate, make_site_key
    from fbhelpers.sites.study_file import StudyFile

    if not (name or coordinator or study):
        raise InputError("Give --name NAME at a site, --coordinator HOST at the coordinator, or --study FILE.")
    agreed = StudyFile.load(study) if study else None
    out = study.parent if study else Path()
    made = [make_site_key(_home(home), one_of("site", one, agreed.sites) if agreed else one, out) for one in name or ()]
    made += [make_certificate(_home(home), coordinator, out)] if coordinator else []
    for path in made:
        typer.echo(f"Wrote {path}, for the study file. Its private half stays in {_home(home)}.")
    if study and agreed:
        _save(agreed, study)


def _reading_options(file: Path | None, pairs: list[str] | None) -> dict[str, Any]:
    from fbhelpers.data.reading.matching import READING_OPTIONS
    from fbhelpers.experiments.parameters import DataParameters

    values = (file_values(str(file)) if file else {}) | flag_values(pairs)
    for name in values:
        one_of("reading option", name, READING_OPTIONS)
    return DataParameters.of(values).reading


def site(
    data: Annotated[Path, typer.Argument(metavar="FILE", help="This site's rows.")],
    study: Annotated[Path, typer.Option(metavar="FILE", help="The study file that this site agrees to.")],
    name: Name,
    coordinator: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Where the coordinator is.")] = None,
    budget: Budget = None,
    check: Annotated[
        bool, typer.Option("--check", help="Offline: check the file, and show what would be sent.")
    ] = False,
    file: Annotated[Path | None, typer.Option("-f", "--file", help="Reading options and recode, as YAML.")] = None,
    parameter: Pairs = None,
    out: Out = Path("site-report"),
    home: Home = None,
) -> None:
    """Take part in a study with one file, and write this site's own report."""
    from fbhelpers.sites.budget import check_budget, stored_budget
    from fbhelpers.sites.keys import site_folder
    from fbhelpers.sites.own_file import read_own_file
    from fbhelpers.sites.preview import preview
    from fbhelpers.sites.study_file import StudyFile

    agreed = StudyFile.load(study)
    folder = site_folder(_home(home), one_of("site", name, agreed.sites))
    if budget is not None:
        positive("--budget", budget)
    if not check or budget is not None or stored_budget(folder):
        check_budget(folder, agreed, budget)
    own = read_own_file(data, agreed, _reading_options(file, parameter))
    if check:
        typer.echo(preview(agreed, name, own))
    elif coordinator is None:
        raise InputError("To take part, give --coordinator HOST:PORT. To check the file offline, give --check.")
    else:
        run_site(agreed, name, own, coordinator, budget, _home(home), out)


def run_site(
    study: "StudyFile", name: str, own: "OwnFile", coordinator: str, budget: float | None, home: Path, out: Path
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
        participant = Participant(study, name, own, home, budget)
        for warning in own.warnings:
            _say(f"Take care: {warning}")
        _say(f"{name} takes part in {study.title} with {len(own.rows.classes):,} rows, at ε = {study.epsilon:g}.")
        take_part(participant, address, _say)
        for failure in participant.failures:
            _say(f"Take care: {failure}")
        with FileLock(folder.parent / ".reporting.lock", mode=PRIVATE_FILE):  # sites take turns, to save memory
            from fbhelpers.sites.own_results import write_results

            write_results(participant, out)
            _report("site", out)
    typer.echo(f"Open {out / 'index.html'}. It and personalised.json have no DP: keep them with the rows.")


@contextmanager
def _writing_privately() -> Iterator[None]:
    """Make every new file its owner's alone, also those that a report's kernel writes."""
    usual = os.umask(0o077)
    try:
        yield
    finally:
        os.umask(usual)


def _coordinate(
    conductor: "Conductor", home: Path, listen: str, wait: float, out: Path, meanwhile: Callable[[], None]
) -> None:
    from fbhelpers.sites.flower.service import Address
    from fbhelpers.sites.flower.superlink import superlink
    from fbhelpers.sites.records import write_record
    from fbhelpers.sites.released import Figures

    address = Address.of(listen, "--listen")
    _say(f"The study is {conductor.study.title}.")
    if conductor.waiting:
        with superlink(conductor.study, home, address, wait, _say, meanwhile) as exchange:
            conductor.conduct(exchange)
            conductor.deliver(exchange)
    Figures(write_record(out / "released.json", conductor.released, private=False)).model.save(out / "model.json")
    _report("coordinator", out)
    if conductor.waiting:
        _say(f"No receipt for the results from {listing(conductor.waiting)}. If they lack them, run this again.")


def coordinate(
    study: Annotated[Path, typer.Argument(metavar="STUDY", help="The study file.")],
    out: Out,
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="0.0.0.0:9092 lets other machines in.")
    ] = "127.0.0.1:9092",
    wait: Wait = _WAIT,
    home: Home = None,
) -> None:
    """Run a study, and write the model and a report of all that was released."""
    from fbhelpers.sites.conducting import Conductor
    from fbhelpers.sites.keys import coordinator_folder, secure_home
    from fbhelpers.sites.records import sole_use
    from fbhelpers.sites.study_file import StudyFile

    agreed = StudyFile.load(study)
    make_folder(out)
    secure_home(_home(home))
    with stopping_tidily(), sole_use(coordinator_folder(_home(home))):
        conductor = Conductor(agreed, _home(home), _say)
        _coordinate(conductor, _home(home), listen, positive("--wait", wait), out, lambda: None)
    typer.echo(f"Open {out / 'index.html'}. The model is {out / 'model.json'}")


def ledger(
    name: Name,
    set_budget: Annotated[
        float | None, typer.Option(metavar="EPSILON", help="Set or change the budget for all studies. This is logged.")
    ] = None,
    delta: Annotated[
        float | None, typer.Option("--delta", metavar="DELTA", help="The δ of that budget; at first 1e-5.")
    ] = None,
    renamed_from: Annotated[
        str | None, typer.Option(metavar="NAME", help="Take over the ledger that this site had under another name.")
    ] = None,
    home: Home = None,
) -> None:
    """Show what a site has spent over all its studies, check its log, or change its budget."""
    from fbhelpers.sites import budget, log
    from fbhelpers.sites.keys import secure_home, site_folder
    from fbhelpers.sites.ledger import summary
    from fbhelpers.sites.records import sole_use

    for one in filter(None, [name, renamed_from]):
        if not site_folder(_home(home), one).is_dir():
            raise InputError(
                f"There is no site {one!r} in {_home(home)}. Check the name, say where with --home, or make the "
                "site's key with `fbhelpers keys`."
            )
    if delta is not None and set_budget is None:
        raise InputError("--delta goes with --set-budget EPSILON.")
    if renamed_from == name:
        raise InputError("--name and --renamed-from give the same name.")
    secure_home(_home(home))
    folder = site_folder(_home(home), name)
    if renamed_from:
        with sole_use(folder), sole_use(site_folder(_home(home), renamed_from)):
            budget.carry_over(site_folder(_home(home), renamed_from), folder)
    if set_budget is not None:
        with sole_use(folder):
            budget.set_budget(folder, budget.Budget(set_budget, budget.own_delta(folder) if delta is None else delta))
    stored = budget.stored_budget(folder)
    typer.echo(summary(folder, budget.own_delta(folder)))
    typer.echo(f"Its budget is {stored} (ρ = {stored.rho:.4g})." if stored else "It has no budget yet.")
    if end := log.verified_end(folder):
        typer.echo(
            f"{folder / log.LOG} lists every message and what it answered. Its hash chain is whole, up to {end}."
        )


def rehearse(
    out: Out,
    file: File = "default",
    parameter: Pairs = None,
    budget: Budget = None,
    wait: Wait = _WAIT,
    home: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="For keys, ledgers and the sites' own reports; else a folder in the user's home."
        ),
    ] = None,
) -> None:
    """Run a whole study on 127.0.0.1, with a process for each client of a table. Other rows make a later study."""
    from fbhelpers.sites import rehearsal
    from fbhelpers.sites.conducting import Conductor
    from fbhelpers.sites.flower.supernode import free_port
    from fbhelpers.sites.keys import coordinator_folder, secure_home
    from fbhelpers.sites.records import sole_use

    values = file_values(file) | flag_values(parameter)
    if "sites" in values:
        _say(f"A rehearsal's sites are the table's clients, and not {values.pop('sites')}.")
    table, drafted = _drafted(values, rehearsal.check_table)
    budget = None if budget is None else positive("--budget", budget)
    wait = positive("--wait", wait)
    kept = rehearsal.home_for(out, home)
    make_folder(out)
    secure_home(_home(home))
    secure_home(kept)
    listen = f"127.0.0.1:{free_port()}"
    with stopping_tidily(), sole_use(coordinator_folder(kept)):
        agreed = rehearsal.agreed_study(table, drafted, "name" in values, kept)
        agreed.save(out / "study.yaml")
        with rehearsal.running_sites(table, agreed, listen, budget, kept) as sites:
            _coordinate(
                Conductor(agreed, kept, _say), kept, listen, wait, out, lambda: rehearsal.check_sites(sites, kept)
            )
            rehearsal.wait_for_sites(sites, kept, _say)
    typer.echo(f"Open {out / 'index.html'}. That folder may be shared.")
    typer.echo(f"Each site's own report, which has no DP, is under {rehearsal.reports_folder(kept)}")
