"""Progress: a bar for someone who is watching, plain lines for a log."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")
_SECONDS_BETWEEN_LINES = 15
_FEWEST = 4  # results, which come in pairs, to tell a pace from


def interactive() -> bool:
    """True at a terminal or in a notebook that someone is running; False under papermill and in a pipe."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if shell is not None and hasattr(shell, "kernel"):
        return bool(shell.get_parent().get("content", {}).get("allow_stdin"))
    return sys.stderr.isatty()


def roughly(seconds: float) -> str:
    if seconds < 55:
        return f"about {max(round(seconds / 10) * 10, 5)} s"
    return f"about {seconds / 60:.0f} min" if seconds < 5400 else f"about {seconds / 3600:.1f} h"


def with_progress(items: Iterable[T], total: int, noun: str) -> Iterator[T]:
    if interactive():
        from tqdm.auto import tqdm

        yield from tqdm(items, total=total, desc=noun, leave=False)
        return
    start = last_line = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        now = time.monotonic()
        if done == 1:
            first = now  # it also waited for the workers to start
        if done == total or now - last_line >= _SECONDS_BETWEEN_LINES:
            left = f", {roughly((now - first) / (done - 1) * (total - done))} to go" if _FEWEST < done < total else ""
            print(f"{done} of {total} {noun} in {now - start:.0f} s{left}", file=sys.stderr, flush=True)
            last_line = now
