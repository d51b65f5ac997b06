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
from fbhelpers.data.named.catalogue import DATASETS, Dataset
from fbhelpers.data.options import Options, fold
from fbhelpers.data.preparing import finish, prepare
from fbhelpers.data.rare_labels import record_rare_labels
from fbhelpers.data.reading.assembly import assemble
from fbhelpers.data.reading.files import SUFFIXES, expand, from_frame, read_file
from fbhelpers.data.reading.layout import Sheet
from fbhelpers.data.table import Column, Table
from fbhelpers.errors import DataWarning, InputError, listing, nearest

SingleSource: TypeAlias = str | os.PathLike[str] | pd.DataFrame
Source: TypeAlias = SingleSource | Sequence[SingleSource] | Mapping[str, SingleSource]


def _with_defaults(dataset: Dataset, given: Mapping[str, Any]) -> Options:
    """Add a named dataset's default options. A column that the user drops, predicts or splits by loses its role."""
    stated = Options.of(given)
    taken = set(map(fold, [*stated.drop, *filter(None, [stated.target, stated.split])]))
    defaults = dict(dataset.options)
    if "group" in defaults:
        defaults["group"] = [column for column in defaults["group"] if fold(column) not in taken]
    if fold(defaults.get("client")) in taken:
        del defaults["client"]
    types = {**defaults.get("types", {}), **stated.types}
    chosen = {option: value for option, value in given.items() if value is not None}
    return Options.of(defaults | chosen | {"types": types})


def _load_named(name: str, given: Mapping[str, Any]) -> Table:
    dataset = DATASETS[name]
    options = _with_defaults(dataset, given)
    account = Account()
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
    unusable = [option for option, value in given.items() if value is not None and option not in ("positive", "sample")]
    if unusable:
        raise InputError(f"{name} is a set of images, and takes no {listing(unusable)}.")
    inputs = tuple(Column(column, "pixel", 1) for column in frame.columns[:-1])
    table = Table(name, frame, inputs, "label", credit=dataset.credit, image=dataset.image, account=account)
    return finish(table, options)


def files_of(source: object) -> list[Path]:
    """List the files that a path, a folder or a pattern stands for."""
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Cannot load {type(source).__name__}. Give a name, a path, a list of paths or a DataFrame.")
    path = Path(source)
    files = expand(path) if str(source).strip() else []
    if files:
        return files
    if path.is_dir():
        raise InputError(f"The folder {str(source)!r} holds no file that ends in {', '.join(SUFFIXES)}.")
    siblings = [sibling.name for sibling in path.parent.iterdir()] if path.parent.is_dir() else []
    hint = nearest(path.name, [*DATASETS, *siblings])
    where = advice = ""
    if not path.expanduser().is_absolute():
        where = f" in the folder {Path.cwd()}"
        advice = " Give its whole path, or under plain papermill, that of its folder with --cwd."
    raise InputError(
        f"There is no file or dataset {str(source)!r}{where}.{hint}{advice} The named datasets are {listing(DATASETS)}."
    )


def column_names(path: Path, **options: Any) -> list[str]:
    """Read the names in a file's header, which needs no roles."""
    sheet = read_file(files_of(path)[0], Options.of(options), Account())
    return [name for name in dict(sheet.columns) if name]


def _stem(path: Path) -> str:
    while path.suffix.lower() in SUFFIXES:  # as in north.csv.gz
        path = path.with_suffix("")
    return path.name


def _client_names(parts: Sequence[Path | pd.DataFrame]) -> list[str]:
    """Name the clients after their files, their folders or both, whichever first tells them apart.

    A DataFrame is named after its position.
    """
    paths = [part.resolve() if isinstance(part, Path) else Path(str(index)) for index, part in enumerate(parts)]
    by_file = [_stem(path) for path in paths]
    by_folder = [path.parent.name for path in paths]
    by_both = [f"{path.parent.name}/{path.name}" for path in paths]
    for names in (by_file, by_folder, by_both):
        if len(set(names)) == len(names):
            return names
    raise InputError("Two of the files have the same name and folder name. List each once, or give {client: path}.")


def _parts_of(source: Source) -> list[Path | pd.DataFrame]:
    """List the files and DataFrames in a source, with folders and patterns expanded."""
    items: list[Any] = [source]
    if isinstance(source, Mapping):
        items = list(source.values())
    elif isinstance(source, list | tuple):
        items = list(source)
    parts: list[Path | pd.DataFrame] = []
    for item in items:
        if isinstance(item, pd.DataFrame):
            parts.append(item)
        else:
            parts += files_of(item)
    if not parts or (isinstance(source, Mapping) and len(parts) != len(source)):
        raise InputError("Give one file or DataFrame for each client, and at least one.")
    check_limit("clients", len(parts), "The list of files")
    return parts


def _is_named(source: Source) -> bool:
    return isinstance(source, str) and source in DATASETS


def read(source: Source, given: Mapping[str, Any]) -> Table:
    """Load a table without issuing its warnings, for callers that show the table's account themselves."""
    if _is_named(source):
        table = _load_named(str(source), given)
        record_rare_labels(table, public=True)
        return table
    options = Options.of(given)
    account = Account()
    parts = _parts_of(source)
    clients = None
    if isinstance(source, Mapping):
        clients = list(map(str, source))
    elif len(parts) > 1:
        clients = _client_names(parts)

    sheets: list[Sheet] = []
    for index, part in enumerate(parts):
        if isinstance(part, Path):
            sheets.append(read_file(part, options, account))
        else:
            frame_name = f"DataFrame {clients[index]}" if clients else "the DataFrame"
            sheets.append(from_frame(part, frame_name, options, account, "given"))
        check_limit("cells", sum(len(sheet.columns) * len(sheet.index) for sheet in sheets), "The data")
    name = sheets[0].name
    if len(sheets) > 1:
        name += f" and {len(sheets) - 1} more"
    assembled = assemble(sheets, clients, options, account)
    table = finish(prepare(name, *assembled, account), options)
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
    if not _is_named(source):
        for warning in table.account.warnings:
            warnings.warn(warning, DataWarning, stacklevel=2)
    return table
