"""`fbhelpers coordinate`: run a study as its coordinator."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fbhelpers.cli.options import stopping_tidily
from fbhelpers.cli.sites.options import Exchange, Home, Once, Out, Without, resolve_home, say, write_report
from fbhelpers.errors import InputError, listing, positive
from fbhelpers.folders import make_folder

if TYPE_CHECKING:
    from fbhelpers.sites.conducting import Conductor
    from fbhelpers.sites.exchanging import Post
    from fbhelpers.sites.study_file import StudyFile

Wait = Annotated[float, typer.Option(metavar="SECONDS", help="How long to wait for a site's reply.")]
WAIT_SECONDS = 600.0
_LISTEN = "127.0.0.1:9092"


def post_for(study: "StudyFile", home: Path, folder: Path | None, listen: str) -> AbstractContextManager["Post"]:
    if folder:
        from fbhelpers.sites.folder import FolderPost

        return nullcontext(FolderPost(folder, study, home, say))
    from fbhelpers.sites.flower.service import Address
    from fbhelpers.sites.flower.superlink import superlink

    return superlink(study, home, Address.of(listen, "--listen"), say)


def run_study(
    conductor: "Conductor",
    carrier: AbstractContextManager["Post"],
    wait: float,
    out: Path,
    meanwhile: Callable[[], None] = lambda: None,
) -> None:
    """Run what remains of a study, and write its model and report. `meanwhile` is called while replies are awaited."""
    from fbhelpers.sites.exchanging import Waiting
    from fbhelpers.sites.records import write_record
    from fbhelpers.sites.released import StudyResults

    say(f"The study is {conductor.study.title}.")
    if conductor.waiting:
        with carrier as post:
            exchange = Waiting(post, wait, say, meanwhile)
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
    listen: Annotated[str, typer.Option(metavar="HOST:PORT", help="0.0.0.0:9092 lets other machines in.")] = _LISTEN,
    exchange: Exchange = None,
    once: Once = False,
    without: Without = None,
    wait: Wait = WAIT_SECONDS,
    home: Home = None,
) -> None:
    """Run a study, and write the model and a report of all that was released."""
    from fbhelpers.sites.conducting import Absent, Conductor
    from fbhelpers.sites.keys import coordinator_folder, secure_home
    from fbhelpers.sites.records import sole_use
    from fbhelpers.sites.study_file import StudyFile

    agreed = StudyFile.load(study)
    if exchange and listen != _LISTEN:
        raise InputError("Give either --listen or --exchange.")
    if once and not exchange:
        raise InputError("A coordinator's --once needs --exchange FOLDER. Over Flower, it must stay to be reached.")
    wait = 0 if once else positive("--wait", wait)
    home = resolve_home(home)
    make_folder(out)
    secure_home(home)
    with stopping_tidily(), sole_use(coordinator_folder(home)):
        conductor = Conductor(agreed, home, say, [agreed.site_named(site) for site in without or ()])
        try:
            run_study(conductor, post_for(agreed, home, exchange, listen), wait, out)
        except Absent as absent:
            if not once:
                raise
            typer.echo(
                f"{exchange} has a message for {listing(absent.sites, 40)}. Run this again once they have replied."
            )
            return
    typer.echo(f"Open {out / 'index.html'}." + (f" The model is {out / 'model.json'}" if agreed.has_model else ""))
