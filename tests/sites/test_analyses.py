"""A study's analyses: under one ε, and exact."""

import re

import numpy as np
import pandas as pd
import pytest
from consortium import (
    Consortium,
    changed,
    check_masked,
    coordinator_report,
    coordinator_steps,
    opened_sums,
    site_report,
)
from dp_accounting import GaussianDpEvent
from dp_accounting.pld import PLDAccountant
from trial import declared, make_trial

import fbhelpers as fb
from fbhelpers.sites.ledger import ledger, summary
from fbhelpers.sites.preview import preview
from fbhelpers.sites.study_file import StudyFile

pytestmark = pytest.mark.filterwarnings("ignore::fbhelpers.errors.DataWarning")
FRAME = make_trial(4000)
ROLES = {"client": "site"}
CALLS = [
    ("describe", {"by": "site"}),
    ("estimate", {"formula": "ill ~ arm * stage + age", "reference": {"stage": "b"}, "adjust_for_site": True}),
    ("estimate", {"formula": "died ~ arm + age", "family": "hazards", "duration": "days"}),
    ("survival", {"duration": "days", "event": "died", "by": "arm"}),
    ("validate", {"outcome": "ill"}),
]
ANALYSES = [{"kind": kind, **options, **({"score": "risk"} if kind == "validate" else {})} for kind, options in CALLS]


def in_one_process():
    table = declared(FRAME)
    for kind, options in CALLS:
        yield getattr(fb, kind)(table, *(["risk"] if kind == "validate" else []), epsilon=None, **options)


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    analyses = [ANALYSES[0] | {"share": 0.4}, *ANALYSES[1:]]
    consortium = Consortium.of(FRAME, tmp_path_factory.mktemp("private"), ROLES, epsilon=5, analyses=analyses)
    return consortium, consortium.run()


