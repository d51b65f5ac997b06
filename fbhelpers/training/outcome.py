"""`Outcome`: the result of training as plain arrays, and the tables that are computed from them."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from fbhelpers.data.federation import Client
from fbhelpers.data.table import Table
from fbhelpers.metrics import regression, scores
from fbhelpers.metrics.confusion import headline
from fbhelpers.privacy.plan import Ledger
from fbhelpers.training.sharing import against

# Part of the key of every stored result. Raise it with any change that alters the outcome for a given table, recipe
# and seed: the split, a partition, the encoding, the random streams, the calibration or the training itself.
ALGORITHM_VERSION = 2

# What is scored at each evaluation: the global model on the test rows, and then these for each client in turn.
CLIENT_VIEWS = (("local", "test"), ("local", "validation"), ("global", "validation"))
LEDGER_COLUMNS = ("epsilon", "delta", "noise_multiplier", "sample_rate", "steps", "count_noise")
ROLE_COLUMNS = {"rows": np.int64, "rounds": np.int64, "influence": np.float64, "faulty": np.bool_}
_GLOBAL_ON_VALIDATION = slice(1 + CLIENT_VIEWS.index(("global", "validation")), None, len(CLIENT_VIEWS))


def ledger_row(ledger: Ledger) -> tuple[float, ...]:
    """Return a ledger's values in the order of `LEDGER_COLUMNS`."""
    plan = ledger.plan
    return ledger.epsilon, plan.delta, plan.noise_multiplier, plan.sample_rate, ledger.steps, plan.count_noise


@dataclass(frozen=True, eq=False)
class Outcome:
    """The result of a run. It holds counts and weights, and no row of the data.

    Attributes:
        clients: The clients' names.
        weights: The final global model.
        offsets: What each group adds to its logit for the positive class; empty without `thresholds`. With a second
            axis, each row draws one of its group's offsets at random.
        rounds: The rounds after which the models were scored.
        confusion: Counts, indexed [evaluation, view, group, true class, predicted class]. For a continuous target, the
            last two axes hold its `regression.sums`.
        loss: The mean loss, indexed [evaluation, view].
        ledgers: `LEDGER_COLUMNS` for each client.
        roles: `ROLE_COLUMNS` for each client.
        guarantee: The unit that ε protects, "record", "person" or "client"; or "void"; or "none" without DP.
        diverged: The round in which the weights stopped being finite, or 0.
        noise: Who added the noise: "local", "shared", "server" or "none". A stored entry may have it empty.
        honest: How many clients' noise is needed for ε to hold.
        estimated: The final model's `probability_estimates`, on the test rows and on all validation rows.
        bands: Its `probabilities.bands` on the test rows.
        tenths: Its counts `by_tenth`, on the test rows and on all validation rows. They pair two runs on the same rows.
        further: How many numbers each client sent beside its updates. A stored entry may have it empty.
        no_effect: Whether a fusion rule other than FedAvg took FedAvg's step in every round.
    """

    clients: tuple[Client, ...]
    weights: np.ndarray
    offsets: np.ndarray
    rounds: np.ndarray
    confusion: np.ndarray
    loss: np.ndarray
    ledgers: np.ndarray
    roles: np.ndarray
    guarantee: str
    diverged: int
    noise: str = ""
    honest: int = 1
    estimated: np.ndarray = field(default_factory=lambda: np.empty(0))
    bands: np.ndarray = field(default_factory=lambda: np.empty(0))
    tenths: np.ndarray = field(default_factory=lambda: np.empty(0))
    further: np.ndarray = field(default_factory=lambda: np.empty(0))
    no_effect: bool = False

    def _views(self) -> pd.DataFrame:
        """Return the round, model, client and part of each pair of evaluation and view."""
        models, parts = np.array([("global", "test"), *CLIENT_VIEWS * len(self.clients)], object).T
        owners = np.append(-1, np.repeat(np.arange(len(self.clients)), len(CLIENT_VIEWS)))  # the first view has none
        evaluation, view = np.divmod(np.arange(self.loss.size), len(owners))
        clients = pd.array(list(self.clients)).take(owners[view], allow_fill=True)
        return pd.DataFrame(
            {"round": self.rounds[evaluation], "model": models[view], "client": clients, "part": parts[view]}
        )

    def history(self) -> pd.DataFrame:
        columns = {"loss": self.loss, **headline(self.confusion)}
        frame = self._views().assign(**{name: values.ravel() for name, values in columns.items()})
        return frame[frame["n"] > 0].reset_index(drop=True)

    def metrics_by_round(self, table: Table) -> pd.DataFrame:
        confusion = self.confusion.reshape(-1, *self.confusion.shape[2:])
        scored = abs(confusion).sum(axis=(1, 2, 3)) > 0
        scored[0] = True  # keeps the columns of a run that diverged before its first evaluation
        estimated = np.full((len(confusion), *self.estimated.shape[1:]), -1.0)
        if table.continuous:
            subsets = np.concatenate([confusion.sum(axis=1, keepdims=True), confusion], axis=1)
            estimated[:, : subsets.shape[1]] = regression.without_intervals(subsets)
        estimated[-self.confusion.shape[1]] = self.estimated[0]  # only the final model's probabilities are scored
        frame = scores.score_many(confusion[scored], table, self._views()[scored], estimated=estimated[scored])
        return frame[frame["n"] >= 0].reset_index(drop=True)

    @property
    def final_counts(self) -> np.ndarray:
        """The global model's counts on the test rows after the last round; all zero if the run diverged."""
        return self.confusion[-1, 0]

    @property
    def validation_counts(self) -> np.ndarray:
        """The global model's counts on all clients' validation rows, at each evaluation."""
        return self.confusion[:, _GLOBAL_ON_VALIDATION].sum(axis=1)

    @property
    def client_counts(self) -> np.ndarray:
        """The global model's counts on each client's validation rows, after the last round."""
        return self.confusion[-1, _GLOBAL_ON_VALIDATION]

    def client_roles(self) -> pd.DataFrame:
        """Return the table `run.clients`.

        A number takes 4 bytes. Under shared noise every step sends a masked update, at 8 bytes a number.
        """
        columns = zip(ROLE_COLUMNS.items(), self.roles.T, strict=True)
        roles = {name: values.astype(dtype) for (name, dtype), values in columns}
        if self.noise == "shared":
            sent = 8 * len(self.weights) * self.ledgers[:, LEDGER_COLUMNS.index("steps")]
        else:
            extra_numbers = self.further if len(self.further) else 0
            sent = 4 * (len(self.weights) * roles["rounds"] + extra_numbers)
        return pd.DataFrame(roles | {"bytes_sent": sent.astype(np.int64)}, pd.Index(self.clients, name="client"))

    @property
    def against(self) -> str:
        """Whom ε holds against."""
        if self.guarantee in ("none", "void"):
            return "nobody"
        return against(self.noise, self.honest, int(np.count_nonzero(self.roles[:, 0])))

    def privacy(self) -> pd.DataFrame:
        frame = pd.DataFrame(self.ledgers, pd.Index(self.clients, name="client"), list(LEDGER_COLUMNS))
        trust = {"noise": self.noise, "honest": self.honest, "against": self.against}
        return frame.astype({"steps": np.int64}).assign(guarantee=self.guarantee, **trust)
