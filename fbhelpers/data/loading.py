"""`fb.load`: from a name, files or a DataFrame to a `Table`."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from fbhelpers.data.account import Account
from fbhelpers.data.limits import check_limit
from fbhelpers.data.named.catalogue import DATASETS
from fbhelpers.data.options import Options, fold
from fbhelpers.data.preparing import finish, prepare
from fbhelpers.data.rare_labels import record_rare_labels
from fbhelpers.data.reading.assembly import assemble
from fbhelpers.data.reading.files import SUFFIXES, expand, from_frame, read_file
from fbhelpers.data.reading.layout import Sheet
from fbhelpers.data.table import Column, Table
from fbhelpers.errors import DataWarning, InputError, listing, nearest

One: TypeAlias = str | os.PathLike[str] | pd.DataFrame
Source: TypeAlias = One | Sequence[One] | Mapping[str, One]


def _load_named(name: str, given: Mapping[str, Any]) -> Table:
    dataset = DATASETS[name]
    account = Account()
    stated = Options.of(given)
    taken = set(map(fold, [*stated.drop, *filter(None, [stated.target, stated.split])]))
    defaults = dict(dataset.options)
    if "group" in defaults:  # a column that the user drops or predicts loses its usual role
        defaults["group"] = [column for column in defaults["group"] if fold(column) not in taken]
    if fold(defaults.get("client")) in taken:
        del defaults["client"]
    merged = defaults | {option: value for option, value in given.items() if value is not None}
    options = Options.of(merged | {"types": {**defaults.get("types", {}), **stated.types}})
    frame = dataset.read(name)
    if len(frame) == dataset.rows:
        account.steps.append(f"{name}: all {len(frame):,} rows. {dataset.treatment}".strip())
    else:
        account.steps += filter(None, [dataset.treatment])
        account.warn(f"This copy of {name} has {len(frame):,} rows, and the whole dataset has {dataset.rows:,}.")
    if dataset.image is None:
        assembled = assemble([from_frame(frame, name, options, Account(), "")], None, options, account)
        table = prepare(name, *assembled, account, curated=True)
        return finish(replace(table, credit=dataset.credit), options)
    if unusable := [
        option for option, value in given.items() if value is not None and option not in ("positive", "sample")
    ]:
        raise InputError(f"{name} is a set of images, and takes no {listing(unusable)}.")
    inputs = tuple(Column(column, "pixel", 1) for column in frame.columns[:-1])
    table = Table(name, frame, inputs, "label", credit=dataset.credit, image=dataset.image, account=account)
    return finish(table, options)


def files_of(source: object) -> list[Path]:
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Cannot load {type(source).__name__}. Give a name, a path, a list of paths or a DataFrame.")
    path = Path(source)
    if str(source).strip() and (found := expand(path)):
        return found
    if path.is_dir():
        raise InputError(f"The folder {str(source)!r} holds no file that ends in {', '.join(SUFFIXES)}.")
    beside = [one.name for one in path.parent.iterdir()] if path.parent.is_dir() else []
    hint = nearest(path.name, [*DATASETS, *beside])
    where = "" if path.expanduser().is_absolute() else f" in the folder {Path.cwd()}"
    advice = " Give its whole path, or under plain papermill, that of its folder with --cwd." if where else ""
    raise InputError(
        f"There is no file or dataset {str(source)!r}{where}.{hint}{advice} The named datasets are {listing(DATASETS)}."
    )


def column_names(path: Path, **options: Any) -> list[str]:
    """The names in a file's header, before any role is known."""
    sheet = read_file(files_of(path)[0], Options.of(options), Account())
    return [name for name in dict(sheet.columns) if name]


