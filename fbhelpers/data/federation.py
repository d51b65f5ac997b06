"""`Federation`: a table's rows divided into a test set and the clients' training and validation rows."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, product
from typing import Any, Literal

import numpy as np
import pandas as pd

from fbhelpers.cards import card
from fbhelpers.data import thinning
from fbhelpers.data.encoding import Encoder
from fbhelpers.data.limits import LIMITS
from fbhelpers.data.nearest import nearest_alike
from fbhelpers.data.people import People
from fbhelpers.data.rows import Rows
from fbhelpers.data.scenarios import DEFAULT_CLIENTS, Scenario, usual_clients
from fbhelpers.data.splitting import (
    FIFTH,
    PARTS,
    TEST,
    TRAIN,
    UNUSED,
    VALIDATION,
    deal_folds,
    hold_out_test,
    with_validation,
)
from fbhelpers.data.suppression import is_tiny, withheld_clients
from fbhelpers.data.table import Table
from fbhelpers.errors import InputError, between, brief, listing, whole
from fbhelpers.streams import resolve_seed, stream

Client = int | str


@dataclass(frozen=True, eq=False)
class Resampling:
    """What `fb.resample` did. `record` has a row per client; the rest is as it was before."""

    method: str
    record: pd.DataFrame
    encoder: Encoder
    withheld: tuple[Client, ...]
    group_hosts: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Federation:
    """Who holds which row. `fb.federate` makes one.

    For row `i` of the table, `owner[i]` is a position in `clients` (−1 for a test row) and `part[i]` one in `PARTS`.
    Both are −1 for a row that the scenario leaves unused.
    """

    table: Table
    scenario: Scenario
    seed: int
    clients: tuple[Client, ...]
    owner: np.ndarray
    part: np.ndarray
    resampling: Resampling | None = None

    def __repr__(self) -> str:
        train, validation, test = np.bincount(self.part[self.part != UNUSED], minlength=3)
        return (
            f"<Federation {self.table.name}, {self.scenario.label}: {len(self.clients)} clients, "
            f"{train:,} training, {validation:,} validation and {test:,} test rows>"
        )

    def _repr_html_(self) -> str:
        title, sizes = repr(self).strip("<>").rsplit(": ", 1)
        tables = {"Training rows by class": self.counts()}
        if self.table.group:
            tables["Training rows by group"] = self.counts("group")
        resampled = [f"Resampled by {self.resampling.method}, which makes ε void."] if self.resampling else []
        return card(title, [f"{sizes}.", *resampled], tables)

    @cached_property
    def assignment(self) -> pd.DataFrame:
        """Indexed like `table.frame`: client (missing for test rows), part, target and group."""
        table = self.table
        columns = {
            "client": pd.array(list(self.clients)).take(self.owner, allow_fill=True),
            "part": np.array([*PARTS, "unused"], object)[self.part],
            "target": table.target_values(table.targets),
            "group": table.groups.named(table.groups.codes),
        }
        if self.resampling is not None:
            columns["synthetic"] = np.arange(len(table)) >= len(table) - self.resampling.record["added"].sum()
        return pd.DataFrame(columns, index=table.frame.index)

    @cached_property
    def sizes(self) -> np.ndarray:
        """Each client's training rows."""
        return np.bincount(self.owner[self.part == TRAIN], minlength=len(self.clients))

    def counts(self, by: Literal["target", "group"] = "target") -> pd.DataFrame:
        """Training rows per client and class, or per client and group."""
        labels = self.table.classes if by == "target" else self.table.groups
        training = self.part == TRAIN
        width = len(labels.names)
        counts = np.bincount(self.owner[training] * width + labels.codes[training], minlength=len(self.clients) * width)
        return pd.DataFrame(
            counts.reshape(-1, width), pd.Index(self.clients, name="client"), pd.Index(labels.names, name=by)
        )

    def split_counts(self) -> pd.DataFrame:
        """Count the training, validation and test rows, and the positive test rows: in all, by class and by group.

        The index is scope and name. Tiny groups are pooled, and the largest group comes first.
        """
        table = self.table
        is_in_part = pd.DataFrame({part: self.part == code for code, part in enumerate(PARTS)})
        is_in_part["test positives"] = (self.part == TEST) & (table.classes.codes == table.positive_code)
        if table.continuous:
            del is_in_part["test positives"]
        counts = {
            "overall": is_in_part.sum().to_frame("all").T,
            "class": is_in_part.groupby(table.classes.codes).sum().set_axis(table.classes.names),
        }
        if table.reports_groups:
            groups = table.groups.pooled
            by_group = is_in_part.groupby(groups.codes).sum().set_axis(groups.names)
            counts["group"] = by_group.iloc[np.argsort(-groups.counts, kind="stable")]
        return pd.concat(counts, names=["scope", "name"])

    def pooled_counts(self) -> pd.DataFrame:
        """Training rows per client and group, with the tiny groups pooled."""
        counts = self.counts("group")
        groups = self.table.groups
        return pd.DataFrame(groups.pool(counts.to_numpy()), counts.index, pd.Index(groups.pooled.names, name="group"))

    @property
    def group_hosts(self) -> np.ndarray:
        """The group that each is reported with. Resampling does not change who is tiny."""
        return self.table.groups.hosts if self.resampling is None else self.resampling.group_hosts

    def _named(self, flags: np.ndarray) -> list[Client]:
        return list(compress(self.clients, flags))

    @property
    def tiny(self) -> list[Client]:
        """The clients with one to four training rows. A report gives no result of theirs."""
        return self._named(is_tiny(self.sizes))

    @property
    def withheld(self) -> list[Client]:
        """The clients whose mix of classes a report withholds: the tiny ones, and enough others to hide them among."""
        if self.resampling is not None:
            return list(self.resampling.withheld)
        return self._named(withheld_clients(self.pooled_counts().to_numpy()))

    def reported_counts(self, by: Literal["target", "group"] = "target") -> pd.DataFrame:
        """`counts` that are fit to share: tiny groups are pooled, and the `withheld` clients' rows are missing."""
        counts = self.pooled_counts() if by == "group" else self.counts(by)
        return counts.drop(self.withheld).reindex(counts.index)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the data and of who holds it."""
        noise = self.scenario.settings(self.table).get("noise")
        digest = hashlib.sha256(repr((self.table.fingerprint, self.clients, noise and (noise, self.seed))).encode())
        digest.update(np.stack([self.owner, self.part]).astype(np.int64).tobytes())
        digest.update(repr(self.resampling and self.resampling.encoder).encode())
        return digest.hexdigest()

    @cached_property
    def encoder(self) -> Encoder:
        if self.resampling is not None:
            return self.resampling.encoder
        return Encoder.fit(self.table.inputs, self.table.frame, np.flatnonzero(self.part == TRAIN))

    @cached_property
    def _encoded(self) -> tuple[Rows, np.ndarray]:
        """All rows, sorted by client and part so that every shard is a slice, and the sorted keys."""
        keys = self.owner * len(PARTS) + self.part
        order = np.argsort(keys, kind="stable")
        keys = keys[order]
        table = self.table
        features = self.encoder.transform(table.frame.iloc[order])
        noise = self.scenario.settings(table).get("noise")
        if noise:
            for (position, client), part in product(enumerate(self.clients), (TRAIN, VALIDATION, TEST)):
                key = position * len(PARTS) + part
                block = features[slice(*np.searchsorted(keys, [key, key + 1]))]
                draws = stream(self.seed, "feature noise", client, part).standard_normal(block.shape, np.float32)
                block += noise * (position + 1) / len(self.clients) * draws
        return Rows(features, table.targets[order], table.groups.codes[order]), keys

    @property
    def training_inputs(self) -> np.ndarray:
        """The encoded inputs of all clients' training rows."""
        rows, keys = self._encoded
        return rows.features[keys % len(PARTS) == TRAIN]

    @property
    def validation_rows(self) -> Rows:
        """Those of all clients."""
        return Rows.concatenate(self.rows(VALIDATION, at) for at in range(len(self.clients)))

    @cached_property
    def test_clients(self) -> np.ndarray:
        """For each test row, the position of the client that it is a test row of. No client trains on it.

        Under `natural` that is its own. A simulated client gets the test rows that are most like its own: a person goes
        to the holder of the nearest validation row of the same class and group.
        """
        table = self.table
        tested = np.flatnonzero(self.part == TEST)
        if self.scenario.kind == "natural":
            return table.owners.codes[tested]
        known = np.flatnonzero(self.part == VALIDATION)
        known = stream(self.seed, "test clients").permutation(
            known if len(known) else np.flatnonzero(self.part == TRAIN)
        )
        _, firsts, people = np.unique(table.people[tested], return_index=True, return_inverse=True)
        return self.owner[known[nearest_alike(table, self.encoder, tested[firsts], known)]][people]

    def people(self, position: int) -> People:
        """Whose the training rows of the client at this position are."""
        return People.of(self.table.people[(self.owner == position) & (self.part == TRAIN)])

    def rows(self, part: int, position: int = -1) -> Rows:
        """The rows of one part of the client at this position, in table order. Test rows have no client."""
        rows, keys = self._encoded
        key = position * len(PARTS) + part
        start, stop = np.searchsorted(keys, [key, key + 1])
        return rows.take(slice(start, stop))


