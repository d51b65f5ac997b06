"""The chapters' parameters: read from presets, files, flags or a notebook, coerced, and checked."""

import ast
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from fbhelpers.analysis.pdfl.examples import MIN_COHORTS
from fbhelpers.data.federation import DEFAULT_CLIENTS, Federation
from fbhelpers.data.limits import LIMITS
from fbhelpers.data.loading import read
from fbhelpers.data.options import OPTION_NAMES
from fbhelpers.data.partitions import nearest_client_count, usual_n
from fbhelpers.data.scenarios import THESIS_SCENARIOS, Scenario
from fbhelpers.data.table import Table
from fbhelpers.errors import InputError, between, unknown, whole
from fbhelpers.experiments import coercion
from fbhelpers.experiments.grid import Cell, make_cells
from fbhelpers.experiments.study import Study
from fbhelpers.experiments.sweep import run_cells
from fbhelpers.experiments.workers import Workers
from fbhelpers.privacy.accounting import check_epsilon
from fbhelpers.training.cookbook import TRAINING_SHARE
from fbhelpers.training.recipe import SETTINGS, Recipe, fitting_batch_size

COMPARED_RULES = (
    *("fedavg", "fedprox", "fedadam", "q-fedavg", "fed+"),
    *("median", "trimmed-mean", "krum", "multi-krum", "zeno"),
)

Whole = Annotated[int, BeforeValidator(coercion.to_number)]
MaybeWhole = Annotated[int | None, BeforeValidator(coercion.to_number)]
MaybeNumber = Annotated[float | None, BeforeValidator(coercion.to_number)]
MaybeFlag = Annotated[bool | None, BeforeValidator(coercion.to_none)]
MaybeText = Annotated[str | None, BeforeValidator(coercion.to_none)]


