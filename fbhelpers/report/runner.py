"""`fbhelpers run`: run each chapter, and publish those that finish."""

import errno
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import chdir, closing, contextmanager, suppress
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

import nbformat
from filelock import FileLock, Timeout
from nbformat import NotebookNode
from papermill import PapermillExecutionError

from fbhelpers.errors import InputError
from fbhelpers.folders import KINDS, make_folder, writing_to
from fbhelpers.report.execution import execute, make_shareable
from fbhelpers.report.html import Entry, chapter_page, index_page
from fbhelpers.report.kernels import Kernels
from fbhelpers.report.schedule import Needs, Schedule

_FULL = (errno.ENOSPC, errno.EDQUOT)


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def _record_about(name: str, notebook: NotebookNode) -> None:
    """The data that the chapter itself used, and the day."""
    facts = [Entry.of(name, notebook).study.get("data"), f"run on {date.today():%Y-%m-%d}"]
    notebook.metadata.setdefault("fbhelpers", {}).update(format=1, about=" · ".join(filter(None, facts)))


def _publish(chapter: Path, values: Mapping[str, Any], staging: Path, out: Path, page: str, **kernel: Any) -> None:
    """Run the chapter, and replace its earlier files once all the new ones are complete. `kernel` is for `execute`."""
    name = chapter.stem
    for kind in KINDS:
        (staging / name / kind).mkdir(parents=True)
    notebook = make_shareable(execute(chapter, values, staging / name, **kernel), values)
    _record_about(name, notebook)
    (staging / page).write_text(chapter_page(name, notebook), encoding="utf-8")
    nbformat.write(notebook, staging / f"{name}.ipynb")
    for kind in KINDS:
        (out / kind).mkdir(exist_ok=True)
        if (folder := out / kind / name).exists():
            folder.replace(staging / f"earlier-{kind}-{name}")
        (staging / name / kind).replace(folder)
    for file in (f"{name}.ipynb", page):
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


def _report_end(name: str, ended: Future[None], seconds: float, staging: Path) -> dict[str, str]:
    """Returns the kind of error by the chapter's name, if it failed. A full disk ends the whole run."""
    try:
        ended.result()
    except Exception as error:
        if _is_full(error):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from None
        shutil.rmtree(staging / name, ignore_errors=True)
        return {name: _report_failure(name, error)}
    _say(f"{name}: done in {seconds:.0f} s")
    return {}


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


def run_chapters(
    chapters: Mapping[Path, Mapping[str, Any]], out: Path, needs: Mapping[Path, Needs] | None = None
) -> dict[str, str]:
    """Run each chapter with its values, and write the reports and the index into `out`.

    Returns the kind of error of each chapter that failed.
    """
    make_folder(out)
    failures: dict[str, str] = {}
    schedule = Schedule({chapter: (needs or {}).get(chapter, Needs()) for chapter in chapters})
    kernels = Kernels()
    running: dict[Future[None], Path] = {}
    if outlook := schedule.outlook():
        _say(outlook)
    with writing_to(out), _staging(out) as staging, ThreadPoolExecutor() as threads, closing(kernels):
        while (starting := schedule.start()) or running:
            kernels.busy.value = len(running) + len(starting)
            for chapter in starting:
                _say(f"{chapter.stem}: running; {schedule.position(chapter)}")
                publish = partial(_publish, chapter, chapters[chapter], staging, out, f"{chapter.stem}.html")
                running[threads.submit(publish, kernels=kernels, tables=schedule.needs[chapter].tables)] = chapter
            for ended in wait(running, return_when=FIRST_COMPLETED).done:
                chapter = running.pop(ended)
                failures |= _report_end(chapter.stem, ended, schedule.finish(chapter), staging)
            (staging / "index.html").write_text(index_page(_published(out), failures), encoding="utf-8")
            (staging / "index.html").replace(out / "index.html")
    return failures


def run_report(notebook: Path, out: Path) -> None:
    """Run a notebook in `out`, whose files it reads, and make it the index there."""
    out = out.resolve()
    with writing_to(out), _staging(out) as staging, chdir(out):
        _publish(notebook, {}, staging, out, "index.html")
