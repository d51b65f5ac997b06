"""From parameters to the table and the runs that they stand for, outside a notebook and without any training."""

from collections.abc import Mapping, Sequence
from typing import Any

from fbhelpers.data.loading import read
from fbhelpers.data.table import Table
from fbhelpers.experiments.grid import RunSpec, check_specs, make_specs
from fbhelpers.experiments.parameters import DataParameters, SharedParameters

Epsilons = Sequence[float | None]


def load_table(parameters: DataParameters) -> Table:
    """Without warnings, for callers that show the table's account themselves."""
    return read(parameters.dataset, parameters.reading)


def specs_of(
    parameters: SharedParameters,
    table: Table,
    scenarios: Sequence[str],
    epsilons: Epsilons,
    training: Mapping[str, Any] | None = None,
) -> list[RunSpec]:
    """`training` takes the place of the parameters' own."""
    settings = {**parameters.dealing(scenarios), **(parameters.training if training is None else training)}
    return make_specs(table, scenarios, epsilons, parameters.seeds, **settings)


def check_grid(
    parameters: SharedParameters,
    table: Table,
    scenarios: Sequence[str],
    epsilons: Epsilons,
    training: Mapping[str, Any] | None = None,
) -> None:
    check_specs(table, specs_of(parameters, table, scenarios, epsilons, training))