def _client_names(table: Table, scenario: Scenario, clients: int | None, rows: int) -> tuple[Client, ...]:
    if scenario.kind != "natural":
        count = whole("clients", DEFAULT_CLIENTS if clients is None else clients, 1, LIMITS["clients"])
        if count > rows:
            shared = "people" if table.person else "rows"
            raise InputError(f"{count:,} clients cannot share {rows:,} {shared}. Use clients={rows} or fewer.")
        return tuple(range(count))
    if table.client is None:
        raise InputError(
            "The natural scenario needs a client column. Name one with client=, give one file per client, or use a "
            "simulated scenario such as 'iid'."
        )
    if clients not in (None, len(table.owners.names)):
        raise InputError(
            f"clients={clients} does not fit the natural scenario: column {table.client!r} names "
            f"{len(table.owners.names)} clients. Leave clients out."
        )
    return table.owners.names


def check_has_target(table: object) -> None:
    if not isinstance(table, Table):
        raise InputError(f"Expected a Table, but got {type(table).__name__}. Make one with fb.load(...).")
    if table.target is None:
        raise InputError(f"Name the column to predict with target. The columns are {listing(table.frame, 40)}.")


def check_table(table: Table) -> None:
    """Refuse what cannot be trained on."""
    check_has_target(table)
    if (
        table.declared
        and not table.continuous
        and (len(table.classes.names) < 2 or table.positive not in table.classes.names)
    ):
        raise InputError(
            f"The rows of {table.name} have only {listing(table.classes.names)} as {table.target!r}. Training needs "
            f"two classes, among them the positive one, {table.positive!r}."
        )


