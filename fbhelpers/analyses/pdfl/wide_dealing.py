"""Draw a wide cohort: a federation like those that users bring, with unused rows to score each client on."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from fbhelpers.analyses.pdfl.cohorts import as_federation, check_size, log_uniform, shrunk
from fbhelpers.analyses.pdfl.setting import Setting
from fbhelpers.data.encoding import Encoder
from fbhelpers.data.federation import Federation
from fbhelpers.data.table import TINY, RowLabels, Table
from fbhelpers.errors import InputError
from fbhelpers.streams import stream

CLIENTS = (2, 100)
ROWS = (300, 100_000)
EPSILONS = (0.1, 10)
MEASURED = 6  # clients of a cohort, at most: each takes trainings of its own
MIN_TABLE_ROWS = 600
_MOST_TRAINED = 0.75  # of a table, or of a site
_SCORING_ROWS = 12_000
_SCORING_ROWS_OF_A_SITE = 3_000
_FEWEST_SCORING_ROWS = 20
_MOST_WORK = 2e7  # rows × inputs × classes, beyond which a cohort gets fewer columns
_LABEL_ALPHA = (0.1, 100)
_TRIES = 200


@dataclass(frozen=True, eq=False)
class WideCohort:
    """A cohort as it is drawn. The federation's test rows are rows that no client trains on.

    `likeness`, indexed [test row, client], weights the test rows to each client's distribution. `kind` is "real" for
    a table's own sites, "column" for sites defined by a categorical column, and otherwise "tilted".
    """

    federation: Federation
    likeness: np.ndarray
    measured: list[int]
    setting: Setting
    kind: str


def for_wide_cohorts(table: Table) -> Table:
    """Return the table with one row per person, without its groups, and with its images shrunk."""
    table = replace(table, frame=table.frame.iloc[table.first_rows], group=(), person=None, split=None)
    check_size(table, "wide cohort", ROWS[0], MIN_TABLE_ROWS)
    return shrunk(table)


def _size(rng: np.random.Generator, least: int, most: float) -> int:
    """Draw a size on a log scale. Small sizes are commoner, since they cost less, and both ends can come up."""
    return round(least * (most / least) ** np.clip(rng.triangular(-0.1, 0.3, 1.15), 0, 1))


def _setting(rng: np.random.Generator) -> Setting:
    recipe = "tuned" if rng.random() < 0.6 else "thesis"
    if rng.random() < 0.35:
        return Setting(recipe)
    epsilon = np.clip(log_uniform(rng, (0.8 * EPSILONS[0], EPSILONS[1])), *EPSILONS)
    return Setting(recipe, float(f"{epsilon:.1g}"), "local" if rng.random() < 0.5 else "shared")


def _variant(table: Table, rng: np.random.Generator) -> Table:
    """Vary the task: half the time drop some classes, and half the time change the classes' shares."""
    count = len(table.classes.names)
    kept = np.ones(count) if rng.random() < 0.5 else np.exp(rng.normal(0, 1, count))
    if count > 2 and rng.random() < 0.5:
        kept[rng.permutation(count)[rng.integers(2, count) :]] = 0
    chances = (kept / kept.max())[table.classes.codes]
    return replace(table, frame=table.frame[rng.random(len(table)) < chances])


def _fewer_columns(table: Table, rows: int, rng: np.random.Generator) -> Table:
    share = 1.0 if rng.random() < 0.5 else log_uniform(rng, (0.1, 1))
    share = min(share, _MOST_WORK / (rows * table.n_features * len(table.classes.names)))
    chosen = rng.permutation(len(table.inputs))[: max(round(share * len(table.inputs)), 3)]
    return replace(table, inputs=tuple(table.inputs[position] for position in np.sort(chosen)))


