import numpy as np
import pandas as pd
import pytest
from samples import DATA, make_frame, make_table, needs

import fbhelpers as fb
from fbhelpers.analyses.drift.streams import rounds_by_time
from fbhelpers.training.fused.engine import FusedEngine

Drift = fb.drift.Drift


@pytest.fixture(scope="module")
def simulator(adult):
    return fb.drift.Simulator(adult)


def test_each_kind_changes_what_it_says_and_only_in_its_clients(simulator):
    def rows(drift, client, start):
        arrivals = list(simulator.arrivals(drift, 60, seed=0))[start : start + 30]
        return [
            np.concatenate(part) for part in zip(*(each[client] for each in arrivals if client in each), strict=True)
        ]

    features, classes, _ = rows(Drift("label", 0.0), 0, 30)
    assert rows(Drift("label", 0.5), 0, 30)[1].mean() / classes.mean() == pytest.approx(1.5, abs=0.1)
    assert (rows(Drift("feature", 0.5), 0, 30)[0] - features)[:, 0].mean() == pytest.approx(0.5, abs=0.1)
    same, flipped, _ = rows(Drift("concept", 0.15), 0, 30)
    assert np.array_equal(same, features)
    assert (flipped != classes).mean() == pytest.approx(0.15, abs=0.015)
    for client, start in [(0, 0), (1, 30)]:
        assert np.array_equal(rows(Drift("label", 0.5), client, start)[1], rows(Drift("label", 0.0), client, start)[1])


def test_shapes():
    sizes = {
        shape: [Drift("label", 3.0, shape).size_at(r) for r in (30, 31, 41, 51)]
        for shape in ("sudden", "incremental", "recurring")
    }
    np.testing.assert_allclose(list(sizes.values()), [[0, 3, 3, 3], [0, 0.2, 2.2, 3], [0, 3, 0, 3]])


def test_clients_come_and_go(simulator):
    present = pd.DataFrame(
        [{name: len(rows.targets) for name, rows in each.items()} for each in simulator.arrivals(Drift(), 100, 1)]
    )
    assert present[:1].isna().any(axis=None)
    assert present[-5:].isna().all().any()
    assert present.mean(axis=None) == pytest.approx(200, abs=3)


@pytest.mark.slow
def test_the_default_monitor_on_a_few_streams(simulator):
    drifts = [Drift("none"), Drift("concept", 0.15), Drift("feature", 0.5, affects="all")]
    trials = fb.drift.trials(simulator, drifts, range(4), jobs=1)
    found = fb.drift.detection_rates(trials).query("detector == 'default'")
    assert found["false_alarm"].max() <= 0.25
    assert found[["prompt", "right_client", "right_kind"]][1:].min(axis=None) >= 0.75


@pytest.mark.slow
def test_each_response_recovers_from_the_drift_that_it_suits(simulator):
    def f1(size, affects, response):
        drift = Drift("concept", size, affects=affects)
        return fb.drift.trials(simulator, [drift], [0], responses=[response], jobs=1)["f1"][0]

    assert f1(1.0, "some", "leave-out") > max(f1(1.0, "some", "none"), f1(0.0, "some", "none") - 0.02)
    assert f1(1.0, "all", "restart") > f1(1.0, "all", "none") + 0.05


def test_under_dp_every_row_is_trained_on_within_one_plan(simulator, monkeypatch):
    steps, real = {}, FusedEngine.train

    def spy(engine, brief, held, plan, draws, *others):
        steps.setdefault(id(plan), [plan, 0])[1] += draws.steps
        return real(engine, brief, held, plan, draws, *others)

    monkeypatch.setattr(FusedEngine, "train", spy)
    drift = Drift("concept", 1.0, affects="all")
    fb.drift.trials(simulator, [drift], [0], epsilons=[1.0], responses=["restart"], jobs=1)
    assert {plan.rounds for plan, _ in steps.values()} == {1, 15}
    assert all(0.95 <= plan.epsilon_after(count) <= 1 for plan, count in steps.values())


