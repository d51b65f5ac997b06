import ast
import inspect
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import fbhelpers as fb
from fbhelpers.experiments.grid import RunSpec


def loaded_after(code):
    probe = f"import sys; {code}; print(*sys.modules)"
    return set(subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True, check=True).stdout.split())


def test_import_loads_nothing_heavy():
    assert not loaded_after("import fbhelpers, fbhelpers.cli") & {"torch", "numba", "seaborn", "pandas"}


@pytest.mark.slow
def test_the_fused_engine_needs_no_torch():
    assert "torch" not in loaded_after(
        "import fbhelpers as fb; fb.train(fb.federate(fb.load('adult')), rounds=1).predictions"
    )


def written_docstring(thing):
    """From the source, since a dataclass or a named tuple makes one up."""
    tree = ast.parse(textwrap.dedent(inspect.getsource(thing)))
    return ast.get_docstring(tree if inspect.ismodule(thing) else tree.body[0])


def test_a_made_up_docstring_does_not_count():
    assert RunSpec.__doc__
    assert written_docstring(RunSpec) is None


def test_every_public_name_has_a_written_docstring():
    public = [getattr(fb, name) for name in fb.__all__ if name != "__version__"]
    for owner in (fb.plots, fb.Chapter):
        members = (one for name, one in vars(owner).items() if name[0] != "_" and inspect.isfunction(one))
        public += [one for one in members if one.__module__ in (fb.plots.__name__, fb.Chapter.__module__)]
    assert len(public) > len(fb.__all__) + 15
    assert [one for one in public if not written_docstring(one)] == []


@pytest.mark.slow
def test_compiled_code_follows_the_files_that_it_calls_into(tmp_path):
    shutil.copytree(Path(fb.__file__).parent, tmp_path / "fbhelpers", ignore=shutil.ignore_patterns("__pycache__"))
    folder = tmp_path / "fbhelpers/training/fused"
    start = "from fbhelpers.training.compiling import kernel\n"
    (folder / "outer.py").write_text(f"{start}from .inner import inner\n@kernel\ndef outer(): return inner()")

    def answer(number):
        (folder / "inner.py").write_text(f"{start}@kernel\ndef inner(): return {number}")
        probe = "from fbhelpers.training.fused.outer import outer; print(outer())"
        return int(subprocess.check_output([sys.executable, "-c", probe], cwd=tmp_path))

    assert [answer(1), answer(22)] == [1, 22]


@pytest.mark.slow
def test_compiled_code_is_cached_when_the_package_s_folder_takes_none(tmp_path):
    """A file in the place of __pycache__ blocks the folder even for root."""
    shutil.copytree(Path(fb.__file__).parent, tmp_path / "fbhelpers", ignore=shutil.ignore_patterns("__pycache__"))
    for folder in (tmp_path / "fbhelpers").glob("training/**/"):
        (folder / "__pycache__").touch()
    probe = """
import numpy as np
from fbhelpers.training.bits import random_bits
random_bits(np.ones(4, np.uint64), np.ones(4, np.uint64))
print(len(random_bits.stats.cache_hits))
"""

    def hits(home):
        environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
        environment |= {"HOME": str(home), "XDG_CACHE_HOME": str(home / "cache")}
        return int(subprocess.check_output([sys.executable, "-c", probe], cwd=tmp_path, env=environment))

    assert [hits(tmp_path / "home"), hits(tmp_path / "home")] == [0, 1]
    assert hits(tmp_path / "fbhelpers/__init__.py") == 0  # with nowhere to cache, it still runs


def test_every_public_name_leads_to_the_thing_of_that_name():
    names = [name for name in fb.__all__ if name != "__version__"]
    assert [getattr(fb, name).__name__.rpartition(".")[2] for name in names] == names


def test_input_error_is_a_value_error():
    assert issubclass(fb.InputError, ValueError)
