"""`fbhelpers coordinate` and `fbhelpers rehearse`: run a study as its coordinator."""

import socket
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fbhelpers.cli.options import File, Pairs, file_values, flag_values, stopping_tidily
from fbhelpers.cli.sites.options import AllowExact, Budget, Home, Out, resolve_home, say, write_report
from fbhelpers.cli.sites.study import draft_study
from fbhelpers.errors import listing, positive
from fbhelpers.folders import make_folder

if TYPE_CHECKING:
    from fbhelpers.sites.conducting import Conductor

Wait = Annotated[float, typer.Option(metavar="SECONDS", help="How long to wait for a site's reply.")]
_WAIT_SECONDS = 600.0


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _coordinate(
    conductor: "Conductor", home: Path, listen: str, wait: float, out: Path, meanwhile: Callable[[], None]
) -> None:
    """Run what remains of a study, and write its model and report. `meanwhile` is called while replies are awaited."""
    from fbhelpers.sites.flower.service import Address
    from fbhelpers.sites.flower.superlink import superlink
    from fbhelpers.sites.records import write_record
    from fbhelpers.sites.released import StudyResults

    address = Address.of(listen, "--listen")
    say(f"The study is {conductor.study.title}.")
    if conductor.waiting:
        with superlink(conductor.study, home, address, wait, say, meanwhile) as exchange:
            conductor.conduct(exchange)
            conductor.deliver(exchange)
    released = write_record(out / "released.json", conductor.released, private=False)
    if conductor.study.has_model:
        StudyResults(released).model.save(out / "model.json")
    write_report("coordinator", conductor.study, out)
    if conductor.waiting:
        say(f"No receipt for the results from {listing(conductor.waiting)}. If they lack them, run this again.")


def coordinate(
    study: Annotated[Path, typer.Argument(metavar="STUDY", help="The study file.")],
    out: Out,
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="0.0.0.0:9092 lets other machines in.")
    ] = "127.0.0.1:9092",
    wait: Wait = _WAIT_SECONDS,
    home: Home = None,
) -> None:
    """Run a study, and write the model and a report of all that was released."""
    from fbhelpers.sites.conducting import Conductor
    from fbhelpers.sites.keys import coordinator_folder, secure_home
    from fbhelpers.sites.records import sole_use
    from fbhelpers.sites.study_file import StudyFile

    agreed = StudyFile.load(study)
    home = resolve_home(home)
    make_folder(out)
    secure_home(home)
    with stopping_tidily(), sole_use(coordinator_folder(home)):
        conductor = Conductor(agreed, home, say)
        _coordinate(conductor, home, listen, positive("--wait", wait), out, lambda: None)
    typer.echo(f"Open {out / 'index.html'}." + (f" The model is {out / 'model.json'}" if agreed.has_model else ""))


def rehearse(
    out: Out,
    file: File = "default",
    parameter: Pairs = None,
    budget: Budget = None,
    allow_exact: AllowExact = False,
    wait: Wait = _WAIT_SECONDS,
    home: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="For keys, ledgers and the sites' own reports; else a folder in the user's home."
        ),
    ] = None,
) -> None:
    """Run a whole study on 127.0.0.1, with a process for each client of a table. Other rows make a later study."""
    import fbhelpers.sites.flower  # noqa: F401  (fails at once if Flower is missing)
    from fbhelpers.sites import rehearsal
    from fbhelpers.sites.budget import check_exact
    from fbhelpers.sites.conducting import Conductor
    from fbhelpers.sites.keys import coordinator_folder, secure_home
    from fbhelpers.sites.records import sole_use

    values = file_values(file) | flag_values(parameter)
    if "sites" in values:
        say(f"A rehearsal's sites are the table's clients, and not {values.pop('sites')}.")
    table, drafted = draft_study(values, rehearsal.check_table)
    check_exact(drafted, allow_exact)
    for analysis in drafted.analyses:
        analysis.check_rows(drafted.with_sites, table.frame)
    if not table.declared or table.undeclared_because:
        drafted = drafted.but(drafted=True)
    if budget is not None:
        positive("--budget", budget)
    wait = positive("--wait", wait)
    rehearsal_home = rehearsal.home_for(out, home)
    make_folder(out)
    secure_home(resolve_home(home))
    secure_home(rehearsal_home)
    listen = f"127.0.0.1:{_free_port()}"
    with stopping_tidily(), sole_use(coordinator_folder(rehearsal_home)):
        agreed = rehearsal.agreed_study(table, drafted, "name" in values, rehearsal_home)
        agreed.save(out / "study.yaml")
        with rehearsal.running_sites(table, agreed, listen, budget, rehearsal_home) as sites:
            conductor = Conductor(agreed, rehearsal_home, say)
            check_sites = partial(rehearsal.check_sites, sites, rehearsal_home)
            _coordinate(conductor, rehearsal_home, listen, wait, out, check_sites)
            rehearsal.wait_for_sites(sites, rehearsal_home, say)
    sharing = "That folder may be shared."
    if agreed.is_exact:
        sharing = "Its results are exact, and no ε holds for them."
    elif agreed.drafted:
        sharing = "Its schema was guessed from the rows, without DP: read study.yaml before you share that folder."
    typer.echo(f"Open {out / 'index.html'}. {sharing}")
    typer.echo(f"Each site's own report, which has no DP, is under {rehearsal.reports_folder(rehearsal_home)}")