def timed(rows=12_000):
    """Three sites, day after day with ties and a gap. From day 300 on, north's labels are mostly c1."""
    frame, rng = make_frame(rows, groups=0), np.random.default_rng(0)
    day, site = np.sort(rng.choice(np.r_[0:100, 200:400], rows)), rng.choice(["north", "south", "west"], rows)
    frame["y"] = frame["y"].mask((day >= 300) & (site == "north") & (rng.random(rows) < 0.7), "c1")
    frame = frame.assign(site=site, when=pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D"))
    return frame[(site != "west") | (day < 30) | (day > 60)].assign(billed=frame["when"])


def test_an_unsorted_table_with_ties_gaps_and_empty_rounds():
    table = fb.load(timed().sample(frac=1, random_state=0), target="y", client="site", time="when")
    alarms = fb.monitor(table, rounds=30, seed=0)
    assert alarms["client"].tolist() == ["north"]
    assert abs(alarms["time"][0] - pd.Timestamp("2024-10-27")) < pd.Timedelta(days=15)
    assert fb.monitor(table, 30, details=True)[1].groupby("client").size()["west"] < 30


def test_without_clients_an_alarm_is_about_everyone_and_undated_rows_are_said():
    frame = timed().drop(columns="site")
    with pytest.warns(UserWarning, match="Left out 5 rows without a time"):
        alarms = fb.monitor(fb.load(frame.assign(when=frame["when"][5:]), target="y", time="when"), rounds=30)
    assert len(alarms) > 0
    assert alarms["client"].isna().all()


def test_more_rounds_than_distinct_times():
    frame = make_frame(600).assign(year=np.resize([2021, 2022, 2023], 600))
    assert list(fb.monitor(fb.load(frame, target="y", time="year"))) == [
        "round",
        "detector",
        "client",
        "kind",
        "strength",
        "time",
    ]


@pytest.mark.parametrize(
    ("when", "settings", "message"),
    [
        (None, {}, "no time column"),
        (5, {}, "same time"),
        (np.resize(["soon", "later"], 600), {}, "neither dates nor numbers"),
        (range(600), {"rounds": 1}, "at least 2"),
        (range(600), {"response": "panic"}, "'restart'"),
        (range(600), {"detectors": "adwim"}, "Did you mean 'adwin'"),
    ],
)
def test_bad_input_is_refused(when, settings, message):
    with pytest.raises(fb.InputError, match=message):
        fb.monitor(fb.load(make_frame(600).assign(t=when), target="y", time=None if when is None else "t"), **settings)


@needs("elec2")
def test_elec2_drifts_where_its_victorian_columns_start_to_vary():
    table = fb.load(DATA / "elec2/elec.csv.gz", target="class")
    start = (table.frame["vicprice"] != table.frame["vicprice"][0]).idxmax()
    alarms = fb.monitor(table, in_row_order=True)
    assert alarms.loc[alarms["time"].between(start - 5000, start), "round"].tolist() == [start * 60 // len(table) + 1]


def test_a_stream_has_the_rows_that_were_asked_for_and_a_client_without_any_is_absent():
    rounds = list(fb.drift.Simulator(make_table(), rows=2).arrivals(Drift("label", 0.5, affects="all"), 50, seed=0))
    sizes = [len(rows.targets) for arrivals in rounds for rows in arrivals.values()]
    assert min(sizes) == 1
    assert sum(sizes) / (50 * 10) == pytest.approx(2, abs=0.2)


@pytest.mark.parametrize("epsilon", [None, 1.0])
@pytest.mark.parametrize("client", [None, "site"])
def test_a_few_wild_values_raise_no_alarm(client, epsilon):
    frame = make_frame(12_000, groups=0).assign(site=np.resize(list("abcde"), 12_000))
    frame.loc[[20, 3000, 3400, 7000, 7005, 11_000], "x0"] = 5000
    table = fb.load(frame, target="y", client=client)
    assert fb.monitor(table, 30, in_row_order=True, epsilon=epsilon).empty


def test_leave_out_without_clients_says_so_and_goes_on_watching():
    table = fb.load(timed().drop(columns="site"), target="y", time="when")
    with pytest.warns(UserWarning, match="nobody to leave out"):
        alarms, signals = fb.monitor(table, 30, response="leave-out", details=True)
    assert len(alarms)
    assert alarms.equals(fb.monitor(table, 30))
    assert signals["round"].max() == 30


def test_the_timeline_has_each_round_s_imbalance_as_fb_imbalance_gives_it():
    table = fb.load(timed(), target="y", client="site", time="when")
    last = fb.monitor(table, 30, details=True)[1].query("round == 30").set_index("client")
    rows = table.frame[rounds_by_time(table, 30, False) == 30]
    expected = fb.imbalance(pd.crosstab(rows["site"], rows["y"]))
    np.testing.assert_allclose(last[["LI", "LDI", "QI"]], expected.loc[last.index, ["LI", "LDI", "QI"]])
    assert last["own_LDI"].idxmax() == "north"
