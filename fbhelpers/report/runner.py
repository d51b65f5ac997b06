"""`fbhelpers run` and `render`: run each chapter, and publish those that finish."""

import errno
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import nbformat
from filelock import FileLock, Timeout
from joblib import cpu_count
from nbformat import NotebookNode
from papermill import PapermillExecutionError

from fbhelpers.errors import InputError
from fbhelpers.folders import KINDS, make_folder, writing_to
from fbhelpers.report.execution import execute, kill_kernels
from fbhelpers.report.html import Entry, chapter_page, index_page
from fbhelpers.report.repeating import CODE, pinned_versions
from fbhelpers.report.sharing import make_shareable
from fbhelpers.report.tables import write_csv

VERSIONS = "versions.txt"
_MOST_AT_A_TIME = 4  # each has a copy of the data
_FULL = (errno.ENOSPC, errno.EDQUOT)


def _say(line: str) -> None:
    print(f"{line}\n", end="", file=sys.stderr, flush=True)  # in one piece, since several threads write


def _files(name: str, folders: Iterable[Path]) -> list[str]:
    """List the files in a chapter's folder of each of the `KINDS`, as its page links to them."""
    pairs = zip(KINDS, folders, strict=True)
    return [f"{kind}/{name}/{path.name}" for kind, folder in pairs for path in sorted(folder.glob("*"))]


def _link_neighbours(name: str, others: list[Entry], staging: Path, out: Path) -> None:
    """Write the pages of the chapters before and after a new one again, so that they link to it."""
    names = sorted(entry.name for entry in others)
    place = names.index(name)
    for other in names[max(place - 1, 0) : place] + names[place + 1 : place + 2]:
        files = _files(other, (out / kind / other for kind in KINDS))
        page = chapter_page(other, nbformat.read(out / f"{other}.ipynb", as_version=4), files, others)
        (staging / f"{other}.html").write_text(page, encoding="utf-8")
        (staging / f"{other}.html").replace(out / f"{other}.html")


def _publish(name: str, notebook: NotebookNode, staging: Path, out: Path, page: str) -> None:
    """Write an executed chapter's report, and replace its earlier files once all the new ones are complete."""
    provenance = make_shareable(notebook)
    if provenance is not None:
        write_csv(provenance, staging / name / "tables" / "provenance.csv")
    entry = Entry.of(name, notebook)
    listed = [other for other in _published(out) if other.name != name] + [entry] if entry.number else []
    is_new = not (out / page).exists()
    text = chapter_page(name, notebook, _files(name, (staging / name / kind for kind in KINDS)), listed)
    (staging / page).write_text(text, encoding="utf-8")
    nbformat.write(notebook, staging / f"{name}.ipynb")
    for kind in (*KINDS, CODE):
        folder = out / kind / name
        if folder.exists():
            folder.replace(staging / f"earlier-{kind}-{name}")
        if (staging / name / kind).exists():
            (out / kind).mkdir(exist_ok=True)
            (staging / name / kind).replace(folder)
    for file in (f"{name}.ipynb", page):
        (staging / file).replace(out / file)
    if listed and is_new:
        _link_neighbours(name, listed, staging, out)


def _chapter_folder(staging: Path, name: str) -> Path:
    for kind in KINDS:
        (staging / name / kind).mkdir(parents=True)
    return staging / name


def _run(chapter: Path, values: Mapping[str, Any], staging: Path, lock: Path | None) -> tuple[NotebookNode, float]:
    """Return the executed notebook, and the seconds that it took."""
    _say(f"{chapter.stem}: running")
    start = time.monotonic()
    notebook = execute(chapter, values, _chapter_folder(staging, chapter.stem), lock=lock)
    return notebook, time.monotonic() - start


def _at_a_time(chapters: Mapping[Path, Mapping[str, Any]]) -> int:
    """Much of a chapter, such as drawing, uses one core, so several run side by side unless a cluster trains."""
    if any(values.get("scheduler") for values in chapters.values()):
        return 1
    jobs = [values.get("jobs") or cpu_count() for values in chapters.values()]
    return min(len(chapters) or 1, _MOST_AT_A_TIME, *jobs)


def _executions(
    chapters: Mapping[Path, Mapping[str, Any]], staging: Path
) -> Generator[tuple[str, Callable[[], tuple[NotebookNode, float]]], None, None]:
    """Yield each chapter's name, and a function that returns what `_run` did, or raises its error."""
    count = _at_a_time(chapters)
    if count == 1:
        for chapter, values in chapters.items():
            yield chapter.stem, partial(_run, chapter, values, staging, None)
        return
    with ThreadPoolExecutor(count) as pool:
        lock = staging / "workers"
        names = {pool.submit(_run, path, values, staging, lock): path.stem for path, values in chapters.items()}
        try:
            for finished in as_completed(names):
                yield names[finished], finished.result
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            while not all(execution.done() for execution in names):  # a kernel may be about to start
                kill_kernels()
                time.sleep(0.1)


@lru_cache(maxsize=32)
def _entry(path: Path, written: int) -> Entry:
    """Read a published chapter once for each time that it was `written`."""
    return Entry.of(path.stem, nbformat.read(path, as_version=4))


