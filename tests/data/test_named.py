import gzip
import hashlib
import io
import socket
import threading
import zipfile
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pandas as pd
import pytest
from samples import DATA, needs, value

import fbhelpers as fb
from fbhelpers.data.named.catalogue import DATASETS
from fbhelpers.data.named.downloads import Remote

POSTURES = "Class,User,X0,Y0\n0,0,0,0\n" + "".join(f"{1 + i % 2},{i % 3},{i / 7},?\n" for i in range(30))


def postures_zip():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("Postures.csv", POSTURES)
    return buffer.getvalue()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FBHELPERS_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tmp_path / "data"


def point_at(monkeypatch, port, checksum):
    remote = Remote("Postures.zip", f"http://127.0.0.1:{port}/Postures.zip", checksum)
    monkeypatch.setitem(DATASETS, "postures", replace(DATASETS["postures"], remotes=[remote]))


@pytest.fixture
def serve(tmp_path, monkeypatch, folder):
    """Makes a server on this machine the source of postures. Returns the file that it serves."""
    served = tmp_path / "served"
    served.mkdir()
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def start(content, checksum):
        (served / "Postures.zip").write_bytes(content)
        point_at(monkeypatch, server.server_port, checksum)
        return served / "Postures.zip"

    yield start
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("with_checksum", [True, False])
def test_a_download_happens_once_with_a_progress_bar(serve, capsys, with_checksum):
    content = postures_zip()
    served = serve(content, f"sha256:{hashlib.sha256(content).hexdigest()}" if with_checksum else None)
    table = fb.load("postures")
    assert "100%" in capsys.readouterr().err
    assert (len(table), table.classes.names, table.owners.names) == (30, ("1", "2"), ("0", "1", "2"))
    assert "This copy of postures has 30 rows, and the whole dataset has 78,095." in table.account.warnings
    served.unlink()
    assert fb.load("postures").fingerprint == table.fingerprint


@pytest.mark.parametrize("checksum", ["sha256:" + "0" * 64, None])
def test_a_corrupt_download_is_refused_and_not_kept(serve, folder, checksum):
    serve(postures_zip().replace(b"Class", b"Glass"), checksum)
    with pytest.raises(fb.InputError, match="did not match its checksum"):
        fb.load("postures")
    assert not list((folder / "postures").iterdir())


def test_without_a_network_the_error_says_which_file_goes_where(monkeypatch, folder):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        point_at(monkeypatch, silent.getsockname()[1], None)
        with pytest.raises(fb.InputError) as caught:
            fb.load("postures")
    assert f"Put 'Postures.zip' in the folder {folder / 'postures'}" in str(caught.value)


def test_a_damaged_local_file_is_named(folder):
    (folder / "postures").mkdir(parents=True)
    (folder / "postures/Postures.zip").write_bytes(postures_zip()[:200])
    with pytest.raises(fb.InputError, match=r"'Postures\.zip' in .* cannot be read as postures"):
        fb.load("postures")


@pytest.mark.slow
def test_the_cnn_learns_shapes_from_idx_files(folder):
    (folder / "mnist").mkdir(parents=True)
    rng = np.random.default_rng(0)
    for prefix in ("train", "t10k"):
        labels, images = np.arange(150, dtype=np.uint8) % 2, rng.integers(0, 60, (150, 28, 28), dtype=np.uint8)
        images[labels == 0, 10:14, :] = images[labels == 1, :, 10:14] = 255
        for name, array in ((f"{prefix}-images-idx3", images), (f"{prefix}-labels-idx1", labels)):
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">i4").tobytes()
            (folder / f"mnist/{name}-ubyte.gz").write_bytes(gzip.compress(header + array.tobytes()))
    federation = fb.federate(fb.load("mnist"), clients=2)
    assert federation.rows(0, 0).features.max() == 1
    run = fb.train(federation, model="cnn", epsilon=8.0, rounds=4, batch_size=48, learning_rate=0.5)
    assert value(run.metrics, "overall", "accuracy") > 0.95


