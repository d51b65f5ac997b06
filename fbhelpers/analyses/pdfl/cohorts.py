"""The poster's cohorts: simulated federations, with each client's measured benefit and contribution."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fbhelpers.analyses.pdfl.clustering import nearest
from fbhelpers.analyses.pdfl.moment_measures import from_moments
from fbhelpers.data.encoding import Encoder
from fbhelpers.data.federation import TEST, TRAIN, Federation
from fbhelpers.data.scenarios import Scenario
from fbhelpers.data.table import Column, Table, with_columns
from fbhelpers.errors import InputError
from fbhelpers.metrics.confusion import count
from fbhelpers.metrics.intervals import ratio, weighted_value
from fbhelpers.streams import stream
from fbhelpers.training.recipe import Recipe, fitting_batch_size
from fbhelpers.training.simulation import Training

COHORT_VERSION = 1  # part of a stored cohort's key; raise it with any change to this file's results
SHIPPED_DATASETS = ("adult", "covtype", "diabetes", "postures", "mnist", "cifar10")
CLIENTS = (5, 20)
ROWS = (2_000, 8_000)
LABEL_ALPHA = (0.1, 10)
QUANTITY_ALPHA = (0.5, 10)
MIN_CLIENT_ROWS = 25
MIN_TABLE_ROWS = 2_500  # a fifth of the table always stays unused, for scoring
RECIPE = Recipe(rounds=50, learning_rate=0.1)
_SCORING_ROWS = 15_000
_SCORED_ROUNDS = (44, 47, 50)


@dataclass(frozen=True, eq=False)
class PosterCohort:
    """A cohort as it is drawn. `cluster` has the feature cluster of each row of the federation's table."""

    federation: Federation
    cluster: np.ndarray
    label_alpha: float
    quantity_alpha: float
    clustered: bool


@dataclass(frozen=True, eq=False)
class Cohort:
    """A measured cohort, as the store keeps it. The arrays have a row per client."""

    label_alpha: float
    quantity_alpha: float
    clustered: bool
    counts: np.ndarray
    moments: np.ndarray
    benefit: np.ndarray
    contribution: np.ndarray


def for_cohorts(table: Table) -> Table:
    """Return the table without its groups and clients, and with its images shrunk."""
    check_size(table, "cohort", ROWS[0], MIN_TABLE_ROWS)
    return shrunk(replace(table, group=(), client=None))


def check_size(table: Table, noun: str, cohort_rows: int, table_rows: int) -> None:
    if len(table) < table_rows:
        raise InputError(
            f"A {noun} has {cohort_rows:,} rows or more, so simulating them takes a table of {table_rows:,}, and "
            f"{table.name} has {len(table):,}. The shipped predictor needs none."
        )


def as_federation(table: Table, owner: np.ndarray, clients: int, seed: int) -> Federation:
    """Give the table's first rows to the clients in `owner`, and keep all the other rows for scoring."""
    owner = np.append(owner, np.full(len(table) - len(owner), -1))
    part = np.where(owner < 0, TEST, TRAIN)
    return Federation(table, Scenario("cohort", "natural", {}), seed, tuple(range(clients)), owner, part)


