"""What a co-author needs to repeat a report: the user's own modules, and the version of every package."""

import os
import shutil
import sys
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

import fbhelpers
from fbhelpers.usercode.importing import loaded_files

CODE = "code"


def _own_files() -> dict[Path, Path]:
    """Find the files that import paths have named, and the modules that were imported from the same folders.

    Return each with its path within its folder. The workbook's folder and its notebooks/ count as such folders.
    """
    folders = set(map(str, [Path.cwd(), Path.cwd() / "notebooks", *(file.parent for file in loaded_files)]))
    found = {file: Path(file.name) for file in loaded_files}
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if hasattr(module, "__dict__") else None
        if isinstance(file, str) and file.endswith(".py") and name.partition(".")[0] != fbhelpers.__name__:
            depth = name.count(".") + file.endswith("__init__.py")
            root = file.rsplit(os.sep, depth + 1)[0]
            if root in folders:
                found[Path(file)] = Path(file).relative_to(root)
    return found


def copy_own_code(folder: Path) -> None:
    """Copy the user's modules that this process has loaded so far. An earlier copy is of what ran, and stays."""
    for file, place in _own_files().items():
        if file.is_file() and not (folder / place).exists():
            (folder / place).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, folder / place)


@cache
def pinned_versions() -> str:
    """List this environment's packages as pip's constraints. A build's label, such as torch's +cpu, is left out."""
    versions = {package.name.lower(): package.version.partition("+")[0] for package in distributions() if package.name}
    python = ".".join(map(str, sys.version_info[:3]))
    lines = [f"{name}=={version}\n" for name, version in sorted(versions.items())]
    return "".join(
        [f"# These reports were made with Python {python}. Install with pip's option -c and this file.\n", *lines]
    )
