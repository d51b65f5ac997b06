"""How long a chapter should take, from the size of its table and of its study."""

from typing import NamedTuple

from fbhelpers.chapters.drift.parameters import stream_count
from fbhelpers.chapters.parameters import Parameters
from fbhelpers.data.named import adult
from fbhelpers.data.scenarios import DEFAULT_CLIENTS, usual_scenarios
from fbhelpers.data.table import Table
from fbhelpers.training.named_recipes import Situation, recipe_name, tuned

# What a round costs, as parts of one on Adult: for each row, each of its inputs, and each client.
_ROW = 0.55 / 46_033
_INPUT = 0.3 / 46_033 / 38
_CLIENT = 0.15 / 10
_OPACUS = 50  # times the fused engine
_DEEP = 3  # times as long, where `tuned` takes a hidden layer


class _Seconds(NamedTuple):
    """On one slow core, with Adult and the default parameters: whatever the study, and for its training.

    `tuned` is the share of that training which uses the tuned recipe in any case.
    """

    fixed: float
    training: float
    tuned: float = 0.0


_CHAPTERS = {
    "decision": _Seconds(8, 90, tuned=1),
    "data_bias": _Seconds(8, 25),
    "dp_sweep": _Seconds(25, 350, tuned=0.25),
    "pdfl_prediction": _Seconds(20, 40),
    "sampling": _Seconds(25, 430),
    "drift": _Seconds(7, 210),
    "fusion": _Seconds(10, 215, tuned=0.25),
    "remedies": _Seconds(15, 125, tuned=1),
    "privacy_audit": _Seconds(70, 25),
}


def expected_seconds(name: str, parameters: Parameters, table: Table) -> float:
    """With an empty store. `name` is that of the chapter's folder; one of the user's own gets 0."""
    if name not in _CHAPTERS:
        return 0.0
    fixed, training, tuned_share = _CHAPTERS[name]
    if name == "drift":
        return fixed + training * stream_count(parameters, table) / 6
    clients = len(table.owners.names) if table.client else DEFAULT_CLIENTS
    clients = clients if parameters.clients == "auto" else parameters.clients
    work = len(table) * (_ROW + _INPUT * table.n_features) * (parameters.epochs or 1) + _CLIENT * clients
    work *= (parameters.rounds or 100) / 100
    if parameters.engine == "opacus" or parameters.model not in (None, "dense"):
        work *= _OPACUS
    elif tuned(Situation(table, clients, 1.0, parameters.delta), {}).hidden:
        work *= 1 + (_DEEP - 1) * (1 if recipe_name(parameters.recipe, table) == "tuned" else tuned_share)
    if name == "decision":
        has_parties = table.client or parameters.focus or table.name in adult.INPUTS
        work *= parameters.folds * parameters.repeats / 10 if has_parties else 0
    else:
        work *= len(parameters.seeds) / 5
    if name in ("decision", "dp_sweep", "remedies"):
        work *= len(parameters.epsilons) / 7
    if name in ("data_bias", "dp_sweep"):
        work *= len(parameters.scenarios or usual_scenarios(table)) / 6
    return fixed + training * work