def _client_names(parts: Sequence[Path | pd.DataFrame]) -> list[str]:
    """The files' names without their endings; with their folders' names if those alone are not enough."""

    def stem(path: Path) -> str:
        return stem(path.with_suffix("")) if path.suffix.lower() in SUFFIXES else path.name

    paths = [part.resolve() if isinstance(part, Path) else Path(str(at)) for at, part in enumerate(parts)]
    for name_of in (stem, lambda path: path.parent.name, lambda path: f"{path.parent.name}/{path.name}"):
        if len(set(names := [name_of(path) for path in paths])) == len(paths):
            return names
    raise InputError("Two of the files have the same name and folder name. List each once, or give {client: path}.")


def read(source: Source, given: Mapping[str, Any]) -> Table:
    """`load` without the warnings, for callers that show the table's account themselves."""
    if isinstance(source, str) and source in DATASETS:
        table = _load_named(source, given)
        record_rare_labels(table, public=True)
        return table
    options = Options.of(given)
    account = Account()
    listed = (
        source.values() if isinstance(source, Mapping) else source if isinstance(source, list | tuple) else [source]
    )
    parts: list[Path | pd.DataFrame] = [
        part for one in listed for part in ([one] if isinstance(one, pd.DataFrame) else files_of(one))
    ]
    if not parts or (isinstance(source, Mapping) and len(parts) != len(source)):
        raise InputError("Give one file or DataFrame for each client, and at least one.")
    check_limit("clients", len(parts), "The list of files")
    clients = (
        list(map(str, source)) if isinstance(source, Mapping) else _client_names(parts) if len(parts) > 1 else None
    )
    sheets: list[Sheet] = []
    for at, part in enumerate(parts):
        if isinstance(part, Path):
            sheets.append(read_file(part, options, account))
        else:
            sheets.append(
                from_frame(part, f"DataFrame {clients[at]}" if clients else "the DataFrame", options, account, "given")
            )
        check_limit("cells", sum(len(sheet.columns) * len(sheet.index) for sheet in sheets), "The data")
    name = f"{sheets[0].name} and {len(sheets) - 1} more" if len(sheets) > 1 else sheets[0].name
    table = finish(prepare(name, *assemble(sheets, clients, options, account), account), options)
    record_rare_labels(table)
    return table


def load(source: Source = "adult", **options: Any) -> Table:
    """Read a dataset, type its columns, and leave out what cannot be used. `print(table.summary())` tells how.

    Args:
        source: A dataset's name; a CSV or TSV file (also .gz or .zip); a file of Excel, Parquet, Stata, SPSS, SAS or
            ARFF; a DataFrame; or one of these per client, as a list, a {client: source} mapping, a folder or a pattern
            such as "clinics/*.csv".
        **options: Column names match whatever their letter case and padding.

            - `target`: the column to predict. A named dataset has its own.
            - `group`: the column or columns whose values make the groups. They stay inputs unless also in `drop`.
            - `client`, `time`: the column that says who holds a row, and when it came. Neither is an input.
            - `person`: the column that says whose row it is. A person's rows then stay in one part.
            - `split`: a column of train, validation and test, to use in place of a random split.
            - `recode`: {column: rule}. {"1": "yes", "2": "yes"} gives new labels, [40, 65] cuts numbers into bands,
              and {"times": 0.4536} converts them. {"west": {"1": "M"}} is a rule for one client.
            - `drop`: columns to leave out.
            - `positive`: the class that group rates count as positive.
            - `bounds`: {column: (low, high)}, public bounds to scale by in place of the training rows' statistics.
            - `types`: {column: "number", "date", "category" or "verbatim"}. Such a column is never left out.
            - `missing`: the words that mean a missing value, for all columns or as {column: words}.
            - `sample`: use only so many rows, drawn at random, for a quick look.
            - `columns`: the names for a file without a header.
            - `dayfirst`, `decimal`, `separator`, `encoding`, `sheet`: for what the file leaves ambiguous.

    Warns:
        UserWarning: for each choice about your own data that may not be what you meant.
    """
    table = read(source, options)
    for warning in () if isinstance(source, str) and source in DATASETS else table.account.warnings:
        warnings.warn(warning, DataWarning, stacklevel=2)
    return table
