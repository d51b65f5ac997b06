"""The opacus engine: Opacus's per-row gradients and clipping, for any DP-safe module on any torch device."""

import warnings
from itertools import pairwise

import numpy as np
import torch
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer
from torch.nn.functional import cross_entropy

from fbhelpers.data.federation import Rows
from fbhelpers.data.table import Table
from fbhelpers.errors import InputError
from fbhelpers.privacy.plan import PrivacyPlan
from fbhelpers.training.draws import Draws
from fbhelpers.training.module_checks import check_module
from fbhelpers.training.modules import build_module, get_weights, set_weights, split_like, trainable
from fbhelpers.training.recipe import Recipe

Held = tuple[torch.Tensor, torch.Tensor]
_MOST_GRADIENT_NUMBERS = 2**25  # a batch is cut into pieces whose per-row gradients stay below 128 MB
_PREDICTION_ROWS = 1024


def _device(name: str) -> torch.device:
    try:
        probe = torch.zeros(1, device=name)
        probe.item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"torch cannot use device {name!r} here ({str(error).splitlines()[0]}). Use 'cpu'.") from error
    return probe.device


class OpacusEngine:
    """Opacus clips and sums. The batches, the noise and the divisor come from the plan, not from Opacus's defaults."""

    def __init__(self, recipe: Recipe, table: Table, seed: int) -> None:
        module = build_module(recipe, table, seed)
        if callable(recipe.model):
            check_module(module, table.n_features, len(table.classes.names))
        self.initial_weights = get_weights(module)
        self._device = _device(recipe.device)
        self._module = module.to(self._device).train()
        self._per_row = GradSampleModule(self._module, loss_reduction="sum")
        self._parameters = trainable(self._module)
        self._learning_rate = recipe.learning_rate
        self._piece = max(1, min(1024, _MOST_GRADIENT_NUMBERS // len(self.initial_weights)))

    def hold(self, rows: Rows) -> Held:
        return torch.from_numpy(rows.features).to(self._device), torch.from_numpy(rows.classes).to(self._device)

    def _gradient_sum(
        self, held: Held, batch: torch.Tensor, clipper: DPOptimizer | None, plan: PrivacyPlan
    ) -> list[torch.Tensor]:
        features, classes = held
        sums = [torch.zeros_like(parameter) for parameter in self._parameters]
        parts = [(1.0, batch)]
        if plan.class_weights is not None:  # Opacus has no weights, so each class is clipped and summed by itself
            parts = [(weight, batch[classes[batch] == label]) for label, weight in enumerate(plan.class_weights)]
        for weight, piece in (
            (weight, piece) for weight, rows in parts for piece in rows.split(self._piece) if len(piece)
        ):
            (clipper or self._module).zero_grad(set_to_none=True)
            cross_entropy(self._per_row(features[piece]), classes[piece], reduction="sum").backward()
            if clipper is not None:
                clipper.clip_and_accumulate()
            for summed, parameter in zip(sums, self._parameters, strict=True):
                summed += weight * getattr(parameter, "grad" if clipper is None else "summed_grad")
        return sums

    def train(self, weights: np.ndarray, held: Held, plan: PrivacyPlan, draws: Draws) -> np.ndarray:
        set_weights(self._module.train(), weights)
        optimizer = torch.optim.SGD(self._parameters, self._learning_rate)
        clipper = None
        if plan.private:
            self._per_row.enable_hooks()
            clipper = DPOptimizer(
                optimizer, noise_multiplier=0.0, max_grad_norm=plan.clip, expected_batch_size=None, loss_reduction="sum"
            )
        else:
            self._per_row.disable_hooks()
        members = torch.from_numpy(draws.members).to(self._device, torch.int64)
        devices = [] if self._device.type == "cpu" else [self._device]
        with torch.random.fork_rng(devices, device_type=self._device.type), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Full backward hook is firing")  # true of any model's first layer
            torch.manual_seed(int(draws.noise.spawn(1)[0].integers(2**63)))  # for dropout
            for start, stop in pairwise(draws.edges):
                sums = self._gradient_sum(held, members[start:stop], clipper, plan)
                if plan.private:
                    noise = plan.noise_deviation * draws.noise.standard_normal(len(weights))
                    sums = [
                        a + b for a, b in zip(sums, split_like(noise.astype(np.float32), self._parameters), strict=True)
                    ]
                for parameter, summed in zip(self._parameters, sums, strict=True):
                    parameter.grad = summed / plan.divisor
                optimizer.step()
        return get_weights(self._module)

    @torch.no_grad()
    def predict(self, weights: np.ndarray, held: Held) -> tuple[np.ndarray, float]:
        features, classes = held
        set_weights(self._module.eval(), weights)
        logits = torch.cat([self._module(piece) for piece in features.split(_PREDICTION_ROWS)])
        return logits.argmax(dim=1).cpu().numpy(), float(cross_entropy(logits, classes))
