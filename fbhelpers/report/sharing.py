"""Making an executed notebook fit to share, and completing its provenance."""

import hashlib
from datetime import date
from pathlib import Path
from typing import Any

import pandas as pd
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_output
from papermill.translators import PythonTranslator

from fbhelpers.experiments.notebook_values import assigned_names
from fbhelpers.experiments.parameters import WORKER_PARAMETERS
from fbhelpers.experiments.presets import with_import_paths
from fbhelpers.report.chapter import SHARED, provenance_output
from fbhelpers.report.html import recorded
from fbhelpers.usercode.importing import without_folder

_INJECTED = "injected-parameters"


def _tagged(notebook: NotebookNode, tag: str) -> list[NotebookNode]:
    return [cell for cell in notebook.cells if tag in cell.metadata.get("tags", ())]


def _without_folders(value: Any) -> Any:
    if isinstance(value, str):
        return Path(value).name
    return list(map(_without_folders, value))


def _shareable_parameters(notebook: NotebookNode) -> dict[str, Any]:
    """Return what papermill injected, without local folders and without who did the work."""
    injected = notebook.metadata.get("papermill", {}).get("parameters", {})
    values = with_import_paths(injected, without_folder)
    for name in ("dataset", "schema"):
        if values.get(name):
            values[name] = _without_folders(values[name])
    return {name: value for name, value in values.items() if name not in WORKER_PARAMETERS}


def _source_hash(notebook: NotebookNode) -> str:
    sources = [cell.source for cell in notebook.cells if _INJECTED not in cell.metadata.get("tags", ())]
    return hashlib.sha256(repr(sources).encode()).hexdigest()[:16]


def _end_where_stopped(notebook: NotebookNode) -> None:
    """Drop the cells after a `chapter.require` that failed, since their text describes what was not done."""
    for number, cell in enumerate(notebook.cells):
        if any(output.output_type == "error" for output in cell.get("outputs", ())):
            del notebook.cells[number + 1 :]
            return


def _is_shareable(output: NotebookNode) -> bool:
    return SHARED in output.get("metadata", {}) or "image/png" in output.get("data", {})


def _add_provenance(notebook: NotebookNode, frame: pd.DataFrame) -> None:
    """Put the table where the chapter called `provenance`, or else at the end."""
    data, metadata = provenance_output(frame)
    for cell in notebook.cells:
        for output in cell.get("outputs", ()):
            if "provenance_table" in output.metadata:
                output.data = data
                return
    notebook.cells.append(new_code_cell(outputs=[new_output("display_data", data=data, metadata=metadata)]))


def make_shareable(notebook: NotebookNode) -> pd.DataFrame | None:
    """Keep only figures and what the `Chapter` showed, and remove papermill's record of the run.

    Returns the provenance, if the chapter used any data.
    """
    values = _shareable_parameters(notebook)
    declared = [name for cell in _tagged(notebook, "parameters") for name in assigned_names(cell.source)]
    facts = {f"parameter {name}": str(values[name]) for name in declared if name in values}
    facts["notebook"] = f"sha256 {_source_hash(notebook)}"

    _end_where_stopped(notebook)
    for key in ("papermill", "widgets"):
        notebook.metadata.pop(key, None)
    for cell in _tagged(notebook, _INJECTED):
        cell.source = PythonTranslator.codify(values, "Parameters")
    for cell in notebook.cells:
        cell.metadata = {name: value for name, value in cell.metadata.items() if name == "tags" and value}
        if cell.cell_type == "code":
            cell.outputs = list(filter(_is_shareable, cell.outputs))

    record = recorded(notebook)
    about = [*record.get("data", ()), f"run on {date.today():%Y-%m-%d}"]
    notebook.metadata.setdefault("fbhelpers", {}).update(format=1, about=" · ".join(about))
    if not record.get("data"):
        return None
    frame = pd.DataFrame([*record["provenance"], *facts.items()], columns=["item", "value"])
    _add_provenance(notebook, frame)
    return frame
