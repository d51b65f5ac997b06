"""`fbhelpers rehearse`: run a whole study on this machine, with a site for each client of a table."""

import socket
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fbhelpers.cli.options import File, Pairs, all_values, stopping_tidily
from fbhelpers.cli.sites.coordinator import WAIT_SECONDS, Wait, post_for, run_study
from fbhelpers.cli.sites.options import AllowExact, Budget, Exchange, Out, resolve_home, say
from fbhelpers.cli.sites.routes import Way
from fbhelpers.cli.sites.site import write_own_reports
from fbhelpers.cli.sites.study import draft_study
from fbhelpers.errors import positive
from fbhelpers.folders import make_folder

if TYPE_CHECKING:
    from fbhelpers.sites.conducting import Conductor
    from fbhelpers.sites.rehearsal import SiteJob


def _over_flower(conductor: "Conductor", jobs: list["SiteJob"], home: Path, wait: float, out: Path) -> None:
    """Give each site a process of its own."""
    from fbhelpers.sites import rehearsal

    with socket.create_server(("127.0.0.1", 0)) as probe:
        listen = f"127.0.0.1:{probe.getsockname()[1]}"
    with rehearsal.running_sites(jobs, listen) as sites:
        check_sites = partial(rehearsal.check_sites, sites, home)
        run_study(conductor, post_for(conductor.study, home, None, listen), wait, out, check_sites)
        rehearsal.wait_for_sites(sites, home, say)


def _through_folder(conductor: "Conductor", jobs: list["SiteJob"], home: Path, folder: Path, out: Path) -> None:
    """Let the sites take turns in this process, as if each were run with --once."""
    from fbhelpers.sites.exchanging import take_part
    from fbhelpers.sites.keys import site_folder
    from fbhelpers.sites.records import sole_use

    with ExitStack() as stack:
        for job in jobs:
            stack.enter_context(sole_use(site_folder(home, job.name)))
        sites = [job.participant() for job in jobs]
        routes = [stack.enter_context(Way(folder).opened(site)) for site in sites]

        def take_turns() -> None:
            for site, route in zip(sites, routes, strict=True):
                take_part(site, route, say, once=True, tick=0)

        run_study(conductor, post_for(conductor.study, home, folder, ""), WAIT_SECONDS, out, take_turns)
        say("Writing the sites' own reports.")
        write_own_reports({site: job.out for site, job in zip(sites, jobs, strict=True)})


def rehearse(
    out: Out,
    file: File = None,
    parameter: Pairs = None,
    budget: Budget = None,
    allow_exact: AllowExact = False,
    exchange: Exchange = None,
    wait: Wait = WAIT_SECONDS,
    home: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="For keys, ledgers and the sites' own reports; else a folder in the user's home."
        ),
    ] = None,
) -> None:
    """Run a whole study on this machine, with a site for each client of a table. Other rows make a later study."""
    if not exchange:
        import fbhelpers.sites.flower  # noqa: F401  (fails at once if Flower is missing)
    from fbhelpers.sites import rehearsal
    from fbhelpers.sites.budget import check_exact
    from fbhelpers.sites.conducting import Conductor
    from fbhelpers.sites.keys import coordinator_folder, secure_home
    from fbhelpers.sites.records import sole_use

    values = all_values(file, parameter)
    if "sites" in values:
        say(f"A rehearsal's sites are the table's clients, and not {values.pop('sites')}.")
    table, drafted = draft_study(values, partial(rehearsal.check_table, needs_processes=not exchange))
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
    with stopping_tidily(), sole_use(coordinator_folder(rehearsal_home)):
        agreed = rehearsal.agreed_study(table, drafted, "name" in values, rehearsal_home)
        rehearsal.save_study(agreed, out)
        jobs = rehearsal.site_jobs(table, agreed, budget, rehearsal_home)
        conductor = Conductor(agreed, rehearsal_home, say)
        if exchange:
            _through_folder(conductor, jobs, rehearsal_home, exchange, out)
        else:
            _over_flower(conductor, jobs, rehearsal_home, wait, out)
    sharing = "That folder may be shared."
    if agreed.is_exact:
        sharing = "Its results are exact, and no ε holds for them."
    elif agreed.drafted:
        sharing = "Its schema was guessed from the rows, without DP: read study.yaml before you share that folder."
    typer.echo(f"Open {out / 'index.html'}. {sharing}")
    typer.echo(f"Each site's own report, which has no DP, is under {rehearsal.reports_folder(rehearsal_home)}")
