import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import make_frame, make_table, table_of

import fbhelpers as fb
from fbhelpers.data.federation import TEST, TRAIN

SIMULATED = [
    "iid",
    "non-iid-0",
    "non-iid-37.5",
    "non-iid-100",
    "normal",
    "dirichlet",
    "quantity",
    "feature-noise",
    "feature-cluster",
]
FRAME = make_frame(1500, classes=3, groups=4)
TABLE = table_of(FRAME.assign(site=pd.Categorical(np.resize(list("abcdef"), len(FRAME)))), client="site")


def holdings(federation, by="group"):
    rows = federation.assignment.query("part != 'test'")
    return pd.crosstab(rows["client"], rows[by])


@pytest.mark.parametrize("scenario", [*SIMULATED, "natural"])
class TestEveryScenario:
    def test_gives_each_row_one_place(self, scenario):
        rows = fb.federate(TABLE, scenario, clients=6).assignment
        assert rows.index.equals(TABLE.frame.index)
        assert rows["client"].isna().equals(rows["part"] == "test")
        assert rows["target"].tolist() == TABLE.frame["y"].tolist()
        for _, own in rows.groupby("client"):
            assert (own["part"] == "validation").sum() == min(np.ceil(len(own) / 5), len(own) - 1)

    def test_follows_the_seed(self, scenario):
        first, again, other = (fb.federate(TABLE, scenario, 6, seed).assignment for seed in (1, 1, 2))
        assert first.equals(again)
        assert not first.equals(other)

    def test_shares_its_test_rows_with_the_others(self, scenario):
        assert np.array_equal(
            fb.federate(TABLE, scenario, 6, 3).part == TEST, fb.federate(TABLE, "iid", 2, 3).part == TEST
        )

    def test_hands_each_client_its_own_rows(self, scenario):
        federation = fb.federate(TABLE, scenario, clients=6)
        for position, client in enumerate(federation.clients):
            own = federation.assignment.query(f"client == {client!r} and part == 'train'")
            assert TABLE.classes.named(federation.rows(TRAIN, position).targets).tolist() == own["target"].tolist()


@given(st.integers(1, 40))
def test_iid_clients_differ_by_one_row_at_most(clients):
    counts = holdings(fb.federate(TABLE, "iid", clients))
    assert (counts.max() - counts.min()).max() <= 1
    assert np.ptp(counts.sum(axis=1)) <= 1


