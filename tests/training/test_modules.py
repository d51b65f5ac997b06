import numpy as np
import pytest
import torch
from samples import make_table, value
from torch import nn

import fbhelpers as fb
from fbhelpers.training import opacus_engine
from fbhelpers.training.module_checks import Probe, ghost_clipping_pays
from fbhelpers.training.modules import get_weights

FEDERATION = fb.federate(make_table(groups=0), clients=2)


def own_model(inputs, classes):
    return nn.Sequential(nn.Linear(inputs, 12), nn.LayerNorm(12), nn.Tanh(), nn.Dropout(0.2), nn.Linear(12, classes))


class Wrapping(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.linear, self.function = nn.Linear(5, 2), forward
        self.register_buffer("seen", torch.zeros(5))

    def forward(self, rows):
        return self.function(self, rows)


def test_an_own_module_learns_repeatably_and_leaves_torch_s_state_alone():
    state = torch.get_rng_state()
    first, second = (fb.train(FEDERATION, model=own_model, epsilon=5.0, rounds=15, learning_rate=0.5) for _ in range(2))
    assert value(first.metrics, "overall", "accuracy") > 0.8
    assert np.array_equal(first.outcome.weights, second.outcome.weights)
    assert isinstance(first.model[1], nn.LayerNorm)
    assert torch.equal(state, torch.get_rng_state())


def test_a_given_module_is_copied_and_its_frozen_layers_stay():
    module = own_model(5, 2)
    module[0].requires_grad_(False)
    before = get_weights(module)
    trained = fb.train(FEDERATION, model=module, epsilon=1.0, rounds=1).model
    assert np.array_equal(get_weights(module), before)
    assert not np.array_equal(get_weights(trained), before)
    assert torch.equal(trained[0].weight, module[0].weight)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (nn.Sequential(nn.BatchNorm1d(5), nn.Linear(5, 2)), "BatchNorm1d.*Use GroupNorm"),
        (nn.Sequential(nn.BatchNorm1d(5, affine=False), nn.Linear(5, 2)), "pools statistics over rows"),
        (nn.Sequential(nn.LSTM(5, 2)), "DPLSTM"),
        (Wrapping(lambda self, rows: self.linear(rows - rows.mean(0))), "depends on the other rows"),
        (Wrapping(lambda self, rows: self.linear(rows + 0 * self.seen.add_(rows[0]))), "writes to a buffer"),
        (Wrapping(lambda self, rows: rows @ self.linear.weight.T), "per-row gradients of 'linear.weight'"),
        (nn.Linear(9, 2), r"must map \[rows, 5\] inputs"),
        (nn.Linear(5, 1), r"returns \[5, 1\]"),
        (nn.Identity(), "no trainable parameters"),
        (lambda inputs, classes: None, "must return a torch.nn.Module"),
    ],
)
def test_a_module_that_cannot_be_made_private_is_refused(model, message):
    with pytest.raises(fb.InputError, match=message):
        fb.train(FEDERATION, model=model, epsilon=1.0, rounds=1)


def wide(inputs, classes):
    return nn.Sequential(nn.Linear(inputs, 80), nn.LayerNorm(80), nn.Tanh(), nn.Linear(80, 80), nn.Linear(80, classes))


def with_a_layer_twice(inputs, classes):
    twice = nn.Linear(80, 80)
    return nn.Sequential(nn.Linear(inputs, 80), twice, nn.Tanh(), twice, nn.Linear(80, classes))


def on_sequences(inputs, classes):
    layers = nn.Unflatten(1, (inputs, 1)), nn.Linear(1, 70), nn.Dropout(0.2), nn.Linear(70, 70), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(70 * inputs, classes))


@pytest.mark.parametrize(
    ("model", "pays"), [(wide, True), (on_sequences, True), (with_a_layer_twice, False), (own_model, False)]
)
def test_ghost_clipping_is_used_where_it_pays_and_gives_the_per_row_gradients_weights(model, pays, monkeypatch):
    assert ghost_clipping_pays(model(5, 2), Probe(5)) == pays
    settings = {"epsilon": 5.0, "rounds": 2, "class_weights": True, "clipping": "global-adapt", "clip": 0.1}
    chosen = fb.train(FEDERATION, model=model, **settings).outcome.weights
    monkeypatch.setattr(opacus_engine, "ghost_clipping_pays", lambda *_: False)
    np.testing.assert_allclose(chosen, fb.train(FEDERATION, model=model, **settings).outcome.weights, atol=1e-6)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_a_gpu_gives_the_cpu_s_weights():
    cpu, gpu = (
        fb.train(FEDERATION, epsilon=1.0, rounds=2, device=device).outcome.weights for device in ("cpu", "cuda")
    )
    np.testing.assert_allclose(cpu, gpu, atol=1e-4)
