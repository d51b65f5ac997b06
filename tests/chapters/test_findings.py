"""Each sentence on made-up results that point one way and then the other, so that a reversed conclusion fails."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from samples import make_frame, make_table, table_of

import fbhelpers as fb
from fbhelpers.analyses.drift.streams import Drift
from fbhelpers.chapters.data_bias import findings as bias
from fbhelpers.chapters.dp_sweep import findings as sweep
from fbhelpers.chapters.dp_sweep.hypotheses import Verdict
from fbhelpers.chapters.drift import findings as drift
from fbhelpers.chapters.fusion import findings as fusion
from fbhelpers.chapters.pdfl_prediction import findings as pdfl
from fbhelpers.chapters.pdfl_prediction.findings import protects
from fbhelpers.chapters.privacy_audit import findings as audit
from fbhelpers.chapters.remedies import findings as remedies
from fbhelpers.chapters.remedies.analysis import RECALL, THESIS, TUNED, Choice
from fbhelpers.chapters.sampling import findings as sampling
from fbhelpers.data.account import Account
from fbhelpers.metrics.measures import ACCURACY, BALANCED, CLASS_GAP, GROUP_GAP, MACRO_F1, SHORTFALL
from fbhelpers.report import phrases
from fbhelpers.training.fusion.catalogue import RULES

INF = np.inf
TABLE = make_table()


def frame(columns, *rows, **same):
    return pd.DataFrame(rows, columns=columns.split()).assign(**same)


def estimates(columns, *rows, margin=0.002, **same):
    """Rows that end in a value, with an interval about it and the side of zero that this lies on."""
    made = frame(f"{columns} value", *rows, **{"n": 500, "seeds": 5} | same)
    made = made.assign(low=made["value"] - margin, high=made["value"] + margin)
    return made.assign(side=(made["low"] > 0).astype(int) - (made["high"] < 0))


def by_name(**values):
    return estimates("name", *values.items(), margin=0.02)


class TestDataBias:
    def test_classes(self):
        assert "“b” has 3.0 times the rows of “a”" in bias.classes(pd.Series({"a": 100, "b": 300}))
        assert "answering “a” scores 0.750" in bias.classes(pd.Series({"a": 300, "b": 100}))
        assert "about even" in bias.classes(pd.Series({"a": 110, "b": 100}))

    @pytest.mark.parametrize(
        ("x", "y", "said"), [(0.1, 0.4, "10.0% in x to 40.0% in y"), (0.4, 0.1, "in y to 40.0% in x")]
    )
    def test_groups(self, x, y, said):
        rates = pd.DataFrame({"value": [x, y, 0.9], "n": [300, 90, 10]}, list("xyz"))
        text = bias.groups(rates["n"], rates, "yes")
        assert "largest group, x, has 75.0% of the rows; the smallest reported, z, has 10 rows" in text
        assert said in text

    @pytest.mark.parametrize("positives", [5, 50])
    def test_split(self, positives):
        index = pd.MultiIndex.from_tuples([("overall", "all"), ("group", "x")], names=["scope", "name"])
        counts = pd.DataFrame({"train": 64, "validation": 16, "test": 20, "test positives": positives}, index)
        assert "64 training, 16 validation and 20 test" in bias.split(counts)
        assert ("too few to measure recall" in bias.split(counts)) == (positives == 5)

    @pytest.mark.parametrize(("even", "odd"), ["ab", "ba"])
    def test_scenarios(self, even, odd):
        local = frame("scenario rows", (even, 50), (even, 50), (odd, 10), (odd, 90))
        text = bias.scenarios(local, pd.DataFrame({"LDI": [0.0, 0.2], "FI": [0.1, 0.6]}, [even, odd]))
        assert f"in size under {odd}, with 10 to 90" in text
        assert f"pooled one under {odd}" in text
        assert f"apart most under {odd}" in text

    def test_own_clients(self):
        counts = pd.DataFrame({"no": [50, 10], "yes": [50, 90]}, ["a", "b"])
        assert "“b”: 90% of its 100 rows are “yes”, against 70% of all" in bias.own_clients([100, 100], counts)
        text = bias.own_clients([100, 100, 1], counts.reindex(["a", "b", "c"]))
        assert "hold under 5 to 100 training rows. The most one-sided of those shown is “b”" in text
        other = pd.DataFrame({"no": [90, 50], "yes": [10, 50]}, ["a", "b"])
        assert "“a”: 90% of its 100 rows are “no”" in bias.own_clients([100, 100], other)

    def test_data_warnings(self):
        assert bias.data_warnings(replace(TABLE, account=Account(shared_warnings=["One."]))) == "One."
        assert "2 more warnings" in bias.data_warnings(replace(TABLE, account=Account(shared_warnings=list("abc"))))

    @pytest.mark.parametrize(
        ("change", "said"),
        [
            (0.03, "clearly higher under normal (+0.030)"),
            (-0.03, "clearly lower under normal (−0.030)"),
            (0.0009, "at most 0.003"),
        ],
    )
    def test_effect(self, change, said):
        accuracy = estimates("scenario", ("iid", 0.8), ("normal", 0.8 + change))
        assert said in bias.effect(accuracy, estimates("scenario", ("normal", change)))
        assert "needs iid" in bias.effect(accuracy, None)

    @pytest.mark.parametrize(
        ("recall", "accuracy", "finds", "advice"),
        [
            ((0.6, 0.4), (0.7, 0.9), "60% in men and 40% in women", "other way round"),
            ((0.4, 0.6), (0.7, 0.9), "60% in women and 40% in men", "tries remedies"),
            ((0.5, 0.52), (0.9, 0.7), "52% in women and 50% in men", "intervals overlap"),
        ],
    )
    def test_who_is_hurt_and_the_headline(self, recall, accuracy, finds, advice):
        classes, groups = by_name(no=0.9, yes=0.5), by_name(men=recall[0], women=recall[1])
        text = bias.who_is_hurt(classes, groups, by_name(men=accuracy[0], women=accuracy[1]), "yes")
        assert "90% of “no” and 50% of “yes”" in text
        assert finds in text
        assert advice in text
        even = estimates("scenario", ("iid", 0.8))
        assert finds in bias.headline(even, classes, groups, "yes")
        assert ("by chance" in bias.headline(even, classes, groups, "yes")) == (advice == "intervals overlap")
        assert "90% of “yes” and 50% of “no”" in bias.headline(even, by_name(no=0.5, yes=0.9), None, "yes")
        assert f"{finds}, but women has only 9" in bias.who_is_hurt(classes, groups.assign(n=[99, 9]), groups, "yes")
        assert "too few to compare" in bias.who_is_hurt(classes, groups.assign(n=[99, 4]), groups, "yes")

    def test_the_data_s_own_clients_are_kept_apart_from_simulated_ones(self):
        accuracy = estimates("scenario", ("natural", 0.9), ("iid", 0.7), ("normal", 0.6))
        assert "own clients and no DP, accuracy is 0.900." in bias.headline(accuracy, by_name(), None, "yes")
        assert "2 simulated scenarios, accuracy without DP is 0.600 to 0.700" in bias.effect(accuracy, None)


class TestDpSweep:
    def test_headline(self):
        text = sweep.headline(estimates("epsilon", (0.1, 0.7), (INF, 0.9), (1, 0.8), (10, 0.85)))
        assert "0.900 without DP, 0.800 at ε = 1 and 0.700 at ε = 0.1" in text

    @pytest.mark.parametrize(
        ("at_one", "at_ten", "said", "unsaid"),
        [
            (-0.02, -0.019, "0.020 lower than without DP.", "commonest"),
            (0.02, 0.02, "0.020 higher than without DP", "lower"),
            (0.001, 0.0, "not clearly lower or higher than without DP: 0.001 (−0.001 to 0.003)", "clip"),
            (-0.195, 0.0, "The commonest answer alone scores 0.700.", "no better"),
            (-0.2, 0.0, "At ε = 1 it is no better than the commonest answer", "clip"),
        ],
    )
    def test_cost(self, at_one, at_ten, said, unsaid):
        accuracy = estimates("epsilon", (1, 0.9 + at_one), (10, 0.9 + at_ten), (INF, 0.9))
        text = sweep.cost(accuracy, estimates("epsilon", (1, at_one), (10, at_ten)), majority=0.7)
        assert said in text
        assert unsaid not in text

    @pytest.mark.parametrize(
        ("change", "said"),
        [(0.1, "widens from 0.30 to 0.40"), (-0.1, "narrows from 0.30 to 0.20"), (0.001, "perhaps by chance")],
    )
    def test_fairness(self, change, said):
        gaps = estimates("epsilon", (1, 0.3 + change), (INF, 0.3), measure=CLASS_GAP)
        text = sweep.fairness(gaps, estimates("epsilon", (1, change), measure=CLASS_GAP))
        assert said in text
        assert ("remedies" in text) == (change == 0.1)

    @pytest.mark.parametrize(
        ("clipping", "noise", "ends"),
        [
            (-0.02, -0.001, "raise the clip first."),
            (-0.003, -0.02, "−0.020 from noise."),
            (0, 0, "Neither is clear."),
        ],
    )
    def test_clip_or_noise(self, clipping, noise, ends):
        split = estimates("part", ("clipping", clipping), ("noise", noise), epsilon=1, measure=ACCURACY)
        assert sweep.clip_or_noise(split, tuned=False).endswith(ends)
        assert "raise the clip" not in sweep.clip_or_noise(split, tuned=True)
        text = sweep.clip_in_verdict(Verdict("H2a", "", "no DP", split), split, "iid", tuned=False)
        assert f"by {phrases.signed(clipping + noise)}, and by {phrases.signed(clipping)} with no noise" in text

    def test_fairness_measures(self):
        text = sweep.fairness_measures({GROUP_GAP, SHORTFALL}, ["a", "b"], ["c"], "yes")
        assert "positive test rows: a and b" in text
        assert "minus that of c, with under an even share" in text
        assert "no gap between groups is judged" in sweep.fairness_measures({CLASS_GAP}, ["a"], ["c"], "yes")

    def test_verdicts(self):
        def verdict(label, value):
            rows = estimates("comparison", ("ε = 1", value), measure=ACCURACY)
            return Verdict(label, f"Claim {label}", "iid", rows.assign(leaning=np.sign(value)))

        assert (
            sweep.verdict(verdict("H1a", 0.1))[1]
            == "The largest clear difference for the claim is +0.100 in accuracy (ε = 1)."
        )
        assert "against the claim is −0.100" in sweep.verdict(verdict("H1a", -0.1))[1]
        assert (
            "at most 0.003. The largest seen is +0.001 in accuracy (ε = 1)." in sweep.verdict(verdict("H1a", 0.0009))[1]
        )
        text = sweep.hypotheses([verdict("H1a", 0.1), verdict("H1b", -0.1), verdict("H2a", 0.001), verdict("H2b", 0.1)])
        assert text == (
            "Supported: claim h1a; claim h2b. Contradicted: claim h1b. The other claim is inconclusive. “Privacy” "
            "includes clipping."
        )
        assert sweep.hypotheses([verdict("H1a", 0.001)] * 4) == "All are inconclusive."

    @pytest.mark.parametrize(
        ("guarantee", "rows", "said"),
        [
            ("record", 10, "one training row of that client, against the server"),
            ("person", 10, "one person's training rows"),
            ("client", 10, "as a whole"),
            ("void", 10, "void"),
            ("record", 10**6, "smaller delta"),
        ],
    )
    def test_privacy(self, guarantee, rows, said):
        ledgers = frame("spent steps", (0.99, 5), (0.5, 5), epsilon=1.0, delta=1e-5, guarantee=guarantee)
        ledgers = ledgers.assign(against="the server")
        text = sweep.privacy(ledgers, frame("rows", (rows,)))
        assert "50.0% to 99.0% of the target" in text
        assert said in text
        assert ("smaller delta" in text) == (rows > 10)

    def test_sampling_noise(self):
        noise = frame("n expected between_seeds between_scenarios share", (28, 0.03, 0.04, 0.01, 0.9))
        assert "deviation of 0.030; between seeds we see 0.040" in sweep.sampling_noise(noise, INF)
        assert "sampling is 90%" in sweep.sampling_noise(noise, INF)
        assert "no swing" in sweep.sampling_noise(noise.assign(expected=0), INF)

    @pytest.mark.parametrize(
        ("difference", "said"), [(0.01, "2 of 2 cells"), (-0.05, "1 of 2 cells. Ours differs most, by −0.050")]
    )
    def test_beside_published(self, runs, difference, said):
        assert said in sweep.beside_published(
            frame("epsilon difference", (1, difference), (INF, 0.0), scenario="iid"), runs
        )

    @pytest.mark.parametrize("needed", [5, 12])
    def test_the_thesis_s_groups(self, needed):
        columns = "n always_majority published value positives_in_dataset published_random ours_random"
        check = frame(columns, (2000, 0.88, 0.82, 0.9, 900, 1.0, 0.0), (28, 0.9, 0.8, 0.9, 9, 0.8, 1.0)).set_axis(
            ["big", "few"]
        )
        text = sweep.published_groups(check, pd.Series([needed]))
        assert "90% are what randomly chosen test rows would give; of ours, 50%" in text
        assert (
            ("Do not cite" in text)
            == ("Do not cite" in sweep.thesis_groups(check, pd.Series([needed])))
            == (needed > 9)
        )


def clients(benefit, margin=0.01, chance=0.5, **same):
    columns = {}
    for name in ("benefit", "contribution"):
        values = np.array(benefit, float)
        columns |= {name: values, f"{name}_low": values - margin, f"{name}_high": values + margin, f"p_{name}": chance}
    return pd.DataFrame(columns, list("abc")[: len(benefit)]).assign(**{"benefit_n": 99, "unfamiliar": ""} | same)


class TestPrediction:
    def test_gains_and_gifts(self):
        parties = estimates("party verdict", ("a", "join", 0.1), ("b", "stay alone", -0.1)).set_index("party")
        gifts = estimates("client", ("a", 0.0), ("b", 0.05)).set_index("client")
        assert pdfl.gains_and_gifts(parties, gifts, 1) == (
            "At ε = 1, joining clearly helps client a (+0.100 in AUC). The model owes most to client b (+0.050 in AUC)."
        )
        text = pdfl.gains_and_gifts(parties[1:], gifts[:1], INF)
        assert text.startswith("Without DP, no client clearly gains")
        assert text.endswith("perhaps by chance).")

    def test_outlook_and_verdicts(self):
        predicted = clients([0, 0, 0], chance=[0.9, 0.5, 0.1])
        assert (
            "Likely to benefit: client a. Likely not to benefit: client c. Benefit uncertain: client b"
            in pdfl.outlook(predicted)
        )
        crowd = predicted.iloc[[0] * 7 + [2]].reset_index(drop=True)
        assert "Likely to benefit: 7 clients. Likely not to benefit: client 7." in pdfl.outlook(crowd)
        assert "Likely not to help it: all 2" in pdfl.outlook(clients([0, 0], chance=0.1))
        verdicts = pdfl.verdicts(predicted.set_axis([0, 1, 2]), fb.federate(TABLE, clients=3))["verdict"]
        assert verdicts[0] == "likely benefits; likely helps the model"
        assert verdicts[2] == "likely does not benefit; likely does not help the model"

    def test_unfamiliar(self):
        assert pdfl.unfamiliar(clients([0, 0])) == ""
        assert "nothing like client b (more rows)" in pdfl.unfamiliar(clients([0, 0], unfamiliar=["", "more rows"]))

    @pytest.mark.parametrize(("sign", "count"), [(1, 2), (-1, 0)])
    def test_agreement(self, sign, count):
        text = pdfl.agreement(clients([0.1 * sign] * 2, chance=0.5 + 0.4 * sign), clients([0.1, 0.1]))
        assert f"interval for {count} of 2; the sign is right for {count} of 2 clear" in text

    def test_a_gain_is_clear_in_the_check_if_it_is_in_the_verdict(self):
        predicted = clients([0.02, -0.02, 0.02], margin=0.03)
        predicted = predicted.rename(columns=lambda name: name.replace("benefit", "gain"))
        parties = estimates("verdict", ("join", 0.02), ("join", 0.02), ("too few rows to tell", 0.02), margin=0.05)
        text = pdfl.gain_agreement(predicted, parties.set_axis(predicted.index), 1.0)
        assert "interval for 2 of 3; the sign is right for 1 of 2 clear cases" in text

    @pytest.mark.parametrize(
        ("values", "said"), [([0.1, 0.3], "0.100 for client a to"), ([0.3, 0.1], "0.100 for client b to")]
    )
    @pytest.mark.parametrize("error", [0.001, 0.2])
    def test_shapley(self, values, said, error):
        measured = clients([0, 0], shapley=values, shapley_error=error)
        measured.attrs["total"] = 0.4
        assert said in pdfl.shapley(measured)
        assert ("does not tell" in pdfl.shapley(measured)) == (error == 0.2)

    @pytest.mark.parametrize(
        ("tie", "way", "gain"), [(0.5, "rises most with", "more"), (-0.5, "falls most with", "less")]
    )
    def test_correlations(self, tie, way, gain):
        assert f"benefit {way} QI" in pdfl.imbalance(
            frame("target measure mean min max", ("benefit", "QI", tie, tie, tie))
        )
        assert f"tend to benefit {gain}" in pdfl.trade_off(
            pd.DataFrame({"rank correlation": [tie], "gain and give": 0.2})
        )

    @pytest.mark.parametrize(("name", "seen"), [("heart", True), ("adult", True), ("visits.csv", False)])
    def test_a_check_on_data_that_the_predictor_learned_from_says_so(self, name, seen):
        assert ("flatters" in pdfl.already_seen(replace(TABLE, name=name))) == seen

    @pytest.mark.parametrize(("accuracy", "advice"), [(0.8, "first look"), (0.5, "Do not rely")])
    def test_quality(self, accuracy, advice):
        rows = frame("target majority", ("benefit", 0.6), ("contribution", 0.7), accuracy=accuracy, cohorts=10)
        means = rows.assign(measures="all", coverage=0.9, worst_coverage=[0.8, 0.7]).set_index(["measures", "target"])
        assert advice in pdfl.quality(means)
        assert "hold 90% of the values, and 70% at worst" in pdfl.quality(means)
        for text in (pdfl.quality(means), pdfl.own_cohorts(rows)):
            assert f"and {accuracy:.0%} of clients; guessing gets 60% and 70%" in text

    def test_importance(self):
        rows = [
            ("benefit", "size", 0.2),
            ("benefit", "mix", 0.1),
            ("contribution", "size", 0.1),
            ("contribution", "mix", 0.3),
        ]
        assert "benefit on “size”" in (text := pdfl.importance(estimates("target family", *rows)))
        assert "contribution on “mix”" in text

    def test_the_setting_names_whose_clients(self):
        own = fb.federate(table_of(make_frame().assign(site=pd.Categorical(list("ab") * 300)), "site"))
        assert pdfl.set_up(own, "r", 5) == "sample, with its own 2 clients; r, 5 rounds"
        assert "600 rows of sample, with each site standing in" in pdfl.set_up(own, "r", 5, stands_in=True)
        assert pdfl.set_up(fb.federate(TABLE), "r", None).endswith("10 simulated clients (iid); r")


def advice(method, candidate, epsilon=INF):
    changes = {MACRO_F1: 0.09, BALANCED: 0.1, ACCURACY: -0.02, "seeds": 5, "open": method != candidate}
    return frame("method candidate", (method, candidate), scenario="natural", epsilon=epsilon, **changes)


class TestSampling:
    @pytest.mark.parametrize(
        ("given", "headline", "recommended"),
        [
            (advice("smote", "smote"), "best proven choice is smote", "use smote (+0.090 macro F1)"),
            (
                advice("none", "class weights"),
                "is class weights, but that is not proven. On test rows: +0.090 macro F1",
                "the answer is open, with class weights ahead",
            ),
            (advice("none", "none"), "does not pay", "leave the data alone: no method gains"),
            (advice("none", "none", 1.0), "does not pay", "no method that keeps ε gains"),
        ],
    )
    def test_advice(self, given, headline, recommended):
        assert headline in sampling.headline(given)
        assert recommended in sampling.recommendation(given)
        shown = {"smote": "smote", "class weights": "open: class weights is ahead", "none": "leave the data alone"}
        assert sampling.advice_table(given)["advice"][0] == shown[given["candidate"][0]]

    def test_an_open_answer_without_a_candidate_names_the_gain_that_is_lacking(self):
        assert sampling.recommendation(advice("none", "none", 1.0).assign(open=True, seeds=40)) == (
            "At ε = 1, leave the data alone: no method that keeps ε seems to gain 0.005, though one may. "
            "Methods had up to 40 seeds."
        )

    @pytest.mark.parametrize(
        ("sign", "said"),
        [(1, "recall by +0.100, and accuracy by −0.020. So use one if missing “no”"), (-1, "None finds more")],
    )
    def test_overall(self, sign, said):
        assert said in sampling.overall(
            estimates("measure", (BALANCED, 0.1 * sign), (ACCURACY, -0.02 * sign), epsilon=INF, scenario="natural"),
            "no",
        )

    @pytest.mark.parametrize(("margin", "doubt"), [(0.002, ""), (0.2, " (none clearly)")])
    def test_changes_that_may_be_chance_say_so(self, margin, doubt):
        rows = [(MACRO_F1, "moved threshold", 0.03), (MACRO_F1, "smote", 0.02), (MACRO_F1, "under", -0.5)]
        rows += [("AUC", "smote", -0.01), ("Brier score", "smote", 0.04)]
        rows += [(BALANCED, "smote", 0.05), (ACCURACY, "smote", 0.06)]
        effects = estimates("measure comparison", *rows, margin=margin, epsilon=INF, scenario="natural")
        assert f"by +0.030, against +0.020 for the best other method{doubt}." in sampling.beside_threshold(effects)
        assert f"by +0.050, and accuracy by +0.060{doubt}." in sampling.overall(effects)
        text = sampling.probabilities(effects, pd.Series({(INF, "none"): 1.0, (INF, "smote"): 1.5}), "no")
        assert "AUC by −0.010" in text
        assert f"by +0.040{doubt}. Their mean probability of “no” is 1.50 times its true share, against 1.00" in text

    def test_a_gain_on_simulated_clients_is_no_advice_for_the_data_s_own(self):
        both = pd.concat([advice("none", "none"), advice("smote", "smote").assign(scenario="dirichlet(alpha=1, by=x)")])
        assert "does not pay" in sampling.headline(both)
        assert "smote" not in sampling.recommendation(both)
        assert "under simulated skew α = 1" in sampling.recommendation(both[1:])

    @pytest.mark.parametrize("lacking", [0, 2])
    def test_balance(self, lacking):
        totals = pd.DataFrame(
            {"rows": [100, 40, 160], "LI": [4.0, 1.0, 1.0], "clients that lack a class": lacking},
            ["none", "under", "smote"],
        )
        assert "from 4.0 to 1.0. The federation ends with 40% (under) to 160% (smote)" in sampling.balance(
            totals, "natural"
        )
        assert ("lacks" in sampling.balance(totals, "natural")) == bool(lacking)

    def test_convergence(self):
        means = estimates("method", ("none", 50.0), ("smote", 20.0), measure="rounds to converge", epsilon=INF)
        assert "after 50 rounds on average, and after 20 with the methods" in sampling.convergence(means, 5)

    def test_only_resampling_under_dp_is_void(self):
        rows = frame(
            "method epsilon guarantee", ("smote", 1, "void"), ("smote", INF, "none"), ("class weights", 1, "record")
        )
        assert sampling.marked(rows)["method"].tolist() == ["smote (ε void)", "smote", "class weights"]
        assert "With smote, ε is void" in sampling.guarantee(rows)
        assert "keeps ε" in sampling.guarantee(rows[1:])


def rates(label, concept, false_alarm):
    rows = [("none", 0.0), ("label", label), ("concept", concept)]
    made = frame("kind prompt", *rows, shape="sudden", scope="one", detector="default", runs=10, high=0.4, delay=2.0)
    return made.assign(false_alarm=false_alarm, detected=made["prompt"], right_client=made["prompt"], right_kind=1.0)


class TestDrift:
    @pytest.mark.parametrize(("label", "concept", "weak"), [(1.0, 0.2, "concept"), (0.2, 1.0, "label")])
    def test_rates(self, label, concept, weak):
        given = rates(label, concept, 0.1)
        assert "catches 12 of 20" in drift.headline(given)
        assert "a false alarm in 1 of 10" in drift.detection(given)
        assert f"slowest on {weak} drift (2 of 10" in drift.detection(given)
        assert f"misses {weak} drift" in drift.blind_spots(given)
        assert "At ε = 2 it catches 12 of 20 in time, with a false alarm in 1 of 10" in drift.under_dp(given, 2)
        assert drift.detector_table(given).loc["default", weak] == "20% / 2.0 / 20%"
        assert drift.drift_table(given).set_index("kind").loc[weak, "detected"] == "20%"
        assert "Every detector finds" in drift.blind_spots(rates(1.0, 1.0, 0))

    @pytest.mark.parametrize(
        ("restart", "said"), [(0.8, "choose “restart”: F1 is 0.80, not 0.50"), (0.3, "no response helps")]
    )
    def test_responses(self, restart, said):
        assert said in drift.responses(
            estimates("size response", (0, "none", 0.9), (1, "none", 0.5), (1, "restart", restart), scope="all")
        )

    def test_alarms(self):
        alarms = frame("round client kind strength time", (5, "a", "label", 6.0, 1), (33, None, "feature", 9.0, 2))
        alarms.attrs["undated"] = 0
        signals = pd.DataFrame({"round": range(40), "rows": 100})
        assert "Look first at round 33, for the whole federation" in drift.own_data(alarms, signals)
        assert "Look first at round 5, for client a" in drift.own_data(alarms.assign(strength=[9, 6]), signals)
        assert "No alarm in 40 rounds" in drift.own_data(alarms[:0], signals)
        assert "round 33, and names the whole federation and feature drift. 1 alarm came before" in drift.example(
            alarms, Drift("label")
        )
        assert "No alarm follows" in drift.example(alarms[:1], Drift("label"))
        assert drift.alarm_table(alarms)["client"].tolist() == ["a", "everyone"]


def damage(**changes):
    rows = estimates("fusion", *changes.items(), scenario="iid", epsilon=INF, fault="reversed updates", diverged=False)
    return rows.assign(rule=rows["fusion"], withstands=rows["value"] > -0.02, accuracy=0.8 + rows["value"])


class TestFusion:
    @pytest.mark.parametrize(
        ("fedavg", "krum", "headline", "choice"),
        [
            (
                -0.5,
                0.0,
                "falls as low as 0.300. Best is krum, which keeps 0.800 or more, and loses little",
                "accuracy of 0.800, by krum, against FedAvg's 0.300",
            ),
            (0.0, -0.5, "FedAvg holds", "by fedavg."),
            (-0.5, -0.1, "but is harmed too", "accuracy of 0.700, by krum"),
            (-0.5, -0.6, "No other rule here does better", "by fedavg."),
        ],
    )
    def test_faults(self, fedavg, krum, headline, choice):
        harm = damage(fedavg=fedavg, krum=krum)
        assert headline in fusion.headline(harm)
        assert choice in fusion.faults(harm, harm.assign(value=0.8 + harm["value"], measure=ACCURACY))
        assert fusion.damage_table(harm).iloc[0, 0].startswith("−0.500" if fedavg else "0.000")

    @pytest.mark.parametrize(
        ("change", "said"), [(0.05, "clear gain of"), (-0.05, "clear loss of"), (0.0, "at most 0.002")]
    )
    def test_against_fedavg(self, change, said):
        means = estimates("rule", ("fedavg", 0.8), measure=ACCURACY, fault="no fault")
        assert said in fusion.clean(means, damage(krum=change))
        assert said in fusion.minority_recall(damage(krum=change))

    @pytest.mark.parametrize(
        ("krum", "said"),
        [
            (0.0, "lose weight with krum. With krum at ε = 1 they get 0.0 times"),
            (5.0, "of the rows). With krum at ε = 1 they get 5.0 times"),
        ],
    )
    def test_voice(self, krum, said):
        """A loud voice without DP does not make up for none with it."""
        voices = estimates("epsilon fusion", (1, "fedavg", 1.0), (1, "krum", krum), (INF, "krum", 4.7), measure="voice")
        recall = estimates("fusion", ("fedavg", 0.5), ("krum", 0.1), measure="small groups' recall", epsilon=1)
        text = fusion.voice(pd.concat([voices, recall]), "iid", TABLE)
        assert said in text
        assert ("no rule discards" in text) == (krum > 1)
        assert "small groups (g1 and g2: " in text
        assert "a recall of 0.10 (FedAvg: 0.50)" in text

    def test_an_interval_wider_than_the_score_s_range_is_given_as_no_bound(self):
        text = fusion.minority_recall(damage(krum=0.0).assign(low=-1.4, high=1.4))
        assert text.endswith("the runs vary too much to rule out a large difference.")

    def test_a_rule_that_holds_only_because_it_is_always_weak_is_not_the_best(self):
        harm = damage(fedavg=-0.5, krum=0.0, zeno=-0.03)
        assert "by zeno," in fusion.faults(harm, harm.assign(value=[0.3, 0.75, 0.8], measure=ACCURACY))
        assert "Best is zeno," in fusion.headline(harm.assign(accuracy=[0.3, 0.75, 0.8]))
        assert "Best is zeno (krum within 0.01)" in fusion.headline(harm.assign(accuracy=[0.3, 0.795, 0.8]))

    def test_a_small_clear_loss_does_not_hide_a_large_unclear_one(self):
        text = fusion.minority_recall(damage(zeno=-0.01, krum=-0.3).assign(side=[-1, 0]))
        assert "loss of recall is zeno's (−0.010" in text
        assert "unclear, is krum's (−0.300" in text

    def test_void_and_crowds(self):
        scores = frame("fusion guarantee", ("fedavg", "record"), ("q-fedavg", "void"))
        assert fusion.void(scores).startswith("With q-fedavg, ε is void")
        assert fusion.void(scores[:1]) == ""
        means = estimates("protects clients", ("no DP", 10, 0.9), ("no DP", 99, 0.9), ("ε", 10, 0.6), ("ε", 99, 0.8))
        assert (
            "0.600 with 10 simulated clients and 0.800 with 99 simulated clients; with no DP it is 0.900"
            in fusion.crowds(means)
        )


CALLED = {GROUP_GAP: "gap between the sexes"}


def on_test_rows(**scores):
    names = {"thesis": THESIS, "tuned": TUNED}
    rows = [
        (names.get(name, name), measure, value)
        for name, values in scores.items()
        for measure, value in zip((ACCURACY, GROUP_GAP, RECALL), values, strict=False)
    ]
    return estimates("remedy measure", *rows, epsilon=1.0)


class TestRemedies:
    @pytest.mark.parametrize(
        ("epsilon", "met", "said"),
        [
            (1.0, True, "ε = 1 is the smallest tried"),
            (INF, True, "Only training without DP"),
            (1.0, False, "Nothing that was tried"),
        ],
    )
    def test_headline(self, epsilon, met, said):
        text = remedies.headline(Choice(epsilon, "thresholds", 0.8, 0.1, GROUP_GAP, met), CALLED)
        assert text.startswith(said)
        assert "accuracy of 0.8 or more, with a gap between the sexes of 0.1 or less" in text

    @pytest.mark.parametrize(
        ("scores", "said"), [((0.85, 0.05), "meets"), ((0.75, 0.05), "misses"), ((0.85, 0.15), "misses")]
    )
    def test_check(self, scores, said):
        choice = Choice(1.0, TUNED, 0.8, 0.1, GROUP_GAP, True)
        tested = on_test_rows(tuned=scores)
        assert f"{said} the goal" in remedies.check(choice, tested)
        assert ("On the test rows it misses" in remedies.headline(choice, CALLED, tested)) == (said == "misses")

    @pytest.mark.parametrize(("recall", "warns"), [(0.09, True), (0.6, False)])
    def test_a_gap_that_is_small_for_want_of_recall_is_named(self, recall, warns):
        text = remedies.check(Choice(1.0, TUNED, 0.8, 0.1, GROUP_GAP, True), on_test_rows(tuned=(0.85, 0.02, recall)))
        assert (f"finds only {recall:.0%} of the positive class" in text) == warns

    @pytest.mark.parametrize(
        ("tuned", "said"), [(0.85, "+0.050 at ε = 1. Prefer it"), (0.75, "−0.050 at ε = 1. Keep the thesis")]
    )
    def test_tuning(self, tuned, said):
        assert said in remedies.tuning(on_test_rows(thesis=[0.8], tuned=[tuned]))

    @pytest.mark.parametrize(
        ("validation", "test", "said"),
        [
            (
                (0.79, 0.02, 0.5),
                0.03,
                "adding thresholds narrows the gap between the sexes from 0.20 to 0.03, and changes accuracy by −0.010",
            ),
            ((0.79, 0.02, 0.5), 0.199, "perhaps by chance"),
            ((0.79, 0.02, 0.5), 0.3, "but not on the test rows"),
            ((0.79, 0.3, 0.5), 0.03, "no remedy narrows"),
            ((0.79, 0.0, 0.0), 0.0, "no remedy narrows"),
        ],
    )
    def test_best_remedy(self, validation, test, said):
        usual = {"thesis": (0.8, 0.3, 0.5), "tuned": (0.8, 0.2, 0.5)}
        validated = on_test_rows(**usual, thresholds=validation).pivot_table("value", ["epsilon", "remedy"], "measure")
        assert said in remedies.best_remedy(
            validated, on_test_rows(**usual, thresholds=(0.79, test)), GROUP_GAP, 1.0, CALLED
        )

    @pytest.mark.parametrize(("epsilon", "reason"), [(np.inf, "has no DP"), (1.0, "cannot fit images")])
    def test_no_model(self, epsilon, reason):
        assert reason in remedies.no_model(Choice(epsilon, TUNED, 0.8, 0.1, GROUP_GAP, True))

    @pytest.mark.parametrize(("auc", "honest", "said"), [(0.91, 3, "meets"), (0.89, 1, "misses")])
    def test_released(self, auc, honest, said):
        choice = Choice(1.0, TUNED, 0.8, 0.1, GROUP_GAP, True, {"AUC": 0.9})
        tried = estimates("measure", (ACCURACY, 0.85), (GROUP_GAP, 0.05), ("AUC", auc))
        text = remedies.released(choice, tried, {"guarantee": "person", "epsilon": 1.0, "honest": honest, "clients": 4})
        assert text.startswith("All of model.json is inside ε = 1 per person")
        assert text.endswith(f"AUC {auc:.3f}, accuracy 0.850 and a gap of 0.05, which {said} the goal.")
        assert ("3 of 4 clients are honest" in text) == (honest == 3)
        assert "and AUC of 0.9 or more, with" in remedies.goal(choice, CALLED)

    @pytest.mark.parametrize(
        ("clients", "said"), [(2, "changes nothing"), (5, "needs a secure sum, and 4 honest clients")]
    )
    def test_sharing(self, clients, said):
        noises = {"noise": {"local": {}, "shared": {"noise": "shared"}}}
        runs = fb.sweep(
            TABLE, ["iid"], [0.5, 5], [0, 1], variants=noises, clients=clients, rounds=2, details=True, jobs=1
        )
        means = fb.summarise(runs.metrics, "auc", by=["epsilon", "noise"])
        changes = fb.differences(runs.metrics, "auc", of="noise", against="local", by="epsilon")
        text = remedies.sharing(changes, means, runs)
        assert said in text
        local, shared = means.query("epsilon == 0.5")["value"]
        assert clients == 2 or f"At ε = 0.5, sharing the noise takes AUC from {local:.3f} to {shared:.3f}" in text


class TestAudit:
    def test_power(self):
        found = frame("scale caught", (1 / 2, 0), (1 / 3, 3), (1 / 4, 7), (1 / 10, 8), audits=8, epsilon=1.0)
        assert "1/3 of the noise is caught in 3 of 8 audits; 1/4 of the noise is caught in 7 of 8" in audit.power(found)

    @pytest.mark.parametrize(("bound", "said"), [(0.0, "No audit refutes"), (2.0, "The audit refutes")])
    def test_files(self, bound, said):
        found = frame(
            "maker right bound", ("fb.release", 52, bound), ("a saved run", 99, 3.0), guesses=100, epsilon=1.0
        )
        audits = frame("bound", (0.1,), claimed=1.0)
        assert audit.headline(audits, audits, found).startswith(said)
        assert "99 for a saved run (refuted)" in audit.files(found)
        assert ("52 for fb.release (refuted)" in audit.files(found)) == (bound > 1)

    @pytest.mark.parametrize(("bound", "refuted"), [(0.4, False), (1.4, True)])
    def test_bounds(self, bound, refuted):
        audits = frame("bound copies per_person", (0.1, 1, 1.0), (bound, 2, 2.1), epsilon=1.0, claimed=1.0, trainer="t")
        assert audit.headline(audits, audits).startswith("The audit refutes" if refuted else "No audit refutes")
        assert ("Do not rely" if refuted else "ε = 1 is claimed, and proves only 0.40") in audit.audit(audits)
        assert "a person with 2 identical rows has 2.1, not 1" in audit.duplicates(audits)
        assert ("from 2 rows on" in audit.duplicates(audits)) == refuted

    @pytest.mark.parametrize(
        ("auc", "said"), [(0.7, "gives away"), (0.505, "barely"), (0.501, "does not clearly tell")]
    )
    def test_membership(self, auc, said):
        with_a_group = estimates("name", ("everyone", auc), ("few", 0.9), epsilon=INF, model="m")
        assert f"{auc:.3f} ({auc - 0.002:.3f} to {auc + 0.002:.3f}) over all rows" in audit.membership(with_a_group)
        assert said in audit.membership(estimates("epsilon", (INF, auc), (1, 0.5), name="everyone", model="m"))

    @pytest.mark.parametrize(
        ("change", "said"), [(0.1, "clearly more exposed"), (-0.1, "clearly less exposed"), (0.0, "at most 0.002")]
    )
    def test_who(self, change, said):
        title, text = audit.exposed(estimates("epsilon", (INF, change), model="m"), TABLE)
        assert title == "Are small groups more exposed?"
        assert said in text
        assert "small groups (g1 and g2: " in text


@pytest.mark.parametrize(
    ("sizes", "said"),
    [
        ([324, 276], "small groups (g1: 46% of the rows)"),
        ([510, 30, 30, 30], "small groups (3 of 4: 15% of the rows)"),
        ([595, 5], "small groups (g1: under 1% of the rows)"),
        ([500, 98, 2], "small groups (g1 + 1 tiny group: 17% of the rows)"),
        ([300, 300], "small groups"),
    ],
)
def test_the_small_groups_are_named_with_their_share(sizes, said):
    groups = pd.Categorical(np.repeat([f"g{at}" for at in range(len(sizes))], sizes))
    assert phrases.named_minorities(table_of(make_frame().assign(g=groups))) == said


@pytest.fixture
def runs():
    return fb.sweep(TABLE, ["iid", "normal"], [None, 1], [0, 1], clients=3, rounds=2, hidden=[4], details=True, jobs=1)


def test_the_set_up_is_that_of_the_runs(runs):
    assert (
        phrases.study_setting(runs)
        == "sample, with 3 simulated clients (2 scenarios); a 8-4-2 dense network, 2 rounds, 2 seeds. "
        "ε protects one row against the server and all other clients together"
    )
    for text in (phrases.training(runs), sampling.set_up(runs), remedies.set_up(runs)):
        assert text.startswith("8 runs: 2 scenarios × 2 privacy settings × 2 seeds.")
    assert "each row's gradient is clipped to a norm of 1, " in phrases.training(runs)


def test_the_set_up_gives_the_clips_of_the_private_runs():
    runs = fb.sweep(TABLE, ["iid"], [None, 0.1, 100], recipe="tuned", clients=3, rounds=2, details=True, jobs=1)
    plain, tight, loose = (cell.recipe.clip for cell in runs.cells)
    assert tight < min(plain, loose)
    assert f"a norm of {tight:g} to {loose:g}, " in phrases.training(runs)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"rounds": 40, "evaluate_every": 20, "learning_rate": 0.5}, ""),
        ({"rounds": 20, "learning_rate": 1e12}, "1 run diverged"),
        ({"rounds": 6, "evaluate_every": 3, "learning_rate": 0.2}, "add rounds"),
        ({"rounds": 1, "learning_rate": 1e-9, "hidden": [1]}, "the same answer"),
    ],
)
def test_caveats(settings, said):
    text = phrases.caveats(fb.sweep(TABLE, ["iid"], [None], details=True, jobs=1, **settings))
    assert said in text
    assert bool(text) == bool(said)


@pytest.mark.parametrize(
    ("guarantee", "resample", "said"),
    [
        ("record", None, ""),
        ("client", None, "a whole client"),
        ("void", None, "exact loss"),
        ("void", "smote", "resampling"),
    ],
)
def test_a_guarantee_that_is_not_a_record_s_is_said_with_its_cause(guarantee, resample, said):
    text = phrases.guarantee(
        SimpleNamespace(
            guarantees=["none", guarantee], cells=[SimpleNamespace(resample=resample, recipe=fb.Recipe())] * 2
        )
    )
    assert said in text
    assert bool(text) == bool(said)


@pytest.mark.filterwarnings("ignore:ε is void")
@pytest.mark.parametrize("rule", RULES)
def test_chapter_3_says_that_epsilon_protects_only_where_the_ledger_does(rule):
    federation = fb.federate(TABLE, clients=6)
    void = fb.train(federation, epsilon=1, rounds=1, fusion=rule).outcome.guarantee == "void"
    text = protects(
        fb.compare(federation, folds=2, repeats=1, rounds=1, fusion=rule, details=True, jobs=1).privacy.iloc[0]
    )
    assert ("ε is void" in text, "ε protects one row" in text) == (void, not void)
