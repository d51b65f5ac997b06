import re
import runpy
import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from playwright.sync_api import sync_playwright
from released import ROOT
from report_checks import check_fit_to_share, visible_text

import fbhelpers as fb
from fbhelpers.analyses.compare import verdicts as rule
from fbhelpers.analyses.compare.verdicts import JOIN, OPEN, STAY
from notebooks import run_here

simulated_sites = runpy.run_path(str(ROOT / "benchmarks/decision.py"))["simulated_sites"]
DIVERGING = ["-p", "recipe", "thesis", "-p", "learning_rate", 1e30, "-p", "remedy_epsilon", "none"]


def scores_of(auc, brier=(0, -1, 1), epsilon=1.0):
    """From gains, each with its interval."""
    gains = {("auc", "personalised"): auc, ("brier", "personalised"): brier, ("auc", "federated"): (0, -1, 1)}
    gains |= {("auc", "alone"): (0, 0, 0), ("auc", "pooled"): (0, -1, 1)}
    rows = [(epsilon, *key, 0.7, 100, *gain) for key, gain in gains.items()]
    return pd.DataFrame(rows, columns=["epsilon", "metric", "arm", "value", "n", "gain", "gain_low", "gain_high"])


@pytest.mark.parametrize(
    ("scores", "verdict"),
    [
        (scores_of((0.03, 0.01, 0.05)), JOIN),
        (scores_of((0.03, -0.01, 0.07)), OPEN),
        (scores_of((0.03, -0.01, 0.07), brier=(0.02, 0.01, 0.03)), OPEN),
        (scores_of((0.003, 0.001, 0.005)), STAY),
        (scores_of((0.007, 0.005, 0.009)), JOIN),
        (scores_of((0.004, 0.001, 0.02)), OPEN),
        (scores_of((-0.05, -0.1, 0.0)), STAY),
        (scores_of((np.nan,) * 3, brier=(0.02, 0.01, 0.03)), OPEN),
    ],
)
def test_verdicts(scores, verdict):
    assert rule.verdicts(scores)["verdict"].item() == verdict


@given(st.lists(st.tuples(st.floats(-0.05, 0.05), st.floats(0.001, 0.03)), min_size=2, max_size=7), st.randoms())
@settings(max_examples=40, deadline=None)
def test_a_larger_epsilon_never_moves_a_verdict_away_from_joining(gains, random):
    by_epsilon = [
        scores_of((gain, gain - half, gain + half), epsilon=at + 1.0) for at, (gain, half) in enumerate(gains)
    ]
    random.shuffle(by_epsilon)
    judged = rule.verdicts(pd.concat(by_epsilon, ignore_index=True)).sort_values("epsilon")
    assert judged["verdict"].map([STAY, OPEN, JOIN].index).is_monotonic_increasing
    assert (judged["low"] < judged["value"]).all()
    assert judged["value"].mean() == pytest.approx(judged["measured"].mean())


def test_a_clear_harm_is_named_and_an_unclear_one_is_not():
    def scores(metric, alone, joined, gain_high, name=""):
        rows = [("alone", alone, 0.0, 0.0), ("personalised", joined, -abs(alone - joined), gain_high)]
        return pd.DataFrame(rows, columns=["arm", "value", "gain", "gain_high"]).assign(metric=metric, name=name, n=200)

    overall = pd.concat([scores("calibration_slope", 0.97, 0.74, -0.05), scores("auc", 0.83, 0.82, 0.01)])
    groups = pd.concat([scores("true_positive_rate", 0.9, 0.865, -0.01, "men"), scores("auc", 0.8, 0.7, 0.02, "women")])
    assert rule.harms_in_words(rule.harms(overall, groups, "ill")) == (
        "Joining clearly worsens the calibration slope, from 0.970 to 0.740; the recall of “ill” in the group “men”, "
        "from 0.900 to 0.865."
    )