def check_federation(federation: object) -> None:
    if not isinstance(federation, Federation):
        raise InputError(
            f"Expected a Federation, but got {type(federation).__name__}. Make one with fb.federate(table)."
        )


def _parts(table: Table, seed: int, test_size: float | None, fold: tuple[int, int] | None) -> np.ndarray:
    """Each person's part, before the clients hold out validation rows."""
    firsts = table.first_rows
    ways = {"the table's split": table.split, "test_size": test_size, "fold": fold}
    given = [name for name, value in ways.items() if value is not None]
    if len(given) > 1:
        raise InputError(f"Both {given[0]} and {given[1]} say which rows are for testing. Keep one.")
    if table.split:
        return table.frame[table.split].cat.codes.to_numpy(np.int64)[firsts]
    if fold is None:
        share = FIFTH if test_size is None else between("test_size", test_size, 0.001, below=1)
        return np.where(hold_out_test(table.cells[firsts], stream(seed, "test split"), share), TEST, TRAIN)
    if not isinstance(fold, tuple | list) or len(fold) != 2:
        raise InputError(f"fold must be a pair such as (0, 5), the first of five, but is {brief(fold)}.")
    count = whole("The number of folds", fold[1], 2, len(firsts))
    number = whole("The fold's number", fold[0], 0, count - 1)
    folds = deal_folds(table.owners.codes[firsts], table.cells[firsts], count, stream(seed, "folds"))
    return np.where(folds == number, TEST, TRAIN)


