"""Each way in which a saved run gives rows away, tried on a saved run and on a release."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from samples import table_of

import fbhelpers as fb
from fbhelpers.analyses.audit import files
from fbhelpers.analyses.audit.bound import lower_bound
from fbhelpers.analyses.audit.files import ODD, FileAudit, neighbours, run_file_audit
from fbhelpers.analyses.release.release import predictor_of, run_release, sites_of, study_of
from fbhelpers.analyses.release.site import simulated_noise
from fbhelpers.data.codes import codes_of
from fbhelpers.data.federation import TRAIN

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
WITHOUT, WITH = neighbours()


def saved_run(table, seed=None, epsilon=1.0):
    return fb.train(fb.federate(table, clients=1), "tuned", epsilon=epsilon, seed=seed, rounds=10).predictor


def file_of(model, tmp_path):
    model.save(tmp_path / "model.json", outside_epsilon=True)
    return json.loads((tmp_path / "model.json").read_text())


@pytest.fixture(scope="module")
def trained_on():
    """The table with the odd person where the default split trains on them."""
    for at in range(50):
        frame = pd.concat([WITHOUT.frame[:at], ODD, WITHOUT.frame[at:]], ignore_index=True)
        table = table_of(frame.rename(columns={"ill": "y"}).astype({"diagnosis": "category", "y": "category"}))
        if fb.federate(table, clients=1).part[at] == TRAIN:
            break
    return table, at


def test_exact_means_give_a_salary_back(trained_on, tmp_path):
    table, at = trained_on
    salaries = table.frame["salary"]

    def recovered(model, rows):
        return file_of(model, tmp_path)["inputs"][0]["centre"] * rows.sum() - salaries[rows].drop(at).sum()

    assert recovered(saved_run(table, epsilon=0.1), fb.federate(table, clients=1).part == TRAIN) == pytest.approx(9e6)
    assert recovered(fb.release(table, 0.1), np.ones(len(table), bool)) != pytest.approx(9e6, rel=1e-3)


def test_a_rare_category_s_name_is_in_the_file(trained_on, tmp_path):
    table, _ = trained_on
    assert "a rare disease" in json.dumps(file_of(saved_run(table, epsilon=0.1), tmp_path))
    released = [file_of(fb.release(table, 2), tmp_path) for _ in range(6)]
    assert "a rare disease" not in json.dumps(released)
    known = [set(saved["inputs"][1]["codes"]) for saved in released]
    assert sum(codes_of(ODD["diagnosis"])[0] in codes for codes in known) <= 2
    assert all(codes >= set(codes_of(WITHOUT.frame["diagnosis"])) for codes in known)


def test_a_known_seed_gives_the_noise_away():
    def repeats(make):
        first, second = (make().probabilities(ODD).to_numpy() for _ in range(2))
        return (first == second).all()

    def seeded_release():
        np.random.seed(0)  # noqa: NPY002
        return fb.release(WITH, 5)

    assert repeats(lambda: saved_run(WITH, seed=0))
    assert saved_run(WITH, seed=0).privacy["guarantee"] == "void"
    assert not repeats(seeded_release)
    with pytest.raises(TypeError, match="seed"):
        fb.release(WITH, seed=0)


def test_exact_sizes_tell_the_tables_apart():
    def rows_seen(table):
        return fb.train(fb.federate(table, clients=1), epsilon=1, rounds=1, seed=None).clients["rows"][0]

    sizes = [rows_seen(replace(WITH, frame=WITH.frame[:rows])) for rows in range(590, 596)]
    assert sizes == sorted(sizes) != sizes[:1] * 6
    counts = [fb.release(WITH, 1).privacy["noised_count"] for _ in range(12)]
    assert 10 < np.std(counts) < 100  # the plan is 40


def test_one_row_more_changes_which_others_are_trained_on():
    """The attacker sees only predictions, and knows the rows that the default split would train on."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((500, 150)) < 0.5).add_prefix("x").assign(y=pd.Categorical(rng.random(500) < 0.5))
    tables = table_of(frame[1:]), table_of(frame)
    trained = [table.frame.index[fb.federate(table, clients=1).part == TRAIN] for table in tables]
    sign = frame.index.isin(trained[1]).astype(int) - frame.index.isin(trained[0])
    sign = sign * np.where(frame["y"], 1, -1)

    def score(model):
        margins = model._encoder.transform(frame) @ np.diff(model._layers[0][0], axis=0)[0]
        return sign @ (margins - margins.mean())

    def release(table):  # with a quicker sampler
        study = study_of(table, 1.0)
        sites = sites_of(table, study, simulated_noise(rng))
        return predictor_of(study, run_release(study, sites))

    def bound(make, trials):
        coins = np.arange(trials) % 2
        scores = [score(make(tables[coin])) for coin in coins]
        return lower_bound(trials, trials, int(((scores > np.median(scores)) == coins).sum()), 1e-5)

    assert bound(saved_run, 120) > 1 > bound(release, 60)


def test_the_audit_refutes_a_saved_run_and_a_release_without_noise_but_not_a_release(monkeypatch):
    def noiseless(table, epsilon, delta):
        study = study_of(table, epsilon, delta)
        return predictor_of(study, run_release(study, sites_of(table, study, lambda exact, _: exact)))

    monkeypatch.setitem(files.MAKERS, "no noise", noiseless)
    bounds = {maker: run_file_audit(FileAudit(maker, 1.0, trials=60)).bound for maker in files.MAKERS}
    assert min(bounds["a saved run"], bounds["no noise"]) > 1 > bounds["fb.release"]


def test_a_saved_run_records_what_lies_outside_its_epsilon(tmp_path):
    privacy = file_of(saved_run(WITH), tmp_path)["privacy"]
    assert privacy["guarantee"] == "record"
    assert [word in " ".join(privacy["outside"]) for word in ("category names", "split", "sizes", "seed")] == [
        *[True] * 3,
        False,
    ]
