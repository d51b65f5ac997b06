"""The summary that a notebook shows of a table, a federation or a run."""

from collections.abc import Mapping, Sequence
from html import escape

import pandas as pd


def card(title: str, notes: Sequence[str], tables: Mapping[str, pd.DataFrame]) -> str:
    """HTML in which everything given is text. The first table is open, and the others are folded."""
    parts = [f"<p><strong>{escape(title)}</strong></p>", *(f"<p>{escape(note)}</p>" for note in notes)]
    for at, (name, frame) in enumerate(tables.items()):
        grid = frame.to_html(max_rows=24, max_cols=16, float_format="{:.3f}".format, na_rep="–", border=0)
        parts.append(f"<details{'' if at else ' open'}><summary>{escape(name)}</summary>{grid}</details>")
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
