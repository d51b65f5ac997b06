"""Class weights, calibration and thresholds, each fitted to the sum of noised counts that clients send once."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from fbhelpers.data.table import Table
from fbhelpers.privacy.sums import plain_sum
from fbhelpers.streams import stream
from fbhelpers.training.basis import TargetScale
from fbhelpers.training.calibration import Residuals, band_counts, calibration_from, knots_for
from fbhelpers.training.client import Client
from fbhelpers.training.recipe import Recipe
from fbhelpers.training.thresholds import FEW_EDGES, MANY_EDGES, margin_counts, offsets_from, randomised_offsets_from


def _noise_deviation(clients: Sequence[Client], noise: str) -> float:
    """Return the standard deviation of the noise on these clients' summed counts. `noise` names a field of a plan."""
    variance = sum(getattr(client.plan, noise) ** 2 / client.plan.honest for client in clients)
    return float(np.sqrt(variance))


def _noised_sum(
    clients: Sequence[Client], count: Callable[[Client], np.ndarray], noise: str, purpose: str, seed: int
) -> np.ndarray:
    """Sum the clients' counts, each with that client's noise. `purpose` labels the random stream."""

    def noised_count(client: Client) -> np.ndarray:
        return client.plan.noised(count(client), getattr(client.plan, noise), stream(seed, purpose, client.name))

    return plain_sum(map(noised_count, clients))


def weighted(clients: Sequence[Client], recipe: Recipe, shape: tuple[int, int], seed: int) -> list[Client]:
    """Return the clients with row weights that balance their pooled counts. `shape` is (groups, classes)."""
    groups = shape[0] if recipe.group_weights else 1
    classes = shape[1] if recipe.evens_classes else 1

    def labels(client: Client) -> np.ndarray:
        return client.rows.groups % groups * classes + (client.rows.targets if classes > 1 else 0)

    def count(client: Client) -> np.ndarray:
        return np.bincount(labels(client), client.shares, groups * classes)

    def row_weights(client: Client) -> np.ndarray:
        """Undersampling gives a dropped row the weight 0, so that no batch or divisor depends on how many are kept."""
        weights = np.array(client.plan.weights)[labels(client)]
        if not recipe.undersample:
            return weights
        return (stream(seed, "undersampling", client.name).random(len(weights)) < weights).astype(float)

    counts = _noised_sum(clients, count, "weights_noise", "class counts", seed)
    deviation = _noise_deviation(clients, "weights_noise")
    planned = (replace(client, plan=client.plan.weighted(counts, deviation)) for client in clients)
    return [client.with_engine_rows(row_weights(client)) for client in planned]


def calibrated(
    weights: np.ndarray, clients: Sequence[Client], widths: tuple[int, ...], target: TargetScale | None, seed: int
) -> np.ndarray:
    """Return the weights of a dense network of these widths, with its logits' slope and intercept refitted."""
    deviation = _noise_deviation(clients, "calibration_noise")
    rows = sum(client.plan.rows for client in clients)
    knots = knots_for(rows, deviation)
    residuals = Residuals.for_noise(rows, deviation)

    def count(client: Client) -> np.ndarray:
        logits = client.engine.logits(weights, client.engine_rows)
        if target:
            predicted = (logits[:, 0] - target.centre) / target.scale
            return residuals.sums(predicted, target.standardised(client.rows.targets), client.shares)
        return band_counts(logits, client.rows.targets, client.shares, knots)

    counts = _noised_sum(clients, count, "calibration_noise", "calibration counts", seed)
    if target:
        calibration = residuals.calibration(counts, rows, deviation)
    else:
        calibration = calibration_from(counts, knots, deviation, widths[-1])
    return calibration.applied(weights, *widths[-2:])


def fit_offsets(
    weights: np.ndarray, clients: Sequence[Client], table: Table, criterion: bool | str, seed: int
) -> np.ndarray:
    """Return what to add to the positive class's logit in each group, so that the fairness criterion holds."""
    if not clients:
        return np.zeros(len(table.groups.names))
    edges = FEW_EDGES if clients[0].plan.private else MANY_EDGES

    def count(client: Client) -> np.ndarray:
        logits = client.engine.logits(weights, client.engine_rows)
        positive = table.positive_code
        groups = table.label_counts[0]
        positives = margin_counts(logits, client.rows, client.shares, positive, groups, edges)
        if criterion is True:
            return positives
        negatives = margin_counts(logits, client.rows, client.shares, positive, groups, edges, negatives=True)
        return np.stack([positives, negatives], axis=1)

    counts = _noised_sum(clients, count, "thresholds_noise", "threshold counts", seed)
    deviation = _noise_deviation(clients, "thresholds_noise")
    if isinstance(criterion, str):
        return randomised_offsets_from(counts, edges, deviation, criterion)
    return offsets_from(counts, edges, deviation)
