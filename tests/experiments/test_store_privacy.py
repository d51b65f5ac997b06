"""Entries hold per-row logits and weights without DP, so other users of the machine must not read them."""

import errno
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from samples import make_table, mode

import fbhelpers as fb
from fbhelpers.experiments.store import Store

pytestmark = pytest.mark.usefixtures("open_umask")
KEY = "a" * 32


@dataclass
class Logits:
    values: np.ndarray


@pytest.fixture
def entry(store_folder):
    """The one entry of a store that an earlier version left open to everyone."""
    Store().put(KEY, Logits(np.arange(3)))
    path = store_folder / f"{KEY}.npz"
    path.chmod(0o666)
    store_folder.chmod(0o777)
    return path


def read():
    return Store().get(KEY, Logits).values.tolist()


def test_a_new_store_is_private_from_the_moment_of_creation(store_folder, monkeypatch):
    monkeypatch.setattr(Path, "chmod", lambda *arguments: None)
    fb.compare(fb.federate(make_table(), clients=2), [None], 2, 1, rounds=2, jobs=1)
    assert mode(store_folder) == 0o700
    assert {mode(path) for path in store_folder.iterdir()} == {0o600}


def test_an_existing_store_is_closed_even_if_it_is_only_read(entry):
    unfinished = entry.with_suffix(".partial")
    unfinished.touch()
    assert read() == [0, 1, 2]
    assert (mode(entry.parent), mode(entry), mode(unfinished)) == (0o700, 0o600, 0o600)


def test_a_read_only_store_stays_read_only(entry):
    entry.chmod(0o444)
    entry.parent.chmod(0o555)
    assert read() == [0, 1, 2]
    assert (mode(entry.parent), mode(entry)) == (0o500, 0o400)


@pytest.mark.parametrize("name", ["notes.txt", f"{'b' * 32}.npz"], ids=["another file", "a link"])
def test_a_folder_with_other_uses_keeps_its_permissions_and_only_the_entries_are_closed(entry, name, tmp_path):
    (tmp_path / "notes.txt").touch()
    entry.with_name(name).symlink_to(tmp_path / "notes.txt")
    Store().put("c" * 32, Logits(np.arange(2)))
    assert (mode(entry.parent), mode(tmp_path / "notes.txt")) == (0o777, 0o666)
    assert (mode(entry), mode(entry.with_stem("c" * 32))) == (0o600, 0o600)


def test_a_folder_like_tmp_keeps_its_permissions(entry):
    entry.parent.chmod(0o1777)
    assert read() == [0, 1, 2]
    assert (mode(entry.parent), mode(entry)) == (0o1777, 0o600)


@pytest.mark.parametrize("name", [".", "~"])
def test_the_working_and_the_home_folder_keep_their_permissions_even_if_empty(name, tmp_path, monkeypatch):
    places = {".": tmp_path / "working", "~": tmp_path / "home"}
    for place in places.values():
        place.mkdir(0o755)
    monkeypatch.chdir(places["."])
    monkeypatch.setenv("HOME", str(places["~"]))
    monkeypatch.setenv("FBHELPERS_CACHE", name)
    Store().put(KEY, Logits(np.arange(3)))
    assert read() == [0, 1, 2]
    assert (mode(places[name]), mode(places[name] / f"{KEY}.npz")) == (0o755, 0o600)


def test_someone_elses_store_is_read_and_left_as_it_is_and_new_entries_are_private(entry, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: entry.stat().st_uid + 1)
    assert read() == [0, 1, 2]
    Store().put("c" * 32, Logits(np.arange(2)))
    assert (mode(entry.parent), mode(entry), mode(entry.with_stem("c" * 32))) == (0o777, 0o666, 0o600)


def test_a_store_on_a_read_only_file_system_is_still_read(entry, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    monkeypatch.setattr(Path, "chmod", refuse)
    assert read() == [0, 1, 2]
