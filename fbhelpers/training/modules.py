"""Torch modules: building the recipe's, and moving weights in and out."""

import copy
from itertools import pairwise

import numpy as np
import torch
from torch import nn

from fbhelpers.data.table import Table
from fbhelpers.errors import InputError
from fbhelpers.streams import stream
from fbhelpers.training.basis import Basis, TargetScale
from fbhelpers.training.dense import dense_start, dense_widths
from fbhelpers.training.recipe import Recipe
from fbhelpers.usercode.naming import call_user_code, label


def trainable(module: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


def weight_count(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in trainable(module))


def linear_weights(module: nn.Module) -> int:
    """Count the trainable weights in linear layers."""
    return sum(weight_count(layer) for layer in module.modules() if type(layer) is nn.Linear)


def get_weights(module: nn.Module) -> np.ndarray:
    return torch.cat([parameter.detach().reshape(-1) for parameter in trainable(module)]).cpu().numpy()


def split_like(vector: np.ndarray, parameters: list[nn.Parameter]) -> list[torch.Tensor]:
    """Cut the vector into tensors with the parameters' shapes, type and device."""
    pieces = torch.tensor(vector).to(parameters[0]).split([parameter.numel() for parameter in parameters])
    return [piece.view(parameter.shape) for piece, parameter in zip(pieces, parameters, strict=True)]


def set_weights(module: nn.Module, weights: np.ndarray) -> None:
    parameters = trainable(module)
    with torch.no_grad():
        for parameter, piece in zip(parameters, split_like(weights, parameters), strict=True):
            parameter.copy_(piece)


class Inputs(nn.Module):
    """A `Basis`, as a module."""

    kept: torch.Tensor
    sources: torch.Tensor
    lows: torch.Tensor
    slopes: torch.Tensor
    centre: torch.Tensor

    def __init__(self, basis: Basis, inputs: int) -> None:
        super().__init__()
        for name, values in zip(("kept", "sources", "lows", "slopes"), basis.parts(inputs), strict=True):
            self.register_buffer(name, torch.tensor(values), persistent=bool(basis.ramps))
        self.register_buffer("centre", torch.tensor(0.0 if basis.centre is None else basis.centre))

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        ramps = ((rows[..., self.sources] - self.lows) * self.slopes).clamp(0, 1)
        return torch.cat([rows[..., self.kept], ramps], dim=-1) - self.centre


class Outputs(nn.Module):
    """Turns a model's output for a continuous target into that target's units."""

    def __init__(self, target: TargetScale) -> None:
        super().__init__()
        self.target = target

    def forward(self, outputs: torch.Tensor) -> torch.Tensor:
        return self.target.centre + self.target.scale * outputs


def _dense(widths: tuple[int, ...], seed: int) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    module = nn.Sequential(*layers[:-1])
    set_weights(module, dense_start(widths, seed))
    return module


def _cnn(table: Table) -> nn.Module:
    """Build two strided convolutions with tanh, which keeps gradients small enough to survive clipping."""
    if table.image is None:
        raise InputError(
            f"model='cnn' needs images, such as mnist or cifar10, and {table.name} is a table. Use 'dense'."
        )
    channels, height, width = table.image
    return nn.Sequential(
        nn.Unflatten(1, table.image),
        nn.Conv2d(channels, 16, 5, stride=2, padding=2),
        nn.GroupNorm(4, 16),
        nn.Tanh(),
        nn.Conv2d(16, 32, 3, stride=2, padding=1),
        nn.GroupNorm(4, 32),
        nn.Tanh(),
        nn.AvgPool2d(2),
        nn.Flatten(),
        nn.Linear(32 * (height // 8) * (width // 8), table.outputs),
    )


def build_module(recipe: Recipe, table: Table, seed: int) -> nn.Module:
    """Build the recipe's module on the CPU, with its starting weights. The user's own is copied, never changed."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(stream(seed, "initial weights").integers(2**63)))
        if isinstance(recipe.model, nn.Module):
            module = copy.deepcopy(recipe.model)
        elif callable(recipe.model):
            module = call_user_code(f"The model {label(recipe.model)!r}", recipe.model, table.n_features, table.outputs)
        elif recipe.model == "cnn":
            module = _cnn(table)
        else:
            module = _dense(dense_widths(recipe, table), seed)
    if not isinstance(module, nn.Module):
        raise InputError(f"The model function must return a torch.nn.Module, but returned {type(module).__name__}.")
    return module.cpu().float()
