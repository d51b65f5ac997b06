"""Files of the released commits, from git history."""

import io
import subprocess
import zipfile
from pathlib import Path

import pytest

RELEASE = "5c8d2e9"
ROOT = Path(__file__).parent.parent


def checked_out(folder, *paths):
    """These paths as they were released, in the folder."""
    command = ["git", "archive", "--format=zip", RELEASE, *paths]
    try:
        archive = subprocess.check_output(command, cwd=ROOT, stderr=subprocess.DEVNULL)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"needs git, and a clone whose history has {RELEASE}")
    with zipfile.ZipFile(io.BytesIO(archive)) as files:
        files.extractall(folder)
    return folder
