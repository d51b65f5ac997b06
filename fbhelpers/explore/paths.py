"""Paths as they are typed or pasted into a box."""

from pathlib import Path

from fbhelpers.folders import enter_workbook

_QUOTES = ('""', "''", "“”", "‘’")


def unquoted(text: str) -> str:
    """Remove the spaces and the quotation marks that come with a copied path."""
    text = text.strip()
    if len(text) > 1 and text[0] + text[-1] in _QUOTES:
        return text[1:-1].strip()
    return text


def in_workbook(path: str) -> Path:
    """Resolve a path from the workbook's folder, though Jupyter starts a kernel in the notebook's own folder."""
    enter_workbook()
    return Path(path).expanduser().resolve()