def _by_sites(sites: RowLabels, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sample some sites and some of their rows. Return the rows, the training rows' owners, and `likeness`."""
    chosen = rng.permutation(len(sites.names))[: _size(rng, CLIENTS[0], min(CLIENTS[1], 2 * len(sites.names)))]
    available = sites.counts[chosen]
    wanted = _size(rng, ROWS[0], np.clip(_MOST_TRAINED * available.sum(), *ROWS))
    shares = available * np.exp(rng.normal(0, rng.random(), len(chosen)))
    sizes = np.ceil(np.minimum(wanted * shares / shares.sum(), _MOST_TRAINED * available)).astype(int)
    trained = []
    spare = []
    for site, size in zip(chosen, sizes, strict=True):
        members = rng.permutation(np.flatnonzero(sites.codes == site))
        trained.append(members[:size])
        spare.append(members[size : size + _SCORING_ROWS_OF_A_SITE])
    unused = np.concatenate(spare)
    owner = np.repeat(np.arange(len(chosen)), sizes)
    return np.concatenate([*trained, unused]), owner, (sites.codes[unused, None] == chosen).astype(float)


def _by_tilts(table: Table, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Partition rows among simulated clients at random, and return what `_by_sites` returns.

    A row's odds for each client depend on its class, on its inputs, and on both together. The last makes the clients
    differ in P(y|x) without changing any label.
    """
    clients = _size(rng, *CLIENTS)
    trained = _size(rng, ROWS[0], np.clip(_MOST_TRAINED * len(table), *ROWS))
    rows = rng.permutation(len(table))[: trained + _SCORING_ROWS]
    classes = table.classes.codes[rows]
    features = Encoder.fit(table.inputs, table.frame, rows).transform(table.frame.iloc[rows])

    def tilts(part: np.ndarray) -> np.ndarray:
        along = part @ rng.standard_normal((part.shape[1], clients), np.float32)
        return ((along - along.mean(axis=0)) / (along.std(axis=0) + 1e-9)).clip(-3, 3)

    mixes = rng.dirichlet(np.full(len(table.classes.names), log_uniform(rng, _LABEL_ALPHA)), clients)
    odds = rng.normal(0, rng.uniform(0, 2), clients) + np.log(mixes.T + 1e-30)[classes]
    if rng.random() < 0.5:
        odds += rng.uniform(0, 3) * tilts(features)
    if rng.random() < 0.4:
        strength = rng.uniform(0, 2)
        for label in np.unique(classes):
            odds[classes == label] += strength * tilts(features[classes == label])
    owner = (odds[:trained] + rng.gumbel(size=odds[:trained].shape)).argmax(axis=1)
    holders, owner = np.unique(owner, return_inverse=True)
    return rows, owner, softmax(odds[trained:], axis=1)[:, holders]


def _attempt(table: Table, seed: int, rng: np.random.Generator) -> WideCohort | None:
    kind = "real" if table.client else "tilted"
    sites = table.owners
    if not table.client:
        table = _variant(table, rng)
        if len(table) < MIN_TABLE_ROWS:
            return None
        categories = [column for column in table.inputs if column.kind == "category"]
        if categories and len(table.inputs) > 1 and rng.random() < 0.25:
            kind = "column"
            column = categories[rng.integers(len(categories))]
            sites = RowLabels.of(table.frame[[column.name]])
            table = replace(table, inputs=tuple(other for other in table.inputs if other != column))
    rows, owner, likeness = _by_tilts(table, rng) if kind == "tilted" else _by_sites(sites, rng)
    sizes = np.bincount(owner)
    effective = likeness.sum(axis=0) ** 2 / ((likeness**2).sum(axis=0) + 1e-300)
    eligible = np.flatnonzero((sizes >= TINY) & (effective >= _FEWEST_SCORING_ROWS))
    has_two_classes = len(np.unique(table.classes.codes[rows[: len(owner)]])) > 1
    if len(sizes) < 2 or len(owner) < ROWS[0] or not len(eligible) or not has_two_classes:
        return None
    part = _fewer_columns(replace(table, frame=table.frame.iloc[rows], client=None), len(owner), rng)
    federation = as_federation(part, owner, len(sizes), seed)
    measured = sorted(rng.permutation(eligible)[:MEASURED].tolist())
    return WideCohort(federation, likeness, measured, _setting(rng), kind)


def draw(table: Table, seed: int, number: int) -> WideCohort:
    """Draw one cohort from a table that `for_wide_cohorts` prepared."""
    rng = stream(seed, "wide cohort", table.name, number)
    for _ in range(_TRIES):
        cohort = _attempt(table, seed, rng)
        if cohort:
            return cohort
    raise InputError(
        f"The clients of {table.name} are too few or too small for wide cohorts: those take two, with {ROWS[0]} "
        f"training rows between them and {_FEWEST_SCORING_ROWS} to spare in one. Load it without client to simulate "
        "them."
    )
