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
from fbhelpers.training.engine import Kept
from fbhelpers.training.fusion.interface import Brief
from fbhelpers.training.module_checks import Probe, check_module, ghost_clipping_pays, row_norms
from fbhelpers.training.modules import build_module, get_weights, linear_weights, set_weights, split_like, trainable
from fbhelpers.training.noise import fill_normal, step_length
from fbhelpers.training.objective import LocalOptimizer, check_optimizer, half_squared_errors, row_losses
from fbhelpers.training.recipe import SGD, Recipe

_MOST_GRADIENT_NUMBERS = 2**25  # a batch is cut into microbatches whose per-row gradients stay below 128 MB
_PREDICTION_ROWS = 1024


class DeviceRows(NamedTuple):
    """Rows as tensors on the engine's device. Person p has the rows from `people[p]` to `people[p + 1]`."""

    features: torch.Tensor
    targets: torch.Tensor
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
    """Opacus computes each row's gradient or its norm. The plan sets the batches, clip, noise and divisor."""

    def __init__(self, recipe: Recipe, table: Table, seed: int, basis: Basis) -> None:
        module = build_module(recipe, table, seed)
        inputs = basis(np.zeros((1, table.n_features), np.float32)).shape[1]
        probe = Probe(inputs, {at: int(table.frame[name].fillna(0).max()) for at, name in table.tokens.items()})
        if callable(recipe.model):
            check_module(module, probe, table.outputs)
        self.initial_weights = get_weights(module)
        self._device = _device(recipe.device)
        self._ghost = ghost_clipping_pays(module, probe)
        self._module = module.to(self._device).train()
        wrapper = GradSampleModuleFastGradientClipping if self._ghost else GradSampleModule
        self._per_row = wrapper(self._module, loss_reduction="sum")
        self._per_row.disable_hooks()
        self._parameters = trainable(self._module)
        self.shapes = [tuple(parameter.shape) for parameter in self._parameters]
        self.classes = table.outputs
        self._recipe = recipe
        self._losses = row_losses(recipe, self.classes)
        if recipe.optimizer != SGD:
            check_optimizer(recipe, self._parameters)
        self._basis = basis
        numbers_per_row = len(self.initial_weights)
        if self._ghost:
            numbers_per_row -= linear_weights(module)
        self._microbatch_size = max(1, min(1024, _MOST_GRADIENT_NUMBERS // max(numbers_per_row, 1)))

    def hold(self, rows: Rows, weights: np.ndarray | None = None, people: np.ndarray | None = None) -> DeviceRows:
        inputs = self._basis(rows.features)
        if weights is None:
            weights = np.ones(len(inputs))
        if people is None:
            people = np.arange(len(inputs) + 1)  # each row is a person
        targets = self._basis.target.standardised(rows.targets) if self._basis.target else rows.targets
        return DeviceRows(
            features=torch.from_numpy(inputs).to(self._device),
            targets=torch.from_numpy(targets).to(self._device),
            weights=torch.from_numpy(weights.astype(np.float32)).to(self._device),
            people=people,
        )

    def scaled(self, held: DeviceRows, factors: np.ndarray) -> DeviceRows:
        return held._replace(weights=held.weights * torch.from_numpy(factors).to(held.weights))

    def _add_person(self, held: DeviceRows, person: int, sums: list[torch.Tensor], clip: float, bound: float) -> bool:
        """Add one person's clipped gradient to `sums`, and return whether its norm exceeded the bound.

        Opacus clips single rows only, so this uses plain autograd.
        """
        rows = slice(*held.people[person : person + 2])
        heaviest = held.weights[rows].max()
        if not heaviest:
            return False
        losses = self._losses(self._module(held.features[rows]), held.targets[rows])
        parts = torch.autograd.grad(losses @ held.weights[rows] / heaviest, self._parameters)
        norm = float(torch.cat([part.flatten() for part in parts]).norm()) + 1e-6
        for summed, part in zip(sums, parts, strict=True):
            summed += heaviest * clip / max(bound, norm) * part
        return norm > bound

    def _clipped(
        self, features: torch.Tensor, targets: torch.Tensor, weights: torch.Tensor, clip: float, bound: float
    ) -> tuple[Sequence[torch.Tensor], torch.Tensor]:
        """Return the weighted sum of these rows' clipped gradients, and each gradient's norm."""
        self._per_row.zero_grad(set_to_none=True)
        self._per_row.enable_hooks()
        losses = self._losses(self._per_row(features), targets)
        losses.sum().backward(retain_graph=self._ghost)
        self._per_row.disable_hooks()
        if self._ghost:
            norms = self._per_row.get_norm_sample() + 1e-6
            return torch.autograd.grad(losses @ (weights * clip / norms.clamp(min=bound)), self._parameters), norms
        per_row_gradients = [vars(parameter)["grad_sample"] for parameter in self._parameters]
        norms = row_norms(per_row_gradients) + 1e-6
        factors = weights * clip / norms.clamp(min=bound)
        return [torch.tensordot(factors, gradients, 1) for gradients in per_row_gradients], norms

    def _gradient_sum(
        self, held: DeviceRows, members: np.ndarray, plan: PrivacyPlan, bound: float
    ) -> tuple[list[torch.Tensor], int]:
        """Return the weighted sum of the clipped gradients, and, if the plan adapts the bound, how many exceed it."""
        features, targets, weights, people = held
        sums = [torch.zeros_like(parameter) for parameter in self._parameters]
        has_one_row = people[members + 1] - people[members] == 1
        above = 0
        for person in members[~has_one_row]:
            above += self._add_person(held, person, sums, plan.clip, bound)
        batch = torch.from_numpy(members[has_one_row]).to(self._device, torch.int64)
        if not len(batch):
            return sums, above
        for rows in batch.split(self._microbatch_size):
            if plan.private:
                parts, norms = self._clipped(features[rows], targets[rows], weights[rows], plan.clip, bound)
                if plan.bound_noise:
                    above += int((norms > bound).sum())
            else:
                losses = self._losses(self._module(features[rows]), targets[rows])
                parts = torch.autograd.grad(losses @ weights[rows], self._parameters)
            for summed, part in zip(sums, parts, strict=True):
                summed += part
        return sums, above

    def train(
        self, brief: Brief, held: DeviceRows, plan: PrivacyPlan, draws: Draws, bound: float, kept: Kept = None
    ) -> tuple[np.ndarray, float]:
        set_weights(self._module.train(), brief.start)
        optimizer = None
        if self._recipe.optimizer != SGD and kept is not None:
            optimizer = kept["optimizer"] = kept.get("optimizer") or LocalOptimizer(self._recipe, self._parameters)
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
                gradients = [summed / plan.divisor for summed in sums]
                for index, (parameter, gradient) in enumerate(zip(self._parameters, gradients, strict=True)):
                    if corrections:
                        gradient += corrections[index]
                    if brief.pull:
                        gradient += brief.pull * (parameter.detach() - anchors[index])
                    if not optimizer:
                        parameter.detach().sub_(gradient, alpha=self._recipe.learning_rate * brief.pace)
                if optimizer:
                    optimizer.step(gradients, brief.pace)
        return get_weights(self._module), bound

    @torch.no_grad()
    def _logits(self, weights: np.ndarray, held: DeviceRows) -> torch.Tensor:
        set_weights(self._module.eval(), weights)
        return torch.cat([self._module(piece) for piece in held.features.split(_PREDICTION_ROWS)])

    def predict(self, weights: np.ndarray, held: DeviceRows) -> tuple[np.ndarray, float]:
        logits = self._logits(weights, held)
        if self._basis.target:
            loss = half_squared_errors(logits[:, 0], held.targets).mean()
            return self._basis.target.restored(logits[:, 0].cpu().numpy()), float(loss)
        return logits.argmax(dim=1).cpu().numpy(), float(cross_entropy(logits, held.targets))

    def logits(self, weights: np.ndarray, held: DeviceRows) -> np.ndarray:
        logits = self._logits(weights, held).cpu().numpy()
        return self._basis.target.restored(logits) if self._basis.target else logits
