"""`Recipe`: the training settings. Each is declared here once, with its type, its constraints and its default."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator

from fbhelpers.data.limits import LIMITS, check_limit
from fbhelpers.errors import InputError, brief, one_of
from fbhelpers.privacy.plan import PrivacyPlan
from fbhelpers.training.constraints import from_numpy, validate_fields
from fbhelpers.training.fusion.catalogue import Rule, describe_rule, resolve_fusion
from fbhelpers.training.fusion.interface import reads_only_mean
from fbhelpers.training.fusion.statistic import budget_share
from fbhelpers.training.thresholds import checked_criterion
from fbhelpers.usercode.importing import own_code
from fbhelpers.usercode.naming import label

Noise = Literal["local", "shared"]
NOISES = get_args(Noise)
FAIRNESS_REMEDIES = ("thresholds", "class_weights", "group_weights")
CROSS_ENTROPY, SGD = "cross-entropy", "sgd"
OPTIMIZERS = {"adam": "Adam", "adamw": "AdamW", "rmsprop": "RMSprop"}  # with their names in torch.optim
LayerWidth = Annotated[int, Field(ge=1, le=8192)]


def _to_widths(hidden: Any) -> tuple[Any, ...]:
    if isinstance(hidden, str) or not isinstance(hidden, Sequence):
        raise InputError(f"hidden must be a list of widths such as [32, 32], but is {brief(hidden)}.")
    check_limit("hidden layers", len(hidden), "The model")
    return tuple(map(from_numpy, hidden))


def _name_or_code(what: str, names: Sequence[str]) -> PlainValidator:
    """Take one of these names, or the user's own code, which is imported if it is given by its path."""

    def checked(given: Any) -> Any:
        if isinstance(given, str):
            imported = own_code(given, what, build_classes=what == "loss")
            if imported:
                given = imported.thing
        return given if callable(given) else one_of(what, given, names)

    return PlainValidator(checked)


def _to_fusion(fusion: Any) -> Rule:
    """Import a fusion rule that is given by its path, and refuse one that is unknown or has bad options."""
    if isinstance(fusion, str):
        fusion = own_code(fusion, "fusion rule") or fusion
    budget_share(resolve_fusion(fusion))
    return fusion


