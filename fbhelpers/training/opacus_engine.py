"""The opacus engine: Opacus's per-row gradients or ghost clipping, for any DP-safe module on any torch device."""

import warnings
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from opacus import GradSampleModule
from opacus.grad_sample import GradSampleModuleFastGradientClipping
from torch.nn.functional import cross_entropy

from fbhelpers.data.rows import Rows
from fbhelpers.data.table import Table
from fbhelpers.errors import InputError
from fbhelpers.privacy.plan import PrivacyPlan
from fbhelpers.training.basis import Basis
from fbhelpers.training.bound import next_bound
from fbhelpers.training.draws import Draws
from fbhelpers.training.fusion.interface import Brief
from fbhelpers.training.module_checks import check_module, ghost_clipping_pays, row_norms
from fbhelpers.training.modules import build_module, get_weights, linear_weights, set_weights, split_like, trainable
from fbhelpers.training.noise import fill_normal, step_length
from fbhelpers.training.recipe import Recipe

_MOST_GRADIENT_NUMBERS = 2**25  # a batch is cut into pieces whose per-row gradients stay below 128 MB
_PREDICTION_ROWS = 1024


class Held(NamedTuple):
    """`people` is as for `Engine.hold`; without it, each row is a person."""

    features: torch.Tensor
    classes: torch.Tensor
    weights: torch.Tensor
    people: np.ndarray


def _device(name: str) -> torch.device:
    try:
        probe = torch.zeros(1, device=name)
        probe.item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"torch cannot use device {name!r} here ({str(error).splitlines()[0]}). Use 'cpu'.") from error
    return probe.device


