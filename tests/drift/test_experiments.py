"""`fb.drift`: trials of built-in and own detectors, on built-in and own drifts."""

import numpy as np
import pandas as pd
import pytest
from processes import entries
from samples import make_table
from scipy.stats import binomtest

import fbhelpers as fb
from fbhelpers.experiments.workers import Workers
from notebooks import short_streams

Drift = fb.drift.Drift
OUTCOMES = ["false_alarm", "detected", "prompt", "right_client", "right_kind"]


class Scripted:
    """Raises one alarm in a given round, which it finds by counting the rounds that it has seen."""

    name = "scripted"

    def __init__(self, round_, client=0, kind="concept"):
        self.alarm_round = round_
        self.detection = (client, kind, 1.0)
        self.seen = 0

    def update(self, signals):
        self.seen += 1
        return [fb.Detection(*self.detection)] if self.seen == self.alarm_round else []

    def forget(self, client):
        pass


def shift_first_input(features, classes, size, rng):
    features[:, 0] += size
    return features, classes


def only_at_first(age):
    return float(age < 2)


@pytest.fixture
def simulator(monkeypatch):
    """Three clients. A drift starts in round 5, and every stream ends in round 8."""
    short_streams(monkeypatch)
    return fb.drift.Simulator(make_table(2000), rows=60)


@pytest.mark.parametrize(
    ("drift", "alarm", "true", "delay"),
    [
        (("concept", 0.1), (4,), {"false_alarm"}, np.nan),
        (("concept", 0.1), (5,), {"detected", "prompt", "right_client", "right_kind"}, 1),
        (("concept", 0.1), (7, 1, "label"), {"detected", "prompt"}, 3),
        (("concept", 0.1), (8, None), {"detected", "right_kind"}, 4),
        (("label", 0.1, "sudden", "all"), (8, None, "label"), {"detected", "right_client", "right_kind"}, 4),
        (("label", 0.1, "sudden", "all"), (8, 0), {"detected"}, 4),
        (("none",), (8,), {"false_alarm"}, np.nan),
    ],
)
def test_an_alarm_is_judged_against_the_known_drift(simulator, drift, alarm, true, delay):
    row = fb.drift.trials(simulator, [Drift(*drift)], [0], detectors=Scripted(*alarm), jobs=1).iloc[0]
    assert {name for name in OUTCOMES if row[name]} == true
    assert row["delay"] == pytest.approx(delay, nan_ok=True)


def test_each_stream_gets_a_fresh_own_detector_and_the_built_in_ones_watch_beside_it(simulator):
    detector = Scripted(6)
    trials = fb.drift.trials(simulator, [Drift("concept", 0.1)], range(2), detectors=detector, jobs=1)
    assert trials.query("detector == 'scripted'")["delay"].tolist() == [2, 2]
    assert detector.seen == 0
    assert trials["detector"][:4].tolist() == ["scripted", "default", "classes", "features"]


def test_own_code_and_settings_are_stored_apart_and_found_again(simulator, store_folder, monkeypatch):
    def run_all():
        drifts = [Drift("feature", 2.0), Drift("feature", 2.0, only_at_first)]
        drifts.append(Drift("feature", 2.0, change=shift_first_input))
        trials = [fb.drift.trials(simulator, drifts, [0], jobs=1)]
        for settings in ({"detectors": Scripted(5)}, {"detectors": Scripted(6)}, {"learning_rate": 0.01}):
            trials.append(fb.drift.trials(simulator, drifts[:1], [0], jobs=1, **settings))
        return pd.concat(trials)

    first = run_all()
    assert len(entries(store_folder)) == 6
    monkeypatch.setattr(Workers, "run", None)
    pd.testing.assert_frame_equal(run_all(), first)


def test_an_own_change_in_an_own_shape_alters_just_what_it_says(simulator):
    drift = Drift("feature", 2.0, only_at_first, change=shift_first_input)
    changed = list(simulator.arrivals(drift, 8, seed=0))
    plain = list(simulator.arrivals(Drift("feature", 0.0), 8, seed=0))
    for round_, (new, old) in enumerate(zip(changed, plain, strict=True), 1):
        for client in old:
            expected = old[client].features.copy()
            expected[:, 0] += 2 * (client == 0 and round_ in (5, 6))
            assert np.array_equal(new[client].features, expected)
            assert np.array_equal(new[client].targets, old[client].targets)
    alarms, _ = fb.drift.watch(simulator, drift, detectors="features")
    assert alarms.loc[0, ["round", "client", "kind"]].tolist() == [5, 0, "feature"]


