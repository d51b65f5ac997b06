"""A one-run audit: train on a random half of some canaries, then guess from the model which they were.

A canary is a row with one large input that no other row has. Its gradient points along that input's weights and is
always clipped, which makes it the gradient canary of the literature. Yet it is an ordinary row, and passes through the
same plan, sampler, engine, ledger and server as any other.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fbhelpers.analyses.audit.bound import lower_bound
from fbhelpers.data.federation import TEST, TRAIN, Federation
from fbhelpers.data.rows import Rows
from fbhelpers.data.scenarios import Scenario
from fbhelpers.data.table import Column, Table
from fbhelpers.privacy.accounting import epsilon_spent
from fbhelpers.streams import stream
from fbhelpers.training.client import Client, client_step, make_client
from fbhelpers.training.engine import make_engine
from fbhelpers.training.messages import Message
from fbhelpers.training.recipe import Recipe
from fbhelpers.training.simulation import Training, repeatably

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
    rows = rows._replace(classes=1 - engine.predict(start, engine.hold(rows))[0])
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
    table = _table(rows.features[np.append(chosen, [0, 0])], np.append(rows.classes[chosen], [0, 1]))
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
    with repeatably(audit.recipe):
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
