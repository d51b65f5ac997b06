"""What a rule can see, keep and ask for, and the known limits of the rules that need it."""

import inspect
import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from opacus.accountants import PRVAccountant
from samples import make_frame, make_table, table_of, with_sizes
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import fbhelpers as fb
from fbhelpers.data.federation import TRAIN
from fbhelpers.training.fusion import heterogeneous
from fbhelpers.training.fusion.catalogue import RULES
from fbhelpers.training.modules import build_module
from fbhelpers.training.simulation import Training

TABLE = make_table(900)
FEDERATION = fb.federate(TABLE, "quantity", 5)
SMALL = {"rounds": 6, "hidden": [4], "batch_size": 40, "learning_rate": 0.2}
NEW = {"scaffold": "Scaffold", "fednova": "FedNova", "fairfed": "FairFed", "ratio-loss": "RatioLoss"}


def weights(federation=FEDERATION, **settings):
    return fb.train(federation, **SMALL | settings).outcome.weights


class Watcher(fb.Fusion):
    def __init__(self):
        self.seen = []
        self.turns = []

    def start_turn(self, turn):
        turn.memory["visits"] = turn.memory.get("visits", 0) + 1
        self.turns.append((turn.client, turn.round, turn.memory["visits"], turn.broadcast.get("last"), turn.steps))
        return fb.Brief(turn.model)

    def fuse(self, updates):
        self.seen.append(updates)
        updates.broadcast["last"] = updates.round
        return updates.mean()


class Counting(Watcher):
    statistic_share = 0.3

    def row_statistic(self, rows):
        return np.column_stack([3 * (rows.actual == 0), 4 * (rows.actual == 0), (rows.actual == 1) / 2])


