"""`fb.load`: from a name, files or a DataFrame to a `Table`."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from fbhelpers.data.account import Account
from fbhelpers.data.building import declared_table, drafted_table, finish
from fbhelpers.data.limits import check_limit
from fbhelpers.data.matching import find_class, fold
from fbhelpers.data.named.catalogue import DATASETS, Dataset
from fbhelpers.data.options import Options
from fbhelpers.data.rare_labels import record_rare_labels
from fbhelpers.data.reading.files import SUFFIXES, expand, is_table, open_sheet, stem, visible_files
from fbhelpers.data.reading.sheet import NO_NAME, Request, Sheet
from fbhelpers.data.schema import Schema
from fbhelpers.data.table import Column, Table
from fbhelpers.errors import DataWarning, InputError, brief, listing, nearest

SingleSource: TypeAlias = str | os.PathLike[str] | pd.DataFrame
Source: TypeAlias = SingleSource | Sequence[SingleSource] | Mapping[str, SingleSource]


def _with_defaults(dataset: Dataset, given: Mapping[str, Any]) -> Options:
    """Add a named dataset's default options. A column that the user drops, predicts or splits by loses its role."""
    stated = Options.of(given)
    taken = set(map(fold, [*stated.drop, *filter(None, [stated.target, stated.split])]))
    defaults = dict(dataset.options)
    if "group" in defaults:
        defaults["group"] = [column for column in defaults["group"] if fold(column) not in taken]
    for role in ("client", "person"):
        if fold(defaults.get(role)) in taken:
            del defaults[role]
    if "drop" in defaults:
        with_role = set(map(fold, stated.roles))
        unused = [column for column in defaults["drop"] if fold(column) not in with_role | taken]
        given = {**given, "drop": [*stated.drop, *unused]}
    if stated.independent_rows:
        defaults.pop("person", None)
    types = {**defaults.get("types", {}), **stated.types}
    chosen = {option: value for option, value in given.items() if value is not None}
    return Options.of(defaults | chosen | {"types": types})


def _declared(given: Mapping[str, Any]) -> Schema | None:
    """Return the schema among the options, with the other options as edits to it."""
    schema = given.get("schema")
    if schema is None:
        return None
    if isinstance(schema, str | os.PathLike):
        schema = Schema.load(schema)
    if not isinstance(schema, Schema):
        raise InputError(f"schema must be an fb.Schema or the path of its file, but is {brief(schema)}.")
    if not schema.variables:
        raise InputError("The schema lists no columns. `fbhelpers inspect FILE --save schema.yaml` drafts one.")
    return schema.edited(Options.of(given))


def _request(options: Options, schema: Schema | None, client: str | None = None) -> Request:
    if schema is not None:
        return Request(schema.format_of(client), tuple(schema.variables))
    named = sorted(options.roles, key=lambda name: (name != options.target, name == options.client))
    if client is not None:  # the file's name may stand for the client column
        named = [name for name in named if name != options.client]
    return Request(options.file, tuple(named), drafting=True, guess=True)


def _load_named(name: str, given: Mapping[str, Any]) -> Table:
    """A named dataset is public, so its schema can list all that it has, and counts as declared."""
    dataset = DATASETS[name]
    schema = _declared(given)
    options = _with_defaults(dataset, given)
    account = Account()
    frame = dataset.read(name)
    if len(frame) == dataset.rows:
        account.steps.append(f"{name}: all {len(frame):,} rows. {dataset.treatment}".strip())
    else:
        account.steps += filter(None, [dataset.treatment])
        account.warn(f"This copy of {name} has {len(frame):,} rows, and the whole dataset has {dataset.rows:,}.")
    if dataset.image is None:
        sheets = [open_sheet(frame, _request(options, schema), Account(), name)]
        if schema is None:
            table = drafted_table(name, sheets, options, account, curated=True)
        else:
            table = declared_table(name, sheets, schema, account)
        table = finish(replace(table, credit=dataset.credit, declared=True), options.sample)
        return replace(table, undeclared_because="")
    unusable = [option for option, value in given.items() if value is not None and option not in ("positive", "sample")]
    if unusable:
        raise InputError(f"{name} is a set of images, and takes no {listing(unusable)}.")
    inputs = tuple(Column(column, "pixel", 1) for column in frame.columns[:-1])
    table = Table(
        name, frame, inputs, "label", credit=dataset.credit, image=dataset.image, account=account, declared=True
    )
    if options.positive is not None:
        table = replace(table, named_positive=find_class(options.positive, table.classes.names))
    return finish(table, options.sample)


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
    sheet = open_sheet(files_of(path)[0], _request(Options.of(options), None), Account())
    return [name for name, raw in sheet.columns.items() if not NO_NAME.fullmatch(name) or raw.cells.sure.filled.any()]


def _client_names(parts: Sequence[Path | pd.DataFrame]) -> list[str]:
    """Name the clients after their files, their folders or both, whichever first tells them apart.

    A DataFrame is named after its position.
    """
    paths = [part.resolve() if isinstance(part, Path) else Path(str(index)) for index, part in enumerate(parts)]
    by_file = [stem(path) for path in paths]
    by_folder = [path.parent.name for path in paths]
    by_both = [f"{path.parent.name}/{path.name}" for path in paths]
    for names in (by_file, by_folder, by_both):
        if len(set(names)) == len(names):
            return names
    raise InputError("Two of the files have the same name and folder name. List each once, or give {client: path}.")


