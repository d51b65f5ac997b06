"""`fb.monitor` counts people, when a person has several rows."""

import numpy as np
import pandas as pd
import pytest

import fbhelpers as fb
from fbhelpers.analyses.drift.signals import History, Signals


def people(seed, count=1200, shift=0.0):
    """A row for each person, at two sites. From time 0.7 on, north's x0 is shifted."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(count, 4)).round(1)).add_prefix("x")
    frame = frame.assign(who=range(count), site=np.resize(["north", "south"], count), when=np.arange(count) / count)
    frame["y"] = frame["x1"] + rng.normal(size=count) > 0.5
    frame["x0"] += shift * ((frame["site"] == "north") & (frame["when"] >= 0.7))
    return frame


def visits(frame, gap=0.0, person="who"):
    """Load five copies of each row, so far apart in time."""
    copies = pd.concat(frame.assign(when=frame["when"] + visit * gap) for visit in range(5))
    copies = copies.drop(columns=[] if person else "who")
    return fb.load(copies, target="y", client="site", time="when", person=person)


@pytest.mark.parametrize("gap", [0, 0.03], ids=["in one round", "over neighbouring rounds"])
def test_repeated_people_are_no_drift(gap):
    assert [len(fb.monitor(visits(people(seed), gap), 20)) for seed in range(4)] == [0] * 4


def test_the_same_rows_alarm_if_they_count_as_different_people():
    assert not fb.monitor(visits(people(0), person=None), 20).empty


@pytest.mark.parametrize("gap", [0, 0.03])
def test_a_drift_among_repeated_people_is_found(gap):
    alarms = fb.monitor(visits(people(0, shift=1.5), gap), 20)
    assert alarms[["client", "kind"]].to_numpy().tolist() == [["north", "feature"]]
    assert 15 <= alarms["round"][0] <= 18


def test_the_signals_give_both_rows_and_people():
    _, signals = fb.monitor(visits(people(0)), 20, details=True)
    assert signals[["rows", "people"]].drop_duplicates().to_numpy().tolist() == [[150, 30]]


def test_a_window_is_worth_its_people_and_a_forgotten_round_counts_for_nothing():
    history = History(40)

    def add(first_person):
        signals = Signals(("a",), np.array([[10, 0]]), people=(first_person + np.arange(10),))
        return history.windows(history.add(signals, np.zeros((1, 1))))

    for _ in range(12):
        windows = add(0)
    assert windows.recent_rows.ravel() == pytest.approx([10] * 5)
    assert windows.earlier_rows.ravel() == pytest.approx([10] * 5)
    history.forget("a")
    for round_ in range(4):
        windows = add(10 * round_)
    assert windows.recent_rows.ravel() == pytest.approx([10, 20, 30, 40, 40])
    assert windows.earlier_rows.ravel()[0] == pytest.approx(30)


def test_epsilon_is_said_to_be_void_for_a_person():
    with pytest.warns(UserWarning, match="hold for one row. They are void for a person"):
        fb.monitor(visits(people(0, 200)), 4, epsilon=1.0)


def test_a_client_of_a_few_people_is_said_to_be_beyond_judgement():
    frame = people(0, 200)
    frame.loc[:6, "site"] = "west"
    with pytest.warns(UserWarning, match="cannot judge a client with fewer than 8 people.* has 1 such client"):
        fb.monitor(visits(frame, 0.2), 4)
