import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fbhelpers as fb
from fbhelpers.analyses.drift.detectors import DETECTORS

NAMES = [f"site {letter}" for letter in "ABCDEF"]


def feed(detectors="default", changed=(), rounds=50, seed=0):
    """A made-up training loop. Its loss falls, F joins late with an odd mix, and `changed` change in round 31."""
    monitor, rng = fb.Monitor(detectors), np.random.default_rng(seed)
    for number in range(1, rounds + 1):
        names = [name for name in NAMES if (name != "site F" or number > 20) and (name != "site E" or number % 7)]
        moved = np.array([name in changed and number > 30 for name in names])
        odd, noise = np.array([name == "site F" for name in names]), rng.normal(size=(len(names), 5))
        positives = rng.binomial(200, 0.25 + 0.5 * odd + 0.2 * moved)
        means = noise[:, :3] / 200**0.5 + (odd + 0.7 * moved)[:, None]
        monitor.update(
            pd.DataFrame({"no": 200 - positives, "yes": positives}, names),
            pd.Series(0.4 + 0.5 * 0.8**number + 0.1 * odd + 0.6 * moved + 0.03 * noise[:, 3], names),
            means=dict(zip(names, means, strict=True)),
            variances=dict.fromkeys(names, (1, 1, 1)),
            contributions=dict(zip(names, 0.001 * noise[:, 4] - 0.05 * moved, strict=True)),
        )
    return monitor.alarms


@pytest.mark.parametrize("detector", ["default", *DETECTORS])
class TestEveryDetector:
    def test_joining_skipping_and_a_falling_loss_are_no_drift(self, detector):
        assert feed(detector).empty

    def test_names_the_client_that_changed_once_and_only_afterwards(self, detector):
        alarms = feed(detector, ["site C"])
        assert alarms["client"].tolist() == ["site C"]
        assert 31 <= alarms["round"][0] <= 36

    def test_sees_only_the_past(self, detector):
        assert feed(detector, ["site C"], rounds=37).equals(feed(detector, ["site C"], rounds=60).query("round <= 37"))


@pytest.mark.parametrize(("detector", "kind"), [("classes", "label"), ("features", "feature"), ("loss", "concept")])
def test_a_change_in_everyone_is_one_alarm_without_a_client(detector, kind):
    alarms = feed(detector, NAMES)
    confirmed = detector == "loss"  # a mean loss must be high twice
    assert alarms[["round", "kind"]].to_numpy().tolist() == [[31 + confirmed, kind]]
    assert alarms["client"].isna().all()


def test_a_restless_but_steady_stream_is_no_drift_and_a_step_in_it_is():
    monitor, rng = fb.Monitor(), np.random.default_rng(0)
    for number in range(1, 61):
        positives = rng.binomial(5000, rng.normal(0.3, 0.04) + 0.3 * (number > 50))  # six times the sampling noise
        monitor.update({"a": [5000 - positives, positives]})
    assert monitor.alarms.query("round > 10")["round"].tolist() == [51]


def test_counts_alone_are_enough_and_an_empty_round_counts():
    monitor = fb.Monitor()
    for counts in [{"a": [150, 50]}] * 5 + [{}, {"a": [0, 0]}]:
        assert monitor.update(counts) == []
    (alarm,) = monitor.update({"a": [50, 150]})
    assert alarm[:4] == (8, "classes", "a", "label")


def test_an_own_detector_plugs_in():
    class Shrinking:
        name = "few rows"

        def update(self, reports):
            return [
                fb.Detection(name, "label", 1.0) for name, n in zip(reports.clients, reports.rows, strict=True) if n < 5
            ]

        def forget(self, client):
            pass

    assert fb.Monitor(["default", Shrinking()]).update({"a": [1, 2], "b": [9, 9]})[0][:3] == (1, "few rows", "a")


@pytest.mark.parametrize(
    ("signals", "message"),
    [
        ({"counts": {"a": [1, -1]}}, "0 or more"),
        ({"counts": {"a": [1, 2, 3]}}, "unlike earlier"),
        ({"counts": {"a": 3}}, "list of numbers"),
        ({"counts": [1, 2]}, "must map clients"),
        ({"losses": {"b": 0.5}}, "lacks client 'a'"),
        ({"losses": {"a": np.nan}}, "must be finite"),
        ({"means": {"a": [0.0]}}, "both or neither"),
    ],
)
def test_a_bad_round_is_refused_and_not_counted(signals, message):
    monitor = fb.Monitor()
    monitor.update({"a": [1, 2]})
    with pytest.raises(fb.InputError, match=message):
        monitor.update(**{"counts": {"a": [1, 2]}} | signals)
    assert monitor.round == 1


