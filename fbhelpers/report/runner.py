"""`fbhelpers run`: run each chapter, and publish those that finish."""

import re
import shutil
import sys
import tempfile
import time
from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Any

import nbformat
from nbformat import NotebookNode
from papermill import PapermillExecutionError

from fbhelpers.errors import InputError
from fbhelpers.folders import make_folder
from fbhelpers.report.chapter import KINDS
from fbhelpers.report.execution import execute, make_shareable
from fbhelpers.report.html import Entry, chapter_page, index_page


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def _record_about(name: str, notebook: NotebookNode) -> None:
    """The data that the chapter itself used, and the day."""
    facts = [Entry.of(name, notebook).study.get("data"), f"run on {date.today():%Y-%m-%d}"]
    notebook.metadata.setdefault("fbhelpers", {}).update(format=1, about=" · ".join(filter(None, facts)))


def _publish(name: str, notebook: NotebookNode, staging: Path, out: Path) -> None:
    """Replace the chapter's earlier files, once all the new ones are complete."""
    (staging / f"{name}.html").write_text(chapter_page(name, notebook), encoding="utf-8")
    nbformat.write(notebook, staging / f"{name}.ipynb")
    for kind in KINDS:
        (out / kind).mkdir(exist_ok=True)
        if (folder := out / kind / name).exists():
            folder.replace(staging / f"earlier-{kind}-{name}")
        (staging / name / kind).replace(folder)
    for file in (f"{name}.ipynb", f"{name}.html"):
        (staging / file).replace(out / file)


def _published(out: Path) -> list[Entry]:
    entries = []
    for path in out.glob("[0-9][0-9]_*.ipynb"):
        try:
            if path.with_suffix(".html").exists():
                entries.append(Entry.of(path.stem, nbformat.read(path, as_version=4)))
        except (ValueError, nbformat.ValidationError):
            _say(f"{path} is not a readable notebook, and is left out of the index.")
    return entries


def _report_failure(name: str, error: Exception) -> str:
    """Print why a chapter failed. Returns only the kind of error for the index: a message may hold paths or data."""
    if not isinstance(error, PapermillExecutionError):
        _say(f"{name} failed: {type(error).__name__}: {error}")
        return type(error).__name__
    detail = error.evalue if error.ename == InputError.__name__ else "\n".join(error.traceback)
    _say(f"{name} failed in cell {error.exec_count}: " + re.sub(r"\x1b\[[\d;]*m", "", detail))
    return str(error.ename)


def run_chapters(chapters: Mapping[Path, Mapping[str, Any]], out: Path) -> dict[str, str]:
    """Run each chapter with its values, and write the reports and the index into `out`.

    Returns the kind of error of each chapter that failed.
    """
    make_folder(out)
    staging = Path(tempfile.mkdtemp(prefix=".partial-", dir=out))
    failures = {}
    try:
        for chapter, values in chapters.items():
            name = chapter.stem
            start = time.monotonic()
            _say(f"{name}: running")
            try:
                for kind in KINDS:
                    (staging / name / kind).mkdir(parents=True)
                notebook = make_shareable(execute(chapter, values, staging / name), values)
                _record_about(name, notebook)
                _publish(name, notebook, staging, out)
                _say(f"{name}: done in {time.monotonic() - start:.0f} s")
            except Exception as error:
                failures[name] = _report_failure(name, error)
            (staging / "index.html").write_text(index_page(_published(out), failures), encoding="utf-8")
            (staging / "index.html").replace(out / "index.html")
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return failures