@pytest.fixture(scope="module")
def exact(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exact")
    consortium = Consortium.of(FRAME, folder, ROLES, budget=None, epsilon="none", analyses=ANALYSES)
    return consortium, consortium.run()


def test_all_analyses_take_twelve_exchanges_and_one_epsilon(private):
    consortium, released = private
    assert released.exchanges == len(consortium.received) / 3 == 12
    assert released.sums.groupby("content")["share"].sum().tolist() == pytest.approx([0.4, 0.15, 0.15, 0.15, 0.15])
    precision = 0
    errors = []
    for (question, total), stated in zip(opened_sums(consortium), released.sums.itertuples(), strict=True):
        precision += (question.sensitivity / stated.deviation) ** 2 * 3 / 2  # two sites of three are trusted
        errors.extend(
            (total - sum(question.answer(site.parts["all"]) for site in consortium.sites.values())) / stated.deviation
        )
    assert 4.5 < PLDAccountant().compose(GaussianDpEvent(precision**-0.5)).get_epsilon(1e-5) <= 5
    assert np.std(errors) == pytest.approx(1, abs=0.08)
    check_masked(coordinator_steps(consortium))


def test_every_party_has_the_same_findings_and_they_are_near_the_pooled_ones(private):
    consortium, released = private
    for site in consortium.sites.values():
        assert site.journal["released"]["analyses"] == released.record["analyses"]
    found, pooled = released.analyses[2].table, list(in_one_process())[2]
    assert (np.abs(found["estimate"] - pooled["estimate"]) < 5 * found["se"]).all()
    assert "15% of a budget of ε = 5" in released.analyses[2].methods


def numbers_promised(consortium):
    text = " ".join(preview(consortium.study, "west", consortium.sites["west"].data).split())
    listed = re.findall(r"- ([^:]*?): (?:at most )?([\d,]+) (?:numbers|counts)", text)
    return {content.rpartition("- ")[2]: int(count.replace(",", "")) for content, count in listed}


def numbers_sent(consortium):
    sent = pd.read_csv(consortium.sites["west"].folder / "sent.csv").query("rows in ['all', 'held-out']")
    return sent.groupby("content")["numbers"].sum().to_dict()


def test_the_check_lists_exactly_the_numbers_that_are_sent(private, tmp_path):
    with_model = Consortium.of(FRAME, tmp_path, ROLES | {"target": "ill", "group": "arm"}, analyses=ANALYSES[:2])
    with_model.run()
    for consortium in (private[0], with_model):
        assert numbers_promised(consortium) == numbers_sent(consortium)


def test_an_exact_study_gives_what_one_process_does_and_sends_no_more_than_the_check_says(exact):
    consortium, released = exact
    for found, expected in zip(released.analyses, in_one_process(), strict=True):
        pd.testing.assert_frame_equal(found.table, expected, check_dtype=False, rtol=1e-6)
    promised = numbers_promised(consortium)
    assert all(0 < count <= promised[content] for content, count in numbers_sent(consortium).items())
    check_masked(coordinator_steps(consortium))


def test_the_ledger_says_that_no_epsilon_holds_and_who_is_trusted(exact):
    folder = exact[0].sites["north"].folder
    assert ledger(folder)["epsilon"].isna().tolist() == [True]
    assert re.search("exact sums in 1 study, so no ε holds.*trusts them all", summary(folder, 1e-5), re.DOTALL)


def test_a_site_answers_an_exact_study_only_by_its_own_flag(tmp_path):
    consortium = Consortium.of(FRAME, tmp_path, ROLES, epsilon="none", analyses=ANALYSES[:1])
    with pytest.raises(fb.InputError, match="give --allow-exact"):
        consortium.start("north", budget=100, allow_exact=False)


def test_a_withheld_fit_leaves_the_other_analyses(tmp_path):
    frame = FRAME.assign(ill=(FRAME.index < 2) * 1)
    schema = declared(FRAME).schema
    consortium = Consortium.of(frame, tmp_path, ROLES | {"schema": schema}, epsilon="none", analyses=ANALYSES[1:3])
    withheld, hazards = consortium.run().analyses
    assert str(withheld).startswith("Withheld. Fewer than 3 complete rows have the event")
    assert withheld.table.empty
    assert hazards.table["estimate"].notna().all()


@pytest.mark.parametrize("study", ["private", "exact"])
def test_the_study_file_is_read_back_as_it_was(study, request, tmp_path):
    study = request.getfixturevalue(study)[0].study
    study.save(tmp_path / "study.yaml")
    assert StudyFile.load(tmp_path / "study.yaml").fingerprint == study.fingerprint


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"analyses": [{"kind": "estimate", "formula": "ill ~ aeg"}]}, "analysis 1, estimate: .*Did you mean 'age'"),
        ({"analyses": [{"kind": "estimate", "formula": "ill ~ exec('1')"}]}, "only column names"),
        ({"analyses": [{"kind": "validate", "model": "model.json"}]}, "text of a model's file"),
        ({"analyses": [{"kind": "describe", "share": 0.6}] * 2}, "add up to over 1"),
        ({"analyses": []}, "neither a model nor analyses"),
        ({"epsilon": ""}, "epsilon"),
        ({"epsilon": "none", "sites": {"a": None, "b": None}, "honest": 1}, "exact sums take three sites"),
        ({"epsilon": "none", "release": ["model"]}, "an exact study trains no model"),
    ],
)
def test_what_the_schema_can_tell_is_refused_with_the_study_file(private, fields, cause):
    with pytest.raises(fb.InputError, match=cause):
        changed(private[0].study, **fields)


def test_a_site_with_a_negative_duration_is_refused_before_it_spends(tmp_path):
    frame = FRAME.assign(days=FRAME["days"].where(FRAME["site"] != "west", -FRAME["days"]))
    consortium = Consortium.of(frame, tmp_path, ROLES, analyses=ANALYSES[3:4])
    with pytest.raises(fb.InputError, match="'days' is negative"):
        consortium.run()
    assert ledger(consortium.sites["north"].folder).empty


def test_a_saved_model_goes_into_the_study_file_and_is_validated(tmp_path):
    model = fb.release(declared(FRAME[["site", "arm", "age", "ill"]], target="ill"), 3)
    model.save(tmp_path / "model.json")
    analyses = [{"kind": "validate", "model": str(tmp_path / "model.json")}]
    (found,) = Consortium.of(FRAME, tmp_path, ROLES, epsilon="none", analyses=analyses).run().analyses
    pd.testing.assert_frame_equal(found.table, fb.validate(declared(FRAME), model, None), check_dtype=False)


@pytest.mark.slow
@pytest.mark.parametrize(("study", "privacy"), [("private", "the sums have ε = 5"), ("exact", "no ε holds")])
def test_the_reports_have_every_analysis_and_say_what_protects_it(study, privacy, request, tmp_path):
    consortium, released = request.getfixturevalue(study)
    for text in (coordinator_report(released, tmp_path), site_report(consortium, "west", tmp_path)):
        assert [found.title for found in released.analyses if found.methods not in text or str(found) not in text] == []
        assert privacy in text
        assert "model.json" not in text