def _cap_at_round_limit(rounds: int) -> int:
    return min(rounds, LIMITS["rounds"])


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Everything about training but the data, the privacy budget and the seed. The defaults are the thesis recipe.

    Attributes:
        rounds: Rounds of local training and fusion.
        epochs: Local epochs per round.
        batch_size: The largest expected size of a Poisson batch. None is all of a client's rows.
        batches: The number of steps per epoch, the same in every client. It replaces `batch_size`.
        learning_rate: The step size of the clients' optimizer.
        momentum: The server's momentum on the aggregated update.
        average: The final model is the mean of the global models over this last fraction of the rounds.
        centre: Whether to subtract the training rows' mean from every input.
        cuts: The number of piecewise-linear bins per numeric feature, at the training rows' quantiles. 0 is none.
        calibrate: Whether to refit the slope and intercept of the final outputs. Under DP it uses noised sums.
        model: "dense", "cnn" (for images), a `torch.nn.Module`, or a function from (inputs, classes) to one,
            which an import path such as "models.py:network" can name.
        hidden: The dense network's hidden widths. `()` is logistic regression.
        loss: "cross-entropy", or your own function from a batch's logits and classes to a loss for each row. For
            a continuous target the default is half the squared error, and your own gets standardised predictions and
            values.
        optimizer: "sgd", "adam", "adamw", "rmsprop", or a function from parameters and `lr` to a torch optimizer, such
            as its class. Each client keeps one through the run, and it sees only the noised gradients.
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
        class_weights: Whether each client weights its classes equally. Under DP it uses noised counts.
        group_weights: The same for groups. With both, it is every class within every group.
        undersample: Whether each client balances its classes by keeping each row independently, with its class's
            weight as the probability. Unlike `fb.resample`, this keeps ε. With `group_weights` it balances groups too.
        thresholds: Whether to move each group's threshold. True, or "equal-opportunity", gives all the same recall of
            the positive class; "equalised-odds" the same false positive rate too; and "demographic-parity" the same
            selection rate. The last two use randomised thresholds.
        fusion: How the server combines the clients' updates: a name such as "krum(f=2)", a `Fusion`, a function, or
            an import path such as "rules.py:MyRule(rate=2)".
        weighting: "size" weights a client by its training rows; "uniform" weights all alike.
        participation: The probability that a client takes part in a round.
        faulty: How many clients misbehave. The seed picks them.
        fault: "flip" trains on wrong labels, "scale" enlarges the update, and "reverse" also negates it.
        fault_scale: The factor by which a faulty update is enlarged.
        engine: "fused", "opacus", or "auto" for fused wherever it applies.
        device: The torch device of the opacus engine.
        evaluate_every: The number of rounds between evaluations. The last round is always evaluated.
    """

    rounds: Annotated[int, Field(ge=1, le=LIMITS["rounds"])] = 500
    epochs: Annotated[int, Field(ge=1, le=LIMITS["epochs"])] = 1
    batch_size: Annotated[int | None, Field(ge=1)] = 256
    batches: Annotated[int | None, Field(ge=1)] = None
    learning_rate: Annotated[float, Field(gt=0)] = 0.05
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.0
    average: Annotated[float, Field(ge=0, le=1)] = 0.0
    centre: bool = False
    cuts: Annotated[int, Field(ge=0, le=50)] = 0
    calibrate: bool = False
    model: Annotated[Any, _name_or_code("model", ("dense", "cnn"))] = "dense"
    hidden: Annotated[tuple[LayerWidth, ...], BeforeValidator(_to_widths)] = (32, 32)
    loss: Annotated[Any, _name_or_code("loss", (CROSS_ENTROPY,))] = CROSS_ENTROPY
    optimizer: Annotated[Any, _name_or_code("optimizer", (SGD, *OPTIMIZERS))] = SGD
    unit: Literal["record", "person", "client"] = "record"
    noise: Noise = "local"
    honest: Annotated[int | None, Field(ge=1)] = None
    add_noise: bool = True
    clip: Annotated[float, Field(gt=0)] = 1.0
    clipping: Literal["flat", "global-adapt"] = "flat"
    update_clip: Annotated[float, Field(gt=0)] = 0.1
    class_weights: bool = False
    group_weights: bool = False
    undersample: bool = False
    thresholds: Annotated[bool | str, PlainValidator(checked_criterion)] = False
    fusion: Annotated[Rule, PlainValidator(_to_fusion)] = "fedavg"
    weighting: Literal["size", "uniform"] = "size"
    participation: Annotated[float, Field(ge=0.001, le=1)] = 1.0
    faulty: Annotated[int, Field(ge=0)] = 0
    fault: Literal["flip", "scale", "reverse"] = "reverse"
    fault_scale: Annotated[float, Field(gt=0)] = 10.0
    engine: Literal["auto", "fused", "opacus"] = "auto"
    device: Annotated[str, BeforeValidator(str)] = "cpu"
    evaluate_every: Annotated[int, Field(ge=1), AfterValidator(_cap_at_round_limit)] = 25

    def __post_init__(self) -> None:
        vars(self).update(validate_fields(Recipe, vars(self)))
        self._check_combinations()

    def _check_combinations(self) -> None:
        """Refuse settings that are valid alone, but contradict each other."""
        if self.model != "dense" and (self.cuts or self.calibrate):
            raise InputError("cuts and calibrate change the layers of model='dense', and cannot serve another model.")
        if self.calibrate and self.evens_classes:
            undone = "class_weights" if self.class_weights else "undersample"
            raise InputError(f"calibrate would undo {undone}, and the shift in the probabilities is its aim. Keep one.")
        if self.honest is not None and self.noise != "shared":
            raise InputError("honest counts the clients that share the noise. Add noise='shared', or leave it out.")
        if self.engine == "fused" and not self.fused:
            raise InputError(
                "The fused engine trains model='dense' on the CPU only, by SGD on the cross-entropy. Use "
                "engine='opacus' or 'auto'."
            )

    @property
    def fused(self) -> bool:
        """Whether the fused engine runs this recipe."""
        is_usual = (self.model, self.loss, self.optimizer, self.device) == ("dense", CROSS_ENTROPY, SGD, "cpu")
        return self.engine != "opacus" and is_usual

    @property
    def torch_code(self) -> dict[str, Any]:
        """The user's own model, loss and optimizer, by setting."""
        settings = {"model": self.model, "loss": self.loss, "optimizer": self.optimizer}
        return {name: code for name, code in settings.items() if callable(code)}

    @property
    def evens_classes(self) -> bool:
        return self.class_weights or self.undersample

    @property
    def statistic_share(self) -> float:
        """The share of the privacy budget that the fusion rule's statistic takes; 0 if it has none."""
        return budget_share(resolve_fusion(self.fusion))

    @property
    def needs_only_mean(self) -> bool:
        return reads_only_mean(resolve_fusion(self.fusion))

    def steps_per_epoch(self, rows: float) -> int:
        if self.batches:
            return self.batches
        batch_size = self.batch_size or rows or 1
        return math.ceil(rows / batch_size)

    def plan(self, rows: int, epsilon: float | None, delta: float, rounds: int | None = None) -> PrivacyPlan:
        """Return the privacy plan of a client with `rows` training rows. By default it takes part in all rounds."""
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
        """Refuse settings under which shared noise would not give the stated ε."""
        if not self.needs_only_mean:
            obstacle = (
                f"the fusion rule {label(self.fusion)!r}, which reads single clients' updates. The server sees only "
                "their sum. Use one that reads only that, such as fedavg, fedprox or fedadam"
            )
        elif self.unit == "client":
            obstacle = "unit='client', whose noise the server adds. Use unit='record'"
        elif self.optimizer != SGD:
            obstacle = (
                f"the optimizer {label(self.optimizer)!r}, whose state would come from gradients with only a share of "
                "the noise. Use fusion='fedadam', which runs Adam on the sum"
            )
        elif self.weighting == "uniform":
            obstacle = "weighting='uniform', which would weight some clients' rows beyond the clip. Use 'size'"
        elif self.participation < 1:
            obstacle = "participation below 1: a sum that lacks a share of the noise is never opened. Use 1"
        elif self.faulty and self.fault != "flip":
            obstacle = "clients that scale their updates, and with them their rows' weight in the sum. Use fault='flip'"
        else:
            return
        raise InputError(f"Shared noise cannot serve {obstacle}, or noise='local'.")

    def server_plan(self, clients: int, epsilon: float | None, delta: float) -> PrivacyPlan | None:
        """Return the server's privacy plan under client-level DP, and refuse settings that its noise cannot cover."""
        if epsilon is None or self.unit != "client":
            return None
        if not self.needs_only_mean:
            raise InputError(
                f"{describe_rule(self.fusion)} cannot run under client-level DP: the server's noise "
                "covers the mean of the clipped updates, and this rule needs more of each client. Use fedavg, fedprox "
                "or fedadam, or unit='record'."
            )
        for name in ("thresholds", "calibrate"):
            if getattr(self, name):
                raise InputError(f"Client-level DP does not cover the counts behind {name}. Use unit='record'.")
        plan = PrivacyPlan(
            rows=clients,
            sample_rate=self.participation,
            steps_per_round=1,
            rounds=self.rounds,
            clip=self.update_clip,
            noise_multiplier=0.0,
            delta=delta,
        )
        return plan.calibrated(epsilon) if self.add_noise else plan


SETTINGS = tuple(field.name for field in fields(Recipe))


def fitting_batch_size(recipe: Recipe, rows_per_client: float) -> int | None:
    """Return the recipe's batch size, reduced if need be to give about ten steps per epoch, as in the thesis.

    With one step per epoch, a small federation would still be near its starting weights after the last round.
    """
    if recipe.batch_size is None:
        return None
    return min(recipe.batch_size, max(8, math.ceil(rows_per_client / 10)))
