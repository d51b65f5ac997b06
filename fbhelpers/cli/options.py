"""What the commands have in common: their options, and how they end."""

import gc
import signal
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from fbhelpers.errors import DataWarning, InputError, one_of


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Join `-p NAME VALUE` into `-p NAME=VALUE`, since Typer has no repeatable option with two values."""
        joined = []
        rest = list(args)
        while rest:
            joined.append(rest.pop(0))
            if joined[-1] in ("-p", "--parameter") and len(rest) > 1 and "=" not in rest[0]:
                joined.append(f"{rest.pop(0)}={rest.pop(0)}")
        return super().parse_args(ctx, joined)

    def get_help(self, ctx: Any) -> str:
        """Typer before 0.21.1, which Flower needs, escapes brackets for Rich even in plain help."""
        return super().get_help(ctx).replace("\\[", "[")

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
    list[str] | None,
    typer.Option("-f", "--file", metavar="FILE|PRESET", help="A YAML file, or thesis or smoke; a later one overrides."),
]
Jobs = Annotated[int | None, typer.Option(metavar="N", help="Worker processes; one per core by default.")]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Train on this Dask cluster, whose workers see the data.")
]
TrustedNetwork = Annotated[
    bool, typer.Option("--trusted-network", help="Let the data go unencrypted to a Dask cluster on other machines.")
]
Pairs = Annotated[
    list[str] | None, typer.Option("-p", "--parameter", metavar="NAME VALUE", help="Set a parameter; repeatable.")
]


def file_values(files: Iterable[str], with_own: bool = False) -> dict[str, Any]:
    """Read parameter files, each over those before it. What only the user's notebooks have needs `with_own`."""
    from fbhelpers.experiments.presets import read_parameter_file
    from fbhelpers.parameters import Parameters
    from fbhelpers.report.workbook import Workbook

    workbook = Workbook.find()
    values: dict[str, Any] = {}
    with saying_warnings():
        for file in files:
            values |= read_parameter_file(file, workbook.presets)
    if with_own:
        return values
    own = workbook.declared_parameters() - set(Parameters.model_fields)
    return {name: value for name, value in values.items() if name not in own}


def all_values(files: list[str] | None, pairs: list[str] | None) -> dict[str, Any]:
    """Return the default preset, under the files of -f, under the values of -p."""
    return file_values(["default", *(files or ())]) | flag_values(pairs)


def flag_values(pairs: list[str] | None) -> dict[str, Any]:
    """A second -p group or -p drop adds to the first."""
    given: dict[str, str] = {}
    for pair in pairs or ():
        name, has_value, value = pair.partition("=")
        if not has_value:
            raise InputError(f"-p {name} needs a value: -p NAME VALUE.")
        name = name.replace("-", "_")
        given[name] = f"{given[name]},{value}" if name in given and name in ("group", "drop") else value
    return given


def reading_options(file: Path | None, pairs: list[str] | None, *more: str) -> dict[str, Any]:
    """Read the options that say how a file is written, and any `more` of `fb.load`."""
    from fbhelpers.data.options import READING_OPTIONS
    from fbhelpers.experiments.parameters import DataParameters

    values = file_values([str(file)]) if file else {}
    values |= flag_values(pairs)
    for name in values:
        one_of("reading option", name, [*READING_OPTIONS, *more])
    return DataParameters.of(values).reading


def start_quickly() -> None:
    """Save the seconds that importing the large libraries would otherwise waste."""
    gc.set_threshold(50_000)  # at Python's default, the garbage collector searches the new modules again and again
    # jsonschema does without this module, and notebooks have no field that it checks.
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]


@contextmanager
def saying_warnings() -> Iterator[None]:
    """Warnings come as plain lines, without the source line that Python adds."""
    with warnings.catch_warnings(record=True, action="always", category=DataWarning) as caught:
        yield
    for warning in caught:
        typer.echo(f"Take care: {warning.message}", err=True)


@contextmanager
def stopping_tidily() -> Iterator[None]:
    """A job scheduler's stop is then as tidy as Ctrl-C."""
    usual = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, usual)
