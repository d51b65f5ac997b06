"""The `fbhelpers` command. Bad input exits 2 with a message, a chapter that fails 1, and Ctrl-C 130."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from fbhelpers.cli import models
from fbhelpers.cli.options import (
    Command,
    File,
    Jobs,
    Pairs,
    Scheduler,
    TrustedNetwork,
    all_values,
    file_values,
    flag_values,
    start_quickly,
    stopping_tidily,
)
from fbhelpers.cli.sites import coordinator, ledger, rehearse, site, study
from fbhelpers.errors import InputError, counted, listing
from fbhelpers.folders import make_folder, workbook_folder, write_whole, writing_to
from fbhelpers.version import __version__

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _show(text: str) -> None:
    """For text with the user's labels, which the terminal's encoding may lack."""
    typer.echo(text.encode(sys.stdout.encoding or "utf-8", "backslashreplace").decode(sys.stdout.encoding or "utf-8"))


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"fbhelpers {__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Data bias, fairness and differential privacy in federated learning."""
    start_quickly()


@app.command(cls=Command)
def run(
    chapters: Annotated[list[str] | None, typer.Argument(metavar="[CHAPTER]...", help="All by default.")] = None,
    file: File = None,
    parameter: Pairs = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the reports go.")] = Path("reports"),
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    trusted_network: TrustedNetwork = False,
) -> None:
    """Run chapters, and write an HTML report, a notebook and CSV tables for each."""
    from fbhelpers.cli.planning import plan_chapters
    from fbhelpers.report.workbook import Workbook

    notebooks = Workbook.find().chapters(chapters or ())
    preset = file_values(["default"], with_own=True)
    # A file that the user names overrides an edited notebook, and the default one does not.
    given = file_values([name for name in file or () if name != "default"], with_own=True) | flag_values(parameter)
    given |= {name: value for name, value in (("jobs", jobs), ("scheduler", scheduler)) if value is not None}
    if trusted_network:
        given["trusted_network"] = True
    with stopping_tidily():
        plans = plan_chapters(notebooks, preset, given)
        from fbhelpers.report.runner import run_chapters  # slow to import, so only once the input has passed

        failures = run_chapters(plans, out)
    typer.echo(f"Open {out / 'index.html'}")
    if failures:
        raise typer.Exit(2 if set(failures.values()) == {InputError.__name__} else 1)


@app.command(cls=Command)
def render(
    notebook: Annotated[Path, typer.Argument(metavar="NOTEBOOK", help="A chapter that plain papermill has run.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the report goes.")] = Path("reports"),
) -> None:
    """Make a report that is fit to share from plain papermill's output."""
    from fbhelpers.report import runner

    typer.echo(f"Open {runner.render(notebook, out)}")


@app.command(cls=Command)
def inspect(
    files: Annotated[
        list[str] | None, typer.Argument(metavar="FILE...", help="A file or name, or a file per client.")
    ] = None,
    target: Annotated[str | None, typer.Option(metavar="COL", help="The column to predict.")] = None,
    group: Annotated[list[str] | None, typer.Option(metavar="COL", help="A column of groups; repeatable.")] = None,
    client: Annotated[str | None, typer.Option(metavar="COL", help="The column that says who holds a row.")] = None,
    time: Annotated[str | None, typer.Option(metavar="COL", help="The column that says when a row came.")] = None,
    person: Annotated[str | None, typer.Option(metavar="COL", help="The column that says whose row it is.")] = None,
    split: Annotated[str | None, typer.Option(metavar="COL", help="A column of train, validation and test.")] = None,
    drop: Annotated[list[str] | None, typer.Option(metavar="COL", help="A column to leave out; repeatable.")] = None,
    schema: Annotated[str | None, typer.Option(metavar="FILE", help="Read by this schema, and guess nothing.")] = None,
    save: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the schema, to read and edit.")] = None,
    file: File = None,
    parameter: Pairs = None,
) -> None:
    """Show how data is read: rows, types, roles, values, and what is left out and why."""
    from fbhelpers.experiments.checks import load_table
    from fbhelpers.parameters import Parameters

    dataset = files[0] if files and len(files) == 1 else files
    flags = {"dataset": dataset, "target": target, "group": group, "client": client, "time": time, "drop": drop}
    flags |= {"person": person, "split": split, "schema": schema}
    values = all_values(file, parameter) | {name: value for name, value in flags.items() if value}
    if "dataset" not in values:
        raise InputError("Name the data to inspect: fbhelpers inspect FILE --target COL.")
    if save is not None and save.exists():
        raise InputError(f"{save} exists, and may have been edited. Delete it, or give --save another name.")
    table = load_table(Parameters.of(values))
    _show(table.summary())
    if save is not None:
        write_whole(save, str(table.schema))
        typer.echo(f"\nWrote {save}. Read and edit it, and then declare it with -p schema {save}.")


