import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fbhelpers as fb


def loaded_after(code):
    probe = f"import sys; {code}; print(*sys.modules)"
    return set(subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True, check=True).stdout.split())


def test_import_loads_nothing_heavy():
    assert not loaded_after("import fbhelpers, fbhelpers.cli") & {"torch", "numba", "seaborn", "pandas"}


def test_the_fused_engine_needs_no_torch():
    assert "torch" not in loaded_after(
        "import fbhelpers as fb; fb.train(fb.federate(fb.load('adult')), rounds=1).predictions"
    )


@pytest.mark.parametrize("name", [name for name in fb.__all__ if name != "__version__"])
def test_every_public_name_is_documented(name):
    assert getattr(fb, name).__name__ == name
    assert getattr(fb, name).__doc__


def test_input_error_is_a_value_error():
    assert issubclass(fb.InputError, ValueError)


def test_compiled_code_is_cached_when_the_package_s_folder_takes_none(tmp_path):
    """A file in the place of __pycache__ blocks the folder even for root."""
    shutil.copytree(Path(fb.__file__).parent, tmp_path / "fbhelpers", ignore=shutil.ignore_patterns("__pycache__"))
    for folder in (tmp_path / "fbhelpers").glob("training/**/"):
        (folder / "__pycache__").touch()
    probe = """
import numpy as np
from fbhelpers.training.noise import random_bits
random_bits(np.ones(4, np.uint64), np.ones(4, np.uint64))
print(len(random_bits.stats.cache_hits))
"""

    def hits(home):
        environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
        environment |= {"HOME": str(home), "XDG_CACHE_HOME": str(home / "cache")}
        return int(subprocess.check_output([sys.executable, "-c", probe], cwd=tmp_path, env=environment))

    assert [hits(tmp_path / "home"), hits(tmp_path / "home")] == [0, 1]
    assert hits(tmp_path / "fbhelpers/__init__.py") == 0  # with nowhere to cache, it still runs
