"""A whole study in one process."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from consortium import (
    ROLES,
    Consortium,
    check_masked,
    check_nothing_planted,
    coordinator_steps,
    fixed_noise,
    in_process_model,
    make_patients,
    opened_sums,
    with_planted_row,
)
from dp_accounting import GaussianDpEvent
from dp_accounting.pld import PLDAccountant
from scipy.stats import kstest
from sklearn.metrics import brier_score_loss, roc_auc_score

import fbhelpers as fb
from fbhelpers.sites import keys, participant
from fbhelpers.sites.ledger import ledger
from fbhelpers.sites.own_results import SiteResults, write_results
from fbhelpers.sites.participant import Participant
from fbhelpers.sites.records import Journal
from fbhelpers.sites.site_file import read_site_file, subset
from fbhelpers.sites.tallies import TALLIES, TallyQuestion


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    consortium = Consortium.of(with_planted_row(make_patients()), tmp_path_factory.mktemp("study"), thresholds=True)
    return consortium, consortium.run()


@pytest.mark.parametrize(
    ("sizes", "thresholds"),
    [((400, 300, 200), False), ((4000, 3000, 1), True), pytest.param((100,) * 40, False, marks=pytest.mark.slow)],
)
def test_with_fixed_noise_the_model_is_that_of_one_process(sizes, thresholds, tmp_path, monkeypatch):
    monkeypatch.setattr(participant, "add_discrete_gaussian", fixed_noise)
    frame = make_patients(sizes)
    consortium = Consortium.of(frame, tmp_path, thresholds=thresholds)
    figures = consortium.run()
    expected = in_process_model(fb.load(frame, **ROLES), consortium.study, consortium.home)
    pd.testing.assert_frame_equal(figures.model.probabilities(frame), expected.probabilities(frame), atol=1e-6)
    pd.testing.assert_series_equal(figures.model.predict(frame), expected.predict(frame))
    assert figures.model.privacy == expected.privacy
    assert len(consortium.received) == figures.exchanges * len(sizes) <= 35 * len(sizes)


def test_the_coordinator_gets_no_row_no_rare_level_and_only_uniform_numbers(finished):
    consortium, _ = finished
    assert "Zzyzx" in consortium.files["north"].read_text()
    heard = consortium.home / "heard.json"
    heard.write_text(json.dumps(consortium.received))
    check_nothing_planted(keys.coordinator_folder(consortium.home), heard)
    assert {key for _, _, reply in consortium.received for key in reply} == {
        *("mask_key", "signature", "earlier", "masked", "received")
    }
    check_masked(coordinator_steps(consortium))


def test_every_sum_has_the_noise_that_the_report_states(finished):
    consortium, figures = finished
    errors = {True: [], False: []}
    for (question, total), stated in zip(opened_sums(consortium), figures.sums.itertuples(), strict=True):
        answers = [question.answer(consortium.sites[name].parts[stated.rows]) for name in consortium.study.names]
        exact = np.concatenate(answers) if stated.by_site else sum(answers)
        errors[stated.by_site] += list((total - exact) / stated.deviation)
    for found in errors.values():
        assert kstest(found, "norm").pvalue > 1e-8
        assert 0.5 < np.std(found) < 1.6
    assert np.std(errors[False]) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("part", ["training", "held-out"])
def test_all_that_a_row_takes_part_in_is_within_the_study_s_epsilon(finished, part):
    """By dp-accounting, with the noise of only the two honest sites of three."""
    consortium, figures = finished
    precision = 0
    for (question, _), stated in zip(opened_sums(consortium), figures.sums.itertuples(), strict=True):
        if stated.rows in ("all", part):
            deviation = stated.deviation * (1 if stated.by_site else math.sqrt(2 / 3))
            precision += (question.sensitivity / deviation) ** 2
    assert 0.9 < PLDAccountant().compose(GaussianDpEvent(precision**-0.5)).get_epsilon(1e-5) <= 1
    assert figures.sums.query("rows in ('all', @part)")["share"].sum() == pytest.approx(1, abs=0.005)


def test_one_person_moves_a_tally_by_no_more_than_its_sensitivity(tmp_path):
    frame = make_patients().assign(patient=lambda frame: frame["site"] + (frame.index // 3 % 40).astype(str))
    consortium = Consortium.of(frame, tmp_path, ROLES | {"person": "patient"})
    figures = consortium.run()
    assert figures.model.privacy["guarantee"] == "person"
    site = consortium.sites["north"]
    assert not set(site.parts["training"].frame["patient"]) & set(site.parts["held-out"].frame["patient"])
    rows = site.data.rows
    for name in TALLIES:
        question = TallyQuestion(consortium.study, name, figures.record["reference"])
        without = [question.answer(subset(rows, np.arange(40) != person)) for person in range(0, 40, 4)]
        moves = np.linalg.norm(question.answer(rows) - without, axis=1)
        assert 0.1 * question.sensitivity < moves.max() <= question.sensitivity


def test_the_released_figures_are_the_true_ones_when_the_noise_is_small(tmp_path):
    frame = make_patients((3000, 2000, 1000))
    consortium = Consortium.of(frame, tmp_path, epsilon=100)
    figures = consortium.run()
    np.testing.assert_allclose(figures.counts, pd.crosstab(frame["site"], frame["ill"]), atol=3)
    held_out = pd.concat(site.parts["held-out"].frame for site in consortium.sites.values()).reset_index(drop=True)
    assert len(held_out) == pytest.approx(1500, abs=220)
    right = figures.model.predict(held_out) == held_out["ill"].astype(str)
    ill = held_out["ill"] == "yes"
    expected = [right.mean(), 1 - ill.mean(), right[~ill].mean(), right[ill].mean()]
    np.testing.assert_allclose(figures.scores["value"], expected, atol=0.005)
    risks = figures.model.probabilities(held_out)["yes"]
    validated = figures.validation.table.set_index(["client", "metric"])["value"]
    assert validated["overall", "auc"] == pytest.approx(roc_auc_score(ill, risks), abs=0.005)
    is_west = held_out["the site's name"] == "west"
    assert validated["west", "observed_expected"] == pytest.approx(ill[is_west].sum() / risks[is_west].sum(), abs=0.04)
    by_sex = right[ill].groupby(held_out["sex"][ill], observed=True).mean()
    np.testing.assert_allclose(figures.recall_by_group["value"][by_sex.index], by_sex, atol=0.01)


def test_a_site_scores_the_three_models_on_its_held_out_rows(finished, tmp_path):
    consortium, figures = finished
    site = consortium.sites["south"]
    sent = (site.folder / "sent.csv").read_text()
    write_results(site, tmp_path)
    scores = SiteResults.load(tmp_path / "results.json").scores.set_index(["arm", "metric"])
    held_out = site.parts["held-out"].frame
    ill = held_out["ill"] == "yes"
    models = {"federated": figures.model, "personalised": figures.model.personalised(site.parts["training"].frame)}
    for arm, model in models.items():
        risk = model.probabilities(held_out)["yes"]
        assert scores.loc[(arm, "auc"), "value"] == pytest.approx(roc_auc_score(ill, risk), abs=1e-6)
        assert scores.loc[(arm, "brier"), "value"] == pytest.approx(brier_score_loss(ill, risk), abs=1e-6)
    assert scores.loc[("alone", "auc"), "value"] > 0.7
    assert set(scores["n"]) == {len(held_out)}
    assert fb.Predictor.load(tmp_path / "personalised.json").privacy["personalised"] == 300
    assert (site.folder / "sent.csv").read_text() == sent


def test_the_log_and_the_ledger_have_all_that_was_sent(finished):
    consortium, figures = finished
    folder = consortium.sites["west"].folder
    replies = [reply for name, _, reply in consortium.received if name == "west"]
    sent = pd.read_csv(folder / "sent.csv").query("step != 'budget'")
    assert sent.groupby("step", sort=False)["numbers"].sum().tolist() == [len(one.get("masked", ())) for one in replies]
    stored = [step["masked"] for step in Journal.of(folder, consortium.study).steps]
    assert stored == [reply["masked"] for reply in replies[1:-1]]
    assert ledger(folder)[["sums", "ended", "epsilon"]].to_numpy().tolist() == [[figures.exchanges - 2, "yes", 1.0]]


class Crash(Exception):
    pass


def test_a_crash_of_everyone_in_every_step_changes_no_reply_and_spends_nothing_twice(tmp_path):
    consortium = Consortium.of(make_patients(), tmp_path)
    crashed = set()

    def crashing(message, names):
        for name, reply in consortium.exchange(message, names):
            if message["step"] not in crashed and name == "south":
                crashed.add(message["step"])
                consortium.sites.clear()
                raise Crash
            yield name, reply

    figures = None
    while figures is None:
        try:
            figures = consortium.run(crashing)
        except Crash:
            assert len(crashed) < 40
    answers = {}
    for name, message, reply in consortium.received:
        if "masked" in reply:
            answers.setdefault((name, message["step"]), []).append(reply["masked"])
    assert all(each == each[:1] * (2 if name == "south" else 1) for (name, _), each in answers.items())
    assert len(crashed) == figures.exchanges
    steps = Journal.of(keys.site_folder(consortium.home, "south"), consortium.study).steps
    assert sum(one["share"] for step in steps for one in step["sums"] if one["rows"] != "held-out") == pytest.approx(1)
    check_masked(coordinator_steps(consortium))


def test_a_study_that_releases_only_the_model_gives_it_the_whole_epsilon(tmp_path):
    figures = Consortium.of(make_patients(), tmp_path, release="model").run()
    assert figures.model.privacy["epsilon"] == 1
    assert set(figures.sums["rows"]) == {"training"}
    assert figures.record["tallies"] == {}


def test_coded_levels_and_a_column_called_self_give_the_model_of_one_process(tmp_path, monkeypatch):
    monkeypatch.setattr(participant, "add_discrete_gaussian", fixed_noise)
    frame = make_patients().rename(columns={"ward": "self"})
    frame["self"] = frame["self"].map({"heart": 1.0, "lung": 2.0}).astype("category")
    consortium = Consortium.of(frame, tmp_path)
    assert consortium.study.columns["self"].levels == ("1", "2")
    model = consortium.run().model
    expected = in_process_model(fb.load(frame, **ROLES), consortium.study, consortium.home)
    pd.testing.assert_frame_equal(model.probabilities(frame), expected.probabilities(frame), atol=1e-6)


def test_a_table_s_own_split_says_which_rows_are_held_out(tmp_path):
    frame = make_patients().assign(part=lambda frame: np.where(frame.index % 10 < 3, "Test", "train"))
    consortium = Consortium.of(frame, tmp_path, ROLES | {"split": "part"})
    parts = consortium.start("south").parts
    assert parts["held-out"].frame["age"].tolist() == frame.query("site == 'south' and part == 'Test'")["age"].tolist()
    assert len(parts["training"].frame) == 210


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_site_s_models_read_its_own_export_and_a_rehearsal_s_says_that_its_schema_was_guessed(tmp_path):
    frame = make_patients().assign(ill=lambda frame: frame["ill"].mask(frame["sex"] == "M", "yes"))
    consortium = Consortium.of(frame, tmp_path, epsilon=20)
    consortium.study = consortium.study.but(drafted=True)
    north = frame.query("site == 'north'")
    export = tmp_path / "export.csv"
    north.replace({"sex": {"M": 1, "F": 2}}).rename(columns={"age": "età"}).to_csv(export, sep=";", decimal=",")
    options = {"recode": {"sex": {1: "M", 2: "F"}}, "rename": {"età": "age"}}
    data = read_site_file(export, consortium.study, options, guess=True)
    consortium.sites["north"] = Participant(consortium.study, "north", data, consortium.home)
    shared = consortium.run().model
    write_results(consortium.sites["north"], tmp_path / "report")

    own = fb.Predictor.load(tmp_path / "report/model.json")
    np.testing.assert_allclose(own.probabilities(export), shared.probabilities(north), atol=1e-6)
    risks = fb.Predictor.load(tmp_path / "report/personalised.json").probabilities(export)["yes"]
    assert risks[north["sex"] == "M"].mean() > 0.9 > 0.7 > risks[north["sex"] == "F"].mean()
    assert shared.privacy["covers"] != "the whole file"
    assert "schema" in shared.privacy["outside"][0]
