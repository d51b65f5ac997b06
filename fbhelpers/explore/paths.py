"""Paths as they are typed or pasted into a box."""

from pathlib import Path

from fbhelpers.errors import InputError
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


def new_yaml_file(text: str, example: str) -> Path:
    """Return the path of a YAML file to be written, and refuse one that exists."""
    name = unquoted(text)
    if not name:
        raise InputError(f"Give the file a name, such as {example}.")
    path = in_workbook(name if name.endswith((".yaml", ".yml")) else f"{name}.yaml")
    if path.exists():
        raise InputError(f"{path} exists already, and is left as it is. Give another name.")
    if not path.parent.is_dir():
        raise InputError(f"There is no folder {path.parent}.")
    return path
