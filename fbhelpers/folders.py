"""Where the package finds and keeps its files."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from fbhelpers.errors import InputError

_PACKAGE = Path(__file__).parent


def _configured(variable: str, default: str) -> Path:
    chosen = os.environ.get(variable)
    return Path(chosen).expanduser() if chosen else user_cache_path("fbhelpers") / default


def data_folder() -> Path:
    return _configured("FBHELPERS_DATA", "data")


def store_folder() -> Path:
    return _configured("FBHELPERS_CACHE", "results")


def make_folder(out: Path) -> None:
    """Make a folder for results, and fail now if it cannot be written to."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
    except OSError as error:
        raise InputError(f"Cannot write to {out}: {error.strerror}. Choose another folder.") from None


def workbook_folder() -> Path:
    """The folder that holds notebooks/ and parameters/: inside an installed wheel, or else the checkout."""
    packaged = _PACKAGE / "workbook"
    return packaged if packaged.is_dir() else _PACKAGE.parent


def write_whole(path: Path, text: str) -> None:
    """Write a file so that a failure leaves what was there before."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.write_text(text, encoding="utf-8")
        partial.replace(path)
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
