"""Going on without a site, and closing a study."""

import json
import math
from collections import Counter

import numpy as np
import pytest
from consortium import Consortium, coordinator_report, coordinator_steps, looks_uniform, make_patients, site_report
from dp_accounting import GaussianDpEvent
from dp_accounting.pld import PLDAccountant
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

import fbhelpers as fb
from fbhelpers.analyses.release.questions import UNIT
from fbhelpers.cli import app
from fbhelpers.sites import keys
from fbhelpers.sites.closing import close
from fbhelpers.sites.conducting import Conductor
from fbhelpers.sites.ledger import ledger, total_rho
from fbhelpers.sites.messages import Greeting
from fbhelpers.sites.participant import Unagreed
from fbhelpers.sites.procedure import Procedure
from fbhelpers.sites.released import StudyResults

ANALYSES = [
    {"kind": "describe", "by": "site", "columns": ["ward"]},
    {"kind": "estimate", "formula": "ill ~ age + smoker", "adjust_for_site": True},
]
GREETING = Greeting(mask_key="", signature="", earlier=[])


def go_on(consortium, step, lost="west"):
    """The site answers nothing from this step on, or from the first that asks for this."""

    def stop(line):
        if str(step) in line:
            raise KeyboardInterrupt

    if step == "hello" or isinstance(step, int):
        consortium.run_until(step)
    else:
        with pytest.raises(KeyboardInterrupt):
            Conductor(consortium.study, consortium.home, stop).conduct(consortium.exchange)
    for name in set(consortium.study.names) - {lost}:
        consortium.start(name, without=[lost])
    return consortium.run(without=[lost])


@pytest.fixture(scope="module")
def six(tmp_path_factory):
    frame = make_patients((60,) * 6)
    return Consortium.of(frame, tmp_path_factory.mktemp("six"), honest=4, thresholds=True, analyses=ANALYSES).study


@settings(max_examples=15)
@given(st.lists(st.integers(0, 33), min_size=1, max_size=4), st.integers(0, 99))
def test_whenever_sites_leave_all_sums_stay_within_epsilon_against_the_same_coalition(six, losses, seed):
    """By dp-accounting. Two of six sites may be dishonest, they never leave, and every stalled sum is opened."""
    rng = np.random.default_rng(seed)
    roster = list(six.names)
    procedure = Procedure(six, dict.fromkeys(roster, GREETING), None)
    precision = Counter()
    step = 0
    while procedure.sums:
        for one in procedure.sums:
            honest = 1 if one.by_site else max(len(roster) - 2, 1)
            precision[one.rows] += (one.request.question.sensitivity / one.site_deviation) ** 2 / honest
        if step in losses:
            roster.pop(rng.integers(len(roster)))
            procedure.regroup(dict.fromkeys(roster, GREETING))
        else:
            procedure.advance(rng.integers(0, 2**40, procedure.size).tolist())
        step += 1
    worst = precision["all"] + max(precision["training"], precision["held-out"])
    assert 0.85 < PLDAccountant().compose(GaussianDpEvent(worst**-0.5)).get_epsilon(1e-5) <= 1
    released = StudyResults(json.loads(json.dumps(procedure.released | {"earlier": []}, allow_nan=False)))
    assert released.sites == roster
    assert list(released.counts.index) in (roster, [])
    assert ("left at step" in released.losses) == (len(roster) < 6)
    assert ("gives no accuracy" in " ".join(released.cautions)) == released.scores.empty


@pytest.mark.parametrize("step", ["hello", 1, 3, 15, "to test the model"])
def test_the_others_get_a_good_and_calibrated_model_though_the_largest_site_leaves(tmp_path, step):
    frame = make_patients((2000, 2000, 8000))
    consortium = Consortium.of(frame, tmp_path)
    released = go_on(consortium, step)
    new = make_patients((2000, 2000, 2000), seed=1)
    risks = released.model.probabilities(new)["yes"]
    best = roc_auc_score(new["ill"], (new["age"] - 60) / 8 + new["smoker"] + (new["ward"] == "lung"))
    assert roc_auc_score(new["ill"], risks) > best - 0.03
    assert risks.mean() == pytest.approx((new["ill"] == "yes").mean(), abs=0.06)
    assert released.model.privacy["noised_count"] == pytest.approx(3000, abs=1000)
    assert released.model.privacy["epsilon"] == 0.886
    assert consortium.sites["north"].journal["released"]["model"] == released.record["model"]
    assert ledger(consortium.sites["north"].folder)["epsilon"].tolist() == [1]
    assert ledger(keys.site_folder(consortium.home, "west")).empty == (step in ("hello", 1))


