"""The `fbhelpers` command. Bad input exits 2 with a message, a chapter that fails 1, and Ctrl-C 130."""

import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from fbhelpers.errors import InputError, counted, listing
from fbhelpers.folders import make_folder, workbook_folder, writing_to
from fbhelpers.version import __version__

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Join `-p NAME VALUE` into `-p NAME=VALUE`, since Typer has no repeatable option with two values."""
        joined = []
        rest = list(args)
        while rest:
            joined.append(rest.pop(0))
            if joined[-1] in ("-p", "--parameter") and len(rest) > 1 and "=" not in rest[0]:
                joined.append(f"{rest.pop(0)}={rest.pop(0)}")
        return super().parse_args(ctx, joined)

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            typer.echo(f"Error: {error}", err=True)
            raise typer.Exit(2) from None
        except KeyboardInterrupt:
            typer.echo("Stopped. What has finished is stored, and the same command goes on from there.", err=True)
            raise typer.Exit(130) from None


File = Annotated[
    str, typer.Option("-f", "--file", metavar="FILE|PRESET", help="A YAML file, or default, thesis or smoke.")
]
Jobs = Annotated[int | None, typer.Option(metavar="N", help="Worker processes; one per core by default.")]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Train on this Dask cluster, whose workers see the data.")
]
Pairs = Annotated[
    list[str] | None, typer.Option("-p", "--parameter", metavar="NAME VALUE", help="Set a parameter; repeatable.")
]


def _file_values(file: str) -> dict[str, Any]:
    from fbhelpers.report.workbook import Workbook
    from fbhelpers.running.presets import read_parameter_file

    return read_parameter_file(file, Workbook.find().presets)


def _flag_values(pairs: list[str] | None) -> dict[str, Any]:
    """A second -p group or -p drop adds to the first."""
    given: dict[str, str] = {}
    for pair in pairs or ():
        name, has_value, value = pair.partition("=")
        if not has_value:
            raise InputError(f"-p {name} needs a value: -p NAME VALUE.")
        name = name.replace("-", "_")
        given[name] = f"{given[name]},{value}" if name in given and name in ("group", "drop") else value
    return given


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"fbhelpers {__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Data bias, fairness and differential privacy in federated learning."""


@app.command(cls=_Command)
def run(
    chapters: Annotated[list[str] | None, typer.Argument(metavar="[CHAPTER]...", help="All by default.")] = None,
    file: File = "default",
    parameter: Pairs = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the reports go.")] = Path("reports"),
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Run chapters, and write an HTML report, a notebook and CSV tables for each."""
    from fbhelpers.chapters.checks import plan_chapters
    from fbhelpers.report.workbook import Workbook

    notebooks = Workbook.find().chapters(chapters or ())
    preset = _file_values(file)
    given = _flag_values(parameter)
    given |= {name: value for name, value in (("jobs", jobs), ("scheduler", scheduler)) if value is not None}
    if file != "default":  # a file that the user names overrides an edited notebook, and the default one does not
        given = preset | given
        preset = {}
    usual = signal.signal(signal.SIGTERM, signal.default_int_handler)  # a job scheduler's stop is as tidy as Ctrl-C
    try:
        plans = plan_chapters(notebooks, preset, given)
        from fbhelpers.report.runner import run_chapters  # slow to import, so only once the input has passed

        failures = run_chapters(plans, out)
    finally:
        signal.signal(signal.SIGTERM, usual)
    typer.echo(f"Open {out / 'index.html'}")
    if failures:
        raise typer.Exit(2 if set(failures.values()) == {InputError.__name__} else 1)


@app.command(cls=_Command)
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
    file: File = "default",
    parameter: Pairs = None,
) -> None:
    """Show how data is read: rows, types, roles, values, and what is left out and why."""
    from fbhelpers.chapters.parameters import Parameters
    from fbhelpers.running.checks import load_table

    dataset = files[0] if files and len(files) == 1 else files
    flags = {"dataset": dataset, "target": target, "group": group, "client": client, "time": time, "drop": drop}
    flags |= {"person": person, "split": split}
    values = _file_values(file) | _flag_values(parameter) | {name: value for name, value in flags.items() if value}
    if "dataset" not in values:
        raise InputError("Name the data to inspect: fbhelpers inspect FILE --target COL.")
    text = load_table(Parameters.of(values)).summary()
    typer.echo(text.encode(sys.stdout.encoding or "utf-8", "backslashreplace").decode(sys.stdout.encoding or "utf-8"))


@app.command(cls=_Command)
def cohorts(
    datasets: Annotated[
        list[str] | None, typer.Argument(metavar="[DATASET]...", help="Names or files; by default the poster's six.")
    ] = None,
    count: Annotated[int, typer.Option(metavar="N", help="Cohorts for each dataset.")] = 150,
    seed: Annotated[int, typer.Option(metavar="N", help="Decides the cohorts.")] = 0,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the tables go.")] = Path("cohorts"),
    file: File = "default",
    parameter: Pairs = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Simulate federations for fb.diagnose to learn from, and test how well they can be predicted."""
    import pandas as pd

    from fbhelpers.chapters.parameters import Parameters
    from fbhelpers.diagnostics import cohort_tables as simulation
    from fbhelpers.diagnostics.cohorts import SHIPPED_DATASETS, for_cohorts
    from fbhelpers.diagnostics.examples import MIN_COHORTS
    from fbhelpers.errors import whole
    from fbhelpers.running.checks import load_table
    from fbhelpers.running.workers import Workers

    values = _file_values(file) | _flag_values(parameter)
    count = whole("--count", count, MIN_COHORTS)
    sources = datasets or ([values["dataset"]] if "dataset" in values else SHIPPED_DATASETS)
    tables = [for_cohorts(load_table(Parameters.of(values | {"dataset": source}))) for source in sources]
    workers = Workers(jobs, scheduler)
    workers.check()
    make_folder(out)
    frame = pd.concat(simulation.cohorts(table, count, seed=seed, **vars(workers)) for table in tables)
    with writing_to(out):
        evaluation = simulation.write_cohorts(frame, out, workers)
    means = evaluation.groupby(["protocol", "target", "measures"], sort=False)[
        ["accuracy", "majority", "auc", "coverage"]
    ]
    typer.echo(f"{means.mean().round(3).to_string(na_rep='')}\n\nThe tables are in {out}")


@app.command(cls=_Command)
def cache(clear: Annotated[bool, typer.Option("--clear", help="Delete every stored result.")] = False) -> None:
    """Show the result store, or clear it. FBHELPERS_CACHE says where it is."""
    from fbhelpers.running.store import Store

    store = Store()
    typer.echo(f"Deleted {counted(store.clear(), 'result')} from {store.folder}." if clear else store.describe())


@app.command(cls=_Command)
def init(folder: Annotated[Path, typer.Argument(metavar="DIR", help="Made if it does not exist.")]) -> None:
    """Copy the notebooks and parameter files into a folder, to edit. No file there is overwritten."""
    from fbhelpers.report.workbook import Workbook

    written, kept = Workbook(workbook_folder()).copy_to(folder)
    typer.echo(
        f"Wrote {counted(len(written), 'file')} to {folder}. In that folder, `fbhelpers run` and `lab` use them."
    )
    if kept:
        typer.echo(f"Kept what was there already: {listing(str(path.relative_to(folder)) for path in kept)}.")


@app.command(cls=_Command, context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def lab(context: typer.Context) -> None:
    """Open the workbook in JupyterLab. Other options, such as --port 8899 or --no-browser, go to JupyterLab."""
    from fbhelpers.report.lab import start_lab

    start_lab(context.args)
