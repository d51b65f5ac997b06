"""Whatever goes wrong, finished work is kept."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
from filelock import FileLock
from processes import TESTS, alive, entries, started, until
from samples import make_table, make_visits
from typer.testing import CliRunner

import fbhelpers as fb
from fbhelpers.cli import app
from fbhelpers.experiments.progress import roughly
from fbhelpers.experiments.store import Store
from fbhelpers.report.runner import run_chapters
from fbhelpers.training.outcome import Outcome
from notebooks import run_here

GRID = {"scenarios": ["iid", "normal"], "epsilons": [None], "seeds": list(range(8)), "rounds": 150, "batch_size": 8}
SWEEP = f"""
import sys; sys.path.insert(0, {str(TESTS)!r})
import fbhelpers as fb, samples
fb.sweep(samples.make_table(), jobs=int(sys.argv[2]), **{GRID}).to_parquet(sys.argv[1])
"""
QUICK = {"scenarios": "iid", "epsilons": [None], "rounds": 1, "jobs": 1}


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FBHELPERS_CACHE", str(tmp_path_factory.mktemp("undisturbed")))
        return fb.sweep(make_table(), jobs=1, **GRID)


@pytest.mark.parametrize("how", ["kill -9", "Ctrl-C", "a worker is killed"])
@pytest.mark.slow
@pytest.mark.xdist_group("interruptions")
def test_an_interrupted_sweep_leaves_no_workers_and_resumes(how, undisturbed, store_folder, tmp_path, capsys):
    with started(sys.executable, "-c", SWEEP, tmp_path / "never", 2, stderr=subprocess.PIPE) as sweep:
        until(lambda: len(entries(store_folder)) >= 2)
        children = sweep.children(recursive=True)
        workers = [one for one in children if "popen_loky" in " ".join(one.cmdline())]
        assert len(workers) == 2
        if how == "Ctrl-C":
            os.killpg(sweep.pid, signal.SIGINT)
        else:
            (sweep if how == "kill -9" else workers[0]).kill()
        until(lambda: not any(map(alive, [sweep, *children])))
        assert ("What has finished is stored" in sweep.stderr.read()) == (how == "a worker is killed")
    kept = entries(store_folder)
    assert 2 <= len(kept) < 16
    assert fb.sweep(make_table(), jobs=1, **GRID).equals(undisturbed)
    assert f"{16 - len(kept)} of {16 - len(kept)} runs" in capsys.readouterr().err
    assert kept.items() <= entries(store_folder).items()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.slow
def test_stopping_the_command_ends_its_kernel_and_workers_and_starts_no_more(number, store_folder, tmp_path):
    command = [sys.executable, "-m", "fbhelpers", "run", "2", "4", "6", "--jobs", 2, "-p", "scenarios", "iid"]
    command += ["-p", "sample", 3000, "-p", "epsilons", "none", "-p", "seeds", ",".join(map(str, range(55)))]
    with started(*command, cwd=tmp_path, stderr=subprocess.PIPE) as run:
        until(lambda: entries(store_folder))
        children = run.children(recursive=True)
        os.killpg(run.pid, number)
        until(lambda: not any(map(alive, [run, *children])))
        said = run.stderr.read()
        assert len(entries(store_folder)) < 55
        assert "done" not in said
        assert "06_fusion" not in said
        if number != signal.SIGKILL:
            assert run.wait() == 130
            assert "Traceback" not in said
            assert "What has finished is stored" in said
            assert not list((tmp_path / "reports").iterdir())


SLOW_TO_END = """
import asyncio, pathlib, sys, nbformat
from fbhelpers.report.execution import OwnKernel, execute
async def slowly(kernel, usual=OwnKernel.cleanup_resources):
    await asyncio.sleep(1.5)  # nbclient looks once a second whether the kernel lives
    await usual(kernel)
OwnKernel.cleanup_resources = slowly
cell = nbformat.v4.new_code_cell("import time; open('begun', 'w').close(); time.sleep(600)")
nbformat.write(nbformat.v4.new_notebook(cells=[cell]), "waits.ipynb")
try:
    execute(pathlib.Path("waits.ipynb"), {}, pathlib.Path())
except KeyboardInterrupt:
    sys.exit(130)