@given(st.lists(st.integers(0, 9), min_size=1, max_size=30))
def test_among_exchangeable_losses_the_mean_surprise_is_1_ties_or_not(losses):
    each = [fb.surprise([loss], np.delete(losses, at))[0] for at, loss in enumerate(losses)]
    assert np.mean(each) == pytest.approx(1)


def test_surprise_is_savage_s_score_and_no_loss_can_exceed_the_top_one():
    assert fb.surprise([0, 1.5, 1e30], [1, 2]) == pytest.approx([1 / 3, 1 / 3 + 1 / 2, 1 / 3 + 1 / 2 + 1])
    with pytest.raises(fb.InputError, match="no rank"):
        fb.surprise([np.nan], [1])


def test_with_surprises_the_loss_detector_names_who_changed_and_ignores_a_wild_mean():
    monitor, rng = fb.Monitor("loss"), np.random.default_rng(0)
    earlier = rng.exponential(size=1000)
    for number in range(1, 41):
        losses = {name: rng.exponential(2 if name == "site C" and number > 30 else 1, 200) for name in NAMES}
        losses["site A"][0] *= 1e6 if number in (15, 16) else 1
        monitor.update(
            dict.fromkeys(NAMES, (100, 100)),
            {name: own.mean() for name, own in losses.items()},
            surprises={name: fb.surprise(own, earlier).mean() for name, own in losses.items()},
        )
    assert monitor.alarms[["round", "client"]].to_numpy().tolist() == [[31, "site C"]]


def test_one_odd_row_of_a_tiny_client_is_no_drift_and_a_run_of_them_is():
    monitor = fb.Monitor("features")
    for number in range(1, 61):
        odd = number == 30 or number > 50
        monitor.update({"a": [1, 0]}, means={"a": [3.0 * odd]}, variances={"a": [0.0]})
    assert monitor.alarms["round"].between(52, 58).tolist() == [True]


@pytest.mark.parametrize("names", ["a", "ab"])
@pytest.mark.parametrize("factor", [1, 2])
def test_few_clients_show_a_doubled_mean_loss_and_are_told_its_limits_once(names, factor):
    for seed in range(5):
        monitor, rng = fb.Monitor(), np.random.default_rng(seed)
        with pytest.warns(UserWarning, match="'loss' cannot judge .* Pass surprises") as caught:
            for number in range(1, 41):
                losses = {name: rng.exponential(0.4, 200).mean() for name in names}
                losses["a"] *= factor if number > 30 else 1
                monitor.update(dict.fromkeys(names, (150, 50)), losses)
        assert len(caught) == 1
        assert [(alarm.client, alarm.round > 30) for alarm in monitor.raised] == [("a", True)] * (factor - 1)


@pytest.mark.parametrize("contributions", [None, {"a": 0.1, "b": 0.1}])
def test_contribution_says_when_the_federation_has_become_too_small_to_judge(contributions):
    monitor = fb.Monitor("contribution")
    for _ in range(6):
        monitor.update(dict.fromkeys("abc", (50, 50)), contributions=dict.fromkeys("abc", 0.1))
    with pytest.warns(UserWarning, match="cannot judge fewer than 3"):
        for _ in range(4):
            monitor.update(dict.fromkeys("ab", (50, 50)), contributions=contributions)


@pytest.mark.parametrize(
    ("rounds", "signals"),
    [(["a"] * 9, []), (["a"] * 9, ["losses", "surprises"]), (["a", "ab", "a", "abc"] * 3, ["losses"])],
    ids=["no losses", "surprises", "short absences"],
)
def test_few_clients_give_no_warning_if_no_detector_is_weakened(rounds, signals):
    monitor = fb.Monitor()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for names in rounds:
            monitor.update(dict.fromkeys(names, (50, 50)), **dict.fromkeys(signals, dict.fromkeys(names, 1.0)))


@pytest.mark.parametrize("detector", ["classes", "features", "loss", "adwin", "page-hinkley"])
@pytest.mark.parametrize("names", ["a", "ab"])
def test_the_other_detectors_need_no_company(detector, names):
    monitor = fb.Monitor(detector)
    for level in [1] * 20 + [2] * 8:
        monitor.update(
            dict.fromkeys(names, (300 - 75 * level, 75 * level)),
            dict.fromkeys(names, 0.4 * level),
            means=dict.fromkeys(names, (level,)),
            variances=dict.fromkeys(names, (1,)),
            surprises=dict.fromkeys(names, level),
        )
    assert monitor.alarms["client"].tolist() == list(names)
    assert (monitor.alarms["round"] > 20).all()
