"""Where the package finds and keeps its files."""

import os
from pathlib import Path

from platformdirs import user_cache_path

_PACKAGE = Path(__file__).parent


def _configured(variable: str, default: str) -> Path:
    chosen = os.environ.get(variable)
    return Path(chosen).expanduser() if chosen else user_cache_path("fbhelpers") / default


def data_folder() -> Path:
    return _configured("FBHELPERS_DATA", "data")


def store_folder() -> Path:
    return _configured("FBHELPERS_CACHE", "results")


def workbook_folder() -> Path:
    """The folder that holds notebooks/ and parameters/: inside an installed wheel, or else the checkout."""
    packaged = _PACKAGE / "workbook"
    return packaged if packaged.is_dir() else _PACKAGE.parent