"""


@pytest.mark.slow
def test_a_kernel_that_ctrl_c_ended_is_not_reported_as_dead(tmp_path):
    with started(sys.executable, "-c", SLOW_TO_END, cwd=tmp_path, stderr=subprocess.PIPE) as run:
        until((tmp_path / "begun").exists)
        os.killpg(run.pid, signal.SIGINT)
        assert (run.stderr.read(), run.wait()) == ("", 130)


@pytest.mark.slow
def test_a_kernel_that_dies_by_itself_is_reported(tmp_path, capsys):
    cell = nbformat.v4.new_code_cell("import os; os._exit(1)")
    chapter = tmp_path / "09_dies.ipynb"
    nbformat.write(nbformat.v4.new_notebook(cells=[cell]), chapter)
    assert run_chapters({chapter: {}}, tmp_path / "reports") == {"09_dies": "DeadKernelError"}
    assert "09_dies failed: DeadKernelError: Kernel died" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.xdist_group("interruptions")
def test_two_runs_share_a_store(undisturbed, store_folder, tmp_path):
    with (
        started(sys.executable, "-c", SWEEP, tmp_path / "a", 1) as one,
        started(sys.executable, "-c", SWEEP, tmp_path / "b", 1) as other,
    ):
        assert (one.wait(), other.wait()) == (0, 0)
    for name in "ab":
        pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / name), undisturbed)
    assert len(list(store_folder.iterdir())) == 16
    assert all(Store().get(path.stem, Outcome) for path in store_folder.iterdir())


def test_a_disk_that_fills_up_keeps_what_was_stored(store_folder, monkeypatch):
    first, real = fb.sweep(make_table(), seeds=[0], **QUICK), np.savez_compressed

    def nearly_full(file, **arrays):
        if len(entries(store_folder)) < 2:
            return real(file, **arrays)
        file.write(b"PK half of it")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(np, "savez_compressed", nearly_full)
    with pytest.raises(fb.InputError, match=r"No space left on device. What it holds is kept"):
        fb.sweep(make_table(), seeds=[0, 1, 2, 3], **QUICK)
    assert [path.suffix for path in store_folder.iterdir()] == [".npz"] * 2
    assert fb.sweep(make_table(), seeds=[0], **QUICK).equals(first)


def test_a_read_only_store_is_read_and_refuses_new_work_before_training(monkeypatch):
    def read_only(*_, **__):  # permissions would not stop a test that runs as root
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    first = fb.sweep(make_table(), seeds=[0], **QUICK)
    monkeypatch.setattr(Path, "touch", read_only)
    monkeypatch.setattr("fbhelpers.experiments.grid.Training", None)
    assert fb.sweep(make_table(), seeds=[0], **QUICK).equals(first)
    with pytest.raises(fb.InputError, match="Read-only file system"):
        fb.sweep(make_table(), seeds=[0, 1], **QUICK)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_file_that_changes_under_the_same_name_size_and_time_is_trained_anew(tmp_path, store_folder):
    path = tmp_path / "visits.csv"
    make_visits().to_csv(path, index=False)
    before = path.stat()
    fb.sweep(fb.load(path, target="readmitted"), **QUICK)
    path.write_text(path.read_text().replace("North", "South", 1))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    fb.sweep(fb.load(path, target="readmitted"), **QUICK)
    assert len(entries(store_folder)) == 2


def test_the_cache_command_shows_and_clears_only_the_store_s_own_files(store_folder):
    assert "is empty" in CliRunner().invoke(app, ["cache"]).stdout
    fb.sweep(make_table(), seeds=[0, 1], **QUICK)
    for name in ("mine.npz", "notes.txt", f"{'0' * 32}.partial"):
        (store_folder / name).write_text("x")
    assert f"{store_folder} holds 2 results in" in CliRunner().invoke(app, ["cache"]).stdout
    assert "Deleted 2 results" in CliRunner().invoke(app, ["cache", "--clear"]).stdout
    assert sorted(path.name for path in store_folder.iterdir()) == ["mine.npz", "notes.txt"]


INTERRUPTED = f"""
import os, signal, sys, threading; sys.path.insert(0, {str(TESTS)!r})
import fbhelpers as fb, samples
federation = fb.federate(samples.make_table(20_000))
fb.train(federation, epsilon=1.0, rounds=1)
for attempt in range(12):
    try:
        threading.Timer(0.1 + attempt / 77, os.kill, (os.getpid(), signal.SIGINT)).start()
        fb.train(federation, rounds=100_000, evaluate_every=100_000, hidden=[64, 64])
    except BaseException as error:
        print(type(error).__name__)
"""


@pytest.mark.slow
def test_ctrl_c_in_training_is_a_keyboard_interrupt():
    with started(sys.executable, "-c", INTERRUPTED, stdout=subprocess.PIPE) as training:
        assert training.stdout.read().split() == ["KeyboardInterrupt"] * 12


FIRST_CHAPTER = ["1", "-p", "sample", 400, "-p", "scenarios", "iid", "-p", "seeds", 0, "-p", "rounds", 1]


@pytest.mark.slow
def test_a_full_folder_for_reports_is_said_in_a_sentence_and_keeps_the_earlier_ones(tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def contents():
        return {path: path.read_bytes() for path in (tmp_path / "reports").rglob("*") if path.is_file()}

    assert run_here(*FIRST_CHAPTER, cwd=tmp_path).exit_code == 0
    before = contents()
    for writer in ("pandas.DataFrame.to_csv", "pathlib.Path.write_bytes", "nbformat.write"):
        with monkeypatch.context() as patch:
            patch.setattr(writer, full)
            result = run_here(*FIRST_CHAPTER, cwd=tmp_path)
        assert (result.exit_code, contents()) == (2, before)
        assert "No space left on device. What was there is kept" in " ".join(result.stderr.split())


def test_what_a_killed_run_left_is_cleared_but_not_what_a_running_one_holds(tmp_path, store_folder):
    for name in ("killed", "running"):
        (tmp_path / f".partial-{name}/01").mkdir(parents=True)
    with FileLock(tmp_path / ".partial-running/lock"):
        run_chapters({}, tmp_path)
    assert [path.name for path in tmp_path.glob(".partial-*")] == [".partial-running"]
    store_folder.mkdir()
    old, new = (store_folder / f"{digit * 32}.partial" for digit in "01")
    old.touch()
    new.touch()
    os.utime(old, (0, 0))
    fb.sweep(make_table(), seeds=[0], **QUICK)
    assert list(store_folder.glob("*.partial")) == [new]


def test_times_are_said_roughly():
    assert [roughly(one) for one in (1, 44, 58, 1500, 9000)] == [
        f"about {words}" for words in ("5 s", "40 s", "1 min", "25 min", "2.5 h")
    ]
