"""Choosing under limits, what a search costs, a rule's own options, and a rule without effect."""

from dataclasses import dataclass

import numpy as np
import pytest
from opacus.accountants import PRVAccountant
from samples import make_table

import fbhelpers as fb
from fbhelpers.privacy.accounting import gaussian_budget

TABLE = make_table(1500)
SMALL = {"clients": 3, "rounds": 5, "jobs": 1, "details": True}
GAP = "equal_opportunity_gap"


@pytest.fixture(scope="module")
def runs(adult, tmp_path_factory):
    """The smallest learning rates leave a model that gives every row one answer."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FBHELPERS_CACHE", str(tmp_path_factory.mktemp("store")))
        table = fb.load("adult", sample=4000, group="sex")
        return fb.sweep(table, "iid", [None], [0, 1, 2], grid={"learning_rate": [0.02, 0.1, 0.3, 1]}, **SMALL)


def test_a_constant_model_wins_only_if_it_is_allowed(runs):
    assert runs.best(GAP, allow_constant=True).chosen["validation"].tolist() == [0, 0, 0]
    assert runs.best(GAP, allow_constant=True).troubles().constant == 3
    assert runs.best(GAP).troubles().constant == 0


def test_the_choice_is_the_smallest_gap_within_the_limits(runs):
    scores = fb.per_run(runs.validation, [GAP, "accuracy", "brier"])
    scores = scores.pivot(index=["seed", "learning_rate"], columns="measure", values="value")
    floor = scores["accuracy"].groupby("seed").max().min()
    allowed = scores[(scores["accuracy"] >= floor) & (scores["Brier score"] <= 0.2)]
    expected = allowed["equal opportunity gap"].groupby("seed").idxmin().tolist()
    chosen = runs.best(GAP, at_least={"accuracy": floor}, at_most={"brier": 0.2}).chosen
    assert list(zip(chosen["seed"], chosen["learning_rate"], strict=True)) == expected

    with pytest.warns(UserWarning, match="No run qualifies in 1 search.*has accuracy below"):
        assert len(runs.best(GAP, at_least={"accuracy": floor + 1e-6})) == 2
    with pytest.raises(fb.InputError, match=r"No run qualifies.*accuracy below 0\.99"):
        runs.best(GAP, at_least={"accuracy": 0.99})
    with pytest.raises(fb.InputError, match="at_least must be"):
        runs.best(GAP, at_least=0.8)


def test_the_front_of_a_trade_off_is_the_points_that_none_beats():
    rows = [("a", 0.0, 0.75), ("b", 0.1, 0.84), ("c", 0.2, 0.82), ("d", 0.3, 0.85)]
    summary = fb.summarise(
        fb.sweep(TABLE, "iid", [None], grid={"clip": [1, 2, 3, 4]}, **SMALL).metrics, [GAP, "accuracy"]
    )
    summary["value"] = [row[1] for row in rows] + [row[2] for row in rows]
    (ax,) = fb.plots.trade_off(summary, GAP, "accuracy").axes
    assert ax.lines[1].get_xydata().tolist() == [[0.0, 0.75], [0.1, 0.84], [0.3, 0.85]]
    assert [text.get_text() for text in ax.texts] == ["clip 1", "clip 2", "clip 4"]
    assert ax.get_xlabel() == "Equal opportunity gap (lower is better)"


def test_a_search_costs_what_opacus_and_the_closed_form_say():
    runs = fb.sweep(TABLE, "iid", [1, None], grid={"batch_size": [20, 80, 160]}, **SMALL)
    accountant = PRVAccountant()
    ledgers = runs.privacy.query("epsilon == 1 and client == 0")
    accountant.history = list(ledgers[["noise_multiplier", "sample_rate", "steps"]].itertuples(index=False, name=None))
    found = runs.search_epsilon()
    assert found["spent"].tolist() == [pytest.approx(accountant.get_epsilon(1e-5), abs=0.03), np.inf]
    assert found["runs"].tolist() == [3, 3]

    whole = fb.sweep(TABLE, "iid", [1], grid={"clip": [1, 2, 3, 4]}, batch_size=None, **SMALL)
    spent = whole.search_epsilon()["spent"].item()
    assert gaussian_budget(spent, 1e-5) == pytest.approx(2 * gaussian_budget(1, 1e-5), rel=0.01)
    with pytest.raises(fb.InputError, match="the same clients"):
        fb.sweep(TABLE, "dirichlet", [1], grid={"alpha": [1, 5]}, **SMALL).search_epsilon()


@dataclass
class Damped(fb.Fusion):
    mu: float = 1

    def fuse(self, updates):
        return self.mu * updates.mean()


class Derived(fb.Fusion):
    def __init__(self, mu=1):
        self.mu = mu
        self._factor = mu

    def fuse(self, updates):
        return self._factor * updates.mean()


def damped(updates, mu=1):
    return mu * updates.mean()


def test_a_grid_gives_an_option_to_each_rule_that_has_it():
    rules = ["fedavg", "fedprox", Damped(), Derived(), damped]
    runs = fb.sweep(TABLE, "iid", [2], fusions=rules, grid={"fusion.mu": [0.1, 0.5]}, batch_size=50, **SMALL)
    assert runs.keys["fusion"].tolist() == ["fedavg", "fedprox", "Damped", "Derived", "damped"] * 2
    expected = fb.sweep(TABLE, "iid", [2], fusions=["fedavg", "fedprox(mu=0.5)", Damped(0.5)], batch_size=50, **SMALL)
    for outcome, at in zip(runs.outcomes[5:], [0, 1, 2, 2, 2], strict=True):
        np.testing.assert_array_equal(outcome.weights, expected.outcomes[at].weights)
    assert len(runs.best("brier")) == 5
    assert runs.search_epsilon()["runs"].tolist() == [1, 2, 2, 2, 2]
    for rule, cause in (
        ("krum", "None of the rules 'krum' has the option 'mu'"),
        ("fedprox(mu=1)", "sets 'mu' itself"),
    ):
        with pytest.raises(fb.InputError, match=cause):
            fb.sweep(TABLE, "iid", [2], fusion=rule, grid={"fusion.mu": [0.1]}, **SMALL)


@pytest.mark.parametrize(
    ("rule", "settings", "is_idle"),
    [
        ("fedprox", {"batch_size": None}, True),
        ("fedprox", {"batch_size": 50}, False),
        ("fedprox", {"batch_size": 50, "epsilons": [1], "noise": "shared"}, True),
        ("scaffold", {"batch_size": None}, True),
        ("scaffold", {"batch_size": None, "participation": 0.6}, False),
        ("scaffold", {"batch_size": 50}, False),
        ("fednova", {"batches": 3}, True),
        ("fednova", {"batch_size": 50}, False),
        ("fairfed", {}, False),
        ("fairfed(beta=0)", {}, True),
        ("median", {}, False),
        ("ratio-loss", {}, False),
        ("fed+", {}, False),
    ],
)
def test_a_rule_is_marked_just_if_its_model_is_that_of_fedavg(rule, settings, is_idle):
    runs = fb.sweep(TABLE, "quantity", fusions=["fedavg", rule], **SMALL | {"epsilons": [None]} | settings)
    plain, other = runs.outcomes
    assert np.allclose(plain.weights, other.weights, atol=1e-5) == is_idle
    assert (plain.no_effect, other.no_effect, "no_effect" in runs.metrics) == (False, is_idle, is_idle)


def test_fairfed_that_is_lost_in_the_noise_shows_in_every_result():
    with pytest.warns(UserWarning, match="'fairfed' had no effect in 2 of its 4 runs"):
        grid = fb.sweep(
            TABLE, "quantity", [0.5, None], [0, 1], fusions=["fedavg", "fairfed"], **SMALL | {"details": False}
        )
    summary = fb.summarise(grid, "accuracy")
    assert summary.query("no_effect")[["fusion", "epsilon"]].to_numpy().tolist() == [["fairfed", 0.5]]
    assert len(summary) == 4
    assert fb.differences(grid, of="fusion", against="fedavg")["no_effect"].tolist() == [True, False]
    assert fb.latex(summary, columns="epsilon").count(r"\textsection") == 2
    assert "no effect" in fb.plots.against_epsilon(summary).axes[0].get_title("left")
    assert "no effect" in fb.text.level(summary)
    with pytest.warns(UserWarning, match="'fairfed' had no effect"):
        assert fb.train(fb.federate(TABLE, "quantity", 3), epsilon=0.5, fusion="fairfed", rounds=5).no_effect
