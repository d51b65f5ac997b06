"""A one-run audit: train on a random half of some canaries, then guess from the model which they were.

A canary is a row with one large input that no other row has. Its gradient points along that input's weights and is
always clipped, which makes it the gradient canary of the literature. Yet it is an ordinary row, and passes through the
same plan, sampler, engine, ledger and server as any other.
"""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from fbhelpers.analyses.audit.bound import lower_bound
from fbhelpers.data.federation import TEST, TRAIN, Federation
from fbhelpers.data.rows import Rows
from fbhelpers.data.scenarios import Scenario
from fbhelpers.data.table import Column, Table
from fbhelpers.errors import InputError, between, one_of, whole
from fbhelpers.experiments.grid import checked_axis
from fbhelpers.experiments.keys import Key, training_key
from fbhelpers.experiments.stored import run_stored
from fbhelpers.experiments.workers import Workers
from fbhelpers.privacy.accounting import check_delta, check_epsilon, epsilon_spent
from fbhelpers.streams import stream
from fbhelpers.training.client import Client, client_step, make_client
from fbhelpers.training.engine import make_engine
from fbhelpers.training.messages import Message
from fbhelpers.training.recipe import SETTINGS, Recipe
from fbhelpers.training.simulation import Training, reproducible

AUDIT_VERSION = 1  # part of the key of stored audits
# The steps are tiny, so that a canary's gradient stays the same all through the run.
RECIPE = Recipe(rounds=20, batch_size=256, learning_rate=1e-3, hidden=(), update_clip=1e-3, evaluate_every=20)
_HEIGHT = 100.0
_GUESSED_SHARE = 0.1  # fixed before any score is seen: half are guessed in, half out


@dataclass(frozen=True)
class Audit:
    """What to audit. `copies` is how many rows each canary has, as a person with duplicates would.

    A `noise_scale` below 1 breaks the trainer on purpose, to see whether the audit notices.
    """

    epsilon: float
    delta: float = 1e-5
    recipe: Recipe = RECIPE
    canaries: int = 2000
    copies: int = 1
    seed: int = 0
    noise_scale: float = 1.0


@dataclass(frozen=True)
class AuditResult:
    """The outcome of an audit, with the lower `bound` on ε that its guesses prove.

    `claimed` is the ledger's ε. `per_person` is the exact ε for all copies together, or NaN where it is not known.
    """

    claimed: float
    guesses: int
    right: int
    bound: float
    per_person: float


def _table(inputs: np.ndarray, labels: np.ndarray) -> Table:
    frame = pd.DataFrame(inputs, copy=False).add_prefix("x")
    columns = tuple(Column(name, "boolean", 1) for name in frame)  # the kind that is not rescaled
    return Table("canaries", pd.concat([frame, pd.Series(labels, name="label")], axis=1), columns, "label")


def _canaries(audit: Audit) -> tuple[Rows, np.ndarray]:
    """Make the canary rows, and find the direction in which each pushes its own weights.

    Each gets the label that the untrained model does not predict, so that its gradient is large.
    """
    count = audit.canaries
    recipe = Recipe(batch_size=None, learning_rate=1.0, hidden=audit.recipe.hidden)
    rows = Rows(_HEIGHT * np.eye(count, dtype=np.float32), np.zeros(count, np.int64), np.zeros(count, np.int64))
    engine = make_engine(recipe, _table(rows.features[:2], np.arange(2)), audit.seed)
    start = engine.initial_weights
    plan = recipe.plan(count, None, 0.0)
    rows = rows._replace(targets=1 - engine.predict(start, engine.hold(rows))[0])
    client = make_client(0, rows, plan, recipe, engine, audit.seed)
    pushes = _first_layer(client_step(client, client.start(), Message(1, start)).update, audit)
    return rows, pushes / np.maximum(np.linalg.norm(pushes, axis=0), 1e-30)


def _first_layer(weights: np.ndarray, audit: Audit) -> np.ndarray:
    """Return the first layer's weights, indexed [unit, canary]."""
    units = (*audit.recipe.hidden, 2)[0]
    return weights[: units * audit.canaries].reshape(units, -1).astype(float)


def _federation(audit: Audit, rows: Rows, included: np.ndarray) -> Federation:
    """Give the included canaries to one client, so that nobody else's noise hides them.

    Under client-level DP, each canary is a client. Under shared noise, there are only the honest clients, since the
    others can subtract their own noise from the sum.
    """
    chosen = np.repeat(np.flatnonzero(included), audit.copies)
    table = _table(rows.features[np.append(chosen, [0, 0])], np.append(rows.targets[chosen], [0, 1]))
    if audit.recipe.unit == "person":
        table = replace(table, frame=table.frame.assign(person=np.append(chosen, [-1, -2])), person="person")
    clients = tuple(range(audit.recipe.honest or 1))
    if audit.recipe.unit == "client":
        clients = tuple(range(audit.canaries))
    owner = np.append(chosen % len(clients), [-1, -1])
    return Federation(table, Scenario("canaries", "natural", {}), 0, clients, owner, np.where(owner < 0, TEST, TRAIN))


def _weakened(client: Client, scale: float) -> Client:
    return replace(client, plan=replace(client.plan, noise_multiplier=scale * client.plan.noise_multiplier))


