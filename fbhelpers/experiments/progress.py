"""Progress: a bar for someone who is watching, plain lines for a log."""

import os
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from fbhelpers.folders import OUT_VARIABLE, SHARED_VARIABLE

T = TypeVar("T")
_SECONDS_BETWEEN_LINES = 15
_TOO_FEW_TO_ESTIMATE = 4  # results arrive in pairs, so this many say little about the pace


def interactive() -> bool:
    """Return whether someone is watching, as at a terminal or in JupyterLab, but not under papermill or in a pipe."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if shell is not None and hasattr(shell, "kernel"):
        return bool(shell.get_parent().get("content", {}).get("allow_stdin"))
    return sys.stderr.isatty()


def roughly(seconds: float) -> str:
    if seconds < 55:
        return f"about {max(round(seconds / 10) * 10, 5)} s"
    if seconds < 5400:
        return f"about {seconds / 60:.0f} min"
    return f"about {seconds / 3600:.1f} h"


def with_progress(items: Iterable[T], total: int, noun: str) -> Iterator[T]:
    if interactive():
        from tqdm.auto import tqdm

        yield from tqdm(items, total=total, desc=noun, leave=False)
        return
    chapter = os.environ.get(OUT_VARIABLE) if SHARED_VARIABLE in os.environ else None
    prefix = f"{Path(chapter).name}: " if chapter else ""
    start = last_line = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        now = time.monotonic()
        if done == 1:
            first_done = now  # the pace is measured from here, since the first item waited for the workers to start
        if done == total or now - last_line >= _SECONDS_BETWEEN_LINES:
            line = f"{prefix}{done} of {total} {noun} in {now - start:.0f} s"
            if _TOO_FEW_TO_ESTIMATE < done < total:
                seconds_each = (now - first_done) / (done - 1)
                line += f", {roughly(seconds_each * (total - done))} to go"
            print(line, file=sys.stderr, flush=True)
            last_line = now