class OpacusEngine:
    """Opacus takes each row's gradient or its norm. The batches, the clip, the noise and the divisor are the plan's."""

    def __init__(self, recipe: Recipe, table: Table, seed: int, basis: Basis) -> None:
        module = build_module(recipe, table, seed)
        if callable(recipe.model):
            check_module(module, table.n_features, len(table.classes.names))
        self.initial_weights = get_weights(module)
        self._device = _device(recipe.device)
        self._ghost = ghost_clipping_pays(module, basis(np.zeros((1, table.n_features), np.float32)).shape[1])
        self._module = module.to(self._device).train()
        wrapper = GradSampleModuleFastGradientClipping if self._ghost else GradSampleModule
        self._per_row = wrapper(self._module, loss_reduction="sum")
        self._per_row.disable_hooks()
        self._parameters = trainable(self._module)
        self.shapes = [tuple(parameter.shape) for parameter in self._parameters]
        self.classes = len(table.classes.names)
        self._learning_rate = recipe.learning_rate
        self._basis = basis
        per_row = len(self.initial_weights) - self._ghost * linear_weights(module)
        self._piece = max(1, min(1024, _MOST_GRADIENT_NUMBERS // max(per_row, 1)))

    def hold(self, rows: Rows, weights: np.ndarray | None = None, people: np.ndarray | None = None) -> Held:
        inputs = self._basis(rows.features)
        features, classes, scales = (
            torch.from_numpy(one).to(self._device)
            for one in (inputs, rows.classes, np.float32(np.ones(len(inputs)) if weights is None else weights))
        )
        return Held(features, classes, scales, np.arange(len(inputs) + 1) if people is None else people)

    def scaled(self, held: Held, factors: np.ndarray) -> Held:
        return held._replace(weights=held.weights * torch.from_numpy(factors).to(held.weights))

    def _add_person(self, held: Held, person: int, sums: list[torch.Tensor], clip: float, bound: float) -> bool:
        """Opacus clips rows only, so this takes the plain gradient. Returns whether it was above the bound."""
        rows = slice(*held.people[person : person + 2])
        if not (heaviest := held.weights[rows].max()):
            return False
        losses = cross_entropy(self._module(held.features[rows]), held.classes[rows], reduction="none")
        parts = torch.autograd.grad(losses @ held.weights[rows] / heaviest, self._parameters)
        norm = float(torch.cat([part.flatten() for part in parts]).norm()) + 1e-6
        for summed, part in zip(sums, parts, strict=True):
            summed += heaviest * clip / max(bound, norm) * part
        return norm > bound

    def _clipped(
        self, features: torch.Tensor, classes: torch.Tensor, weights: torch.Tensor, clip: float, bound: float
    ) -> tuple[Sequence[torch.Tensor], torch.Tensor]:
        """The weighted sum of these rows' clipped gradients, and each gradient's norm."""
        self._per_row.zero_grad(set_to_none=True)
        self._per_row.enable_hooks()
        losses = cross_entropy(self._per_row(features), classes, reduction="none")
        losses.sum().backward(retain_graph=self._ghost)
        self._per_row.disable_hooks()
        if self._ghost:
            norms = self._per_row.get_norm_sample() + 1e-6
            return torch.autograd.grad(losses @ (weights * clip / norms.clamp(min=bound)), self._parameters), norms
        each = [vars(parameter)["grad_sample"] for parameter in self._parameters]
        norms = row_norms(each) + 1e-6
        factors = weights * clip / norms.clamp(min=bound)
        return [torch.tensordot(factors, one, 1) for one in each], norms

    def _gradient_sum(
        self, held: Held, members: np.ndarray, plan: PrivacyPlan, bound: float
    ) -> tuple[list[torch.Tensor], int]:
        """The weighted sum of the clipped gradients, and, if the plan adapts the bound, how many exceed it."""
        features, classes, weights, people = held
        sums = [torch.zeros_like(parameter) for parameter in self._parameters]
        alone = people[members + 1] - people[members] == 1
        above = sum(self._add_person(held, person, sums, plan.clip, bound) for person in members[~alone])
        batch = torch.from_numpy(members[alone]).to(self._device, torch.int64)
        for piece in batch.split(self._piece) if len(batch) else ():
            if plan.private:
                parts, norms = self._clipped(features[piece], classes[piece], weights[piece], plan.clip, bound)
                above += int((norms > bound).sum()) if plan.bound_noise else 0
            else:
                losses = cross_entropy(self._module(features[piece]), classes[piece], reduction="none")
                parts = torch.autograd.grad(losses @ weights[piece], self._parameters)
            for summed, part in zip(sums, parts, strict=True):
                summed += part
        return sums, above

    def train(
        self, brief: Brief, held: Held, plan: PrivacyPlan, draws: Draws, bound: float
    ) -> tuple[np.ndarray, float]:
        set_weights(self._module.train(), brief.start)
        rate = self._learning_rate * brief.pace
        count = len(brief.start)
        anchors = split_like(brief.start if brief.anchor is None else brief.anchor, self._parameters)
        corrections = None if brief.correction is None else split_like(brief.correction, self._parameters)
        state = draws.noise.copy()
        normals = np.zeros(step_length(count), np.float32)
        devices = [] if self._device.type == "cpu" else [self._device]
        with torch.random.fork_rng(devices, device_type=self._device.type), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Full backward hook is firing")  # true of any model's first layer
            torch.manual_seed(int(np.random.default_rng(draws.noise).integers(2**63)))  # for dropout
            for start, stop in pairwise(draws.edges):
                sums, above = self._gradient_sum(held, draws.members[start:stop], plan, bound)
                if plan.private:
                    fill_normal(state, normals)
                    for summed, noise in zip(sums, split_like(normals[:count], self._parameters), strict=True):
                        summed += plan.noise_deviation * noise
                if plan.bound_noise:
                    bound = next_bound(
                        bound, plan.clip, above, normals[count], plan.bound_noise, plan.expected_batch_size
                    )
                for at, parameter in enumerate(self._parameters):
                    gradient = sums[at] / plan.divisor
                    if corrections:
                        gradient += corrections[at]
                    if brief.pull:
                        gradient += brief.pull * (parameter.detach() - anchors[at])
                    parameter.detach().sub_(gradient, alpha=rate)
        return get_weights(self._module), bound

    @torch.no_grad()
    def _logits(self, weights: np.ndarray, held: Held) -> torch.Tensor:
        set_weights(self._module.eval(), weights)
        return torch.cat([self._module(piece) for piece in held.features.split(_PREDICTION_ROWS)])

    def predict(self, weights: np.ndarray, held: Held) -> tuple[np.ndarray, float]:
        logits = self._logits(weights, held)
        return logits.argmax(dim=1).cpu().numpy(), float(cross_entropy(logits, held.classes))

    def logits(self, weights: np.ndarray, held: Held) -> np.ndarray:
        return self._logits(weights, held).cpu().numpy()
