"""tests/formats/study-1 has a study file, records and results in version 1 of their formats, from `make_patients`."""

import shutil

import pytest
from consortium import Consortium, make_patients
from released import ROOT

from fbhelpers.errors import InputError
from fbhelpers.sites.ledger import ledger
from fbhelpers.sites.own_results import OwnResults
from fbhelpers.sites.records import read_record, write_record
from fbhelpers.sites.study_file import StudyFile
from fbhelpers.sites.watching import watch

STORED = ROOT / "tests/formats/study-1"


def test_a_study_file_keeps_its_fingerprint():
    """A ledger finds a study by it."""
    assert StudyFile.load(STORED / "study.yaml").fingerprint.startswith("fc8652b0f4407f69")


def test_a_site_s_results_are_read_whole():
    results = OwnResults.load(STORED / "results.json")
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
    later = Consortium.of(make_patients(seed=1)[["age", "sex", "site", "ill"]], tmp_path)
    with pytest.raises(InputError, match="other studies have spent 2"):
        later.start("north", budget=2.5)
    tests = watch(later.run().series)[1].set_index(["site", "signal"])
    assert tests.loc[("north", "classes"), "before"] == pytest.approx(213 / 403, abs=0.003)


def test_a_record_of_a_later_version_is_refused(tmp_path):
    write_record(tmp_path / "start.json", {"version": 2})
    with pytest.raises(InputError, match="Upgrade fbhelpers"):
        read_record(tmp_path / "start.json")