class Parameters(BaseModel):
    """docs/parameters.md describes each field. A training setting that is None keeps the recipe's value."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    dataset: Annotated[list[str] | str, BeforeValidator(coercion.to_sources)] = "adult"
    target: MaybeText = None
    group: Annotated[list[str] | None, BeforeValidator(coercion.to_names)] = None
    client: MaybeText = None
    time: MaybeText = None
    drop: Annotated[list[str] | None, BeforeValidator(coercion.to_names)] = None
    positive: Annotated[str | None, BeforeValidator(coercion.to_label)] = None
    bounds: Annotated[dict[str, list[float]] | None, BeforeValidator(coercion.to_mapping)] = None
    types: Annotated[dict[str, str] | None, BeforeValidator(coercion.to_mapping)] = None
    missing: Annotated[list[str] | dict[str, list[str]] | None, BeforeValidator(coercion.to_words)] = None
    columns: Annotated[list[str] | None, BeforeValidator(coercion.to_items_or_none)] = None
    dayfirst: MaybeFlag = None
    decimal: MaybeText = None
    separator: Annotated[str | None, BeforeValidator(coercion.to_label)] = None
    encoding: MaybeText = None
    sheet: MaybeText = None
    sample: MaybeWhole = None

    scenarios: Annotated[list[str] | None, BeforeValidator(coercion.to_items_or_none)] = None
    clients: MaybeWhole = None
    by: MaybeText = None
    n: MaybeWhole = None
    epsilons: Annotated[list[MaybeNumber], BeforeValidator(coercion.to_items)] = [None, 0.1, 0.2, 0.5, 1, 2, 10]
    delta: Annotated[float, BeforeValidator(coercion.to_number)] = 1e-5
    seeds: Annotated[list[Whole], BeforeValidator(coercion.to_items)] = [0, 1, 2, 3, 4]

    recipe: str = "thesis"
    rounds: MaybeWhole = 100
    epochs: MaybeWhole = None
    batch_size: MaybeWhole = None
    learning_rate: MaybeNumber = None
    momentum: MaybeNumber = None
    average: MaybeNumber = None
    centre: MaybeFlag = None
    unit: MaybeText = None
    clip: MaybeNumber = None
    clipping: MaybeText = None
    update_clip: MaybeNumber = None
    class_weights: MaybeFlag = None
    group_weights: MaybeFlag = None
    thresholds: MaybeFlag = None
    model: MaybeText = None
    hidden: Annotated[list[Whole] | None, BeforeValidator(coercion.to_items_or_none)] = None
    fusion: MaybeText = None
    weighting: MaybeText = None
    participation: MaybeNumber = None
    faulty: MaybeWhole = None
    fault: MaybeText = None
    fault_scale: MaybeNumber = None
    engine: MaybeText = None
    device: MaybeText = None
    evaluate_every: MaybeWhole = 20

    focus: MaybeText = None
    focus_epsilon: MaybeNumber = None
    shapley: Whole = 12
    cohorts: Whole = 0

    skews: Annotated[list[float], BeforeValidator(coercion.to_items)] = [10.0, 0.3]
    remedy_epsilon: MaybeNumber = 1.0
    streams: Whole = 6
    periods: Whole = 60
    in_row_order: bool = False

    fusions: Annotated[list[str], BeforeValidator(coercion.to_items)] = list(COMPARED_RULES)
    shorten: Whole = 4
    crowds: Annotated[list[Whole], BeforeValidator(coercion.to_items)] = [10, 100, 1000]

    accuracy_floor: MaybeNumber = None
    gap_cap: Annotated[float, BeforeValidator(coercion.to_number)] = 0.1
    gap: MaybeText = None

    canaries: Whole = 2000
    audit_epsilons: Annotated[list[float], BeforeValidator(coercion.to_items)] = [1.0, 2.0, 4.0, 8.0]

    jobs: MaybeWhole = None
    scheduler: MaybeText = None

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
        Workers(parameters.jobs)
        for epsilon in (parameters.focus_epsilon, parameters.remedy_epsilon, *parameters.audit_epsilons):
            check_epsilon(epsilon)
        for name, least, most in (
            ("streams", 1, None),
            ("periods", 2, None),
            ("shorten", 1, 5),
            ("canaries", 100, 5000),
        ):
            whole(name, getattr(parameters, name), least, most)
        for count in parameters.crowds:
            whole("A number in crowds", count, 2, LIMITS["clients"])
        between("accuracy_floor", parameters.accuracy_floor or 0, 0, most=1)
        between("gap_cap", parameters.gap_cap, 0, most=1)
        for name in ("audit_epsilons", "crowds"):
            if not getattr(parameters, name):
                raise InputError(f"{name} is empty. Give at least one value.")
        for name, least in (("shapley", 4), ("cohorts", MIN_COHORTS)):
            if count := getattr(parameters, name):
                whole(f"{name}, unless it is 0,", count, least)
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

    def but(self, **changes: Any) -> "Parameters":
        return self.model_copy(update=changes)

    def with_recipe(self, recipe: str) -> "Parameters":
        """This recipe as it comes, but for the number of rounds and where it runs."""
        kept = ("rounds", "engine", "device", "evaluate_every")
        return self.but(recipe=recipe, **{name: None for name in SETTINGS if name not in kept})

    def main_scenario(self, table: Table) -> str:
        return self.scenarios[0] if self.scenarios else "natural" if table.client else "iid"

    @property
    def with_and_without_dp(self) -> list[float | None]:
        return list(dict.fromkeys([None, self.remedy_epsilon]))

    @property
    def workers(self) -> Workers:
        return Workers(self.jobs, self.scheduler)

    def load(self) -> Table:
        return read(self.dataset, self.model_dump(include=set(OPTION_NAMES)))

    def cells(self, table: Table, epsilons: Sequence[float | None] | None = None) -> list[Cell]:
        """The grid. Unless given, `clients` and `n` make the scenarios valid, and `batch_size` fits the table."""
        labels = len((table.groups if table.group and self.by != "target" else table.classes).names)
        n = usual_n(labels) if self.n is None else whole("n", self.n, 1)
        own = ["natural"] if table.client else []
        scenarios = [
            Scenario.parse(text) for text in ([*own, *THESIS_SCENARIOS] if self.scenarios is None else self.scenarios)
        ]
        clients = len(table.owners.names) if table.client else DEFAULT_CLIENTS
        if self.clients is not None:
            clients = self.clients
        elif any(scenario.takes("n") for scenario in scenarios):
            clients = nearest_client_count(n, labels, clients)
        options = {name: value for name, value in (("n", n), ("by", self.by)) if any(s.takes(name) for s in scenarios)}
        settings = {name: getattr(self, name) for name in SETTINGS if getattr(self, name) is not None}
        if self.batch_size is None and self.recipe == "thesis":
            rows_each = TRAINING_SHARE * len(table) / whole("clients", clients, 1)
            settings["batch_size"] = fitting_batch_size(Recipe(), rows_each)
        keywords = {"recipe": self.recipe, "clients": clients, "delta": self.delta, **options, **settings}
        return make_cells(table, scenarios, self.epsilons if epsilons is None else epsilons, self.seeds, **keywords)

    def federations(self, table: Table) -> dict[str, Federation]:
        """Each scenario's federation at the first seed."""
        cells = self.cells(table, [None])
        return {cell.scenario.label: cell.federate(table) for cell in cells if cell.seed == self.seeds[0]}

    def focus_cell(self, table: Table) -> Cell:
        """The one federation that is studied closely: `focus`, or else the data's own clients, or else a skewed one."""
        parameters = self if self.focus is None else self.but(scenarios=[self.focus])
        cells = [cell for cell in parameters.cells(table, [self.focus_epsilon]) if cell.seed == self.seeds[0]]
        preferred = ("natural", "non-iid-70")
        return min(cells[::-1], key=lambda cell: (*preferred, cell.scenario.label).index(cell.scenario.label))

    def study(self, table: Table, epsilons: Sequence[float | None] | None = None) -> Study:
        """Train the grid, or read it from the store."""
        return run_cells(table, self.cells(table, epsilons), self.workers)
