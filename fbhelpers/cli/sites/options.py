"""The options and the output that the commands for real sites share."""

from pathlib import Path
from typing import Annotated

import typer

from fbhelpers.folders import home_folder, workbook_folder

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


def say(line: str) -> None:
    typer.echo(line, err=True)


def resolve_home(given: Path | None) -> Path:
    return (given or home_folder()).expanduser().resolve()


def write_report(party: str, out: Path) -> None:
    """Run the report notebook of a "site" or of the "coordinator" on the results in `out`."""
    from fbhelpers.report.runner import run_report

    run_report(workbook_folder() / "notebooks" / "sites" / f"{party}.ipynb", out)
