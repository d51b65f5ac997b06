"""A user's code is stored under a hash of all that it refers to, or under its version."""

import subprocess
import sys
import threading
from functools import partial

import numpy as np
import pytest
from samples import make_table

import fbhelpers as fb
from fbhelpers.usercode.hashing import version_of

TABLE = make_table(400)
ONE = {"scenarios": ["iid"], "epsilons": [None], "clients": 3, "rounds": 2, "hidden": [4], "jobs": 1}
SOURCE = """
from dataclasses import dataclass
from functools import cache
import numpy as np
import fbhelpers as fb

SCALE = 1.0
TABLE = np.array([1, 2])
WORDS = {"one", "two", "three"}

@cache
def helper(step, by=2):
    return step * SCALE / by

class Base(fb.Fusion):
    limit = 3

    @property
    def most(self):
        return min(self.limit, 7)

@dataclass
class Rule(Base):
    rate: float = 0.5

    def fuse(self, updates):
        return updates.mean() * self.rate * helper(1) * self.most * sum(TABLE[at] for at in [0]) * len(WORDS)
"""


def version(source, **settings):
    variables = {"__name__": "__main__"}
    exec(source, variables)
    return version_of(variables["Rule"](**settings))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("* self.rate", "/ self.rate"),
        ("0.5", "0.6"),
        ("SCALE = 1.0", "SCALE = 2.0"),
        ("[1, 2]", "[3, 2]"),
        ("by=2", "by=3"),
        ("/ by", "* by"),
        ("limit = 3", "limit = 4"),
        ("limit, 7", "limit, 2"),
        ("min(", "max("),
        ("[0]", "[1]"),
        ('"three"', '"three", "four"'),
    ],
)
def test_any_change_in_behaviour_changes_the_hash(old, new):
    assert version(SOURCE) != version(SOURCE.replace(old, new))
    assert version(SOURCE).startswith("hash ")


@pytest.mark.parametrize("source", [SOURCE, SOURCE.replace("@dataclass", "@dataclass(frozen=True, slots=True)")])
def test_so_does_any_setting(source):
    class Options(dict):
        pass

    rates = [1, 2, 1.0, [1], (1,), {"a": 1}, Options(a=1), Options(a=2), np.ones(1), partial(max, 1), partial(max, 2)]
    assert len({version(source, rate=rate) for rate in rates}) == len(rates)


def test_comments_blank_lines_and_other_code_do_not():
    assert version(SOURCE) == version(SOURCE.replace("\nclass Base", "\n# A note\n\nOTHER = mean = 1\nclass Base"))


@pytest.mark.slow
def test_another_process_gets_the_same_hash():
    code = f"{SOURCE}\nfrom fbhelpers.usercode.hashing import version_of\nprint(version_of(Rule()))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == version(SOURCE)


def test_a_version_stands_for_the_code_and_not_for_the_settings():
    versioned = SOURCE.replace("    rate: float", "    version = '1'\n    rate: float")
    assert version(versioned) == version(versioned.replace("* self.rate", "/ self.rate"))
    assert len({version(versioned), version(versioned, rate=1), version(versioned.replace("'1'", "'2'"))}) == 3


def test_an_edited_file_or_helper_module_is_trained_again(tmp_path, store_folder, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "my_scales.py").write_text("SCALE = 1")
    source = "import my_scales\ndef rule(updates, by=1): return updates.mean() * my_scales.SCALE / by"
    (tmp_path / "mine.py").write_text(source)

    def entries_after(rule="mine.py:rule"):
        fb.sweep(TABLE, fusion=rule, **ONE)
        return len(list(store_folder.iterdir()))

    assert [entries_after(), entries_after("mine:rule"), entries_after("mine.rule")] == [1, 1, 1]
    assert entries_after("mine:rule(by=2)") == 2
    (tmp_path / "mine.py").write_text(source.replace("/ by", "* by"))
    assert entries_after() == 3
    sys.modules.pop("my_scales").SCALE = 2
    assert entries_after() == 4


def test_what_cannot_be_hashed_runs_and_is_stored_only_under_a_version(store_folder):
    lock = threading.Lock()

    def locked(updates):
        with lock:
            return updates.mean()

    with pytest.warns(UserWarning, match="'locked' are not stored: it refers to 'lock'.*version"):
        fb.sweep(TABLE, fusion=locked, **ONE)
    assert not list(store_folder.iterdir())
    locked.version = 1
    fb.sweep(TABLE, fusion=locked, **ONE)
    assert len(list(store_folder.iterdir())) == 1


def test_a_rule_that_reads_the_positive_class_is_stored_for_each(store_folder):
    for positive in TABLE.classes.names:
        table = fb.load(TABLE.frame, target="y", group="g", positive=positive)
        fb.sweep(table, fusions=["fedavg", "fairfed"], **ONE)
    assert len(list(store_folder.iterdir())) == 3