@given(st.integers(1, 16), st.integers(1, 4), st.integers(0, 99))
def test_n_class_is_valid_exactly_when_the_thesis_says(clients, n, seed):
    if clients * n % 4:
        with pytest.raises(fb.InputError, match="remainder"):
            fb.federate(TABLE, "non-iid-100", clients, seed, n=n)
    else:
        held = holdings(fb.federate(TABLE, "non-iid-100", clients, seed, n=n)) > 0
        assert held.sum(axis=1).tolist() == [n] * clients
        assert held.sum().tolist() == [clients * n // 4] * 4


@pytest.mark.parametrize("percent", [30, 50, 70, 12.5])
def test_the_stated_share_is_skewed(adult, percent):
    counts = holdings(fb.federate(adult, f"non-iid-{percent}"))["Male_White"].sort_values()
    assert counts.iloc[0] * 10 / counts.sum() == pytest.approx(1 - percent / 100, abs=0.001)
    assert counts.iloc[-2] / counts.sum() == pytest.approx(percent / 200 + (100 - percent) / 1000, abs=0.001)


def test_classes_per_client():
    assert ((holdings(fb.federate(TABLE, "non-iid-100", 6, by="target", n=1), "target") > 0).sum(axis=1) == 1).all()


def test_normal_has_the_thesis_s_spreads_and_tiny_outer_clients(adult):
    rows = fb.federate(adult, "normal", clients=100).assignment.dropna().astype({"client": int})
    spread = rows.groupby("group")["client"].std()
    assert spread["Female_White"] / spread["Male_White"] == pytest.approx(0.5, abs=0.02)
    assert rows["client"].nunique() < 100


def test_smaller_alpha_means_more_skew(adult):
    def spread(scenario, alpha):
        counts = holdings(fb.federate(adult, scenario, alpha=alpha, min_size=50))
        assert counts.sum(axis=1).min() >= 50
        return (counts["Male_White"] / counts.sum(axis=1)).std(), counts.sum(axis=1).std()

    assert spread("dirichlet", 0.3)[0] > 4 * spread("dirichlet", 100)[0]
    assert spread("quantity", 0.5)[1] > 4 * spread("quantity", 100)[1]
    assert spread("quantity", 0.5)[0] < 0.1


def test_feature_noise_grows_with_the_client_and_spares_the_test_rows():
    clean, noisy = fb.federate(TABLE, "iid", 4), fb.federate(TABLE, "feature-noise", 4, noise=2.0)
    added = [(noisy.rows(TRAIN, at).features - clean.rows(TRAIN, at).features).std() for at in range(4)]
    assert added == pytest.approx([0.5, 1.0, 1.5, 2.0], rel=0.06)
    assert np.array_equal(noisy.rows(TEST).features, clean.rows(TEST).features)


def test_feature_clusters_are_tighter_than_iid_clients():
    def scatter(scenario):
        federation = fb.federate(TABLE, scenario, 6)
        return np.mean([federation.rows(TRAIN, at).features.var(axis=0).sum() for at in range(6)])

    assert scatter("feature-cluster") < 0.7 * scatter("iid")


def test_natural_is_the_default_and_follows_the_column():
    rows = fb.federate(TABLE).assignment.dropna()
    assert rows["client"].tolist() == TABLE.frame.loc[rows.index, "site"].tolist()


def test_options_may_stand_in_the_name():
    inline, keywords = (
        fb.federate(TABLE, "dirichlet(alpha=1e0, by=target)", 5),
        fb.federate(TABLE, "dirichlet", 5, alpha=1, by="target"),
    )
    assert inline.assignment.equals(keywords.assignment)


def test_a_lone_row_of_its_kind_is_kept_for_training():
    frame = make_frame(100, groups=0)
    frame["y"] = pd.Categorical(["lone", *frame["y"][1:]])
    assert fb.federate(table_of(frame), clients=2).assignment["part"][0] != "test"


@pytest.mark.parametrize(
    ("scenario", "options", "message"),
    [
        ("non-iid-70", {"clients": 7}, "clients=5 or clients=10 with n=2, or n=10 with clients=7"),
        ("non-iid-70", {"n": 11}, "Use n=10 or less"),
        ("non-iid-120", {}, "nearest valid scenario is 'non-iid-100'"),
        ("non-iid--5", {}, "nearest valid scenario is 'non-iid-0'"),
        ("noniid-70", {}, "Did you mean 'non-iid-70'"),
        ("dirichlet", {"alpah": 1}, "Did you mean 'alpha'"),
        ("dirichlet", {"alpha": float("nan")}, "alpha must be a finite number"),
        ("dirichlet(alpha)", {}, "Cannot read the options"),
        ("dirichlet", {"min_size": 5000}, "Use min_size=3681 or less"),
        ("quantity", {"alpha": 0.001}, "None of 2,000 draws"),
        ("normal", {"sigma": {"Male_Whtie": 1}}, "Did you mean 'Male_White'"),
        ("iid", {"clients": 0}, "at least 1"),
        ("iid", {"clients": 2.5}, "whole number"),
        ("iid", {"by": "race"}, "'group', 'target'"),
        ("iid", {"seed": -1}, "seed must be at least 0"),
        ("natural", {}, "needs a client column"),
    ],
)
def test_bad_settings_are_refused_with_the_remedy(adult, scenario, options, message):
    with pytest.raises(fb.InputError, match=message):
        fb.federate(adult, scenario, **options)


def test_settings_that_do_not_fit_the_table():
    with pytest.raises(fb.InputError, match="needs a group column"):
        fb.federate(make_table(groups=0), by="group")
    with pytest.raises(fb.InputError, match="cannot share"):
        fb.federate(make_table(50), clients=60)
    with pytest.raises(fb.InputError, match="names 6 clients"):
        fb.federate(TABLE, "natural", clients=10)
