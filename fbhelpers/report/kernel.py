"""What a `Chapter` asks of the Jupyter kernel that it runs in."""

import io
import sys
import warnings
from collections.abc import Callable
from typing import Any, TextIO

from IPython import get_ipython
from matplotlib.figure import Figure

from fbhelpers.errors import DataWarning
from fbhelpers.experiments.progress import interactive
from fbhelpers.report.lettering import mask_rare_labels

_usual_format = warnings.formatwarning
_cell_listeners: list[Callable[[str], None]] = []


def _announce_cell(info: Any) -> None:
    if info.cell_id:
        for listener in _cell_listeners:
            listener(info.cell_id)


def _terminal() -> TextIO | None:
    """Return the process's own standard error, which the kernel does not copy into the notebook."""
    try:
        descriptor = sys.stderr.fileno()
    except io.UnsupportedOperation:  # the kernel has left the descriptor alone
        return sys.__stderr__
    return open(descriptor, "w", buffering=1, errors="backslashreplace", closefd=False)


def _plainly(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> str:
    """Word a warning about the data as a sentence, without the file and the line that raised it."""
    if issubclass(category, DataWarning):
        return f"Take care: {message}\n"
    return _usual_format(message, category, *place, **more)


def attach(on_cell: Callable[[str], None]) -> None:
    """Call `on_cell` with each cell's ID before it runs. In a batch run, keep previews and text out of the notebook."""
    shell = get_ipython()
    if not hasattr(shell, "kernel"):
        return
    _cell_listeners[:] = [on_cell]
    shell.events.register("pre_run_cell", _announce_cell)
    warnings.formatwarning = _plainly
    if not interactive():
        format_as = shell.display_formatter.format

        def only_figures(value: object, **_: Any) -> Any:
            if isinstance(value, Figure):
                mask_rare_labels(value)
            return format_as(value, include=["image/png"])

        shell.display_formatter.format = only_figures
        sys.stdout = sys.stderr = _terminal()
