"""Chapter 8: when a claim counts as refuted, and when a leak counts as clear."""

import numpy as np
import pandas as pd
import pytest

import fbhelpers as fb
from notebooks import definitions

NOTEBOOK = definitions("08_privacy_audit")


@pytest.mark.parametrize(("training", "release"), [(False, False), (True, False), (False, True)])
def test_one_refuted_audit_refutes_its_own_claim_and_no_other(training, release):
    audits = pd.DataFrame({"refuted": [False, training, False]})
    files = pd.DataFrame({"maker": ["fb.release", "a saved run"], "refuted": [release, True]})
    assert NOTEBOOK.refuted_claims(audits, files) == {"training": training, "fb.release": release, "a saved run": True}


@pytest.mark.parametrize(("auc", "low", "side"), [(0.7, 0.6, 1), (0.7, 0.45, 0), (0.7, np.nan, 0), (0.4, 0.35, 0)])
def test_a_leak_is_clear_only_if_the_interval_over_all_rows_lies_above_guessing(auc, low, side):
    rows = [("pooled", "everyone", auc, low, 2 * auc - low), ("each", "few", 0.9, 0.85, 0.95)]
    excess = NOTEBOOK.above_guessing(pd.DataFrame(rows, columns=["scope", "name", "value", "low", "high"]))
    assert excess["side"].tolist() == [side]
    assert excess["value"].tolist() == pytest.approx([auc - 0.5])


def test_the_audit_of_files_refutes_a_saved_run_and_not_a_release():
    found = fb.audit.file_test(1, trials=40, jobs=1).set_index("maker")
    assert found["refuted"].to_dict() == {"fb.release": False, "a saved run": True}
    assert found["guesses"].tolist() == [20, 20]
