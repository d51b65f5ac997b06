"""Refuse, before training, a module for which the reported ε would not be true."""

import copy
import warnings
from collections.abc import Mapping
from typing import NamedTuple

import torch
from opacus import GradSampleModule
from opacus.grad_sample import GradSampleModuleFastGradientClipping
from opacus.validators import ModuleValidator
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from fbhelpers.errors import InputError
from fbhelpers.training.modules import linear_weights, trainable, weight_count

_REMEDY = (
    "Use GroupNorm or LayerNorm in place of BatchNorm, and Opacus's DPLSTM, DPGRU or DPMultiheadAttention in place of "
    "torch's; opacus.validators.ModuleValidator.fix(module) makes these changes."
)
_PROBE_ROWS = 5
# With fewer weights in linear layers than this, ghost clipping's second backward pass costs more than it saves.
_MIN_GHOST_WEIGHTS = 4_000


class Probe(NamedTuple):
    """Makes synthetic rows of so many inputs. `largest_ids` has the largest id at the position of each token."""

    inputs: int
    largest_ids: Mapping[int, int] = {}

    def rows(self, changed: bool = False) -> torch.Tensor:
        rows = torch.randn(_PROBE_ROWS, self.inputs, generator=torch.Generator().manual_seed(0))
        shares = torch.special.ndtr(rows)
        shares[0] = 1  # so that one row has the largest ids, and repeats them
        if changed:
            rows, shares = 3 - rows, 1 - shares
        for position, largest in self.largest_ids.items():
            rows[:, position] = (shares[:, position] * largest).round()
        return rows


def _check_layers(module: nn.Module) -> None:
    if not trainable(module):
        raise InputError("The model has no trainable parameters.")
    for name, layer in module.named_modules():
        # Opacus's validator skips layers without trainable parameters, but those can mix rows too.
        if isinstance(layer, _BatchNorm) or getattr(layer, "track_running_stats", False):
            raise InputError(
                f"The model cannot be made private: layer {name!r} ({type(layer).__name__}) pools statistics over "
                f"rows. {_REMEDY}"
            )
    problems = ModuleValidator.validate(module, strict=False)
    if problems:
        raise InputError(f"The model cannot be made private: {str(problems[0]).rstrip('. ')}. {_REMEDY}")


def _outputs(module: nn.Module, rows: torch.Tensor) -> torch.Tensor:
    torch.default_generator.manual_seed(0)  # the same dropout each time
    return module(rows)


def _check_outputs(module: nn.Module, probe: Probe, classes: int) -> None:
    rows, others = probe.rows(), probe.rows(changed=True)
    contract = (
        f"It must map [rows, {rows.shape[1]}] inputs to [rows, {classes}] {'logits' if classes > 1 else 'predictions'}."
    )
    if probe.largest_ids:
        contract += f" Token ids go up to {max(probe.largest_ids.values()):,}, and come as floats: take rows.long()."
    buffers = [buffer.clone() for buffer in module.buffers()]
    try:
        outputs = _outputs(module, rows)
    except Exception as error:
        raise InputError(f"The model fails on this table's inputs ({error}). {contract}") from error
    if not isinstance(outputs, torch.Tensor) or outputs.shape != (len(rows), classes):
        found = list(outputs.shape) if isinstance(outputs, torch.Tensor) else type(outputs).__name__
        raise InputError(f"The model returns {found} for {len(rows)} rows. {contract}")
    if not all(torch.equal(before, after) for before, after in zip(buffers, module.buffers(), strict=True)):
        raise InputError("The model cannot be made private: its forward pass writes to a buffer, which gets no noise.")
    for changed in range(len(rows)):
        kept = torch.arange(len(rows)) != changed
        other = _outputs(module, torch.where(kept[:, None], rows, others))
        if not torch.allclose(other[kept], outputs[kept], atol=1e-5):
            raise InputError(
                "The model cannot be made private: its output for one row depends on the other rows of the batch. "
                "Normalise within a row, as LayerNorm does."
            )


def _check_gradients(module: nn.Module, rows: torch.Tensor) -> None:
    """Opacus's per-row gradients must exist for every parameter and add up to the true gradient."""
    advice = "Use each parameter only by calling the layer that holds it, with rows first, and freeze unused layers."
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            _outputs(GradSampleModule(module, loss_reduction="sum"), rows).square().sum().backward()
    except Exception as error:
        raise InputError(f"Opacus cannot take the model's per-row gradients ({error}). {advice}") from error
    for name, parameter in module.named_parameters():
        per_row = getattr(parameter, "grad_sample", None)
        summed = parameter.grad
        if parameter.requires_grad and (
            per_row is None
            or summed is None
            or len(per_row) != len(rows)
            or (per_row.sum(0) - summed).norm() > 1e-3 * summed.norm() + 1e-5
        ):
            raise InputError(f"Opacus cannot take the per-row gradients of {name!r}. {advice}")


def row_norms(gradients: list[torch.Tensor]) -> torch.Tensor:
    """Return the norm of each row's whole gradient, from each parameter's per-row gradients."""
    per_parameter = [gradient.reshape(len(gradient), -1).norm(dim=1) for gradient in gradients]
    return torch.stack(per_parameter).norm(dim=0)


def ghost_clipping_pays(module: nn.Module, probe: Probe) -> bool:
    """Return whether ghost clipping is both faster and correct for this module.

    It is faster if most weights are in linear layers. Its norms are wrong if a layer is used twice or shares weights.
    """
    if linear_weights(module) < max(_MIN_GHOST_WEIGHTS, weight_count(module) / 2):
        return False
    per_row = GradSampleModule(copy.deepcopy(module).train(), loss_reduction="sum")
    ghost = GradSampleModuleFastGradientClipping(copy.deepcopy(module).train(), loss_reduction="sum")
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):
        try:
            for wrapped in (per_row, ghost):
                _outputs(wrapped, probe.rows()).square().sum().backward()
        except NotImplementedError:
            return False
    norms = row_norms([vars(parameter)["grad_sample"] for parameter in trainable(per_row)])
    return torch.allclose(ghost.get_norm_sample(), norms, rtol=1e-3)


def check_module(module: nn.Module, probe: Probe, classes: int) -> None:
    module = copy.deepcopy(module).train()
    _check_layers(module)
    with torch.random.fork_rng(devices=[]):
        with torch.no_grad():
            _check_outputs(module, probe, classes)
        _check_gradients(module, probe.rows())
