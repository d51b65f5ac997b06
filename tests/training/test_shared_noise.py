from dataclasses import replace

import numpy as np
import pytest
from opacus.accountants import PRVAccountant
from samples import make_table, with_sizes

import fbhelpers as fb
from fbhelpers.privacy.secure_sum import SecureSum
from fbhelpers.training import counts
from fbhelpers.training.client import client_step
from fbhelpers.training.messages import Message
from fbhelpers.training.round import run_round
from fbhelpers.training.server import Server
from fbhelpers.training.simulation import Training

SHARED = {"epsilon": 1.0, "noise": "shared", "rounds": 4, "hidden": [8]}
REMEDIES = {"group_weights": True, "thresholds": True, "calibrate": True}
SIZES = [300, 120, 7, 60, 13]


@pytest.fixture(scope="module")
def federation():
    return with_sizes(make_table(), SIZES)


def sharers(federation, members=None, **settings):
    recipe = fb.Recipe(noise="shared", rounds=4, batch_size=None, **settings)
    training = Training(federation, recipe, 1.0, 1e-5, 0)
    return training, training._with_shared_noise(list(range(len(SIZES))) if members is None else members)


@pytest.mark.parametrize("engine", ["fused", "opacus"])
@pytest.mark.parametrize(("honest", "trusted"), [(None, 4), (2, 2), (5, 5)])
def test_the_honest_clients_summed_noise_has_the_planned_deviation(federation, engine, honest, trusted):
    training, clients = sharers(federation, honest=honest, engine=engine, hidden=(64, 64), clip=0.5)
    message = Message(1, training.engine.initial_weights)

    def summed(clients):
        replies = [client_step(client, client.start(), message) for client in clients[-trusted:]]
        return sum(reply.rows * reply.update for reply in replies) / training.recipe.learning_rate

    silent = [replace(client, plan=replace(client.plan, noise_multiplier=0.0)) for client in clients]
    ledger = training.run().privacy().iloc[0]
    assert (summed(clients) - summed(silent)).std() == pytest.approx(0.5 * ledger["noise_multiplier"], rel=0.03)
    assert (ledger["noise"], ledger["honest"]) == ("shared", trusted)


def test_the_counts_noise_is_shared_too(federation):
    _, clients = sharers(federation, thresholds=True)
    noise = counts._noised_sum(clients[:4], lambda _: np.zeros(20_000), "thresholds_noise", "test", 0)
    assert noise.std() == pytest.approx(clients[0].plan.thresholds_noise, rel=0.02)
    assert counts._noise_deviation(clients[:4], "thresholds_noise") == pytest.approx(clients[0].plan.thresholds_noise)


def test_a_second_accountant_confirms_the_epsilon_of_every_step_and_count(federation):
    ledgers = fb.train(federation, **SHARED, batch_size=25, epochs=2, **REMEDIES).privacy
    (one,) = ledgers.drop_duplicates().itertuples()
    assert (one.sample_rate, one.steps) == (1 / 4, 4 * 4 * 2)
    accountant = PRVAccountant()
    accountant.history = [(one.noise_multiplier, one.sample_rate, one.steps), (one.count_noise, 1 - 1e-9, 1)]
    assert accountant.get_epsilon(1e-5, eps_error=0.002) == pytest.approx(one.epsilon, abs=0.005)
    assert 0.99 <= one.epsilon <= 1
    assert one.against == "the server together with any one client, given a secure sum"


def test_the_masked_sum_gives_what_the_plain_one_does(federation):
    training, clients = sharers(federation, hidden=(8,))
    secure = SecureSum(5, 5)

    def masked(vectors):
        return secure(np.rint(vector * 2**32).astype(np.int64) for vector in vectors) / 2**32

    server = Server(training.recipe, training.engine.initial_weights, parties=5)
    present = [(client, client.start()) for client in clients]
    for _ in range(4):
        run_round(server, present, masked)
    assert server.released == pytest.approx(training.run().weights, abs=1e-6)


def test_a_sum_that_lacks_a_client_is_not_opened(federation):
    training, clients = sharers(federation)
    server = Server(training.recipe, training.engine.initial_weights, parties=5)
    with pytest.raises(fb.InputError, match="Only 4 of 5"):
        run_round(server, [(client, client.start()) for client in clients[:4]], add=pytest.fail)