@app.command(cls=Command)
def diff(
    first: Annotated[Path, typer.Argument(metavar="DIR1", help="A folder that `run` wrote.")],
    second: Annotated[Path, typer.Argument(metavar="DIR2", help="Another.")],
) -> None:
    """Show what changed between two runs: their data, settings and code, and every table of results."""
    from fbhelpers.report.diff import diff as changes

    _show(changes(first, second))


@app.command(cls=Command)
def cohorts(
    datasets: Annotated[
        list[str] | None, typer.Argument(metavar="[DATASET]...", help="Names or files; by default the poster's six.")
    ] = None,
    count: Annotated[int, typer.Option(metavar="N", help="Cohorts for each dataset.")] = 150,
    wide: Annotated[bool, typer.Option("--wide", help="Of every size and under ε too, and not the poster's.")] = False,
    seed: Annotated[int, typer.Option(metavar="N", help="Decides the cohorts.")] = 0,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the tables go.")] = Path("cohorts"),
    file: File = None,
    parameter: Pairs = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    trusted_network: TrustedNetwork = False,
) -> None:
    """Simulate federations for fb.diagnose to learn from, and test how well they can be predicted."""
    import pandas as pd

    from fbhelpers.analyses.pdfl import cohort_tables as simulation
    from fbhelpers.analyses.pdfl.cohorts import SHIPPED_DATASETS
    from fbhelpers.analyses.pdfl.examples import MIN_COHORTS
    from fbhelpers.errors import whole
    from fbhelpers.experiments.checks import load_table
    from fbhelpers.experiments.workers import Workers
    from fbhelpers.parameters import Parameters

    values = all_values(file, parameter)
    count = whole("--count", count, MIN_COHORTS)
    sources = datasets or ([values["dataset"]] if "dataset" in values else SHIPPED_DATASETS)
    tables = []
    for source in sources:
        as_in_poster = {"independent_rows": True} if sources is SHIPPED_DATASETS and source == "diabetes" else {}
        tables.append(load_table(Parameters.of(as_in_poster | values | {"dataset": source})))
    for table in tables:
        simulation.prepared(table, wide)
    workers = Workers(jobs, scheduler, trusted_network or Parameters.of(values).trusted_network)
    workers.check()
    make_folder(out)
    frame = pd.concat(simulation.cohorts(table, count, wide=wide, seed=seed, **vars(workers)) for table in tables)
    with writing_to(out):
        evaluation = simulation.write_cohorts(frame, out, workers)
    by = list(evaluation.filter(["protocol", "target", "privacy", "measures"]))
    means = evaluation.groupby(by, sort=False)[["accuracy", "majority", "auc", "coverage"]]
    typer.echo(f"{means.mean().round(3).to_string(na_rep='')}\n\nThe tables are in {out}")


@app.command(cls=Command)
def cache(clear: Annotated[bool, typer.Option("--clear", help="Delete every stored result.")] = False) -> None:
    """Show the result store, or clear it. FBHELPERS_CACHE says where it is."""
    from fbhelpers.experiments.store import Store

    store = Store()
    typer.echo(f"Deleted {counted(store.clear(), 'result')} from {store.folder}." if clear else store.describe())


@app.command(cls=Command)
def init(folder: Annotated[Path, typer.Argument(metavar="DIR", help="Made if it does not exist.")]) -> None:
    """Copy the notebooks and parameter files into a folder, to edit. No file there is overwritten."""
    from fbhelpers.report.workbook import Workbook

    written, kept = Workbook(workbook_folder()).copy_to(folder)
    typer.echo(
        f"Wrote {counted(len(written), 'file')} to {folder}. In that folder, `fbhelpers run` and `lab` use them."
    )
    if kept:
        typer.echo(f"Kept what was there already: {listing(str(path.relative_to(folder)) for path in kept)}.")


@app.command(cls=Command, context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def lab(context: typer.Context) -> None:
    """Open the workbook in JupyterLab. Other options, such as --port 8899 or --no-browser, go to JupyterLab."""
    from fbhelpers.report.lab import start_lab

    start_lab(context.args)


_ACROSS_SITES = (
    study.study,
    study.keys,
    site.site,
    coordinator.coordinate,
    site.decline,
    ledger.ledger,
    rehearse.rehearse,
)
for command in (models.predict, models.terms, *_ACROSS_SITES):
    app.command(cls=Command)(command)
