import os
import stat
import tempfile
from pathlib import Path

import pytest

from fbhelpers import folders
from fbhelpers.errors import InputError


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture(params=[0o000, 0o022, 0o277])
def umask(request, tmp_path):
    before = os.umask(request.param)
    yield request.param
    os.umask(before)


def test_a_private_folder_is_its_owners_alone_whether_new_or_existing(tmp_path, umask):
    (tmp_path / "existing").mkdir()
    (tmp_path / "existing").chmod(0o777)
    for name in ("new", "existing"):
        folders.make_private_folder(tmp_path / name)
        assert mode(tmp_path / name) == 0o700


@pytest.mark.parametrize("use", ["working", "above the working", "home", "temporary", "common", "another user's"])
def test_a_folder_with_other_uses_keeps_its_permissions(use, tmp_path, monkeypatch):
    folder = tmp_path / "folder"
    (folder / "inner").mkdir(parents=True)
    folder.chmod(0o755)
    named = tmp_path / "link"
    named.symlink_to(folder)
    if use == "working":
        monkeypatch.chdir(folder)
        named = Path()
    elif use == "above the working":
        monkeypatch.chdir(folder / "inner")
        named = Path("..")
    elif use == "home":
        monkeypatch.setenv("HOME", str(folder))
    elif use == "temporary":
        monkeypatch.setattr(tempfile, "tempdir", str(folder))
    elif use == "common":
        folder.chmod(0o1777)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    before = mode(folder)
    folders.make_private_folder(named)
    folders.make_private_folder(named / "new")
    assert (mode(folder), mode(folder / "new")) == (before, 0o700)


def test_a_private_folder_that_cannot_be_made_is_an_input_error(tmp_path):
    (tmp_path / "file").touch()
    before = mode(tmp_path / "file")
    with pytest.raises(InputError, match="Cannot write to"):
        folders.make_private_folder(tmp_path / "file")
    assert mode(tmp_path / "file") == before


def test_a_private_file_is_never_open_to_others(tmp_path, umask, monkeypatch):
    path = tmp_path / "model.json"
    folders.write_whole(path, "shared")
    assert mode(path) == 0o666 & ~umask
    folders.write_whole(path, "ε", private=True)
    assert (mode(path), path.read_text(encoding="utf-8")) == (0o600, "ε")

    monkeypatch.setattr(type(path), "chmod", lambda *arguments: None)
    folders.write_whole(path, "as created", private=True)
    assert mode(path) == 0o600 & ~umask
    assert list(tmp_path.iterdir()) == [path]
