"""The options and the output that the commands for real sites share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fbhelpers.folders import home_folder, workbook_folder

if TYPE_CHECKING:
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
AllowExact = Annotated[
    bool, typer.Option("--allow-exact", help="Take part in a study with “epsilon: none”, whose sums have no noise.")
]
Exchange = Annotated[
    Path | None,
    typer.Option(
        metavar="FOLDER", help="Exchange the messages as files in this shared folder, with no port or Flower."
    ),
]
Once = Annotated[bool, typer.Option("--once", help="Answer what is waiting, and exit. Run it again for the next step.")]
Without = Annotated[
    list[str] | None, typer.Option(metavar="SITE", help="Agree to go on without this site, within the same ε.")
]


def say(line: str) -> None:
    typer.echo(line, err=True)


def resolve_home(given: Path | None) -> Path:
    return (given or home_folder()).expanduser().resolve()


def write_report(party: str, study: "StudyFile", out: Path) -> None:
    """Run the report notebook of a "site" or of the "coordinator" on the results in `out`."""
    from fbhelpers.report.runner import run_report

    lacks = {"model": not study.has_model, "analyses": not study.analyses, "noise": study.is_exact}
    notebook = workbook_folder() / "notebooks" / "sites" / f"{party}.ipynb"
    run_report(notebook, out, without=[tag for tag, is_lacking in lacks.items() if is_lacking])
