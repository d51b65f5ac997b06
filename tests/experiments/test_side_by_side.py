"""Chapters that run at the same time, and the workers that they share."""

import os

import nbformat
import pytest
from filelock import FileLock

from fbhelpers.experiments import workers
from fbhelpers.folders import SHARED_VARIABLE
from fbhelpers.report.runner import run_chapters


@pytest.fixture
def processes(tmp_path, monkeypatch):
    """Which process does each of four tasks, beside other chapters."""
    monkeypatch.setenv(SHARED_VARIABLE, str(tmp_path / "lock"))
    return lambda: dict(workers.Workers(2).run(lambda _: os.getpid(), dict.fromkeys(range(4))))


def test_only_long_work_starts_workers_and_only_in_one_chapter(processes, tmp_path, monkeypatch):
    assert set(processes().values()) == {os.getpid()}
    monkeypatch.setattr(workers, "_LONG_SECONDS", 0)
    with FileLock(tmp_path / "lock"):
        assert set(processes().values()) == {os.getpid()}
    assert {task: pid == os.getpid() for task, pid in processes().items()} == {0: True, 1: False, 2: False, 3: False}


@pytest.mark.slow
def test_two_chapters_run_at_the_same_time_and_one_that_fails_leaves_the_others(tmp_path):
    waiting = "import pathlib, time\npathlib.Path({!r}).touch()\nwhile not pathlib.Path({!r}).exists(): time.sleep(0.1)"
    one, other = str(tmp_path / "one"), str(tmp_path / "other")
    sources = {"10_one": waiting.format(one, other), "11_other": waiting.format(other, one), "12_fails": "1 / 0"}
    for name, source in sources.items():
        nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)]), tmp_path / f"{name}.ipynb")
    failures = run_chapters({tmp_path / f"{name}.ipynb": {"jobs": 2} for name in sources}, tmp_path / "out")
    assert failures == {"12_fails": "ZeroDivisionError"}
    assert 'href="11_other.html"' in (tmp_path / "out/10_one.html").read_text()
    assert 'href="10_one.html"' in (tmp_path / "out/11_other.html").read_text()