def test_but_for_its_noise_it_is_one_curator_with_all_rows(federation):
    """Weights included: each client goes by the pooled counts."""
    settings = SHARED | {"epsilon": 500, "batch_size": None, "class_weights": True, "learning_rate": 0.5}
    together = fb.train(federation, **settings)
    curator = fb.train(with_sizes(federation.table, [sum(SIZES)]), **settings)
    assert together.outcome.weights == pytest.approx(curator.outcome.weights, abs=2e-3)
    assert together.clients["influence"].to_numpy() == pytest.approx(np.array(SIZES) / sum(SIZES))


@pytest.mark.parametrize("remedies", [REMEDIES, {"clipping": "global-adapt", "fusion": "fedadam", "cuts": 3}])
def test_the_engines_agree(federation, remedies):
    fused, opacus = (fb.train(federation, **SHARED, batch_size=60, engine=e, **remedies) for e in ("fused", "opacus"))
    assert fused.outcome.weights == pytest.approx(opacus.outcome.weights, abs=1e-3)
    assert fused.outcome.offsets == pytest.approx(opacus.outcome.offsets, abs=1e-2)


def test_a_rule_cannot_start_a_client_from_its_own_barely_noised_model(federation):
    class Stubborn(fb.Fusion):
        needs_only_mean = True

        def fuse(self, updates):
            assert len(updates) == 1
            return updates.mean()

        def brief(self, model, own, learning_rate):
            return fb.Brief(own)

    own, plain = (fb.train(federation, **SHARED, fusion=rule).outcome.weights for rule in (Stubborn(), "fedavg"))
    assert own.tolist() == plain.tolist()


@pytest.mark.parametrize(("sizes", "honest"), [([400], 1), ([300, 100], 1), ([200, 0, 100, 100], 2)])
def test_few_clients_and_an_empty_one(sizes, honest):
    ledgers = fb.train(with_sizes(make_table(), sizes), **SHARED, **REMEDIES).privacy
    assert set(ledgers["honest"]) == {honest}
    assert (ledgers["epsilon"] > 0.99).tolist() == [size > 0 for size in sizes]
    assert ledgers["against"].str.contains("secure sum").all() == (honest > 1)


def test_a_coalition_distrusts_as_many_clients_as_the_federation(federation):
    assert sharers(federation, [0, 1, 3])[1][0].plan.honest == 2
    assert sharers(federation, [0, 1], honest=2)[1][0].plan.honest == 1
    found = fb.valuate(fb.federate(make_table(), clients=3), "tuned", **SHARED, honest=3, score="auc", jobs=1)
    assert found[["benefit", "contribution"]].notna().all(axis=None)


def test_local_noise_is_the_default_and_each_ledger_says_whom_epsilon_holds_against(federation):
    local = fb.train(federation, "tuned", epsilon=1, rounds=2).privacy.iloc[0]
    assert (local["noise"], local["against"]) == ("local", "the server and all other clients together")
    assert "all but the server" in fb.train(federation, epsilon=1, rounds=2, unit="client").privacy["against"][0]
    assert "any 3 clients" in fb.train(federation, **SHARED, honest=2).privacy["against"][0]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"fusion": "krum"}, "'krum', which reads single clients' updates"),
        ({"fusion": "q-fedavg"}, "single clients' updates"),
        ({"fusion": "fed+"}, "single clients' updates"),
        ({"fusion": lambda updates: updates.mean()}, "single clients' updates"),
        ({"unit": "client"}, "whose noise the server adds"),
        ({"weighting": "uniform"}, "beyond the clip"),
        ({"participation": 0.5}, "never opened"),
        ({"faulty": 1}, "scale their updates"),
        ({"honest": 6}, "more than the 5 clients"),
        ({"honest": 0}, "honest must be"),
        ({"honest": 2, "noise": "local"}, "Add noise='shared'"),
        ({"noise": "central"}, "'local', 'shared'"),
    ],
)
def test_what_it_cannot_cover_is_refused(federation, settings, cause):
    with pytest.raises(fb.InputError, match=cause):
        fb.train(federation, **SHARED | settings)


def test_a_sweep_tells_it_from_the_noise_of_feature_noise():
    def spec(scenario, noise):
        return fb.sweep(make_table(), [scenario], [1], rounds=1, noise=noise, details=True, jobs=1).specs[0]

    assert spec("feature-noise", 0.3).scenario.options["noise"] == 0.3
    shared = spec("feature-noise(noise=0.3)", "shared")
    assert (shared.scenario.options["noise"], shared.recipe.noise) == (0.3, "shared")
    with pytest.raises(fb.InputError, match="Did you mean 'shared'"):
        spec("iid", "sharde")
