"""`fbhelpers predict` and `fbhelpers terms`: use a saved model without writing Python."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fbhelpers.cli.options import Pairs, reading_options, saying_warnings
from fbhelpers.errors import InputError, counted
from fbhelpers.folders import write_whole

if TYPE_CHECKING:
    import pandas as pd

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A saved model, such as model.json.")]
Out = Annotated[Path, typer.Option(metavar="FILE", help="The CSV file to write.")]


def _check_out(out: Path, *inputs: Path) -> None:
    if any(out.exists() and path.exists() and out.samefile(path) for path in inputs):
        raise InputError(f"--out would overwrite {out}, which this command reads. Give another name.")


def _write(frame: "pd.DataFrame", out: Path, private: bool) -> None:
    from fbhelpers.report.tables import csv_text

    write_whole(out, csv_text(frame.reset_index(drop=True)), private)


def predict(
    model: Model,
    rows: Annotated[Path, typer.Argument(metavar="FILE", help="New rows, in any format that fb.load reads.")],
    out: Out = Path("predictions.csv"),
    file: Annotated[Path | None, typer.Option("-f", "--file", help="Reading options and recode, as YAML.")] = None,
    parameter: Pairs = None,
) -> None:
    """Write each row's line, prediction and any probabilities, in the order of the file."""
    from fbhelpers.training.predictor import Predictor

    _check_out(out, model, rows)
    with saying_warnings():
        predictions = Predictor.load(model).predictions(rows, **reading_options(file, parameter))
    _write(predictions, out, private=True)
    typer.echo(f"Wrote {counted(len(predictions), 'prediction')} to {out}.")


def terms(model: Model, out: Out = Path("terms.csv")) -> None:
    """Write a regression as a table of terms that a spreadsheet can apply."""
    from fbhelpers.training.predictor import WHOLE_FILE, Predictor

    _check_out(out, model)
    predictor = Predictor.load(model)
    table = predictor.terms()
    _write(table, out, private=predictor.privacy.get("covers") != WHOLE_FILE)
    what = "log odds are" if predictor.classes else "prediction is"
    typer.echo(
        f"Wrote {counted(len(table), 'term')} to {out}. A row's {what} the sum of each coefficient times: "
        "1 for the intercept; 1 if the row has that level, another level or a missing value; and for a number x, "
        "MEDIAN(from, x, to) − from, or x itself if from is empty."
    )
    if predictor.schema.file.recode or predictor.schema.file.missing:
        typer.echo("The terms are for values after the model's recode and missing codes, which its schema lists.")
