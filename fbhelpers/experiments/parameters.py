"""The chapters' parameters: read from presets, files, flags or a notebook, coerced, and checked."""

import ast
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from fbhelpers.data.federation import DEFAULT_CLIENTS, Federation
from fbhelpers.data.loading import load
from fbhelpers.data.partitions import valid_client_counts
from fbhelpers.data.scenarios import THESIS_SCENARIOS, Scenario
from fbhelpers.data.table import Table
from fbhelpers.errors import InputError, unknown, whole
from fbhelpers.experiments.grid import THESIS_EPSILONS, Cell, make_cells
from fbhelpers.experiments.study import Study
from fbhelpers.experiments.sweep import run_cells
from fbhelpers.training.recipe import SETTINGS


def _none(value: Any) -> Any:
    if isinstance(value, str) and value.strip().casefold() in ("none", "null", "~", ""):
        return None
    return value


def _number(value: Any) -> Any:
    if isinstance(value, bool):  # pydantic would take true for 1
        raise ValueError("Input should be a number")
    return _none(value)


def _items(value: Any) -> Any:
    """A list from one value, or from text such as "[1, 2]" or "iid, dirichlet(alpha=1, by=target)"."""
    if isinstance(value, str):
        inner = value.strip()[1:-1] if re.fullmatch(r"\s*\[.*\]\s*", value, re.DOTALL) else value
        return [item.strip().strip("'\"") for item in re.split(r",(?![^()]*\))", inner) if item.strip()]
    return list(value) if isinstance(value, Sequence) else [value]


def _items_or_none(value: Any) -> Any:
    return None if _none(value) is None else _items(value)


Whole = Annotated[int, BeforeValidator(_number)]
MaybeWhole = Annotated[int | None, BeforeValidator(_number)]
MaybeNumber = Annotated[float | None, BeforeValidator(_number)]
MaybeText = Annotated[str | None, BeforeValidator(_none)]


class Parameters(BaseModel):
    """docs/parameters.md describes each field. A training setting that is None keeps the recipe's value."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    dataset: str = "adult"

    scenarios: Annotated[list[str] | None, BeforeValidator(_items_or_none)] = None
    clients: MaybeWhole = None
    by: MaybeText = None
    n: MaybeWhole = None
    epsilons: Annotated[list[MaybeNumber], BeforeValidator(_items)] = list(THESIS_EPSILONS)
    delta: Annotated[float, BeforeValidator(_number)] = 1e-5
    seeds: Annotated[list[Whole], BeforeValidator(_items)] = [0, 1, 2, 3, 4]

    recipe: str = "thesis"
    rounds: MaybeWhole = 100
    epochs: MaybeWhole = None
    batch_size: MaybeWhole = None
    learning_rate: MaybeNumber = None
    clip: MaybeNumber = None
    model: MaybeText = None
    hidden: Annotated[list[Whole] | None, BeforeValidator(_items_or_none)] = None
    fusion: MaybeText = None
    weighting: MaybeText = None
    engine: MaybeText = None
    device: MaybeText = None
    evaluate_every: MaybeWhole = 20

    jobs: MaybeWhole = None

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> "Parameters":
        for name in values:
            if name not in cls.model_fields:
                raise unknown("parameter", name, cls.model_fields)
        try:
            parameters = cls(**values)
        except ValidationError as error:
            first = error.errors()[0]
            name, reason = str(first["loc"][0]), first["msg"].removeprefix("Value error, ")
            raise InputError(f"Parameter {name} cannot be {values[name]!r}. {reason}.") from None
        if parameters.jobs is not None:
            whole("jobs", parameters.jobs, 1)
        return parameters

    @classmethod
    def from_notebook(cls, variables: Mapping[str, Any]) -> "Parameters":
        """The parameters among a notebook's variables. One that papermill injected must be known: it only warns."""
        names = [name for name in cls.model_fields if name in variables]
        for source in variables.get("In", ()):
            if source.startswith("# Parameters\n"):
                assignments = (node for node in ast.parse(source).body if isinstance(node, ast.Assign))
                names += [ast.unparse(node.targets[0]) for node in assignments]
        return cls.of({name: variables.get(name) for name in names})

    def load(self) -> Table:
        return load(self.dataset)

    def cells(self, table: Table, epsilons: Sequence[float | None] | None = None) -> list[Cell]:
        """The grid. Where `clients` or `n` is not given, it is chosen so that the thesis's scenarios are valid."""
        labels = len((table.groups if table.group and self.by != "target" else table.classes).names)
        n = (2 if labels > 2 else 1) if self.n is None else whole("n", self.n, 1)
        own = ["natural"] if table.client else []
        scenarios = [
            Scenario.parse(text) for text in ([*own, *THESIS_SCENARIOS] if self.scenarios is None else self.scenarios)
        ]
        clients = len(table.owners.names) if table.client else DEFAULT_CLIENTS
        if self.clients is not None:
            clients = self.clients
        elif any(scenario.takes("n") for scenario in scenarios):
            clients = min(valid_client_counts(n, labels, clients), key=lambda count: (count < 2, abs(count - clients)))
        options = {name: value for name, value in (("n", n), ("by", self.by)) if any(s.takes(name) for s in scenarios)}
        settings = {name: getattr(self, name) for name in SETTINGS if getattr(self, name) is not None}
        keywords = {"recipe": self.recipe, "clients": clients, "delta": self.delta, **options, **settings}
        return make_cells(table, scenarios, self.epsilons if epsilons is None else epsilons, self.seeds, **keywords)

    def federations(self, table: Table) -> dict[str, Federation]:
        """Each scenario's federation at the first seed."""
        cells = self.cells(table, [None])
        return {cell.scenario.label: cell.federate(table) for cell in cells if cell.seed == self.seeds[0]}

    def study(self, table: Table, epsilons: Sequence[float | None] | None = None) -> Study:
        """Train the grid, or read it from the store."""
        return run_cells(table, self.cells(table, epsilons), self.jobs)


def read_parameter_file(choice: str, presets: Path) -> dict[str, Any]:
    """The values in a YAML file, given by its path or by the name of a preset."""
    named = {path.stem: path for path in sorted(presets.glob("*.yaml"))}
    path = Path(choice) if Path(choice).is_file() else named.get(choice.removesuffix(".yaml"))
    if path is None:
        raise unknown("preset or parameter file", choice, named)
    try:
        raw = path.read_bytes()
        values, node = yaml.safe_load(raw), yaml.compose(raw)
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read {choice} as YAML in UTF-8 or UTF-16: {error}") from None
    if node is None or values is None:
        return {}
    if not isinstance(values, dict):
        raise InputError(f"{choice} must hold lines of the form 'name: value', with a space after the colon.")
    names = [key.value for key, _ in node.value]
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"{choice} sets {name} twice. Keep one of the lines.")
    return values
