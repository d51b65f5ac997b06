"""Rules for heterogeneous clients, which differ in their data, their numbers of steps, or their classes or groups."""

from dataclasses import dataclass

import numpy as np

from fbhelpers.errors import between, positive
from fbhelpers.metrics.predictions import Predictions
from fbhelpers.training.fusion.interface import Brief, Fusion, Turn, Updates

_MIN_SIGNAL_TO_NOISE = 10  # FairFed uses a client's counts only if they exceed this many standard deviations
_MOST_RATIO = 90  # where the other classes' rows hardly move a class's weights, the ratio has no bound


@dataclass(frozen=True)
class Scaffold(Fusion):
    """Karimireddy et al., 2020, option II: a step uses g − cᵢ + c, where c is the weighted mean of all clients' cᵢ."""

    rate: float = 1.0

    def __post_init__(self) -> None:
        positive("rate", self.rate)

    def start_turn(self, turn: Turn) -> Brief:
        local_control = turn.memory.setdefault("control", np.zeros(len(turn.model)))
        return Brief(turn.model, correction=turn.broadcast.get("control", 0.0) - local_control)

    def end_turn(self, turn: Turn, trained: np.ndarray) -> np.ndarray:
        change = (turn.model - trained) / (turn.steps * turn.learning_rate) - turn.broadcast.get("control", 0.0)
        turn.memory["control"] += change
        return change

    def fuse(self, updates: Updates) -> np.ndarray:
        change = updates.weights @ updates.extras / updates.total_weight
        updates.broadcast["control"] = updates.broadcast.get("control", 0.0) + change
        return self.rate * updates.mean()


@dataclass(frozen=True)
class FedNova(Fusion):
    """Wang et al., 2020: the mean of the updates per step, times the mean number of steps."""

    def fuse(self, updates: Updates) -> np.ndarray:
        shares = updates.weights / updates.weights.sum()
        per_step = shares / updates.steps
        return (shares @ updates.steps) * per_step.sum() * updates.mean(per_step)


@dataclass(frozen=True)
class FairFed(Fusion):
    """Ezzeldin et al., 2023: a client's weight falls by β times how far its disparity is from the global one.

    The round's mean distance is subtracted first. The disparity is the recall of the groups with less than an even
    share of the rows, minus the others'. A client for which it is undefined is judged by its accuracy instead.
    One whose counts are lost in the noise keeps its weight.
    """

    needs_groups = True
    beta: float = 1.0

    def __post_init__(self) -> None:
        between("beta", self.beta, 0)

    def row_statistic(self, rows: Predictions) -> np.ndarray:
        """Count each row by [group, is positive, is right]."""
        counts = np.zeros((len(rows), rows.group_count, 2, 2))
        is_positive = (rows.actual == rows.positive).astype(int)
        counts[np.arange(len(rows)), rows.groups, is_positive, (rows.predicted == rows.actual).astype(int)] = 1
        return counts

    def _minority_groups(self, updates: Updates, pooled_counts: np.ndarray) -> np.ndarray:
        """Flag the groups with less than an even share of the rows seen so far, or the first if all are equal."""
        sizes = updates.memory.get("group sizes", 0) + pooled_counts.sum(axis=(1, 2))
        updates.memory["group sizes"] = sizes
        if np.ptp(sizes) == 0:
            return np.arange(len(sizes)) == 0
        return sizes < sizes.mean()

    def _excess_distances(self, updates: Updates) -> np.ndarray:
        """Return each client's distance from the global disparity, minus the mean of those distances."""
        # These arrays have a row per client, and a last row for all clients together.
        counts = np.concatenate([updates.statistics, updates.statistics.sum(axis=0, keepdims=True)])
        noise = np.append(updates.statistic_noise, np.linalg.norm(updates.statistic_noise))
        minority = self._minority_groups(updates, counts[-1])
        sides = np.array([minority, ~minority], float)
        true_positives = counts[:, :, 1, 1] @ sides.T
        positives = counts[:, :, 1].sum(axis=2) @ sides.T
        defined = (positives > 2 * np.outer(noise, np.sqrt(2 * sides.sum(axis=1)))).all(axis=1)
        disparity = (true_positives / positives.clip(min=1e-9)).clip(0, 1) @ [1, -1]
        rows = counts.sum(axis=(1, 2, 3))
        accuracy = (counts[..., 1].sum(axis=(1, 2)) / rows.clip(min=1)).clip(0, 1)

        distances = np.where(defined & defined[-1], abs(disparity - disparity[-1]), abs(accuracy - accuracy[-1]))[:-1]
        reliable = (rows > _MIN_SIGNAL_TO_NOISE * noise * np.sqrt(counts[0].size))[:-1]
        if not reliable.any():
            return 0 * distances
        return (distances - distances[reliable].mean()) * reliable

    def fuse(self, updates: Updates) -> np.ndarray:
        remembered = updates.memory.setdefault("weights", {})
        initial = updates.weights / updates.total_weight
        previous = [remembered.get(client, weight) for client, weight in zip(updates.clients, initial, strict=True)]
        weights = (np.array(previous) - self.beta * self._excess_distances(updates)).clip(min=0)
        remembered.update(zip(updates.clients, weights, strict=True))
        return updates.mean(weights if weights.any() else None)


@dataclass(frozen=True)
class RatioLoss(Fusion):
    """Wang, Xu, Wang and Zhu, 2021: FedAvg, with each class's cross-entropy weighted by α + β · ratio.

    The ratio is how far the server's rows of a class move that class's output weights, over how far those of another
    class do on average. It is high for a class that the model neglects.
    """

    needs_only_mean = True
    alpha: float = 1.0
    beta: float = 0.1

    def __post_init__(self) -> None:
        positive("alpha", self.alpha)
        between("beta", self.beta, 0)

    def start_turn(self, turn: Turn) -> Brief:
        return Brief(turn.model, class_weights=turn.broadcast.get("class weights"))

    def fuse(self, updates: Updates) -> np.ndarray:
        step = updates.mean()
        moves = np.abs(updates.server_gradients(updates.model + step)).sum(axis=2)
        by_same_class = np.diagonal(moves)
        by_other_classes = (moves.sum(axis=0) - by_same_class) / max(np.count_nonzero(by_same_class) - 1, 1)
        ratios = np.divide(by_same_class, by_other_classes, out=np.zeros(len(moves)), where=by_other_classes > 0)
        updates.broadcast["class weights"] = self.alpha + self.beta * np.nan_to_num(ratios).clip(max=_MOST_RATIO)
        return step
