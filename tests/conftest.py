import gc
import os
import pkgutil
from importlib import import_module

import matplotlib
import pytest
from hypothesis import settings
from samples import DATA

import fbhelpers as fb
from fbhelpers.data.rare_labels import forget_rare_labels

matplotlib.use("agg")
settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

# A module that is first imported while a test has patched a name would keep the patched value for later tests.
for module in pkgutil.walk_packages(fb.__path__, "fbhelpers."):
    if module.name != "fbhelpers.__main__":
        import_module(module.name)
gc.freeze()  # the garbage collector need not search all those modules in every test
gc.set_threshold(50_000)  # as the command does


@pytest.fixture(autouse=True)
def store_folder(tmp_path, monkeypatch):
    """No test reads or writes the user's own store."""
    monkeypatch.setenv("FBHELPERS_CACHE", str(tmp_path / "store"))
    return tmp_path / "store"


@pytest.fixture(autouse=True)
def home_folder(tmp_path, monkeypatch):
    """No test reads or writes the user's own keys and ledgers."""
    monkeypatch.setenv("FBHELPERS_HOME", str(tmp_path / "user-home"))
    return tmp_path / "user-home"


@pytest.fixture(autouse=True)
def data_folder(monkeypatch):
    monkeypatch.setenv("FBHELPERS_DATA", str(DATA))


@pytest.fixture(autouse=True)
def rare_labels():
    """A label that is rare in one test's table gets no alias in the next test's report."""
    yield
    forget_rare_labels()


@pytest.fixture
def open_umask():
    """Whatever is created without care can then be read by everyone."""
    before = os.umask(0)
    yield
    os.umask(before)


@pytest.fixture(scope="session")
def adult():
    return fb.load("adult")


@pytest.fixture(scope="session")
def examples_run():
    return set()


@pytest.fixture
def run_example(examples_run, capsys, tmp_path, monkeypatch):
    """Runs a page's code, which must print something. The same code on a released page and today's runs once."""

    def run(code):
        if code not in examples_run:
            monkeypatch.chdir(tmp_path)
            monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # starting workers would take longer than the work
            exec(code, {})
            assert capsys.readouterr().out
            examples_run.add(code)

    return run
