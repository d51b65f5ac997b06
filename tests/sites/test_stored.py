"""Study files, records and results that release 4478b6d wrote from `make_patients`, in version 1 of their formats.

formats/study-1 has one site's and the coordinator's. formats/home-1.zip has a whole home, with one finished and one
unfinished study. Its private keys were the numbers 1 to 4, and are left out.
"""

import shutil
from dataclasses import replace

import pandas as pd
import pytest
from consortium import Consortium, changed, make_patients, readable_by_others
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from released import ROOT
from typer.testing import CliRunner

from fbhelpers.cli import app
from fbhelpers.errors import InputError
from fbhelpers.sites import keys, log
from fbhelpers.sites.conducting import Conductor
from fbhelpers.sites.ledger import ledger
from fbhelpers.sites.own_results import SiteResults, write_results
from fbhelpers.sites.records import read_record, write_record
from fbhelpers.sites.study_file import StudyFile
from fbhelpers.sites.watching import watch

STORED = ROOT / "tests/formats/study-1"
COLUMNS = ["age", "sex", "site", "ill"]


@pytest.fixture
def old(tmp_path):
    """The consortium of the finished study, with files that others may read, as that release left them."""
    shutil.unpack_archive(ROOT / "tests/formats/home-1.zip", tmp_path)
    home = tmp_path / "home"
    for number, party in enumerate(["sites/north", "sites/south", "sites/west", "coordinator"], 1):
        key = ec.derive_private_key(number, ec.SECP384R1())
        (home / party / keys.KEY).write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    files = {}
    for name, rows in make_patients()[COLUMNS].groupby("site"):
        files[name] = tmp_path / f"{name}.csv"
        rows.drop(columns="site").to_csv(files[name], index=False)
    return Consortium(StudyFile.load(tmp_path / "finished.yaml"), home, files)


def test_a_study_file_keeps_its_fingerprint():
    """A ledger finds a study by it."""
    assert StudyFile.load(STORED / "study.yaml").fingerprint.startswith("fc8652b0f4407f69")


def test_a_site_s_results_are_read_whole():
    results = SiteResults.load(STORED / "results.json")
    assert results.scores.query("metric == 'auc'")["value"].tolist() == pytest.approx([0.924105] * 3)
    assert results.released.counts.to_numpy().tolist() == [[213, 190], [174, 123], [117, 86]]
    assert results.released.scores.loc["accuracy", "value"] == pytest.approx(0.820528)
    assert results.released.model.predict(make_patients().assign(age=89)).unique().tolist() == ["yes"]
    assert len(results.sent) == results.released.exchanges == 29


def test_a_stored_study_counts_against_the_budget_and_is_compared_with(tmp_path):
    shutil.copytree(STORED, tmp_path / "home")
    assert ledger(tmp_path / "home/sites/north")[["study", "sums", "epsilon"]].to_numpy().tolist() == [
        ["stored", 27, 2]
    ]
    later = Consortium.of(make_patients(seed=1)[COLUMNS], tmp_path)
    with pytest.raises(InputError, match=r"would have spent ε = 2\.3 in all"):
        later.start("north", budget=2.25)
    tests = watch(later.run().series)[1].set_index(["site", "signal"])
    assert tests.loc[("north", "classes"), "before"] == pytest.approx(213 / 403, abs=0.003)


def test_a_record_of_a_later_version_is_refused(tmp_path):
    write_record(tmp_path / "start.json", {"version": 3})
    with pytest.raises(InputError, match="Upgrade fbhelpers"):
        read_record(tmp_path / "start.json")


def test_an_old_ledger_counts_in_full_with_its_unfinished_study(old):
    result = CliRunner().invoke(app, ["ledger", "--name", "north", "--home", str(old.home)])
    assert "north has spent ε = 2.14 at δ = 1e-05" in result.output
    assert "It has no budget yet" in result.output
    assert readable_by_others(old.home) == []
    assert ledger(old.home / "sites/north")[["ended", "epsilon", "delta"]].to_numpy().tolist() == [
        ["yes", 2, 1e-5],
        ["no", 0.001, 0.1],
    ]


def test_an_old_unfinished_study_needs_a_new_name(old, tmp_path):
    unfinished = replace(old, study=StudyFile.load(tmp_path / "unfinished.yaml"))
    for attempt in (unfinished.run, lambda: unfinished.start("north", budget=3)):
        with pytest.raises(InputError, match=r"begun with another version.*new name"):
            attempt()


def test_an_old_finished_study_gives_its_reports_again_and_loses_its_mask_key(old, tmp_path):
    before = SiteResults.load(tmp_path / "report/results.json")
    site = old.start("north", budget=3)
    write_results(site, tmp_path / "again")
    after = SiteResults.load(tmp_path / "again/results.json")
    change = (after.scores["value"] - before.scores["value"]).abs().groupby(after.scores["arm"]).max()
    assert change[["federated", "personalised"]].max() < 1e-4
    assert change["alone"] < 0.02  # which had no view of ranks then
    assert after.sent["sha256"].tolist() == before.sent["sha256"].tolist()
    assert "mask_key" not in site.journal["start"]
    conductor = Conductor(old.study, old.home, print)
    assert conductor.waiting == []
    assert conductor.released["model"] == before.released.record["model"]


def test_a_new_study_goes_on_from_an_old_home_s_log_and_reference_model(old):
    north = old.home / "sites/north"
    lines = pd.read_csv(north / log.LOG, dtype=str)
    reference = Conductor(old.study, old.home, print).released["reference"]
    later = replace(old, study=changed(old.study, name="later"))
    for name in later.study.names:
        later.start(name, budget=4)
    figures = later.run()
    assert figures.record["reference"] == reference
    tests = watch(figures.series)[1]
    assert set(tests["kind"]) == {"label", "concept", "feature"}
    assert tests["strength"].max() < 6
    pd.testing.assert_frame_equal(pd.read_csv(north / log.LOG, dtype=str)[lines.columns][: len(lines)], lines)
    assert len(log.verified_end(north)) == 64
