"""The chapter's own parameters, and the settings that follow from them."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import Field

from fbhelpers.data.federation import Federation
from fbhelpers.data.limits import LIMITS
from fbhelpers.data.scenarios import main_scenario
from fbhelpers.data.table import Table
from fbhelpers.errors import InputError
from fbhelpers.experiments.checks import check_grid
from fbhelpers.experiments.parameters import Many, RuleName, SharedParameters, Whole
from fbhelpers.training.fusion.catalogue import check_rule, is_built_in, resolve_fusion, the_rule
from fbhelpers.training.fusion.robust import Tolerant
from fbhelpers.training.named_recipes import recipe_name
from fbhelpers.training.recipe import Recipe
from fbhelpers.usercode.hashing import Walk
from fbhelpers.usercode.naming import label

BASELINE = "fedavg"
CLEAN = "no fault"
FAULTS = {"flip": "flipped labels", "reverse": "reversed updates", "scale": "scaled updates"}
_FEWEST_ROWS = 20  # of the table, for each client of a crowd
_RULES = "fedavg fedprox fedadam q-fedavg fed+ median trimmed-mean krum multi-krum zeno"


class FusionParameters(SharedParameters):
    fusions: Annotated[list[RuleName], Many] = _RULES.split()
    shorten: Annotated[Whole, Field(ge=1, le=5)] = 4
    crowds: Annotated[list[Annotated[Whole, Field(ge=2, le=LIMITS["clients"])]], Many, Field(min_length=1)] = [
        10,
        100,
        1000,
    ]


def shortened(training: Mapping[str, Any], factor: int, table: Table | None = None) -> dict[str, Any]:
    """These keywords with fewer rounds, local noise, which every rule can take, and no rule or fault.

    The thesis recipe makes up for the rounds with longer steps, and the tuned one adapts by itself.
    """
    rounds = -(-training.get("rounds", Recipe.rounds) // factor)
    kept = {
        name: value for name, value in training.items() if name not in ("fusion", "faulty", "fault", "noise", "honest")
    }
    if (training["recipe"] if table is None else recipe_name(training["recipe"], table)) == "thesis":
        kept.setdefault("learning_rate", round(Recipe.learning_rate * factor, 6))
    return kept | {"rounds": rounds, "evaluate_every": rounds, "unit": "auto", "calibrate": False}


def fewest_holders(federations: Iterable[Federation]) -> int:
    """The clients with training rows, in the federation that has fewest."""
    return min(int((federation.sizes > 0).sum()) for federation in federations)


def _each_once(rules: Iterable[Any]) -> list[Any]:
    """The user's own can share a name and still differ."""
    return list({(label(rule), Walk(rule).digest): rule for rule in rules}.values())


def usable_rules(names: Iterable[Any], clients: int, faulty: int | None = None) -> tuple[list[str], list[str]]:
    """FedAvg and those of these rules that can serve so many clients; and a sentence on each of the others.

    A robust rule whose default `f` is below the number of `faulty` clients is given that number, as far as it can be.
    """
    rules = []
    notes = []
    for name in _each_once([BASELINE, *filter(None, names)]):
        rule = resolve_fusion(name)
        try:
            check_rule(name, clients)
        except InputError as error:
            notes.append(f"{name} is left out. {error}")
            continue
        f = rule.for_faults(faulty or faulty_of(clients), clients) if isinstance(rule, Tolerant) else None
        rules.append(f"{name}(f={f})" if f and is_built_in(name) and "(" not in name else name)
    return _each_once(rules), notes


def faulty_of(clients: int) -> int:
    return max(1, clients // 5)


def crowd_sizes(table: Table, wanted: Iterable[int]) -> list[int]:
    """These numbers of clients, cut to what leaves each 20 rows of the table."""
    return sorted({min(count, max(2, len(table) // _FEWEST_ROWS)) for count in wanted})


def check(parameters: FusionParameters, table: Table) -> None:
    scenarios = parameters.scenarios or [main_scenario(table), "non-iid-100"]
    faults = {"faulty": parameters.faulty or 1, "fault": parameters.fault or "flip"}
    training = shortened(parameters.training, parameters.shorten, table) | faults
    check_grid(parameters, table, scenarios, parameters.with_and_without_dp, training)
    for name in filter(None, [*parameters.fusions, parameters.fusion]):
        if resolve_fusion(name).needs_groups:
            table.require_groups(the_rule(name), "leave it out")
