"""Files of the released commits, from git history."""

import io
import re
import subprocess
import zipfile
from pathlib import Path

import pytest

FIRST_RELEASE = "5c8d2e9"
LATEST_RELEASE = "4478b6d"
ROOT = Path(__file__).parent.parent

# What CHANGELOG.md tells the release's users to change, as {(release, file): (pattern, replacement)}.
UPGRADE_STEPS = {
    (FIRST_RELEASE, "docs/remedies.md"): (
        r'predictor\.save\("model\.json"\)',
        'predictor.save("model.json", outside_epsilon=True)',
    ),
}


def checked_out(folder, *paths, release=FIRST_RELEASE):
    """These paths as they were released, in the folder, with the upgrade steps applied."""
    command = ["git", "archive", "--format=zip", release, *paths]
    try:
        archive = subprocess.check_output(command, cwd=ROOT, stderr=subprocess.DEVNULL)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"needs git, and a clone whose history has {release}")
    with zipfile.ZipFile(io.BytesIO(archive)) as files:
        files.extractall(folder)
    for (upgraded_from, name), (pattern, replacement) in UPGRADE_STEPS.items():
        if upgraded_from == release and (folder / name).exists():
            upgraded, changes = re.subn(pattern, replacement, (folder / name).read_text())
            assert changes == 1, name
            (folder / name).write_text(upgraded)
    return folder
