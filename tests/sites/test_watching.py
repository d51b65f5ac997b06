"""Intervals and the monitor, on noised counts."""

import numpy as np
import pytest
from consortium import Consortium, make_patients
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, chi2_contingency

import fbhelpers as fb
from fbhelpers.metrics.noised import NoisedCounts
from fbhelpers.sites.own_results import write_results
from fbhelpers.sites.watching import watch

SIZES = (3000, 3000, 3000)


@given(st.integers(0, 300), st.integers(1, 300))
def test_without_noise_a_share_has_wilson_s_interval(inside, outside):
    expected = binomtest(inside, inside + outside).proportion_ci(method="wilson")
    assert NoisedCounts(np.array([inside, outside]), 0.0).share(0)[1:] == pytest.approx(expected, abs=6e-4)


@given(st.lists(st.integers(30, 300), min_size=4, max_size=4))
def test_without_noise_a_shift_is_pearson_s_test(cells):
    now, before = np.reshape(cells, (2, 2))
    expected = chi2_contingency([now, before], correction=False).statistic
    assert NoisedCounts(now, 0.0).shift(NoisedCounts(before, 0.0))[0] ** 2 == pytest.approx(expected)


@pytest.mark.parametrize(("rows", "share"), [(10, 0.5), (100, 0.05), (300, 0.4), (5000, 0.9)])
def test_an_interval_covers_the_share_through_the_noise(rows, share):
    rng = np.random.default_rng(0)
    draws = rng.multinomial(rows, [share, 1 - share], 1000) + rng.normal(0, 13, (1000, 2))
    assert (
        np.mean([low <= share <= high for _, low, high in (NoisedCounts(one, 169.0).share(0) for one in draws)]) > 0.93
    )


def simulated(rng, sizes, shares=(0.3, 0.7), deviation=13):
    def tally(name):
        counts = rng.multinomial(sizes, shares) + rng.normal(0, deviation, (len(sizes), 2))
        return {"layout": {name: ["a", "b"]}, "deviation": deviation, "counts": counts}

    return {
        "sites": list(range(len(sizes))),
        "tallies": {name: tally(name) for name in ("classes", "errors", "columns")},
    }


@pytest.mark.parametrize("deviation", [0, 13])
def test_few_studies_name_a_site_when_none_has_changed(deviation):
    rng = np.random.default_rng(0)
    sizes = [2, 20, 150, 150, 3000, 50_000]
    named = [len(watch([simulated(rng, sizes, deviation=deviation) for _ in "ab"])[0].raised) > 0 for _ in range(1000)]
    assert 0 < np.mean(named) <= 0.015


def test_a_change_is_named_once_and_becomes_the_baseline():
    rng = np.random.default_rng(0)
    shares = [[(0.3, 0.7), (first, 1 - first)] for first in (0.3, 0.3, 0.6, 0.6, 0.3)]
    monitor, _ = watch([simulated(rng, [2000, 2000], one) for one in shares])
    assert isinstance(monitor, fb.Monitor)
    assert monitor.alarms[["round", "client"]].to_numpy().tolist() == [[3, 1], [5, 1]]


def flipped(frame):
    """The same number of each class, at the other end of the risk."""
    return frame.assign(ill=frame["ill"].to_numpy()[frame["age"].argsort()][::-1][frame["age"].argsort().argsort()])


@pytest.mark.parametrize(
    ("change", "kind", "words"),
    [
        (lambda frame: frame.assign(weight=frame["weight"] * 2.2), "feature", "the share with weight "),
        (flipped, "concept", "the error rate of the reference model went from"),
        (lambda frame: frame[(frame["ill"] == "yes") | (frame.index % 4 == 0)], "label", "the share of the class"),
    ],
)
def test_a_later_study_names_the_site_that_changed(change, kind, words, tmp_path):
    first = Consortium.of(make_patients(SIZES), tmp_path, name="first", epsilon=2)
    assert first.run().changes.tests.empty
    write_results(first.sites["south"], tmp_path)
    later = Consortium.of(make_patients(SIZES, seed=1), tmp_path, name="later", epsilon=2)
    change(make_patients(SIZES, seed=1).query("site == 'south'")).to_csv(later.files["south"], index=False)
    changes = later.run().changes
    assert changes.earlier == ["first"]
    assert changes.monitor.alarms.loc[0, ["round", "client", "kind"]].tolist() == [2, "south", kind]
    assert changes.tests.query("site != 'south'")["strength"].max() < 6
    assert f"At south, {words}" in str(changes)

    write_results(later.sites["south"], tmp_path)
    exact = fb.sites.SiteResults.load(tmp_path / "results.json").changes
    assert exact.tests.loc[0, ["kind", "alarm"]].tolist() == [kind, True]
    assert f"At south, {words}" in str(exact)


def test_a_new_level_leaves_out_only_its_own_column(tmp_path):
    Consortium.of(make_patients(SIZES), tmp_path, name="first", epsilon=2).run()
    rows = make_patients(SIZES, seed=1)
    rows.loc[:20, "ward"] = "eye"
    rows.loc[rows["site"] == "south", "weight"] *= 2.2
    figures = Consortium.of(rows, tmp_path, name="later", epsilon=2).run()
    text = str(figures.changes)
    assert "At south, the share with weight" in text
    assert text.endswith("Not compared, since the study files list other levels: ward.")


def test_a_study_of_other_columns_starts_a_series_of_its_own(tmp_path):
    Consortium.of(make_patients(), tmp_path, name="first").run()
    assert len(Consortium.of(make_patients().drop(columns="ward"), tmp_path, name="other").run().series) == 1


def test_a_site_that_joins_later_takes_no_model_from_the_coordinator(tmp_path):
    """The new site has no record of the reference model, so the series gets a new one. Classes are still compared."""
    rows = make_patients(SIZES)
    first = Consortium.of(rows.query("site != 'west'"), tmp_path, name="first", honest=1).run()
    second = Consortium.of(rows, tmp_path, name="second").run()
    assert second.record["reference"]["model"] == second.record["model"] != first.record["model"]
    assert set(watch(second.series)[1]["signal"]) == {"classes"}
    assert "west" in second.changes.left_out[0]
    assert len(second.changes.left_out) == 2
    third = Consortium.of(rows, tmp_path, name="third").run()
    assert third.record["reference"] == second.record["reference"]
    assert set(watch(third.series)[1]["signal"]) > {"classes", "errors"}
