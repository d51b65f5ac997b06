"""A folder that loses, copies, damages and forges files."""

import json
import os
import re
import shutil
from base64 import b64decode
from dataclasses import replace

import numpy as np
import pytest
from consortium import Consortium, changed, check_masked, coordinator_steps, looks_uniform, make_patients, with_keys
from transports import Carrier, StubSite

from fbhelpers.sites.conducting import Absent
from fbhelpers.sites.folder import FolderPost

COPIES = [
    "{} (conflicted copy 2026-03-01).sealed",
    "{}.sync-conflict-20260301-120000-ABCDEFG.sealed",
    "{}-LAPTOP-7.sealed",
    "{} 2.sealed",
    "Copy of {}.sealed",
    "{}.sealed.txt",
]


@pytest.fixture
def consortium(tmp_path):
    return Consortium.of(make_patients(), tmp_path)


@pytest.fixture
def carrier(consortium, tmp_path):
    return Carrier(consortium, tmp_path / "exchange")


def file_of(carrier, pattern):
    (path,) = carrier.folder.glob(f"*-{pattern}.sealed")
    return path


def offer(carrier, content=b'{"step": 1}'):
    post = FolderPost(carrier.folder, carrier.consortium.study, carrier.consortium.home, print)
    post.send(content, ["north", "south"])
    return post


def asked(carrier, name="north"):
    site = StubSite(carrier.consortium, name)
    carrier.take_part(site, once=True)
    return site.asked


def test_a_study_survives_a_synchroniser_that_is_late_and_careless(consortium, tmp_path):
    """Each party has a folder of its own, and is started anew for each turn. No deletion is passed on."""
    rng = np.random.default_rng(0)
    folders = {name: Carrier(consortium, tmp_path / f"at {name}") for name in ("hub", *consortium.study.names)}
    sites = [consortium.start(name) for name in consortium.study.names]

    def synchronise(source, target, kind):
        for path in source.glob(f"*-{kind}.sealed"):
            content = path.read_bytes()
            name = rng.choice([path.name, rng.choice(COPIES).format(path.stem)])
            fate = rng.choice(["late", "half", "whole"], p=[0.1, 0.1, 0.8])
            if fate != "late" and target.exists():
                (target / name).write_bytes(content[: len(content) // 2] if fate == "half" else content)

    def turn():
        for site in sites:
            own = folders[site.name]
            synchronise(folders["hub"].folder, own.folder, f"{site.name}-*-message")
            own.take_part(site, once=True)
            synchronise(own.folder, folders["hub"].folder, "reply")
            for old in sorted(own.folder.glob("*-reply.sealed"))[:-3]:  # only to keep the test quick
                old.unlink()

    with folders["hub"].coordinator(meanwhile=turn) as exchange:
        released = consortium.run(exchange)
    for site in sites:
        assert site.journal["released"]["model"] == released.record["model"]
    check_masked(coordinator_steps(consortium))


@pytest.mark.parametrize("copy", COPIES)
def test_a_conflict_copy_serves_if_the_original_is_damaged(carrier, copy):
    post = offer(carrier)
    for kind in ("message", "reply"):
        path = file_of(carrier, f"north-*-{kind}")
        path.with_name(copy.format(path.stem)).write_bytes(path.read_bytes() + b"\r\n")
        path.write_bytes(path.read_bytes()[:-9])
        if kind == "message":
            assert asked(carrier) == [{"step": 1}]
    assert post.reply("north") == b'{"echo": {"step": 1}}'


def test_a_damaged_or_missing_file_is_written_again(carrier):
    post = offer(carrier)
    file_of(carrier, "north-*-message").write_text("")
    assert (asked(carrier), post.reply("north"), asked(carrier)) == ([], None, [{"step": 1}])
    assert asked(carrier) == []
    file_of(carrier, "north-*-reply").unlink()
    assert asked(carrier) == [{"step": 1}]


def test_no_file_counts_under_another_name_or_from_another_signer(carrier, consortium, tmp_path):
    offer(carrier)
    asked(carrier), asked(carrier, "south")
    earlier = {path.name: path.read_bytes() for path in carrier.folder.iterdir()}
    post = offer(carrier, b'{"step": 2}')
    asked(carrier, "south")
    message = file_of(carrier, "north-*-message")
    reply = message.with_name(message.name.replace("message", "reply"))
    strangers = replace(consortium, home=tmp_path / "other", study=with_keys(consortium.study, tmp_path / "other"))
    offer(Carrier(strangers, tmp_path / "theirs"))
    others = [path for path in (*carrier.folder.iterdir(), *(tmp_path / "theirs").iterdir()) if path != message]
    fields = json.loads(message.read_text())
    swapped = json.dumps(fields | {"ciphertext": json.loads(others[0].read_text())["ciphertext"]}).encode()
    junk = [b"", b"[]", b"null", b"\xff", b"[" * 100_000, b'{"ciphertext": 1}', b'{"ciphertext": "", "signature": 1}']
    for content in (*earlier.values(), *(path.read_bytes() for path in others), swapped, *junk):
        for path in (message, reply):
            path.write_bytes(content)
        assert asked(carrier) == []
        assert post.reply("north") is None


def test_a_pipe_a_folder_or_a_higher_number_does_not_hold_a_site_up(carrier):
    offer(carrier)
    path = file_of(carrier, "north-*-message")
    os.mkfifo(str(path).replace("-001-", "-002-"))
    path.with_name(path.name.replace("-001-", "-003-")).mkdir()
    shutil.copy(path, str(path).replace("-001-", "-999-"))
    assert asked(carrier) == [{"step": 1}]


def test_the_folder_shows_neither_a_total_nor_its_length(carrier):
    lengths = set()
    for total in (7, 123456789123456789):
        offer(carrier, b'{"total": [%d]}' % total)
        text = file_of(carrier, "north-*-message").read_text()
        ciphertext = b64decode(json.loads(text)["ciphertext"])
        assert looks_uniform(np.frombuffer(ciphertext[-4096:], "<u8"))
        assert "123456789" not in text
        lengths.add(len(ciphertext))
    assert len(lengths) == 1


def test_two_studies_share_a_folder_and_each_keeps_only_its_current_files(carrier, consortium):
    later = replace(carrier, consortium=replace(consortium, study=changed(consortium.study, name="later")))
    for step in (1, 2):
        offer(carrier, b'{"first": %d}' % step)
        offer(later, b'{"later": %d}' % step)
        assert (asked(carrier), asked(later)) == ([{"first": step}], [{"later": step}])
    names = [path.name for path in carrier.folder.iterdir()]
    assert len(names) == 6
    assert all(re.fullmatch(r"\w{8}-(north|south)-\w{6}-002-(message|reply)\.sealed", name) for name in names)


def test_a_coordinator_run_once_keeps_the_replies_that_it_has_read(carrier, consortium):
    consortium.run_until(2)
    for silent in (["north", "south", "west"], ["south", "west"], ["west"]):
        with carrier.coordinator(wait=0) as exchange, pytest.raises(Absent) as absent:
            consortium.run(exchange)
        assert absent.value.sites == silent
        for reply in carrier.folder.glob("*-reply.sealed"):
            reply.unlink()
        carrier.take_part(consortium.sites[silent[0]], once=True)