def test_a_rule_knows_who_sent_what_and_each_client_has_its_own_memory():
    table = table_of(make_frame(400).assign(site=np.repeat(list("abcd"), [40, 80, 120, 160])), "site")
    federation = fb.federate(table)
    rule = Watcher()
    run = fb.train(federation, fusion=rule, participation=0.6, **SMALL)
    sizes = dict(zip(federation.clients, federation.sizes, strict=True))
    for updates in rule.seen:
        assert updates.weights.tolist() == [sizes[name] for name in updates.clients]
        assert updates.steps.tolist() == [-(-sizes[name] // 40) for name in updates.clients]
        assert updates.total_weight == federation.sizes.sum()
        assert [turn[0] for turn in rule.turns if turn[1] == updates.round] == list(updates.clients)
    assert {name: visits for name, _, visits, *_ in rule.turns} == run.clients["rounds"].to_dict()
    rounds = [updates.round for updates in rule.seen]
    assert all(last == max((one for one in rounds if one < now), default=None) for _, now, _, last, _ in rule.turns)


@pytest.mark.parametrize("engine", ["fused", "opacus"])
def test_a_correction_and_class_weights_give_autograd_s_step(engine):
    federation = with_sizes(TABLE, [200])
    recipe = fb.Recipe(rounds=1, batch_size=None, learning_rate=0.5, hidden=(4,), engine=engine)
    module, rows = build_module(recipe, TABLE, 0), federation.rows(TRAIN, 0)
    losses = torch.nn.functional.cross_entropy(
        module(torch.tensor(rows.features)), torch.tensor(rows.targets), torch.tensor([3.0, 0.5]), reduction="sum"
    )
    gradient = torch.cat([one.flatten() for one in torch.autograd.grad(losses / 200, module.parameters())]).numpy()
    correction = np.linspace(-1, 1, len(gradient))

    class Corrected(Watcher):
        def start_turn(self, turn):
            return fb.Brief(turn.model, correction=correction, class_weights=[3, 0.5])

    rule = Corrected()
    fb.train(federation, recipe, fusion=rule)
    np.testing.assert_allclose(rule.seen[0].vectors[0], -0.5 * (gradient + correction), atol=1e-6)


def test_under_dp_class_weights_scale_the_noise_with_the_rows():
    class Tripled(Watcher):
        def start_turn(self, turn):
            return fb.Brief(turn.model, class_weights=[3, 3])

    np.testing.assert_allclose(weights(epsilon=1, fusion=Tripled()), weights(epsilon=1, learning_rate=0.6), atol=1e-4)


def test_the_server_s_gradients_are_autograd_s():
    recipe = fb.Recipe(hidden=(4,))
    training = Training(FEDERATION, recipe, None, 1e-5, 0)
    found = training.server_rows.gradients(training.engine.initial_weights)
    module, rows = build_module(recipe, TABLE, 0), training.server_rows._shuffled
    for code in range(2):
        own = rows.take(np.flatnonzero(rows.targets == code)[:32])
        loss = torch.nn.functional.cross_entropy(module(torch.tensor(own.features)), torch.tensor(own.targets))
        np.testing.assert_allclose(
            found[code], np.column_stack(torch.autograd.grad(loss, module[-1].parameters())), atol=1e-5
        )


def test_without_dp_a_statistic_is_the_exact_sum_of_rows_cut_to_length_one():
    rule = Counting()
    fb.train(FEDERATION, fusion=rule, **SMALL)
    np.testing.assert_allclose(rule.seen[0].statistics, FEDERATION.counts() @ [[0.6, 0.8, 0], [0, 0, 0.5]])


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
@pytest.mark.parametrize("participation", [1, 0.5])
def test_the_noise_on_a_statistic_is_real_and_a_second_accountant_confirms_its_charge(participation):
    federation = with_sizes(TABLE, [600])
    settings = SMALL | {"rounds": 300, "batch_size": 200, "participation": participation, "epsilon": 1.0}
    rule = Counting()
    run = fb.train(federation, fusion=rule, **settings)
    sent = np.array([updates.statistics[0] for updates in rule.seen])
    (deviation,) = {updates.statistic_noise[0] for updates in rule.seen}
    exact = (federation.counts() @ [[0.6, 0.8, 0], [0, 0, 0.5]]).to_numpy()
    assert np.sqrt(np.mean((sent - exact) ** 2)) == pytest.approx(deviation, rel=0.1)
    ledger, second = run.privacy.iloc[0], PRVAccountant()
    second.history += [
        (ledger["noise_multiplier"], ledger["sample_rate"], ledger["steps"]),
        (deviation, 1.0, len(sent)),
    ]
    assert second.get_epsilon(1e-5, eps_error=0.002) - 0.002 == pytest.approx(ledger["epsilon"], rel=0.01)
    assert 0.99 <= ledger["epsilon"] <= 1
    assert ledger["guarantee"] == "record"


def test_a_person_s_rows_move_a_statistic_by_one_in_all():
    table = replace(TABLE, frame=TABLE.frame.assign(person=np.arange(900) // 9), person="person")

    class Units(Watcher):
        def row_statistic(self, rows):
            return np.ones(len(rows))

    federation = fb.federate(table, clients=2)
    rule = Units()
    with pytest.warns(UserWarning, match="void"):
        fb.train(federation, fusion=rule, epsilon=1.0, add_noise=False, **SMALL)
    assert rule.seen[0].statistics == pytest.approx(federation.sizes / 9, rel=1e-3)


@pytest.mark.parametrize(
    "statistic", [lambda rows: rows.losses / rows.losses.max(), lambda rows: np.full(len(rows), rows.actual.mean())]
)
def test_a_statistic_that_mixes_rows_is_refused_under_dp(statistic):
    rule = type("Mixing", (Watcher,), {"row_statistic": staticmethod(statistic)})()
    with pytest.raises(fb.InputError, match=r"'Mixing' cannot be made private.*depends on the other rows"):
        fb.train(FEDERATION, fusion=rule, epsilon=1.0, **SMALL)
    assert not rule.turns


def test_a_statistic_cannot_leave_rows_on_the_rule():
    class Keeping(Watcher):
        def row_statistic(self, rows):
            self.seen.append(rows)
            return rows.losses

    rule = Keeping()
    fb.train(FEDERATION, fusion=rule, epsilon=1.0, **SMALL)
    assert {type(one) for one in rule.seen} == {fb.Updates}


@pytest.mark.parametrize("cover", [{"noise": "shared"}, {"unit": "client"}])
def test_where_the_server_sees_only_a_sum_no_client_is_named_and_none_sends_more(cover):
    class Summing(Watcher):
        needs_only_mean = True

    rule = Summing()
    fb.train(FEDERATION, fusion=rule, epsilon=1.0, **SMALL, **cover)
    assert {updates.clients for updates in rule.seen} == {(None,)}
    assert "unit" in cover or {turn[0] for turn in rule.turns} == {None}
    for method in ("end_turn", "row_statistic"):
        with pytest.raises(fb.InputError, match="'More'"):
            fb.train(FEDERATION, fusion=type("More", (Summing,), {method: print})(), epsilon=1.0, **SMALL, **cover)


@pytest.mark.parametrize("settings", [{}, {"epsilon": 2.0, "participation": 0.5}])
def test_fednova_is_fedavg_with_equal_steps_and_only_then(settings):
    equal = settings | {"batches": 3}
    np.testing.assert_allclose(weights(fusion="fednova", **equal), weights(**equal), atol=1e-6)
    assert np.abs(weights(fusion="fednova", **settings) - weights(**settings)).max() > 0.01


@pytest.mark.parametrize("rule", ["fairfed(beta=0)", "ratio-loss(beta=0)"])
def test_without_beta_a_rule_is_fedavg(rule):
    np.testing.assert_allclose(weights(fusion=rule, participation=0.5), weights(participation=0.5), atol=1e-6)


def test_fedyogi_is_fedadam_while_updates_are_far_below_tau():
    options = "(rate=100, tau=100, beta2=0.9999)"
    np.testing.assert_allclose(weights(fusion=f"fedyogi{options}"), weights(fusion=f"fedadam{options}"), atol=1e-3)
    assert np.abs(weights(fusion="fedyogi(beta2=0.5)") - weights(fusion="fedadam(beta2=0.5)")).max() > 0.003


@pytest.mark.parametrize("participation", [1, 0.5])
def test_scaffold_reaches_the_pooled_optimum_where_fedavg_s_many_steps_do_not(participation):
    federation = fb.federate(make_table(900, numbers=2, groups=0), "non-iid-90", 4)
    rows = [federation.rows(TRAIN, at) for at in range(4)]
    features, classes = (np.concatenate([one[part] for one in rows]) for part in (0, 1))
    best = LogisticRegression(C=np.inf, tol=1e-10).fit(features, classes).predict_proba(features)
    settings = {"hidden": (), "batch_size": None, "epochs": 50, "rounds": 300, "learning_rate": 0.1}

    def distance(rule):
        run = fb.train(federation, fusion=rule, participation=participation, **settings)
        chances = run.model(torch.tensor(features)).softmax(1).detach().numpy()
        return np.abs(chances - best).max(), log_loss(classes, chances) - log_loss(classes, best)

    assert max(distance("scaffold")) < 1e-3  # as near as 32-bit weights come
    assert distance("fedavg")[0] > 0.03


def test_ratio_loss_finds_more_of_a_rare_class():
    federation = fb.federate(make_table(4000), clients=3, minority_share=0.03, minority="target")
    rare = federation.counts().sum().idxmin()
    plain, ratio = (
        fb.train(federation, fusion=rule, rounds=200, hidden=(), learning_rate=1).predictions
        for rule in ("fedavg", "ratio-loss")
    )
    assert (ratio["predicted"] == rare).mean() > (plain["predicted"] == rare).mean() + 0.03


@pytest.mark.parametrize("name", NEW)
def test_the_source_of_a_built_in_rule_works_as_a_user_s_own(name, tmp_path):
    source = re.sub(r"from fbhelpers\.(metrics|training)\S+", "from fbhelpers", inspect.getsource(heterogeneous))
    (tmp_path / "mine.py").write_text(source)
    settings = {"epsilon": 2.0, "participation": 0.7}
    assert np.array_equal(
        weights(fusion=f"{tmp_path}/mine.py:{NEW[name]}", **settings), weights(fusion=name, **settings)
    )


@pytest.mark.filterwarnings("ignore:ε is void")
@pytest.mark.parametrize("epsilon", [None, 4.0])
@pytest.mark.parametrize("rule", RULES)
def test_every_rule_trains_under_partial_participation_with_empty_rounds_and_clients(rule, epsilon):
    federation = fb.federate(make_table(1500), "normal", 8)
    assert federation.sizes.min() < 10
    settings = {"fusion": rule, "epsilon": epsilon, "participation": 0.25, **SMALL, "rounds": 80}
    first, second = (fb.train(federation, **settings) for _ in range(2))
    assert np.array_equal(first.outcome.weights, second.outcome.weights)
    assert first.predictions.eval("target == predicted").mean() > 0.6
    assert first.clients["influence"].sum() == pytest.approx(1)
    assert first.privacy["epsilon"].max() <= (epsilon or np.inf)


def test_bytes_sent_count_every_message():
    size = len(weights())

    def sent(**settings):
        run = fb.train(FEDERATION, **SMALL | settings)
        return (run.clients["bytes_sent"] / run.clients["rounds"]).dropna().unique().tolist()

    assert sent(participation=0.5) == [4 * size]
    assert sent(fusion="scaffold", participation=0.5) == [8 * size]
    assert sent(fusion="fairfed") == [4 * (size + 3 * 2 * 2)]
    assert sent(noise="shared", epsilon=1.0, batches=3) == [3 * 8 * size]
