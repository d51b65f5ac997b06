"""Chapters side by side, the table that they are handed, and the time that is left."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import nbformat
import pytest
from samples import make_table, make_visits

import fbhelpers as fb
from fbhelpers.chapters.durations import expected_seconds
from fbhelpers.data import loading
from fbhelpers.report import schedule as scheduling
from fbhelpers.report.schedule import Needs, Schedule
from fbhelpers.running import workers
from fbhelpers.running.progress import roughly


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(scheduling, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def schedule_of(*seconds, jobs=2):
    return Schedule({at: Needs(seconds=one, jobs=jobs) for at, one in enumerate(seconds)})


def test_two_chapters_start_together_and_the_estimate_follows_their_pace(clock):
    schedule = schedule_of(100, 20, 600, 240)
    assert schedule.outlook().startswith("This should take about 8 min")
    assert (schedule.start(), schedule.start()) == ([0, 1], [])
    clock.now = 50
    assert (schedule.finish(0), schedule.start()) == (50, [2])
    assert schedule.seconds_left() == (0 + 300 + 120) / 2
    assert schedule.position(2) == "3 of 4, about 4 min left in all"


@pytest.mark.parametrize("schedule", [schedule_of(10, 20, 30, jobs=1), schedule_of(10, 0, 30)])
def test_with_one_job_or_a_chapter_of_the_user_s_own_they_go_in_order(schedule):
    for chapter in range(3):
        assert schedule.start() == [chapter]
        schedule.finish(chapter)


def test_a_short_run_gets_no_outlook():
    assert schedule_of(30, 30).outlook() == ""


def test_times_are_said_roughly():
    assert [roughly(one) for one in (1, 44, 58, 1500, 9000)] == [
        f"about {words}" for words in ("5 s", "40 s", "1 min", "25 min", "2.5 h")
    ]


def test_the_estimate_grows_with_the_table_and_the_study(adult):
    def seconds(table=adult, **values):
        return expected_seconds("dp_sweep", fb.Parameters.of(values), table)

    assert seconds(fb.load("adult", sample=4600)) < seconds() / 3
    assert 4 < seconds(rounds=500) / seconds() < 5
    assert seconds(seeds=[0], epsilons=[1]) < seconds() / 8
    assert expected_seconds("my_own", fb.Parameters(), adult) == 0


def test_the_estimate_counts_the_hidden_layer_that_a_big_table_gets():
    def per_row(chapter, rows):
        table = make_table(rows)
        with_seeds = (expected_seconds(chapter, fb.Parameters.of({"seeds": [*range(n)]}), table) for n in (10, 5))
        return (next(with_seeds) - next(with_seeds)) / rows

    assert per_row("remedies", 200_000) > 2 * per_row("data_bias", 200_000) * 125 / 25
    assert per_row("remedies", 20_000) == pytest.approx(per_row("data_bias", 20_000) * 125 / 25, rel=0.3)


@pytest.mark.slow
def test_a_sweep_takes_the_second_core_once_it_is_free(monkeypatch):
    busy = SimpleNamespace(value=2)
    monkeypatch.setattr(workers, "SHARING", [busy])
    here = []
    for key, process in workers.Workers(2).run(lambda _: os.getpid(), dict.fromkeys(range(6))):
        here += [key] if process == os.getpid() else []
        busy.value = 2 if key < 1 else 1
    assert here == [0, 1]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_handed_table_serves_only_the_same_request_of_the_same_file(tmp_path, monkeypatch):
    make_visits().to_csv(path := str(tmp_path / "visits.csv"), index=False)
    table = fb.load(path, target="readmitted")
    handed = {loading.request(path, {"target": "readmitted"}): table}
    monkeypatch.setattr(loading, "ALREADY_READ", dict(handed))
    assert len(fb.load(path, target="readmitted", sample=100)) == 100
    assert len(fb.load(make_visits(), target="readmitted")) == len(table)
    assert fb.load(path, target="readmitted") is table
    loading.ALREADY_READ.update(handed)
    make_visits().head(100).to_csv(path, index=False)
    assert len(fb.load(path, target="readmitted")) == 100 < len(table)


CHAPTER = """
import pathlib, statistics, time, numpy, fbhelpers as fb
from fbhelpers.data import loading
loading.read = None
table = fb.load("visits.csv", target="readmitted")
pathlib.Path("{name}").write_text(str(numpy.random.random()))
while not pathlib.Path("{other}").exists():
    time.sleep(0.05)
"""


@pytest.mark.slow
def test_two_chapters_run_at_once_and_neither_reads_the_table(tmp_path):
    """From a script without a guard, in a folder with a module that has a name of Python's own."""
    make_visits().to_csv(tmp_path / "visits.csv", index=False)
    for folder in ("notebooks", "parameters", "script"):
        (tmp_path / folder).mkdir()
    (tmp_path / "parameters/default.yaml").write_text("dataset: visits.csv\ntarget: readmitted")
    (tmp_path / "numbers.py").write_text("raise SystemExit")
    (script := tmp_path / "script/run.py").write_text("from fbhelpers.cli import app\napp(['run', '--jobs', '2'])")
    names = ["01_data_bias", "05_drift"]
    for name, other in (names, names[::-1]):
        cells = [
            nbformat.v4.new_markdown_cell("# A title"),
            nbformat.v4.new_code_cell("rounds = 1", metadata={"tags": ["parameters"]}),
            nbformat.v4.new_code_cell(CHAPTER.format(name=name, other=other)),
        ]
        nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / f"notebooks/{name}.ipynb")
    run = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert run.returncode == 0, run.stderr
    assert "05_drift: running; 2 of 2, about" in run.stderr
    assert len({Path(tmp_path, name).read_text() for name in names}) == 2