def test_the_noise_that_the_survivors_really_add_is_the_larger_share_and_their_masks_are_new(tmp_path):
    consortium = Consortium.of(make_patients(), tmp_path)
    go_on(consortium, 2)
    north = consortium.sites["north"]
    steps = coordinator_steps(consortium)
    assert looks_uniform(np.array(list(steps[1]["masked"].values()), np.uint64).sum(axis=0))  # the stalled sum
    again = np.array(steps[3]["masked"]["north"], np.uint64) - np.array(steps[1]["masked"]["north"], np.uint64)
    assert looks_uniform(again)

    procedure = Procedure(consortium.study, dict.fromkeys(consortium.study.names, GREETING), None)
    totals = [np.array(list(step["masked"].values()), np.uint64).sum(axis=0).astype(np.int64) for step in steps]
    procedure.advance(totals[0].tolist())
    procedure.regroup(dict.fromkeys(["north", "south"], GREETING))
    procedure.advance(totals[2].tolist())
    (histograms,) = procedure.sums
    exact = sum(
        histograms.request.question.answer(consortium.sites[name].parts["training"]) for name in ("north", "south")
    )
    whole_noise = histograms.request.question.sensitivity / math.sqrt(2 * histograms.share * north.study.rho)
    assert np.std(totals[3] * UNIT - exact) == pytest.approx(whole_noise * math.sqrt(2), rel=0.15)


def test_a_finished_analysis_is_kept_and_another_begins_again(tmp_path):
    consortium = Consortium.of(make_patients((3000, 3000, 3000)), tmp_path, epsilon=5, analyses=ANALYSES)
    released = go_on(consortium, 3)
    described, estimated = released.analyses
    assert described.table["value"][0] == pytest.approx(9000, abs=100)
    assert estimated.table["rows"].iloc[0] == pytest.approx(6000, abs=300)
    assert estimated.table.loc["age", "estimate"] == pytest.approx(1 / 8, abs=0.02)
    assert ("over 3 sites" in described.methods, "over 2 sites" in estimated.methods) == (True, True)
    said = "“west” left at step 3, whose sums stalled but are spent. Its rows count only in analysis 1, describe."
    assert said in released.losses


@pytest.mark.slow
def test_a_loss_at_the_end_keeps_the_model_and_names_what_is_missing(tmp_path):
    consortium = Consortium.of(make_patients(), tmp_path)
    released = go_on(consortium, "right and wrong answers")
    assert released.scores.empty
    assert released.validation.table["client"].unique().tolist() == ["overall", "north", "south"]
    for text in (coordinator_report(released, tmp_path), site_report(consortium, "north", tmp_path)):
        assert "No budget was left to ask again for “The model's right and wrong answers" in text


def test_a_model_whose_calibration_stalled_says_so(tmp_path):
    released = go_on(Consortium.of(make_patients(), tmp_path), "for calibration")
    assert "lacks its thresholds if it was to have any, and else its calibration" in " ".join(released.cautions)


def test_no_site_goes_on_unless_its_own_command_says_so(tmp_path):
    consortium = Consortium.of(make_patients(), tmp_path)
    consortium.run_until(3)
    consortium.start("north", without=["west"])
    with pytest.raises(Unagreed, match="same command with --without west"):
        consortium.run(without=["west"])
    assert {site.journal.step_count for site in map(consortium.sites.get, ("north", "south"))} == {3}

    first = coordinator_steps(consortium)[0]["message"]
    fewer = {name: first["greetings"][name] for name in ("north", "south")}
    assert "for this roster" in consortium.sites["south"](first | {"step": 4, "greetings": fewer})["refusal"]
    assert "does not follow" in consortium.sites["north"](first | {"step": 4})["refusal"]
    consortium.sites.clear()
    assert consortium.run().sites == consortium.study.names


def test_too_few_sites_cannot_go_on(tmp_path):
    consortium = Consortium.of(make_patients(), tmp_path)
    with pytest.raises(fb.InputError, match="needs 2 sites to go on, and only 1 would remain"):
        consortium.run(without=["south", "west"])


def test_an_exact_study_does_without_a_site_only_before_its_first_sum(tmp_path):
    frame = make_patients((100,) * 4)
    for folder in ("before", "after"):
        (tmp_path / folder).mkdir()
    before, after = (
        Consortium.of(frame, tmp_path / one, epsilon=None, analyses=ANALYSES) for one in ("before", "after")
    )
    assert go_on(before, "hello", "s003").analyses[0].table["value"][0] == 300
    with pytest.raises(fb.InputError, match="differ by exactly the site's own sums"):
        go_on(after, 2, "s003")
    hello = after.received[0][1] | {"without": ["s003"]}
    assert "cannot go on" in after.sites["s000"](hello)["refusal"]


def test_a_closed_study_costs_what_was_sent_and_is_never_answered_again(tmp_path):
    consortium = Consortium.of(make_patients(), tmp_path, budget=1.05)
    consortium.run_until(3)
    folder = consortium.sites["west"].folder
    secret = consortium.sites["west"].journal["start"]["mask_key"]
    consortium.study.save(tmp_path / "study.yaml")
    options = ["--study", tmp_path / "study.yaml", "--name", "west", "--home", consortium.home]
    result = CliRunner().invoke(app, ["decline", *map(str, options)])
    share = 0.1 + 0.8 * (0.01 + 0.14)  # the classes, the number of rows and the first histograms
    assert f"charged {share:.1%} of its budget" in result.output
    assert total_rho(ledger(folder)) == pytest.approx(share * consortium.study.rho)
    assert close(folder, consortium.study) == pytest.approx(share)
    assert not any(secret in path.read_text() for path in folder.rglob("*.json"))
    with pytest.raises(fb.InputError, match="has closed the study"):
        consortium.start("west")
    later = consortium.study.but(name="later", epsilon=0.9)
    consortium.start("west", study=later)
    with pytest.raises(fb.InputError, match="passes its budget"):
        consortium.start("north", study=later)
