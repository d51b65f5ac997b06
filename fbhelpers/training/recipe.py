"""`Recipe`: how to train."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from fbhelpers.errors import InputError, one_of, positive, unknown, whole
from fbhelpers.privacy.plan import PrivacyPlan
from fbhelpers.training.fusion import RULES


@dataclass(frozen=True)
class Recipe:
    """Everything about training but the data, the privacy budget and the seed. The defaults are the thesis recipe.

    Attributes:
        rounds: Rounds of local training and fusion.
        epochs: Local epochs per round.
        batch_size: The largest expected size of a Poisson batch.
        learning_rate: The step size of plain SGD.
        clip: The bound on the norm of one row's gradient, under DP.
        class_weights: Whether each client weights its classes equally. Under DP it goes by noised counts.
        model: "dense", "cnn" (for images), a `torch.nn.Module`, or a function from (inputs, classes) to one.
        hidden: The dense network's hidden widths. `()` is logistic regression.
        fusion: How the server combines the clients' models.
        weighting: "size" weights a client by its training rows; "uniform" weights all alike.
        engine: "fused", "opacus", or "auto" for fused wherever it applies.
        device: The torch device of the opacus engine.
        evaluate_every: Score all models after every so many rounds, and after the last.
    """

    rounds: int = 500
    epochs: int = 1
    batch_size: int = 256
    learning_rate: float = 0.05
    clip: float = 1.0
    class_weights: bool = False
    model: Any = "dense"
    hidden: tuple[int, ...] = (32, 32)
    fusion: str = "fedavg"
    weighting: str = "size"
    engine: str = "auto"
    device: str = "cpu"
    evaluate_every: int = 25

    def __post_init__(self) -> None:
        if isinstance(self.hidden, str) or not isinstance(self.hidden, Sequence):
            raise InputError(f"hidden must be a list of widths such as [32, 32], but is {self.hidden!r}.")
        checked = {
            **{
                name: whole(name, getattr(self, name), 1)
                for name in ("rounds", "epochs", "batch_size", "evaluate_every")
            },
            **{name: positive(name, getattr(self, name)) for name in ("learning_rate", "clip")},
            "hidden": tuple(whole("A width in hidden", width, 1, 8192) for width in self.hidden),
            "device": str(self.device),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        if not isinstance(self.class_weights, bool):
            raise InputError(f"class_weights must be True or False, but is {self.class_weights!r}.")
        if not callable(self.model):
            one_of("model", self.model, ("dense", "cnn"))
        one_of("fusion rule", self.fusion, RULES)
        one_of("weighting", self.weighting, ("size", "uniform"))
        one_of("engine", self.engine, ("auto", "fused", "opacus"))
        if self.engine == "fused" and not self.fused:
            raise InputError("The fused engine trains model='dense' on the CPU only. Use engine='opacus' or 'auto'.")

    @property
    def fused(self) -> bool:
        """Whether the fused engine runs this recipe."""
        return self.engine != "opacus" and self.model == "dense" and self.device == "cpu"

    def plan(self, rows: int, epsilon: float | None, delta: float) -> PrivacyPlan:
        """The plan of a client with these many training rows."""
        return PrivacyPlan.make(
            rows,
            epsilon=epsilon,
            delta=delta,
            rounds=self.rounds,
            batch_size=self.batch_size,
            epochs=self.epochs,
            clip=self.clip,
            counts=self.class_weights,
        )


RECIPES = {"thesis": Recipe()}
SETTINGS = tuple(field.name for field in fields(Recipe))


def fitting_batch_size(recipe: Recipe, rows_per_client: float) -> int:
    """The recipe's batch size, or less if that is needed for about ten steps to an epoch, as the thesis has.

    With one step to an epoch, a small federation would still be near its starting weights after the last round.
    """
    return min(recipe.batch_size, max(8, math.ceil(rows_per_client / 10)))


def resolve_recipe(recipe: str | Recipe, overrides: Mapping[str, Any]) -> Recipe:
    for name in overrides:
        if name not in SETTINGS:
            raise unknown("setting", name, [*SETTINGS, "epsilon", "delta", "seed"])
    base = recipe if isinstance(recipe, Recipe) else RECIPES[one_of("recipe", recipe, RECIPES)]
    return replace(base, **overrides)