def run_audit(audit: Audit) -> AuditResult:
    included = stream(audit.seed, "canaries").random(audit.canaries) < 0.5
    with reproducible(audit.recipe):
        rows, directions = _canaries(audit)
        training = Training(_federation(audit, rows, included), audit.recipe, audit.epsilon, audit.delta, audit.seed)
        training.clients = [_weakened(client, audit.noise_scale) for client in training.clients]
        outcome = training.run()
    change = _first_layer(outcome.weights - training.engine.initial_weights, audit)
    scores = (change * directions).sum(axis=0)
    guesses_per_side = round(_GUESSED_SHARE * audit.canaries / 2)
    ranked = included[np.argsort(scores, kind="stable")]
    right = int((~ranked[:guesses_per_side]).sum() + ranked[-guesses_per_side:].sum())
    ledger = outcome.privacy().iloc[0]
    claimed = float(ledger["epsilon"]) if audit.noise_scale == 1 else audit.epsilon
    per_person = np.nan
    if audit.copies == 1 or audit.recipe.unit != "record":
        per_person = ledger["epsilon"]
    elif ledger["sample_rate"] == 1:  # k copies are one row with k times the clip
        noise_multiplier = ledger["noise_multiplier"] / audit.copies
        count_noise = ledger["count_noise"] / audit.copies
        per_person = epsilon_spent(noise_multiplier, 1.0, int(ledger["steps"]), audit.delta, count_noise)
    guesses = 2 * guesses_per_side
    bound = lower_bound(audit.canaries, guesses, right, audit.delta)
    return AuditResult(claimed, guesses, right, bound, float(per_person))


def claimed_epsilon(epsilon: object) -> float:
    """Check an ε that is to be audited."""
    checked = check_epsilon(epsilon)
    if checked is None:
        raise InputError("Training without DP claims no ε, so there is nothing to audit. Give a number.")
    return checked


def _trainer_fields(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Check a trainer's settings, and return the fields of `Audit` that they decide."""
    for name in settings:
        one_of("setting of a trainer,", name, [*SETTINGS, "copies", "noise_scale"])
    overrides = dict(settings)
    copies = whole("copies", overrides.pop("copies", 1), 1, 100)
    noise_scale = between("noise_scale", overrides.pop("noise_scale", 1), 0.001, most=1)
    recipe = replace(RECIPE, **overrides)
    if recipe.model != "dense":
        raise InputError("The canaries are made for the dense network. Leave out model; hidden sets its widths.")
    if recipe.unit == "client" and noise_scale != 1:
        raise InputError("noise_scale weakens the clients' noise, and under client-level DP the server adds it.")
    return {"recipe": recipe, "copies": copies, "noise_scale": noise_scale}


def _key(audit: Audit) -> Key | None:
    subject: list[object] = ["audit", AUDIT_VERSION, audit.canaries, audit.copies, audit.seed]
    if audit.noise_scale != 1:
        subject.append(audit.noise_scale)
    return training_key(subject, audit.recipe, audit.epsilon, audit.delta)


def canary_test(
    trainers: Mapping[Any, Mapping[str, Any]],
    epsilons: Iterable[float],
    seeds: Iterable[int] = (0,),
    *,
    canaries: int = 2000,
    delta: float = 1e-5,
    jobs: int | None = None,
    scheduler: Any = None,
    trusted_network: bool = False,
) -> pd.DataFrame:
    """Audit the training code in one run for each ε, trainer and seed (Steinke, Nasr and Jagielski, 2023).

    A random half of some made-up rows, the canaries, is trained on. The attacker sees the model, and guesses for the
    tenth of them about which it is surest. At one seed, all trainers get the same canaries. Results are stored.

    >>> fb.audit.canary_test({"as it is": {}, "broken": {"noise_scale": 0.1}}, epsilons=[1])

    The result has a row for each audit: its settings, the ε that is `claimed`, the `guesses`, how many were `right`,
    the lower `bound` on ε that they prove with 95% confidence, and whether the claim is thus `refuted`. `per_person`
    is the exact ε of all of a canary's copies together. For copies under a record-level ε, it is known only with
    `batch_size=None`.

    Args:
        trainers: A name for each, and its settings. These are fields of `fb.Recipe`, on top of the audit's own, and two
            more: `copies` makes each canary a person with so many identical rows, and a `noise_scale` below 1 breaks
            the trainer on purpose, so that it adds only that part of the noise.
        epsilons, delta: The claims to audit.
        canaries: How many, from 100 to 5,000. More give a tighter bound.
        seeds, jobs, scheduler, trusted_network: As for `fb.sweep`.
    """
    if not (isinstance(trainers, Mapping) and trainers and all(isinstance(one, Mapping) for one in trainers.values())):
        raise InputError('trainers must be {name: settings}, such as {"shared": {"noise": "shared", "honest": 3}}.')
    fields = {name: _trainer_fields(settings) for name, settings in trainers.items()}
    canaries = whole("canaries", canaries, 100, 5000)
    epsilons = checked_axis("epsilons", epsilons, claimed_epsilon)
    seeds = checked_axis("seeds", seeds, partial(whole, "A seed", low=0))
    tasks = []
    rows = []
    for epsilon, name, seed in product(epsilons, fields, seeds):
        audit = Audit(epsilon, check_delta(delta), canaries=canaries, seed=seed, **fields[name])
        tasks.append((_key(audit), audit))
        rows.append((name, epsilon, seed, canaries, audit.copies, audit.noise_scale))
    workers = Workers(jobs, scheduler, trusted_network)
    results = run_stored(run_audit, AuditResult, tasks, workers=workers, progress="audits run")
    found = pd.DataFrame(rows, columns=["trainer", "epsilon", "seed", "canaries", "copies", "noise_scale"])
    found = found.join(pd.DataFrame(map(asdict, results)))
    return found.assign(refuted=found["bound"] > found["claimed"])
