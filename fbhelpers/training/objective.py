"""The opacus engine's loss and optimizer. The user's own are tried on synthetic rows before training."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn.functional import cross_entropy

from fbhelpers.errors import InputError
from fbhelpers.training.recipe import OPTIMIZERS, Recipe
from fbhelpers.usercode.naming import call_user_code, label

RowLosses = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
_PROBE_ROWS = 7


def _losses_and_gradients(loss: RowLosses, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Return a row for each row: its loss, and the gradient of all the losses by its logits."""
    logits = logits.clone().requires_grad_()
    torch.default_generator.manual_seed(0)
    losses = loss(logits, targets.clone())
    if not isinstance(losses, torch.Tensor) or losses.shape != targets.shape:
        found = f"shape {list(losses.shape)}" if isinstance(losses, torch.Tensor) else type(losses).__name__
        raise InputError(
            f"It must return a tensor with one loss for each row, but for {len(targets)} rows it returned {found}. "
            "Give torch's losses reduction='none'."
        )
    if not losses.requires_grad:
        raise InputError("It has no gradient. Compute it from the logits with torch's functions, without detach.")
    (gradients,) = torch.autograd.grad(losses.sum(), logits)
    return torch.column_stack([losses.detach(), gradients])


def _check_loss(loss: RowLosses, outputs: int) -> None:
    """Clipping bounds a row only if no other row's loss depends on it, in this batch or in a later one."""
    if isinstance(loss, nn.Module) and any(parameter.requires_grad for parameter in loss.parameters()):
        raise InputError("It has trainable parameters, which would not be trained. Move them into the model.")
    logits = torch.randn(_PROBE_ROWS, outputs, generator=torch.Generator().manual_seed(0))
    targets = torch.arange(_PROBE_ROWS) % outputs
    if outputs == 1:
        logits, targets = logits[:, 0], torch.linspace(-2, 2, _PROBE_ROWS)
    together = _losses_and_gradients(loss, logits, targets)
    if not together.isfinite().all():
        raise InputError("It is not finite on ordinary logits, which can be negative. They are not probabilities.")
    for row in range(_PROBE_ROWS):
        alone = _losses_and_gradients(loss, logits[row : row + 1], targets[row : row + 1])
        if not torch.allclose(alone[0], together[row], atol=1e-5):
            raise InputError(
                "It cannot be made private: one row's loss depends on the other rows of its batch, or on earlier calls."
            )


def _with_finite_gradients(loss: RowLosses, who: str, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Drop a gradient that is not finite. No clip would bound it, so one row could show by making the run diverge."""
    logits = logits.clone()
    logits.register_hook(lambda gradients: gradients.nan_to_num(0, 0, 0))
    return call_user_code(who, loss, logits, targets.clone())


def half_squared_errors(predicted: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    return (predicted - targets).square() / 2


def _of_one_output(loss: RowLosses, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    return loss(outputs[:, 0], targets)


def row_losses(recipe: Recipe, outputs: int) -> RowLosses:
    """Return the recipe's loss for a model with so many outputs, and refuse one for which ε would not hold."""
    loss: RowLosses = half_squared_errors if outputs == 1 else partial(cross_entropy, reduction="none")
    if callable(recipe.loss):
        who = f"The loss {label(recipe.loss)!r}"
        with torch.random.fork_rng(devices=[]):
            call_user_code(who, _check_loss, recipe.loss, outputs)
        loss = partial(_with_finite_gradients, recipe.loss, who)
    return partial(_of_one_output, loss) if outputs == 1 else loss


class LocalOptimizer:
    """One client's optimizer. It holds only views of the weights, so the rows' own gradients are out of its reach."""

    def __init__(self, recipe: Recipe, parameters: Sequence[torch.Tensor]) -> None:
        self._who = f"The optimizer {label(recipe.optimizer)!r}"
        self._weights = [parameter.detach() for parameter in parameters]
        make = recipe.optimizer if callable(recipe.optimizer) else getattr(torch.optim, OPTIMIZERS[recipe.optimizer])
        self._optimizer: Any = call_user_code(self._who, make, self._weights, lr=recipe.learning_rate)
        if not isinstance(self._optimizer, torch.optim.Optimizer):
            raise InputError(f"{self._who} must return a torch optimizer, not {type(self._optimizer).__name__}.")
        held = {id(weight) for group in self._optimizer.param_groups for weight in group["params"]}
        if held != set(map(id, self._weights)):
            raise InputError(f"{self._who} must return a new optimizer, of just the parameters that it is given.")

    def step(self, gradients: Sequence[torch.Tensor], pace: float) -> None:
        """Take the optimizer's step on these gradients, times `pace`."""
        before = [weight.clone() for weight in self._weights] if pace != 1 else []
        for weight, gradient in zip(self._weights, gradients, strict=True):
            weight.grad = gradient
        call_user_code(self._who, self._optimizer.step)
        for weight, start in zip(self._weights, before, strict=False):
            weight.lerp_(start, 1 - pace)


def check_optimizer(recipe: Recipe, parameters: Sequence[torch.Tensor]) -> None:
    """Take one step on copies. That refuses an optimizer, such as L-BFGS, that would evaluate the loss itself."""
    copies = [parameter.detach().clone() for parameter in parameters]
    LocalOptimizer(recipe, copies).step([torch.ones_like(copy) for copy in copies], 1)
