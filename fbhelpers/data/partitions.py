"""Ways to partition rows among clients. Each returns, for every row, the number of the client that gets it."""

from collections.abc import Mapping, Sequence

import numpy as np

from fbhelpers.data.splitting import each_label, shuffled_by_label
from fbhelpers.data.table import RowLabels
from fbhelpers.errors import InputError, unknown

MAX_DRAWS = 2_000
# Wang 2021, Table 4.2: every group has μ = 0; these four have σ = 0.5 and the others σ = 1.
_NARROW_IN_THESIS = ("Female_Asian-Pac-Islander", "Female_Black", "Female_Other", "Female_White")


def evenly(labels: np.ndarray, clients: int, rng: np.random.Generator) -> np.ndarray:
    """Assign rows in turn, so that clients differ by at most one row, in total and in each label."""
    owner = np.empty(len(labels), np.int64)
    owner[shuffled_by_label(labels, rng)] = rng.permutation(clients)[np.arange(len(labels)) % clients]
    return owner


def client_multiple(n: int, labels: int) -> int:
    """Return what the number of clients must be a multiple of, if each takes n labels and the labels split evenly."""
    return labels // int(np.gcd(n, labels))


def _multiples_around(step: int, near: int) -> list[int]:
    below = near // step * step
    above = below if below == near else below + step
    return sorted(count for count in {below, above} if count > 0)


def nearest_client_count(multiple: int, clients: int) -> int:
    """Return the nearest number of clients that is a multiple of `multiple`, preferring any to a single client."""
    return min(_multiples_around(multiple, clients), key=lambda count: (count < 2, abs(count - clients)))


def usual_n(labels: int) -> int:
    """Return the default number of labels per client: the thesis's two, or one if two would be all of them."""
    return 2 if labels > 2 else 1


def check_n_class(n: int, labels: int, clients: int, noun: str) -> None:
    """Apply the thesis's validity check, that clients × n / labels is a whole number."""
    if n > labels:
        raise InputError(f"n={n} asks for {n} {noun} per client, but the data has {labels}. Use n={labels} or less.")
    if clients * n % labels == 0:
        return
    counts = " or ".join(f"clients={count}" for count in _multiples_around(client_multiple(n, labels), clients))
    nearest_n = min((k for k in range(1, labels + 1) if clients * k % labels == 0), key=lambda k: abs(k - n))
    raise InputError(
        f"{clients} clients with n={n} {noun} each cannot share {labels} {noun} equally: {clients} × {n} / {labels} "
        f"leaves a remainder. The nearest valid settings are {counts} with n={n}, or n={nearest_n} with "
        f"clients={clients}."
    )


def partly_n_class(labels: RowLabels, clients: int, rng: np.random.Generator, percent: float, n: int) -> np.ndarray:
    """Give `percent` of every label to clients that take `n` labels each, and spread the rest evenly."""
    count = len(labels.names)
    # Any n consecutive entries of a repeated permutation differ, so each client gets n different labels.
    slots = np.resize(rng.permutation(count), clients * n)
    owner = np.full(len(labels.codes), -1)
    for label, rows in each_label(labels.codes, rng):
        skewed = rows[: round(len(rows) * percent / 100)]
        owner[skewed] = np.resize(np.flatnonzero(slots == label) // n, len(skewed))
    rest = owner < 0
    owner[rest] = evenly(labels.codes[rest], clients, rng)
    return owner


def _per_label(given: float | Mapping[str, float] | None, defaults: Sequence[float], labels: RowLabels) -> np.ndarray:
    """Return an option's value for each label, given one value for all or a mapping for some."""
    if given is None:
        return np.array(defaults)
    if not isinstance(given, Mapping):
        return np.full(len(defaults), given)
    for name in given:
        if name not in labels.names:
            raise unknown("label", name, labels.names)
    return np.array([given.get(name, default) for name, default in zip(labels.names, defaults, strict=True)])


def along_an_axis(
    labels: RowLabels,
    clients: int,
    rng: np.random.Generator,
    mu: float | Mapping[str, float] | None,
    sigma: float | Mapping[str, float] | None,
) -> np.ndarray:
    """Place each row on one axis by a draw from its label's normal; a client takes one of equal intervals."""
    names = labels.names
    narrow = _NARROW_IN_THESIS if set(_NARROW_IN_THESIS) <= set(names) else names[: len(names) // 2]
    centres = _per_label(mu, [0.0] * len(names), labels)
    spreads = _per_label(sigma, [0.5 if name in narrow else 1.0 for name in names], labels)
    positions = rng.normal(centres[labels.codes], spreads[labels.codes])
    return np.digitize(positions, np.linspace(positions.min(), positions.max(), clients + 1)[1:-1])


def by_dirichlet(labels: np.ndarray, clients: int, rng: np.random.Generator, alpha: float, min_size: int) -> np.ndarray:
    """Split each label in shares drawn from Dirichlet(α), drawing again until every client has `min_size` rows."""
    if clients * min_size > len(labels):
        raise InputError(
            f"{clients} clients with min_size={min_size} need {clients * min_size:,} rows, but {len(labels):,} are "
            f"left after the test split. Use min_size={len(labels) // clients} or less, or fewer clients."
        )
    members = [rows for _, rows in each_label(labels, rng)]
    sizes = np.array([len(rows) for rows in members])
    for _ in range(MAX_DRAWS):
        counts = rng.multinomial(sizes, rng.dirichlet(np.full(clients, alpha), len(members)))
        if counts.sum(axis=0).min() >= min_size:
            owner = np.empty(len(labels), np.int64)
            for rows, row_counts in zip(members, counts, strict=True):
                owner[rows] = np.repeat(np.arange(clients), row_counts)
            return owner
    raise InputError(
        f"None of {MAX_DRAWS:,} draws with alpha={alpha:g} gave each of {clients} clients min_size={min_size} rows. "
        "Use a larger alpha or fewer clients, or min_size=0 to allow empty clients."
    )


def by_cluster(features: np.ndarray, clients: int, rng: np.random.Generator) -> np.ndarray:
    """Give each client one k-means cluster of the inputs."""
    from sklearn.cluster import KMeans
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):  # the order of parallel sums would make the clusters depend on the core count
        return KMeans(clients, n_init=1, random_state=int(rng.integers(2**31))).fit_predict(features).astype(np.int64)
