"""`Recipe`: how to train."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from fbhelpers.data.limits import LIMITS, check_limit
from fbhelpers.errors import InputError, between, one_of, positive, whole
from fbhelpers.privacy.plan import PrivacyPlan
from fbhelpers.training.fusion.catalogue import Rule, resolve_fusion, the_rule
from fbhelpers.training.fusion.interface import reads_only_mean
from fbhelpers.training.fusion.statistic import budget_share
from fbhelpers.training.thresholds import checked_criterion
from fbhelpers.usercode.importing import own_code
from fbhelpers.usercode.naming import label

FAULTS = ("flip", "scale", "reverse")
NOISES = ("local", "shared")
FAIRNESS_REMEDIES = ("thresholds", "class_weights", "group_weights")
_WHOLE_OR_NONE = ("batch_size", "batches", "honest")
_MOST_CUTS = 50
_CHOICES = {
    "clipping": ("flat", "global-adapt"),
    "unit": ("record", "person", "client"),
    "noise": NOISES,
    "weighting": ("size", "uniform"),
    "fault": FAULTS,
    "engine": ("auto", "fused", "opacus"),
}


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Everything about training but the data, the privacy budget and the seed. The defaults are the thesis recipe.

    Attributes:
        rounds: Rounds of local training and fusion.
        epochs: Local epochs per round.
        batch_size: The largest expected size of a Poisson batch. None is all of a client's rows.
        batches: So many steps to an epoch in every client, however large. It takes the place of `batch_size`.
        learning_rate: The step size of plain SGD.
        momentum: The server's, on the fused update.
        average: The model is the mean of the global models of this last share of the rounds.
        centre: Whether to subtract the training rows' mean from every input.
        cuts: Into how many pieces to cut each number, at the training rows' quantiles. 0 leaves it whole.
        calibrate: Whether to refit the slope and intercept of the final logits. Under DP it goes by noised counts.
        model: "dense", "cnn" (for images), a `torch.nn.Module`, or a function from (inputs, classes) to one,
            which an import path such as "models.py:network" can name.
        hidden: The dense network's hidden widths. `()` is logistic regression.
        unit: What ε protects: one "record" or one "person", by DP-SGD in each client, or a whole "client", by noise
            at the server. On a table with `person` it is "person", unless `unit` is given as a keyword.
        noise: "local": each client adds all the noise that its rows need. "shared": each adds a share, and the server
            sees only a secure sum, after every step.
        honest: Under shared noise, how many clients are trusted to add their share and keep it secret. By default, all
            but one.
        add_noise: False trains as for ε, clipping and all, but without noise. That voids ε, and shows what noise costs.
        clip: The bound on the norm of one row's gradient, or of one person's.
        clipping: "flat", or "global-adapt", which scales all but the largest gradients alike.
        update_clip: The bound on the norm of one client's update, under client-level DP.
        class_weights: Whether each client weights its classes equally. Under DP it goes by noised counts.
        group_weights: The same for groups. With both, it is every class within every group.
        undersample: Whether each client evens out its classes by keeping each row independently, with its class's
            weight as the chance. Unlike `fb.resample`, this keeps ε. With `group_weights` it evens out groups so too.
        thresholds: Whether to move each group's threshold. True, or "equal-opportunity", gives all the same recall of
            the positive class; "equalised-odds" the same false positive rate too; and "demographic-parity" the same
            selection rate. The last two decide some rows by lot.
        fusion: How the server combines the clients' updates: a name such as "krum(f=2)", a `Fusion`, a function, or
            an import path such as "rules.py:MyRule(rate=2)".
        weighting: "size" weights a client by its training rows; "uniform" weights all alike.
        participation: The chance that a client takes part in a round.
        faulty: How many clients misbehave. The seed picks them.
        fault: "flip" trains on wrong labels, "scale" enlarges the update, and "reverse" also turns it round.
        fault_scale: How many times larger.
        engine: "fused", "opacus", or "auto" for fused wherever it applies.
        device: The torch device of the opacus engine.
        evaluate_every: Score all models after every so many rounds, and after the last.
    """

    rounds: int = 500
    epochs: int = 1
    batch_size: int | None = 256
    batches: int | None = None
    learning_rate: float = 0.05
    momentum: float = 0.0
    average: float = 0.0
    centre: bool = False
    cuts: int = 0
    calibrate: bool = False
    model: Any = "dense"
    hidden: tuple[int, ...] = (32, 32)
    unit: str = "record"
    noise: str = "local"
    honest: int | None = None
    add_noise: bool = True
    clip: float = 1.0
    clipping: str = "flat"
    update_clip: float = 0.1
    class_weights: bool = False
    group_weights: bool = False
    undersample: bool = False
    thresholds: bool | str = False
    fusion: Rule = "fedavg"
    weighting: str = "size"
    participation: float = 1.0
    faulty: int = 0
    fault: str = "reverse"
    fault_scale: float = 10.0
    engine: str = "auto"
    device: str = "cpu"
    evaluate_every: int = 25

    def __post_init__(self) -> None:
        if isinstance(self.hidden, str) or not isinstance(self.hidden, Sequence):
            raise InputError(f"hidden must be a list of widths such as [32, 32], but is {self.hidden!r}.")
        check_limit("hidden layers", len(self.hidden), "The model")
        checked = {
            **{name: whole(name, getattr(self, name), 1, LIMITS[name]) for name in ("rounds", "epochs")},
            "evaluate_every": min(whole("evaluate_every", self.evaluate_every, 1), LIMITS["rounds"]),
            **{n: positive(n, getattr(self, n)) for n in ("learning_rate", "clip", "update_clip", "fault_scale")},
            **{name: one_of(name, getattr(self, name), choices) for name, choices in _CHOICES.items()},
            **{n: whole(n, getattr(self, n), 1) for n in _WHOLE_OR_NONE if getattr(self, n) is not None},
            "cuts": whole("cuts", self.cuts, 0, _MOST_CUTS),
            "momentum": between("momentum", self.momentum, 0, below=1),
            "average": between("average", self.average, 0, most=1),
            "participation": between("participation", self.participation, 0.001, most=1),
            "faulty": whole("faulty", self.faulty, 0),
            "hidden": tuple(whole("A width in hidden", width, 1, 8192) for width in self.hidden),
            "device": str(self.device),
            "thresholds": checked_criterion(self.thresholds),
        }
        if isinstance(self.fusion, str):
            checked["fusion"] = own_code(self.fusion, "fusion rule") or self.fusion
        if isinstance(self.model, str) and (model := own_code(self.model, "model", build_classes=False)):
            checked["model"] = model.thing
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        for name in ("centre", "calibrate", "add_noise", "undersample", "class_weights", "group_weights"):
            if not isinstance(getattr(self, name), bool):
                raise InputError(f"{name} must be True or False, but is {getattr(self, name)!r}.")
        if not callable(self.model):
            one_of("model", self.model, ("dense", "cnn"))
        budget_share(resolve_fusion(self.fusion))
        if self.model != "dense" and (self.cuts or self.calibrate):
            raise InputError("cuts and calibrate change the layers of model='dense', and cannot serve another model.")
        if self.calibrate and self.evens_classes:
            undone = "class_weights" if self.class_weights else "undersample"
            raise InputError(f"calibrate would undo {undone}, and the shift in the probabilities is its aim. Keep one.")
        if self.honest is not None and self.noise != "shared":
            raise InputError("honest counts the clients that share the noise. Add noise='shared', or leave it out.")
        if self.engine == "fused" and not self.fused:
            raise InputError("The fused engine trains model='dense' on the CPU only. Use engine='opacus' or 'auto'.")

    @property
    def fused(self) -> bool:
        """Whether the fused engine runs this recipe."""
        return self.engine != "opacus" and self.model == "dense" and self.device == "cpu"

    @property
    def evens_classes(self) -> bool:
        return self.class_weights or self.undersample

    @property
    def statistic_share(self) -> float:
        """Of the budget, for the statistic that the fusion rule asks for; 0 if it asks for none."""
        return budget_share(resolve_fusion(self.fusion))

    @property
    def needs_only_mean(self) -> bool:
        return reads_only_mean(resolve_fusion(self.fusion))

    def steps_per_epoch(self, rows: float) -> int:
        return self.batches or math.ceil(rows / (self.batch_size or rows or 1))

    def plan(self, rows: int, epsilon: float | None, delta: float, rounds: int | None = None) -> PrivacyPlan:
        """The plan of a client with these many training rows, which takes part in so many rounds, or in all."""
        plan = PrivacyPlan.make(
            rows,
            epsilon=None if self.unit == "client" else epsilon,
            delta=delta,
            rounds=self.rounds if rounds is None else rounds,
            batches=self.steps_per_epoch(rows),
            steps_per_round=self.steps_per_epoch(rows) * self.epochs,
            clip=self.clip,
            weights=self.evens_classes or self.group_weights,
            thresholds=bool(self.thresholds),
            calibration=self.calibrate,
            adaptive=self.clipping == "global-adapt",
            statistic_share=self.statistic_share,
        )
        return plan if self.add_noise else plan.without_noise()

    def check_sharing(self) -> None:
        """Refuse what shared noise would not cover."""
        rule = f"the fusion rule {label(self.fusion)!r}"
        obstacles = {
            f"{rule}, which reads single clients' updates. The server sees only their sum. Use one that reads "
            "only that, such as fedavg, fedprox or fedadam": not self.needs_only_mean,
            "unit='client', whose noise the server adds. Use unit='record'": self.unit == "client",
            "weighting='uniform', which would weight some clients' rows beyond the clip. Use 'size'": (
                self.weighting == "uniform"
            ),
            "participation below 1: a sum that lacks a share of the noise is never opened. Use 1": (
                self.participation < 1
            ),
            "clients that scale their updates, and with them their rows' weight in the sum. Use fault='flip'": (
                self.faulty and self.fault != "flip"
            ),
        }
        for obstacle, applies in obstacles.items():
            if applies:
                raise InputError(f"Shared noise cannot serve {obstacle}, or noise='local'.")

    def server_plan(self, clients: int, epsilon: float | None, delta: float) -> PrivacyPlan | None:
        """The server's plan under client-level DP. Refuses what its noise would not cover."""
        if epsilon is None or self.unit != "client":
            return None
        if not self.needs_only_mean:
            raise InputError(
                f"{the_rule(self.fusion)} cannot run under client-level DP: the server's noise "
                "covers the mean of the clipped updates, and this rule needs more of each client. Use fedavg, fedprox "
                "or fedadam, or unit='record'."
            )
        for name in ("thresholds", "calibrate"):
            if getattr(self, name):
                raise InputError(f"Client-level DP does not cover the counts behind {name}. Use unit='record'.")
        plan = PrivacyPlan(clients, self.participation, 1, self.rounds, self.update_clip, 0.0, delta)
        return plan.calibrated(epsilon) if self.add_noise else plan


SETTINGS = tuple(field.name for field in fields(Recipe))


def fitting_batch_size(recipe: Recipe, rows_per_client: float) -> int | None:
    """The recipe's batch size, or less if that is needed for about ten steps to an epoch, as the thesis has.

    With one step to an epoch, a small federation would still be near its starting weights after the last round.
    """
    return recipe.batch_size and min(recipe.batch_size, max(8, math.ceil(rows_per_client / 10)))