def shrunk(table: Table) -> Table:
    """Reduce images to about 200 inputs by averaging blocks of pixels. Other tables are returned as they are."""
    if table.image is None:
        return table
    channels, height, width = table.image
    block = 2 if channels == 1 else 4
    pixels = table.frame[[column.name for column in table.inputs]].to_numpy()
    blocks = pixels.reshape(-1, channels, height // block, block, width // block, block)
    means = blocks.mean(axis=(3, 5), dtype=np.float32)
    frame = pd.DataFrame(means.reshape(len(table), -1), table.frame.index).add_prefix("block")
    if channels == 1:  # Digits are mostly black, which is best left at 0.
        inputs = tuple(Column(name, "pixel", 1) for name in frame)
    else:  # Photographs are centred, to [−1, 1].
        inputs = tuple(Column(name, "number", 1, (0, 255)) for name in frame)
    frame = with_columns(frame, {str(table.target): table.frame[table.target]})
    return replace(table, frame=frame, inputs=inputs, image=None)


def log_uniform(rng: np.random.Generator, ends: tuple[float, float]) -> float:
    return float(np.exp(rng.uniform(*np.log(ends))))


def deal_counts(
    classes: np.ndarray, clients: int, label_alpha: float, quantity_alpha: float, rng: np.random.Generator
) -> np.ndarray:
    """Draw the number of rows for each client and class, with Dirichlet skew in both labels and quantity.

    A client that falls short of `MIN_CLIENT_ROWS` takes rows, in its own mix, from the clients that have most to spare.
    """
    label_shares = rng.dirichlet(np.full(clients, label_alpha), len(classes))
    quantity_shares = rng.dirichlet(np.full(clients, quantity_alpha))
    weights = label_shares * quantity_shares + 1e-300
    weights /= weights.sum(axis=1, keepdims=True)
    counts = rng.multinomial(classes, weights).T
    while counts.sum(axis=1).min() < MIN_CLIENT_ROWS:
        sizes = counts.sum(axis=1)
        poorest = sizes.argmin()
        spare = counts * (sizes > MIN_CLIENT_ROWS)[:, None]
        wanted = weights[:, poorest] * classes * spare.any(axis=0)
        label = rng.choice(len(classes), p=wanted / wanted.sum())
        counts[spare[:, label].argmax(), label] -= 1
        counts[poorest, label] += 1
    return counts


def _deal_rows(counts: np.ndarray, classes: np.ndarray, distance: np.ndarray) -> np.ndarray:
    """Each client, the smallest first, takes its count of each class from the free rows that are nearest to it."""
    owner = np.full(len(classes), -1)
    for client in np.argsort(counts.sum(axis=1), kind="stable"):
        for label in np.flatnonzero(counts[client]):
            free = np.flatnonzero((owner < 0) & (classes == label))
            nearest_first = free[np.argsort(distance[free, client], kind="stable")]
            owner[nearest_first[: counts[client, label]]] = client
    return owner


def draw(table: Table, seed: int, number: int) -> PosterCohort:
    """Draw one cohort from a table that `for_cohorts` prepared. Every second cohort is clustered by its features."""
    from sklearn.cluster import KMeans

    rng = stream(seed, "cohort", table.name, number)
    clients = int(rng.integers(CLIENTS[0], CLIENTS[1] + 1))
    rows = int(rng.integers(ROWS[0], min(ROWS[1], len(table) * 4 // 5) + 1))
    label_alpha = log_uniform(rng, LABEL_ALPHA)
    quantity_alpha = log_uniform(rng, QUANTITY_ALPHA)
    clustered = number % 2 == 1
    sample = rng.choice(len(table), min(len(table), rows + _SCORING_ROWS), replace=False)
    part = replace(table, frame=table.frame.iloc[sample])
    classes = part.classes.codes[:rows]
    class_sizes = np.bincount(classes, minlength=len(part.classes.names))
    counts = deal_counts(class_sizes, clients, label_alpha, quantity_alpha, rng)
    cluster = np.zeros(len(part), np.int64)
    distance = rng.random((rows, clients))
    if clustered:
        features = Encoder.fit(part.inputs, part.frame, np.arange(rows)).transform(part.frame)
        centres = KMeans(clients, n_init=1, random_state=int(rng.integers(2**31))).fit(features[:rows]).cluster_centers_
        cluster = nearest(features, centres)
        # A row is as near to a client as its cluster is to the client's own; chance decides within a cluster.
        between_centres = np.linalg.norm(centres[:, None] - centres, axis=2)
        ranks = between_centres.argsort(axis=0).argsort(axis=0)
        distance += ranks[cluster[:rows]]
    federation = as_federation(part, _deal_rows(counts, classes, distance), clients, seed)
    return PosterCohort(federation, cluster, label_alpha, quantity_alpha, clustered)


def _measure_once(federation: Federation, cluster: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Measure each client's benefit and contribution in weighted F1, with less noise than a real federation allows.

    Counts are pooled over several late rounds. And in place of a client's few validation rows, all the unused rows
    are weighted to its own mix of classes and feature clusters.
    """
    clients = len(federation.clients)
    shape = (int(cluster.max()) + 1, len(federation.table.classes.names))
    recipe = replace(RECIPE, batch_size=fitting_batch_size(RECIPE, (federation.part == TRAIN).sum() / clients))
    training = Training(federation, recipe, None, 0.0, seed)
    test = federation.rows(TEST)
    test_cluster = cluster[federation.part == TEST]
    held = training.engine.hold(test)

    def confusion(members: set[int]) -> np.ndarray:
        total = np.zeros((*shape, shape[1]))
        for state in training.rounds(members):
            if state.number in _SCORED_ROUNDS:
                predicted = training.engine.predict(state.weights, held)[0]
                total += count(test_cluster, test.targets, predicted, *shape)
        return total

    everyone = set(range(clients))
    together = confusion(everyone)
    benefit = np.empty(clients)
    contribution = np.empty(clients)
    for client in everyone:
        rows = federation.owner == client
        classes = federation.table.classes.codes
        mix = count(cluster[rows], classes[rows], classes[rows], *shape).sum(axis=-1)
        weights = ratio(mix, together.sum(axis=-1), 0.0)[..., None]
        scored = [together * weights, confusion({client}) * weights, together, confusion(everyone - {client})]
        scores = weighted_value(np.stack(scored).sum(axis=1), "f1")
        benefit[client] = scores[0] - scores[1]
        contribution[client] = scores[2] - scores[3]
    return benefit, contribution


def measure(cohort: PosterCohort, seeds: list[int]) -> Cohort:
    """Measure each client's features, and its benefit and contribution as the mean over the seeds."""
    federation = cohort.federation
    shards = [federation.rows(TRAIN, client) for client in range(len(federation.clients))]
    moments = from_moments(shards, len(federation.table.classes.names)).to_numpy()
    benefit, contribution = np.mean([_measure_once(federation, cohort.cluster, seed) for seed in seeds], axis=0)
    counts = federation.counts().to_numpy()
    return Cohort(cohort.label_alpha, cohort.quantity_alpha, cohort.clustered, counts, moments, benefit, contribution)