def _warn_of_other_files(item: object, account: Account) -> None:
    folder = Path(item).expanduser() if isinstance(item, str | os.PathLike) else None
    others = [path.name for path in visible_files(folder) if not is_table(path)] if folder and folder.is_dir() else []
    if others:
        account.warn(
            f"{listing(others)} in the folder: not read, since the name is not that of a table. If one holds a "
            "client's rows, save it as CSV or xlsx, or give a list of the files."
        )


def _parts_of(source: Source, account: Account) -> list[Path | pd.DataFrame]:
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
            _warn_of_other_files(item, account)
    if not parts or (isinstance(source, Mapping) and len(parts) != len(source)):
        raise InputError("Give one file or DataFrame for each client, and at least one.")
    check_limit("clients", len(parts), "The list of files")
    return parts


def _is_named(source: Source) -> bool:
    return isinstance(source, str) and source in DATASETS


def _open_sheets(source: Source, options: Options, schema: Schema | None, account: Account) -> list[Sheet]:
    """Open each file, DataFrame or named sheet. If there are several, each has the name of its client."""
    parts = _parts_of(source, account)
    clients: Sequence[str | None] = [None]
    if options.sheets and len(parts) > 1:
        raise InputError("Give either a file for each client, or one workbook and a list of sheets, but not both.")
    if options.sheets:
        parts, clients = parts * len(options.sheets), options.sheets
    elif isinstance(source, Mapping):
        clients = list(map(str, source))
    elif len(parts) > 1:
        clients = _client_names(parts)
    elif schema is not None and isinstance(parts[0], Path) and stem(parts[0]) in schema.files:
        clients = [stem(parts[0])]

    sheets: list[Sheet] = []
    for part, client in zip(parts, clients, strict=True):
        request = _request(options, schema, client)
        if options.sheets:
            request = replace(request, format=replace(request.format, sheet=client))
        sheet = open_sheet(part, request, account, f"DataFrame {client}" if client else "the DataFrame")
        if client is None and schema is not None and schema.client and not sheet.column(schema.client):
            client = request.format.client or (stem(part) if isinstance(part, Path) else None)
            account.steps.append(f"{sheet.name} has no column {schema.client!r}, so all its rows are of {client!r}.")
        sheets.append(replace(sheet, client=client))
        check_limit("cells", sum(len(sheet.columns) * len(sheet.index) for sheet in sheets), "The data")
    return sheets


def read(source: Source, given: Mapping[str, Any]) -> Table:
    """Load a table without issuing its warnings, for callers that show the table's account themselves."""
    if _is_named(source):
        table = _load_named(str(source), given)
        record_rare_labels(table, public=True)
        return table
    options = Options.of(given)
    schema = _declared(given)
    account = Account()
    sheets = _open_sheets(source, options, schema, account)
    name = sheets[0].name
    if len(sheets) > 1 and not options.sheets:
        name += f" and {len(sheets) - 1} more"
    if schema is None:
        table = drafted_table(name, sheets, options, account)
    else:
        table = declared_table(name, sheets, schema, account)
    table = finish(table, options.sample)
    record_rare_labels(table)
    return table


def load(source: Source = "adult", **options: Any) -> Table:
    """Read a dataset, type its columns, and leave out what cannot be used. `print(table.summary())` tells how.

    Without `schema`, one is guessed from the rows, and `table.schema` has that draft. The other options edit it.

    Args:
        source: A dataset's name; a CSV or TSV file (also .gz or .zip); a file of Excel, Parquet, Stata, SPSS, SAS or
            ARFF; a DataFrame; or one of these per client, as a list, a {client: source} mapping, a folder or a pattern
            such as "clinics/*.csv".
        **options: Column names match whatever their letter case and padding.

            - `schema`: an `fb.Schema`, or the path of its file. Nothing is then guessed. `fb.release` needs one.
            - `target`: the column to predict, if any. A named dataset has its own.
            - `group`: the column or columns whose values make the groups. They stay inputs unless also in `drop`.
            - `client`, `time`: the column that says who holds a row, and when it came. Neither is an input.
            - `person`: the column that says whose row it is. A person's rows then stay in one part.
            - `independent_rows`: True says that each row is a person of its own, although an identifier repeats.
            - `split`: a column of train, validation and test, to use in place of a random split.
            - `recode`: {column: rule}. {"1": "yes", "2": "yes"} gives new labels, [40, 65] cuts numbers into bands,
              and {"times": 0.4536} converts them. {"west": {"1": "M"}} is a rule for one client.
            - `drop`: columns to leave out.
            - `positive`: the class that group rates count as positive.
            - `bounds`: {column: (low, high)}, public bounds to scale by in place of the training rows' statistics.
            - `types`: {column: "number", "boolean", "date", "time", "category", "verbatim" or "token"}. Such a
              column is never left out. A target that is given the type "number" is continuous.
            - `missing`: the words that mean a missing value, for all columns or as {column: words}.
            - `sample`: use only so many rows, drawn at random, for a quick look.
            - `columns`: the names for a file without a header.
            - `rename`: {its name in the file: the name to use}.
            - `units`: {column: the unit that the file writes beside its numbers}.
            - `sheet`: a workbook's sheet, or a list with a sheet for each client.
            - `dayfirst`, `decimal`, `separator`, `encoding`, `hidden_rows`: for what the file leaves ambiguous.

    Warns:
        UserWarning: for each choice about your own data that may not be what you meant.
    """
    table = read(source, options)
    if not _is_named(source):
        for warning in table.account.warnings:
            warnings.warn(warning, DataWarning, stacklevel=2)
    return table