def test_joining_pays_from_an_epsilon_only_if_it_pays_at_every_larger_one():
    def pays_from(*verdicts):
        return rule.pays_from(pd.DataFrame({"epsilon": [0.1, 0.5, 1, np.inf], "verdict": verdicts}))

    assert pays_from(JOIN, OPEN, JOIN, JOIN) == 1
    assert pays_from(OPEN, OPEN, STAY, JOIN) == np.inf
    assert np.isnan(pays_from(JOIN, JOIN, JOIN, OPEN))


def test_a_few_clear_gains_among_many_parties_are_no_reason_to_federate():
    assert rule.overall_verdict(OPEN, [JOIN] * 5 + [OPEN] * 95) == OPEN
    assert rule.overall_verdict(OPEN, [JOIN] * 5 + [OPEN] * 15) == JOIN
    assert rule.overall_verdict(OPEN, [STAY] * 3) == STAY


def decide(tmp_path, frame, *flags):
    frame.to_csv(tmp_path / "sites.csv", index=False)
    given = ["-p", "dataset", "sites.csv", "-p", "target", "ill", "-p", "epsilons", "0.1,1", "-p", "rounds", 30]
    result = run_here("0", *given, *flags, cwd=tmp_path)
    assert result.exit_code == 0, result.stderr
    check_fit_to_share(tmp_path / "reports")
    return visible_text(tmp_path / "reports/00_decision.html"), result.kernels["00_decision"].variables


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rules", "rows", "says", "verdict"),
    [
        (np.eye(6) * 2.5 - 2.5 / 6, 300, "Do not federate.", STAY),
        (np.full((14, 25), 0.4), 80, "Federate.", JOIN),
        (np.full((3, 3), 0.5), 30, "Too few rows to tell.", OPEN),
    ],
    ids=["a rule each", "one rule", "few rows"],
)
def test_the_report_gives_each_answer_on_two_printed_pages(tmp_path, rules, rows, says, verdict):
    rng = np.random.default_rng(0)
    frame = simulated_sites(rules, rows, rng).frame
    frame = frame.assign(sex=rng.choice(["F", "M"], len(frame)), site="Hospital number " + frame["site"].astype(str))
    epsilon = 10 if verdict == JOIN else 1  # at ε = 1, a study learns too little of 25 columns from so few rows
    flags = ["-p", "client", "site", "-p", "group", "sex", "-p", "remedy_epsilon", epsilon]
    text, variables = decide(tmp_path, frame, *flags)
    decision = variables["decision"]
    assert decision.verdict == verdict
    assert str(decision).startswith(says)
    assert str(decision) in text
    assert verdict in set(decision.parties["verdict"]) <= {verdict, OPEN}
    assert ("finds at most 14% of insiders" in text) == (epsilon == 1)
    if not shutil.which("chromium"):
        pytest.skip("printing needs chromium on the PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto((tmp_path / "reports/00_decision.html").as_uri())
        for paper in ("A4", "Letter"):
            assert len(re.findall(rb"/Type\s*/Page\b", page.pdf(format=paper))) == 2


@pytest.mark.slow
def test_many_parties_go_by_size_and_a_tiny_one_has_no_score(tmp_path):
    frame = simulated_sites(np.full((20, 3), 0.8), 40, np.random.default_rng(0)).frame
    frame = frame.assign(site="site " + frame["site"].astype(str))
    frame.loc[:2, "site"] = "tiny"
    frame.loc[3:9, "site"] = "small"
    frame.loc[10, "site"] = "lone"
    text, variables = decide(tmp_path, frame, "-p", "client", "site")
    assert "a typical party of each size" in text
    parties = pd.read_csv(tmp_path / "reports/tables/00_decision/parties.csv", index_col="party")
    assert len(parties) == 23
    aliases = ["rare client 1", "rare client 2"]
    assert parties.loc[aliases, ["alone", "value", "brier"]].isna().all(axis=None)
    assert not {"tiny", "lone", *aliases} & set(
        pd.read_csv(tmp_path / "reports/tables/00_decision/scores.csv", dtype=str)["client"]
    )
    assert variables["listed"]["parties"].sum() == parties["alone"].count()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::fbhelpers.errors.DataWarning")
@pytest.mark.parametrize(
    ("sites", "flags", "says"),
    [
        (lambda rows: "one", ["-p", "drop", "site"], "does not say who holds each row"),
        (lambda rows: "one", ["-p", "client", "site"], "nobody to federate with"),
        (
            lambda rows: rows["ill"].astype(str) + " ward",
            ["-p", "client", "site"],
            "An AUC takes a party with five rows",
        ),
        (lambda rows: rows["site"], ["-p", "client", "site", *DIVERGING], "training diverged"),
        (lambda rows: "one", ["-p", "focus", "iid", "-p", "clients", 3], "with simulated clients (iid); 3 parties"),
        (lambda rows: rows["site"], ["-p", "client", "site", "-p", "scenarios", "quantity"], "clients (quantity)"),
        (lambda rows: rows["site"], ["-p", "client", "site", "-p", "clip", 2], "no study's, because"),
    ],
)
def test_without_parties_to_compare_it_says_so(tmp_path, sites, flags, says):
    frame = simulated_sites(np.ones((2, 3)), 45, np.random.default_rng(0)).frame
    assert says in decide(tmp_path, frame.assign(site=sites(frame)), *flags)[0]


def test_a_federation_with_nothing_to_learn_tells_few_parties_to_join():
    found = fb.compare(
        simulated_sites(np.zeros((60, 4)), 30, np.random.default_rng(1)), rounds=10, jobs=1, details=True
    )
    assert (found.decision().parties["verdict"] == JOIN).mean() <= 0.05
    assert found.decision().verdict != JOIN


@pytest.mark.filterwarnings("ignore::fbhelpers.errors.DataWarning")
def test_a_decision_leaves_a_tiny_party_out_of_every_table_and_of_the_average():
    frame = simulated_sites(np.ones((3, 3)), 60, np.random.default_rng(0)).frame
    frame = frame.assign(site=["tiny"] * 3 + ["small"] * 17 + ["a"] * 70 + ["b"] * 90)
    comparison = fb.compare(fb.load(frame, target="ill", client="site"), [1, None], rounds=5, jobs=1, details=True)
    decision = comparison.decision(None)

    def positives(predictions):
        return float(np.mean(predictions.actual))

    assert decision.averaged == ["b", "a"]
    assert set(decision.scores["client"]) == set(decision.measured(positives).index) == {"a", "b"}
    assert decision.parties["alone"].isna().to_dict() == {"b": False, "a": False, "small": True, "tiny": True}
    own = comparison.scores.query("client in ['a', 'b'] and metric == 'auc' and arm == 'personalised'")
    average = decision.by_epsilon.set_index("epsilon")["measured"]
    assert average.to_dict() == pytest.approx(own.groupby("epsilon")["gain"].mean().to_dict())
    assert decision.by_size["measured"].item() == pytest.approx(average[np.inf])
    assert decision.by_size["value"].item() == pytest.approx(decision.parties["value"].mean())
    rarer = frame.groupby("site")["ill"].agg(lambda ill: ill.value_counts().min())
    assert decision.parties["rarer"].dropna().to_dict() == rarer[["a", "b"]].to_dict()
    assert set(decision.observed_expected["party"]) == {"a", "b"}
    with pytest.raises(fb.InputError, match="was not compared"):
        comparison.decision(2)


@pytest.mark.parametrize(
    ("settings", "epsilon", "guarantee"), [({}, 1, "record"), ({"fusion": "q-fedavg"}, 1, "void"), ({}, None, "none")]
)
def test_a_decision_claims_protection_only_where_epsilon_holds(settings, epsilon, guarantee):
    table = simulated_sites(np.ones((3, 3)), 40, np.random.default_rng(0))
    decision = fb.compare(table, [epsilon], rounds=2, jobs=1, details=True, **settings).decision(epsilon)
    assert decision.guarantee == guarantee
    for text in (decision.protection, decision.promise):
        assert ("ε protects one row" in text) == (guarantee == "record")
    assert ("void" in str(decision)) == ("void" in decision.protection) == (guarantee == "void")
