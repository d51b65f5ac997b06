"""Refuse, before any training, a recipe that cannot run on a federation."""

import math
from itertools import pairwise

import numpy as np

from fbhelpers.data.federation import Federation
from fbhelpers.data.limits import check_limit
from fbhelpers.data.table import Table
from fbhelpers.errors import InputError, counted
from fbhelpers.training.dense import dense_widths
from fbhelpers.training.evaluation import history_shape
from fbhelpers.training.fusion.catalogue import check_rule, describe_rule, resolve_fusion
from fbhelpers.training.fusion.heterogeneous import RatioLoss
from fbhelpers.training.fusion.statistic import check_statistic
from fbhelpers.training.recipe import Recipe
from fbhelpers.training.sharing import honest_clients

_WORKING_COPIES = 10  # of the model, in the engine and the server


def clients_with_rows(federation: Federation) -> int:
    return int(np.count_nonzero(federation.sizes))


def _check_size(federation: Federation, recipe: Recipe, epsilon: float | None) -> None:
    clients = len(federation.clients)
    rows = int(federation.sizes.max())
    history_shape(recipe, federation.table, clients)
    check_limit("clients × rounds", clients * recipe.rounds, "The run")
    if epsilon is not None and recipe.noise == "shared":
        mean_rows = math.ceil(federation.sizes.sum() / clients_with_rows(federation))
        sums = recipe.plan(mean_rows, None, 0.0).steps
        check_limit("rounds", sums, "With a sum for every step, the run")
        check_limit("clients × rounds", clients * sums, "With a sum for every step, the run")
    check_limit("rows × epochs", rows * recipe.epochs, "The largest client")
    steps = recipe.plan(rows, None, 0.0).steps
    if (epsilon is not None and recipe.unit != "client") or recipe.batches:
        check_limit("private steps", steps, "The largest client")
    check_limit("rows × epochs", (recipe.batches or 1) * recipe.epochs, "A round of so many batches")
    if recipe.model == "dense":
        weights = sum((inputs + 1) * outputs for inputs, outputs in pairwise(dense_widths(recipe, federation.table)))
        check_limit("weights in all its models", weights * (clients + _WORKING_COPIES), "The run")


def _check_target(table: Table, recipe: Recipe) -> None:
    """Refuse the settings that need classes, if the target is continuous."""
    for name in ("class_weights", "undersample", "thresholds"):
        if getattr(recipe, name):
            table.require_classes(name, f"Leave {name} out.")
    if recipe.statistic_share or isinstance(resolve_fusion(recipe.fusion), RatioLoss):
        table.require_classes(describe_rule(recipe.fusion), "Use another rule.")


def check_training(federation: Federation, recipe: Recipe, epsilon: float | None, delta: float) -> None:
    """Raise `InputError`, before any training, if the recipe cannot run on this federation."""
    clients = clients_with_rows(federation)
    if recipe.model == "dense":
        federation.table.require_no_tokens("model='dense'", "Give a model of your own, with an nn.Embedding. ")
    _check_target(federation.table, recipe)
    _check_size(federation, recipe, epsilon)
    check_rule(recipe.fusion, clients)
    rule = resolve_fusion(recipe.fusion)
    if rule.needs_groups:
        federation.table.require_groups(describe_rule(recipe.fusion), "use another rule")
    if recipe.statistic_share and epsilon is not None:
        check_statistic(rule, describe_rule(recipe.fusion), federation.table)
    if epsilon is not None and recipe.noise == "shared":
        recipe.check_sharing()
        honest_clients(recipe.honest, clients)
    recipe.server_plan(len(federation.clients), epsilon, delta)
    if recipe.unit == "person" and federation.table.person is None:
        raise InputError("unit='person' needs a column that says whose each row is. Name it with person= in fb.load.")
    if recipe.faulty > clients:
        raise InputError(f"faulty={recipe.faulty} is more than the {counted(clients, 'client')} with training rows.")
    for name in ("group_weights", "thresholds"):
        if getattr(recipe, name):
            federation.table.require_groups(name, f"leave {name} out")