def _published(out: Path) -> list[Entry]:
    entries = []
    for path in out.glob("[0-9][0-9]_*.ipynb"):
        try:
            if path.with_suffix(".html").exists():
                entries.append(_entry(path.resolve(), path.stat().st_mtime_ns))
        except (ValueError, nbformat.ValidationError):
            _say(f"{path} is not a readable notebook, and is left out of the index.")
    return entries


def _is_full(error: Exception) -> bool:
    """Whether a write failed for lack of room, here or in the chapter. The result store says so itself."""
    if isinstance(error, PapermillExecutionError):
        return error.ename == "OSError" and error.evalue.startswith(tuple(f"[Errno {code}]" for code in _FULL))
    return isinstance(error, OSError) and error.errno in _FULL


def _report_failure(name: str, error: Exception) -> str:
    """Print why a chapter failed. Returns only the kind of error for the index: a message may hold paths or data."""
    if not isinstance(error, PapermillExecutionError):
        _say(f"{name} failed: {type(error).__name__}: {error}")
        return type(error).__name__
    detail = error.evalue if error.ename == InputError.__name__ else "\n".join(error.traceback)
    _say(f"{name} failed in cell {error.exec_count}: " + re.sub(r"\x1b\[[\d;]*m", "", detail))
    return str(error.ename)


def _write_index(staging: Path, out: Path, failures: Mapping[str, str]) -> None:
    (staging / "index.html").write_text(index_page(_published(out), failures), encoding="utf-8")
    (staging / "index.html").replace(out / "index.html")


@contextmanager
def _staging(out: Path) -> Iterator[Path]:
    """A folder for unfinished work. A run holds a lock in its own, so one without is what a killed run has left."""
    for left in out.glob(".partial-*"):
        with suppress(Timeout, OSError):
            with FileLock(left / "lock", blocking=False):
                pass
            shutil.rmtree(left)
    folder = Path(tempfile.mkdtemp(prefix=".partial-", dir=out))
    try:
        with FileLock(folder / "lock"):
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def run_chapters(chapters: Mapping[Path, Mapping[str, Any]], out: Path) -> dict[str, str]:
    """Run each chapter with its values, and write the reports and the index into `out`.

    Returns the kind of error of each chapter that failed. A full disk ends the whole run.
    """
    make_folder(out)
    failures: dict[str, str] = {}
    with writing_to(out), _staging(out) as staging, closing(_executions(chapters, staging)) as executions:
        for number, (name, result) in enumerate(executions, 1):
            try:
                notebook, seconds = result()
                _publish(name, notebook, staging, out, f"{name}.html")
                (staging / VERSIONS).write_text(pinned_versions(), encoding="utf-8")
                (staging / VERSIONS).replace(out / VERSIONS)
                _say(f"{name}: done in {seconds:.0f} s, {number} of {len(chapters)}")
            except Exception as error:
                if _is_full(error):
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from None
                failures[name] = _report_failure(name, error)
            _write_index(staging, out, failures)
    return failures


def run_report(notebook: Path, out: Path, without: Collection[str] = ()) -> None:
    """Run a notebook on the files in `out`, and make it the index there. Cells with these tags are left out."""
    out = out.resolve()
    source = nbformat.read(notebook, as_version=4)
    source.cells = [cell for cell in source.cells if set(without).isdisjoint(cell.metadata.get("tags", ()))]
    with writing_to(out), _staging(out) as staging, tempfile.TemporaryDirectory(dir=staging) as folder:
        nbformat.write(source, Path(folder, notebook.name))
        executed = execute(Path(folder, notebook.name), {}, _chapter_folder(staging, notebook.stem), cwd=out)
        _publish(notebook.stem, executed, staging, out, "index.html")


def _read_executed(path: Path) -> NotebookNode:
    try:
        notebook = nbformat.reads(path.read_text("utf-8-sig"), as_version=4)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, AttributeError, nbformat.ValidationError):
        raise InputError(f"{path} is not a Jupyter notebook.") from None
    run = notebook.metadata.get("papermill", {})
    if not run.get("end_time"):
        raise InputError(f"Papermill has not run {path} to its end. Give the notebook that papermill wrote.")
    for cell in notebook.cells:
        for output in cell.get("outputs", ()):
            if output.output_type == "error" and (output.ename, output.evalue) != ("SystemExit", "0"):
                raise InputError(f"{path} failed with {output.ename} when papermill ran it, so it makes no report.")
    return notebook


def render(path: Path, out: Path) -> Path:
    """Make a shareable report of a notebook that plain papermill has run, and return its page."""
    notebook = _read_executed(path)
    name = path.stem
    if (out / f"{name}.ipynb").resolve() == path.resolve():
        raise InputError(f"The report's notebook would replace {path}. Give another folder as --out.")
    if name == "index":
        raise InputError(f"Rename {path}, since index.html lists the reports.")
    make_folder(out)
    with writing_to(out), _staging(out) as staging:
        _chapter_folder(staging, name)
        _publish(name, notebook, staging, out, f"{name}.html")
        if _published(out):
            _write_index(staging, out, {})
    return out / f"{name}.html"