def test_rates_are_shares_of_the_streams_with_clopper_pearson_intervals(simulator):
    drifts = [Drift("none"), Drift("concept", 0.1)]
    trials = fb.drift.trials(simulator, drifts, range(3), detectors=Scripted(5), responses=["leave-out"], jobs=1)
    trials.loc[trials["seed"] == 0, ["prompt", "delay"]] = [0, 9]
    rates = fb.drift.detection_rates(trials).set_index("kind")
    assert rates["value"].to_dict() == pytest.approx({"none": 1, "concept": 2 / 3})
    assert rates.loc["concept", ["runs", "delay"]].tolist() == [3, 1]
    assert rates.loc["concept", ["low", "high"]].tolist() == pytest.approx(list(binomtest(2, 3).proportion_ci()))


def test_responses_are_compared_within_each_drift(simulator):
    drifts = [Drift("concept", 1.0, affects=clients) for clients in ("one", "all")]
    trials = fb.drift.trials(simulator, drifts, [0], responses=["none", "restart"], jobs=1)
    trials = trials.query("detector == 'default'")
    f1 = trials.pivot(index="affects", columns="response", values="f1")
    gains = fb.differences(trials, "f1", of="response", against="none", by="affects").set_index("affects")
    assert gains["value"].to_dict() == pytest.approx((f1["restart"] - f1["none"]).to_dict())


def test_no_seeds_give_tables_without_rows(simulator):
    rates = fb.drift.detection_rates(fb.drift.trials(simulator, [Drift("none")], []))
    assert rates.empty
    assert {"detector", "value", "low", "high"} <= set(rates)


@pytest.mark.parametrize(
    ("drift", "settings", "message"),
    [
        ({"kind": "none", "change": shift_first_input}, {}, "needs a kind"),
        ({"size": 2}, {}, "at most 1"),
        ({"affects": "two"}, {}, "'some'"),
        ({"shape": lambda age: 2}, {}, "from 0 to 1"),
        ({"change": lambda features, classes, size, rng: (features[:1], classes)}, {}, "shapes"),
        ({"change": lambda features, classes, size, rng: (features, classes + 5)}, {}, "from 0 to 1"),
        ({}, {"learnig_rate": 1}, "Did you mean 'learning_rate'"),
        ({}, {"responses": ["panic"]}, "'restart'"),
        ({}, {"detectors": Scripted(1, kind="odd")}, "kind of detection"),
    ],
)
def test_bad_input_is_refused(simulator, drift, settings, message):
    with pytest.raises(fb.InputError, match=message):
        fb.drift.trials(simulator, [Drift(**{"kind": "concept", "size": 0.5} | drift)], [0], jobs=1, **settings)


def test_shared_alarms_name_no_tiny_client_and_no_time_of_day():
    signals = pd.DataFrame({"round": [1, 1, 2, 2], "client": ["big", "tiny"] * 2, "rows": [3, 2, 2, 2]})
    alarms = pd.DataFrame({"client": ["big", "tiny", None], "time": pd.Timestamp("2024-03-01 13:37")})
    shared = fb.drift.shareable_alarms(alarms, signals)
    assert shared.index.tolist() == [0, 2]
    assert set(shared["time"].astype(str)) == {"2024-03-01"}


def test_the_timeline_draws_each_client_s_signal_and_the_alarms(simulator):
    alarms, signals = fb.drift.watch(simulator, Drift("concept", 0.5), detectors=Scripted(6, client=0))
    top, losses = fb.plots.timeline(alarms, signals, ["alarms", "loss"]).axes
    assert top.lines[-1].get_xydata().tolist() == [[6, 0]]
    assert losses.lines[0].get_ydata().tolist() == signals.query("client == 0")["loss"].tolist()


def test_a_stream_gives_the_same_alone_as_among_streams_with_its_past(simulator, tmp_path, monkeypatch):
    drifts = [fb.drift.Drift("label", 2.0, onset=8), fb.drift.Drift("concept", 1.0, onset=8)]
    among = fb.drift.trials(simulator, drifts, [0], responses=["none", "leave-out"], jobs=1).query("kind == 'concept'")
    monkeypatch.setenv("FBHELPERS_CACHE", str(tmp_path / "another store"))
    for response, rows in among.groupby("response"):
        alone = fb.drift.trials(simulator, drifts[1:], [0], responses=[response], jobs=1)
        assert alone.equals(rows.reset_index(drop=True))
        assert alone["detected"].iloc[0]
