"""Paths as they are typed or pasted into a box."""

from pathlib import Path

from fbhelpers.folders import enter_workbook


def unquoted(text: str) -> str:
    text = text.strip()
    return text[1:-1].strip() if len(text) > 1 and text[0] + text[-1] in ('""', "''", "“”", "‘’") else text


def in_workbook(path: str) -> Path:
    """A relative path starts at the workbook's folder, though Jupyter runs a notebook in the notebook's own."""
    enter_workbook()
    return Path(path).expanduser().resolve()
