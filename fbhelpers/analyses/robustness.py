"""For comparing fusion rules: which of them suit a federation, and how much weight each gives to its minorities."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from fbhelpers.data.federation import Federation
from fbhelpers.errors import InputError, whole
from fbhelpers.experiments.grid import FederationCache
from fbhelpers.experiments.runs import Runs
from fbhelpers.metrics.intervals import ratio
from fbhelpers.metrics.scores import per_run
from fbhelpers.training.fusion.catalogue import Rule, check_rule, is_built_in, resolve_fusion
from fbhelpers.training.fusion.robust import ByzantineTolerant
from fbhelpers.usercode.hashing import CodeHash
from fbhelpers.usercode.naming import label


def _each_once(rules: Iterable[Rule]) -> list[Rule]:
    """Drop repeated rules. Two of the user's own can share a name and still differ."""
    return list({(label(rule), CodeHash(rule).digest): rule for rule in rules}.values())


def usable_rules(rules: Iterable[Rule | None], clients: int, faulty: int) -> tuple[list[Rule], list[str]]:
    """Return the fusion rules that can serve so many clients, each once, and a sentence on each that cannot.

    A built-in robust rule whose default `f` is below the number of `faulty` clients is given that number, or the most
    that the clients allow. A name that has options stays as it is, and None is passed over.

    >>> fb.usable_rules(["median", "zeno"], clients=4, faulty=1)
    (['median', 'zeno(f=1)'], [])

    Args:
        clients: The number of clients that have training rows.
    """
    clients = whole("clients", clients, 1)
    faulty = whole("faulty", faulty, 0)
    usable = []
    left_out = []
    for rule in _each_once(filter(None, rules)):
        fusion = resolve_fusion(rule)
        try:
            check_rule(rule, clients)
        except InputError as error:
            left_out.append(f"{label(rule)} is left out. {error}")
            continue
        if isinstance(fusion, ByzantineTolerant) and is_built_in(rule) and "(" not in label(rule):
            f = fusion.for_faults(faulty, clients)
            usable.append(f"{rule}(f={f})" if f else rule)
        else:
            usable.append(rule)
    return _each_once(usable), left_out


def _minority_shares(federation: Federation) -> np.ndarray:
    """Compute the share of each client's training rows that is in the minority."""
    table = federation.table
    counts = (federation.pooled_counts() if table.reports_groups else federation.counts()).to_numpy()
    return ratio(counts[:, table.groups_or_classes.small].sum(axis=1), counts.sum(axis=1), 0.0)


def minority_voice(runs: Runs) -> pd.DataFrame:
    """Measure in each run how much the minority counts in the fused updates, relative to its share of the rows.

    The minority is the groups with less than an even share of the rows, or without groups the rare classes. A client's
    `influence` is split evenly among its rows, and the voice is the minority's part of all influence, over its part of
    all rows. It is 1 under FedAvg, 0 if the clients that hold the minority are always set aside, and NaN if there is
    no minority.

    The result is like that of `fb.per_run`, with the measure "voice" and the run's test rows as `n`.

    Args:
        runs: The result of `fb.sweep` with `details=True`.
    """
    if not isinstance(runs, Runs):
        raise InputError("Expected the result of fb.sweep with details=True.")
    federate = FederationCache(runs.table)
    voices = np.empty(len(runs))
    for run in runs.keys.sort_values(["scenario", "seed"]).index:  # so that each partition is made once
        shares = _minority_shares(federate(runs.specs[run]))
        clients = runs.outcomes[run].client_roles()
        voices[run] = ratio(clients["influence"].to_numpy() @ shares, np.average(shares, weights=clients["rows"]))
    return per_run(runs.metrics, "accuracy").assign(measure="voice", value=voices)
