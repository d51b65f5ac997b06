"""Where the package finds and keeps its files."""

import os
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from platformdirs import user_cache_path, user_data_path

from fbhelpers.errors import InputError

OUT_VARIABLE = "FBHELPERS_CHAPTER_OUT"  # set by `fbhelpers run` to a folder that holds this chapter's KINDS
SHARED_VARIABLE = "FBHELPERS_WORKERS_LOCK"  # and to a lock file, if other chapters run at the same time
KINDS = ("tables", "figures")
PRIVATE_FOLDER = 0o700
PRIVATE_FILE = 0o600
_PROBE_BYTES = 1 << 16
_PACKAGE = Path(__file__).parent


def _configured(variable: str, default: str) -> Path:
    chosen = os.environ.get(variable)
    return Path(chosen).expanduser() if chosen else user_cache_path("fbhelpers") / default


def data_folder() -> Path:
    return _configured("FBHELPERS_DATA", "data")


def store_folder() -> Path:
    return _configured("FBHELPERS_CACHE", "results")


def home_folder() -> Path:
    """Where a site or a coordinator keeps its keys and its ledger. Unlike a cache, it must never be cleared."""
    return Path(os.environ.get("FBHELPERS_HOME") or user_data_path("fbhelpers")).expanduser()


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror or error}. What was there is kept. Make room, or choose "
            "another folder."
        ) from None


def make_folder(out: Path) -> None:
    """Make a folder for results, and fail now if it cannot be written to."""
    with writing_to(out):
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=out) as probe:
            probe.write(bytes(_PROBE_BYTES))


def has_other_uses(folder: Path) -> bool:
    """Whether an existing folder is plainly not this package's alone, so that its permissions must not be changed.

    That holds for another user's folder, for a common one such as /tmp, and for the working, home and temporary
    folders and every folder above them.
    """
    status = folder.stat()
    if status.st_mode & stat.S_ISVTX:
        return True
    if os.name == "posix" and status.st_uid != os.geteuid():
        return True
    for find_place in (Path.cwd, Path.home, tempfile.gettempdir):
        with suppress(OSError, RuntimeError):  # a process may lack any of the three
            if Path(find_place()).resolve().is_relative_to(folder.resolve()):
                return True
    return False


def make_private_folder(path: Path) -> None:
    """Make a folder that only its owner can enter, or close an existing one to everyone else.

    A folder that `has_other_uses` keeps its permissions, so the files written into it must be private themselves.
    Missing parents are made with the usual permissions.
    """
    with writing_to(path):
        path.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
        if not has_other_uses(path):
            path.chmod(PRIVATE_FOLDER)
    make_folder(path)


def create_private_file(path: Path) -> BinaryIO:
    """Open a new file for writing. Only its owner can read it, from the moment that it exists."""
    file = open(path, "xb", opener=lambda name, flags: os.open(name, flags, PRIVATE_FILE))  # noqa: SIM115
    with suppress(OSError):  # some file systems have no permissions
        path.chmod(PRIVATE_FILE)  # gives back what an unusual umask took from the owner
    return file


def workbook_folder() -> Path:
    """The folder that holds notebooks/ and parameters/: inside an installed wheel, or else the checkout."""
    packaged = _PACKAGE / "workbook"
    return packaged if packaged.is_dir() else _PACKAGE.parent


def _is_workbook(folder: Path) -> bool:
    return (folder / "parameters").is_dir() and (folder / "notebooks").is_dir()


def enter_workbook() -> None:
    """Make paths start at the workbook's folder, and let modules be imported from there and from its notebooks/.

    Jupyter starts a kernel in the notebook's own folder.
    """
    if Path.cwd().name == "notebooks" and _is_workbook(Path.cwd().parent):
        os.chdir("..")
    if _is_workbook(Path.cwd()):
        folders = str(Path.cwd()), str(Path.cwd() / "notebooks")
        sys.path += [folder for folder in folders if folder not in sys.path]


def write_whole(path: Path, text: str, private: bool = False) -> None:
    """Write a file so that a failure, even of the power, leaves what was there before.

    A private file can be read by its owner alone, even if it replaces one that others could read.
    """
    partial = path.with_name(f".{path.name[:56]}.{os.getpid()}.partial")
    try:
        partial.unlink(missing_ok=True)  # left by a killed process that had the same ID
        with create_private_file(partial) if private else partial.open("xb") as file:
            file.write(text.encode())
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