def federate(
    table: Table,
    scenario: str | Scenario | Callable[..., Any] | None = None,
    clients: int | Literal["auto"] | None = None,
    seed: int | None = 0,
    *,
    test_size: float | None = None,
    fold: tuple[int, int] | None = None,
    **options: Any,
) -> Federation:
    """Hold out the test rows, deal the rest to clients, and let each client keep a fifth for validation.

    A table's own `split` is followed; without validation rows in it, each client keeps a fifth of its training rows.
    With `person`, whole people are held out and dealt, each by the group and class of their first row.

    Args:
        table: From `fb.load`.
        scenario: `iid`, `non-iid-P`, `normal`, `dirichlet`, `quantity`, `feature-noise`, `feature-cluster` or
            `natural`. The default is `natural` for a table with its own clients and `iid` for any other. Or your own
            function from (rows, clients, rng) to each row's client number, or an import path to one.
        clients: How many clients to simulate; 10 by default. "auto" is as many as the table has of its own, or else
            10, moved to the nearest number that the scenario can deal to.
        seed: Decides the split and the deal. The test rows depend on the seed alone, not on the scenario.
        test_size: The share of every group and class that is held out for testing; a fifth by default.
        fold: In its place, (k, K) holds out fold k of K, counted from 0. At one seed the K folds test every row once,
            and each has its share of every class at every one of the table's own clients.
        **options: `by` ("group" or "target") and the scenario's own options. With any scenario, `minority_share` leaves
            rows unused until the small groups have that share of those that are dealt; or the rare classes, with
            `minority="target"` or without groups. `dealt_rows` sets how many are dealt. The test rows stay the same.
    """
    check_table(table)
    if scenario is None:
        scenario = "natural" if table.client and clients in (None, "auto") else "iid"
    scenario = Scenario.parse(scenario).with_options(options)
    if scenario.kind in ("feature-noise", "feature-cluster"):
        table.require_no_tokens(f"The scenario {scenario.kind}", "Use another. ")
    seed = resolve_seed(seed)
    if clients == "auto":
        clients = usual_clients(table, [scenario])

    firsts = table.first_rows  # a row stands for each person
    part = _parts(table, seed, test_size, fold)
    if not (part == TEST).any() or not (part == TRAIN).any():
        cause = (
            "its split leaves no test or no training row"
            if table.split
            else "no two of its rows share a group and a class"
        )
        raise InputError(f"{table.name} is too small to split: {cause}.")
    dealt = np.flatnonzero(part != TEST)
    share, count = (scenario.options.get(name) for name in ("minority_share", "dealt_rows"))
    if share or count:
        is_minority = thinning.in_minority(table, scenario.options.get("minority"))[firsts[dealt]]
        keep = thinning.kept(is_minority, share, count, stream(seed, "thinning"))
        part = part.copy()
        part[dealt[~keep]] = UNUSED
        dealt = dealt[keep]
    names = _client_names(table, scenario, clients, len(dealt))
    owner = np.full(len(firsts), -1)
    owner[dealt] = scenario.deal(table, firsts[dealt], len(names), stream(seed, "deal"))

    if not (part == VALIDATION).any():
        part = with_validation(part, owner, table.cells[firsts], names, seed)
    part = part[table.people]
    # A person's rows may lie with several of the data's own clients, and stay there.
    owner = owner[table.people]
    owner = np.where(owner < 0, -1, table.owners.codes) if scenario.kind == "natural" else owner
    return Federation(table, scenario, seed, names, owner, part)
