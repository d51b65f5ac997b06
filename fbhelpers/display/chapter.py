"""`Chapter`: how a notebook shows its findings, figures and tables, so that they also make a report."""

import base64
import io
import os
import re
from collections.abc import Sequence
from html import escape
from importlib.metadata import version
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from IPython.display import DisplayHandle, display
from matplotlib.figure import Figure

from fbhelpers.data.table import Table
from fbhelpers.display import tables
from fbhelpers.display.style import use_style
from fbhelpers.experiments.parameters import Parameters
from fbhelpers.training.outcome import ALGORITHM_VERSION

TABLES_VARIABLE = "FBHELPERS_TABLES"  # set by `fbhelpers run` to the folder for this chapter's CSV files
_DPI = 130
_LIBRARIES = ("fbhelpers", "numpy", "pandas", "numba", "dp-accounting", "torch", "opacus")


def _html(body: str, kind: str) -> dict[str, str]:
    # The two "ignore" classes keep JupyterLab from reading a label such as $a$ as maths.
    return {"text/html": f'<div class="{kind} tex2jax_ignore mathjax_ignore">{body}</div>'}


def _sentence(title: str, text: str) -> str:
    return f"<strong>{escape(title)}.</strong> " + re.sub(
        r"ε [=≥] [\d.]+", r'<span class="together">\g<0></span>', escape(text)
    )


class Chapter:
    """Make one at the top of a notebook. Text given to it is shown as text, never as HTML or maths."""

    def __init__(self) -> None:
        use_style()
        self._findings: dict[str, str] = {}
        self._answer: DisplayHandle | None = None

    def answer(self) -> None:
        """Show the findings here. The list fills in as later cells make them."""
        self._answer = DisplayHandle()
        self._answer.display(_html("<p>The findings appear here as the cells below run.</p>", "answer"), raw=True)

    def finding(self, title: str, text: str, here: bool = True) -> None:
        """State a result in the answer at the top, in the index of the reports, and here."""
        self._findings[title] = text
        if here:
            display(_html(f"<p>{_sentence(title, text)}</p>", "finding"), raw=True)
        if self._answer is not None:
            items = "".join(f"<li>{_sentence(*finding)}</li>" for finding in self._findings.items())
            metadata = {"findings": list(self._findings.items())}
            self._answer.update(_html(f"<ul>{items}</ul>", "answer"), raw=True, metadata=metadata)

    def say(self, text: str) -> None:
        if text:
            display(_html(f"<p>{escape(text)}</p>", "prose"), raw=True)

    def notes(self, lines: Sequence[str], warning: bool = False) -> None:
        if lines:
            items = "".join(f"<li>{escape(line)}</li>" for line in lines)
            display(_html(f"<ul>{items}</ul>", "take-care" if warning else "prose"), raw=True)

    def figure(self, figure: Figure, caption: str) -> None:
        """Show a figure and close it. The caption is also its alt text."""
        image = io.BytesIO()
        figure.savefig(image, format="png", dpi=_DPI, metadata={"Software": None})
        plt.close(figure)
        metadata = {"image/png": {"alt": caption, "width": round(figure.get_figwidth() * 96)}}
        display({"image/png": base64.b64encode(image.getvalue()).decode()}, raw=True, metadata=metadata)
        display(_html(f"<p>{escape(caption)}</p>", "caption"), raw=True)

    def table(self, name: str, frame: pd.DataFrame, caption: str, shown: pd.DataFrame | None = None) -> None:
        """Show a table, or the more readable `shown` in its place, and export it."""
        self.export(name, frame)
        grid = tables.to_html(frame if shown is None else shown)
        display(_html(f'<p class="caption">{escape(caption)}</p><div class="scroll">{grid}</div>', "table"), raw=True)

    def export(self, name: str, frame: pd.DataFrame) -> None:
        """Under `fbhelpers run`, write tables/<chapter>/<name>.csv."""
        if folder := os.environ.get(TABLES_VARIABLE):
            tables.write_csv(frame, Path(folder) / f"{name}.csv")

    def provenance(self, parameters: Parameters, table: Table) -> None:
        chosen = parameters.model_dump(exclude_none=True, exclude={"dataset", "jobs"})
        facts = {
            "data": f"{table.name}, {len(table):,} rows" + (f". {table.credit}" if table.credit else ""),
            "data fingerprint": f"sha256 {table.fingerprint[:16]}",
            "parameters": "; ".join(f"{name} = {value}" for name, value in chosen.items()),
            "versions": ", ".join(f"{name} {version(name)}" for name in _LIBRARIES),
            "algorithm version": f"v{ALGORITHM_VERSION}",
        }
        self.table(
            "provenance", pd.Series(facts, name="value").rename_axis("item").to_frame(), "What made this report."
        )