def test_the_cnn_is_refused_for_a_table(adult):
    with pytest.raises(fb.InputError, match="needs images"):
        fb.train(fb.federate(adult), model="cnn")


def test_a_named_dataset_takes_other_roles():
    table = fb.load("adult", target="sex", drop="age")
    assert (table.group, table.n_features) == (("race",), 37)
    assert fb.load("adult", group=[]).group == ()


@pytest.mark.parametrize(
    ("name", "inputs", "classes"),
    [
        pytest.param(*case, marks=needs(case[0]))
        for case in [
            ("covtype", 54, 7),
            ("diabetes", 387, 3),
            ("mnist", 784, 10),
            ("cifar10", 3072, 10),
            ("heart", 33, 2),
            ("shakespeare", 2, 1001),
        ]
    ],
)
def test_the_real_files_load(name, inputs, classes):
    table = fb.load(name)
    assert (table.n_features, len(table.classes.names)) == (inputs, classes)
    assert (len(table) == DATASETS[name].rows) != any("This copy" in warning for warning in table.account.warnings)


def test_a_word_s_inputs_are_the_two_before_it_in_its_speech(tmp_path, monkeypatch):
    (tmp_path / "shakespeare").mkdir()
    text = "ANNE:\nTo be, or not\nto be.\n\nGHOST:\n\nBen:\nWe know't: to\n\nAnne:\nNot to\n\n"
    (tmp_path / "shakespeare" / "input.txt").write_text(text * 10, newline="\r\n")
    monkeypatch.setenv("FBHELPERS_DATA", str(tmp_path))
    monkeypatch.setattr("fbhelpers.data.named.formats.VOCABULARY", 3)
    rows = fb.load("shakespeare", client="speaker").frame[:11]
    assert " ".join(rows["word"]).replace("<unknown>", "?") == "to be ? not to be ? ? to not to"
    assert rows["last"].tolist() == [0, 2, 3, 1, 4, 2, 0, 1, 1, 0, 4]
    assert rows["last_but_one"].tolist() == [0, 0, 2, 3, 1, 4, 0, 0, 1, 0, 0]
    assert rows["speaker"].tolist() == ["Anne"] * 6 + ["Ben"] * 3 + ["Anne"] * 2


@needs("postures")
def test_postures_has_its_users_as_clients():
    upstream = pd.read_csv(DATA / "postures/Postures.zip", na_values="?").query("Class > 0")
    assert fb.load("postures").owners.counts.tolist() == upstream.groupby("User").size().tolist()


@needs("cifar10")
def test_cifar_s_channels_lie_where_the_cnn_expects_them():
    table = fb.load("cifar10")
    planes = table.frame[table.frame["label"] == "airplane"].iloc[:, :-1].to_numpy().reshape(-1, *table.image)
    red, _, blue = planes[:, :, :8].mean(axis=(0, 2, 3))
    assert blue > red + 10  # the sky


@needs("heart")
def test_heart_is_four_hospitals_by_name_and_by_path():
    table = fb.load("heart")
    assert table.owners.counts.tolist() == [303, 294, 123, 200]
    assert (table.frame.query("hospital == 'switzerland'")["disease"] == "yes").sum() == 115
    by_path = fb.load(DATA / "heart", columns=list(table.frame)[:-1], target="disease")
    assert by_path.owners.counts.tolist() == [303, 294, 123, 200]
    assert by_path.frame["oldpeak"].equals(table.frame["oldpeak"])


@pytest.mark.parametrize(
    ("path", "separator", "target"),
    [
        pytest.param("bank/bank-additional-full.csv.gz", ";", "y", marks=needs("bank")),
        pytest.param("elec2/elec.csv.gz", ",", "class", marks=needs("elec2")),
    ],
)
def test_real_files_by_path_equal_pandas_s_reading(path, separator, target):
    expected = pd.read_csv(DATA / path, sep=separator)
    pd.testing.assert_frame_equal(fb.load(DATA / path, target=target).frame.astype(expected.dtypes), expected)
