"""A loss and an optimizer of the user's own."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer
from samples import make_table
from torch.nn.functional import cross_entropy

import fbhelpers as fb
from fbhelpers.data.federation import TRAIN
from fbhelpers.experiments.workers import Workers
from fbhelpers.training.modules import build_module, get_weights

TABLE = make_table(400)
ALONE = fb.federate(TABLE, "iid", 1)
FULL_BATCH = {"batch_size": None, "hidden": [4], "rounds": 4, "learning_rate": 0.05, "clip": 0.3}
pytestmark = pytest.mark.filterwarnings("ignore:ε is void", "ignore:Full backward hook")


def focal(logits, classes):
    losses = cross_entropy(logits, classes, reduction="none")
    return (1 - torch.exp(-losses)) ** 2 * losses


@pytest.mark.parametrize(
    ("given", "make"),
    [("adam", torch.optim.Adam), ("sgd", torch.optim.SGD), 2 * (partial(torch.optim.SGD, momentum=0.9),)],
)
@pytest.mark.parametrize("hidden", [[4], [90, 90]], ids=["per-row gradients", "ghost clipping"])
def test_clipped_steps_with_a_state_that_lasts_are_those_of_opacus(given, make, hidden):
    run = fb.train(ALONE, epsilon=1, add_noise=False, loss=focal, optimizer=given, **FULL_BATCH | {"hidden": hidden})
    rows = ALONE.rows(TRAIN, 0)
    module = GradSampleModule(build_module(run.recipe, TABLE, 0))
    settings = {"noise_multiplier": 0, "max_grad_norm": 0.3, "expected_batch_size": len(rows.targets)}
    optimizer = DPOptimizer(make(module.parameters(), lr=0.05), **settings)
    for _ in range(4):
        optimizer.zero_grad()
        focal(module(torch.tensor(rows.features)), torch.tensor(rows.targets)).mean().backward()
        optimizer.step()
    assert np.mean(np.isclose(run.outcome.weights, get_weights(module), atol=1e-3)) > 0.99  # Adam magnifies a 0
    assert np.abs(run.outcome.weights - get_weights(build_module(run.recipe, TABLE, 0))).max() > 2e-3


def test_each_client_has_its_own_optimizer_which_sees_only_noised_gradients():
    made = []

    class Watched(torch.optim.SGD):
        def step(self):
            weights = self.param_groups[0]["params"]
            assert not any(vars(weight) or weight.requires_grad for weight in weights)
            self.seen = torch.cat([weight.grad.ravel() for weight in weights])
            made.extend({self} - set(made))
            super().step()

    federation = fb.federate(TABLE, "iid", 3)
    settings = FULL_BATCH | {"hidden": [30, 30], "epsilon": 0.05}
    run = fb.train(federation, optimizer=Watched, **settings)
    clients = made[-3:]  # the others were tried on copies
    noise = run.privacy["noise_multiplier"] * 0.3 / federation.sizes
    assert [float(one.seen.std()) for one in clients] == pytest.approx(noise.tolist(), rel=0.1)
    plain = fb.train(federation, engine="opacus", **settings)
    np.testing.assert_allclose(run.outcome.weights, plain.outcome.weights, atol=1e-5)
    assert run.privacy.equals(plain.privacy)


def test_a_row_whose_gradient_is_not_finite_cannot_make_the_run_diverge():
    def brittle(logits, classes):
        is_hit = (logits[:, 0] - logits[:, 1]).abs().detach() > 6
        return cross_entropy(logits, classes, reduction="none") * torch.where(is_hit, torch.nan, 1)

    run = fb.train(ALONE, epsilon=1, loss=brittle, **FULL_BATCH | {"learning_rate": 300})
    assert np.abs(np.log(run.tested.probabilities.clip(1e-300))).max() > 6
    assert not run.outcome.diverged


class Remembering:
    mean = 0

    def __call__(self, logits, classes):
        self.mean = self.mean / 2 + logits.detach().mean()
        return cross_entropy(logits, classes, reduction="none") * (2 + self.mean)


class Learning(torch.nn.Linear):
    def forward(self, logits, classes):
        return cross_entropy(super().forward(logits), classes, reduction="none")


SHARED = torch.optim.SGD([torch.zeros(1)])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"loss": cross_entropy}, "reduction='none'"),
        ({"loss": lambda logits, classes: focal(logits - logits.mean(0), classes)}, "depends on the other rows"),
        ({"loss": lambda logits, classes: focal(logits, classes) / (1 + classes.sum())}, "depends on the other rows"),
        ({"loss": Remembering()}, "on earlier calls"),
        ({"loss": Learning(2, 2)}, "trainable parameters"),
        ({"loss": lambda logits, classes: -logits[:, 0].log()}, "not probabilities"),
        ({"loss": lambda logits, classes: (logits.argmax(1) != classes).float()}, "no gradient"),
        ({"loss": lambda logits: logits}, "raised TypeError"),
        ({"loss": "focal"}, "Unknown loss"),
        ({"optimizer": "adma"}, "Did you mean 'adam'"),
        ({"optimizer": torch.optim.LBFGS}, "closure"),
        ({"optimizer": lambda parameters, lr: SHARED}, "a new optimizer"),
        ({"optimizer": "adam", "noise": "shared"}, "only a share of the noise"),
        ({"optimizer": "adam", "engine": "fused"}, "by SGD on the cross-entropy"),
    ],
)
def test_what_would_break_epsilon_or_training_is_refused_before_any(settings, cause, monkeypatch):
    monkeypatch.setattr(Workers, "run", None)
    with pytest.raises(fb.InputError, match=cause):
        fb.sweep(TABLE, "iid", [1], clients=3, rounds=1, **copy.copy(settings))


def test_losses_and_optimizers_are_stored_apart_and_come_from_parameters_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(
        "def hinge(logits, classes):\n    return (1 - logits[range(len(classes)), classes]).relu()\n"
    )
    grid = {"loss": ["cross-entropy", "mine.py:hinge"], "optimizer": ["sgd", "torch.optim:Adam"]}
    sweep = partial(fb.sweep, TABLE, "iid", [None], clients=2, jobs=1, details=True)
    first = sweep(grid=grid, rounds=2)
    assert len({outcome.weights.tobytes() for outcome in first.outcomes}) == 4
    monkeypatch.setattr(Workers, "run", None)
    given = fb.Parameters.of({"loss": "mine.py:hinge", "optimizer": "torch.optim:Adam"}).training
    again = sweep(rounds=2, loss=given["loss"], optimizer=given["optimizer"])
    np.testing.assert_array_equal(again.outcomes[0].weights, first.outcomes[-1].weights)
