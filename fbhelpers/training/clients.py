"""The clients' side of a run: when each takes part, its plan, its rows' weights, and its fault."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fbhelpers.data.federation import TRAIN, Client, Federation, Rows
from fbhelpers.data.table import Table
from fbhelpers.privacy.plan import PrivacyPlan
from fbhelpers.streams import stream
from fbhelpers.training.engine import Engine
from fbhelpers.training.recipe import Recipe


@dataclass(frozen=True, eq=False)
class Member:
    """A client, ready to train. `attends` has a flag per round, and `gain` multiplies the update that it sends."""

    name: Client
    plan: PrivacyPlan
    attends: np.ndarray
    rows: Rows
    held: Any
    faulty: bool
    gain: float


def pick_faulty(federation: Federation, count: int, seed: int) -> set[Client]:
    """Each client with rows draws its own lot, so a larger count only adds to those of a smaller."""
    holders = [name for name, rows in zip(federation.clients, federation.sizes, strict=True) if rows]
    return set(sorted(holders, key=lambda name: stream(seed, "faults", name).random())[:count]) if count else set()


def _weighted(
    plan: PrivacyPlan, rows: Rows, recipe: Recipe, table: Table, rng: np.random.Generator
) -> tuple[PrivacyPlan, np.ndarray | None]:
    classes = len(table.classes.names) if recipe.class_weights else 1
    groups = len(table.groups.names) if recipe.group_weights else 1
    labels = rows.groups * recipe.group_weights * classes + rows.classes * recipe.class_weights
    plan = plan.weighted(np.bincount(labels, minlength=groups * classes), rng)
    return plan, None if plan.weights is None else np.array(plan.weights)[labels]


def make_members(
    federation: Federation, recipe: Recipe, engine: Engine, epsilon: float | None, delta: float, seed: int
) -> list[Member]:
    """A client knows beforehand in which rounds it takes part, and plans its budget for those.

    The server sees who takes part, so a record gains no privacy from its client's being sampled.
    """
    members, table, faulty = [], federation.table, pick_faulty(federation, recipe.faulty, seed)
    for at, name in enumerate(federation.clients):
        rows, gain, weights = federation.rows(TRAIN, at), 1.0, None
        attends = stream(seed, "participation", name).random(recipe.rounds) < recipe.participation * bool(
            len(rows.classes)
        )
        if name in faulty and recipe.fault == "flip":
            rows = rows._replace(classes=(rows.classes + 1) % len(table.classes.names))
        elif name in faulty:
            gain = recipe.fault_scale * (-1 if recipe.fault == "reverse" else 1)
        plan = recipe.plan(len(rows.classes), epsilon, delta, int(attends.sum()))
        if plan.steps and (recipe.class_weights or recipe.group_weights):
            plan, weights = _weighted(plan, rows, recipe, table, stream(seed, "class counts", name))
        held = engine.hold(rows, weights) if plan.steps else None
        members.append(Member(name, plan, attends, rows, held, name in faulty, gain))
    return members
