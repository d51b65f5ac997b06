"""Version 0.1's `Parameters`, which also loaded the data and ran the grid."""

from typing import Annotated, Self

from pydantic import BeforeValidator

from fbhelpers.chapters import parameters
from fbhelpers.chapters.pdfl_prediction.parameters import focus_scenario
from fbhelpers.data.federation import Federation
from fbhelpers.data.scenarios import main_scenario, usual_scenarios
from fbhelpers.data.table import Table
from fbhelpers.running.checks import Epsilons, cells_of, load_table
from fbhelpers.running.grid import Cell, federations
from fbhelpers.running.parameters import MaybeWhole, Whole
from fbhelpers.running.runs import Runs
from fbhelpers.running.sweep import run_cells
from fbhelpers.running.workers import Workers
from fbhelpers.training.recipe import SETTINGS

_NoneForAuto = Annotated[MaybeWhole, BeforeValidator(lambda value: None if value == "auto" else value)]


class Parameters(parameters.Parameters):
    recipe: str = "thesis"
    streams: Whole = 6
    clients: _NoneForAuto = None  # type: ignore[assignment]
    batch_size: _NoneForAuto = None  # type: ignore[assignment]

    @property
    def workers(self) -> Workers:  # type: ignore[override]
        return Workers(self.jobs, self.scheduler, self.trusted_network)

    def _with_auto(self) -> Self:
        return self.but(clients=self.clients or "auto", batch_size=self.batch_size or "auto")

    def with_recipe(self, recipe: str) -> Self:
        return self.but(recipe=recipe, **dict.fromkeys(SETTINGS) | self.any_recipe)

    def main_scenario(self, table: Table) -> str:
        return self.scenarios[0] if self.scenarios else main_scenario(table)

    def load(self) -> Table:
        return load_table(self)

    def cells(self, table: Table, epsilons: Epsilons | None = None) -> list[Cell]:
        scenarios = self.scenarios or usual_scenarios(table)
        return cells_of(self._with_auto(), table, scenarios, self.epsilons if epsilons is None else epsilons)

    def federations(self, table: Table) -> dict[str, Federation]:
        scenarios = self.scenarios or usual_scenarios(table)
        return federations(table, scenarios, self.seeds[0], **self._with_auto().dealing(scenarios))

    def focus_cell(self, table: Table) -> Cell:
        scenarios = [self.focus] if self.focus else self.scenarios or usual_scenarios(table)
        cells = self.but(scenarios=scenarios).cells(table, [self.focus_epsilon])
        return next(cell for cell in cells if cell.scenario.label == focus_scenario(scenarios))

    def study(self, table: Table, epsilons: Epsilons | None = None) -> Runs:
        return run_cells(table, self.cells(table, epsilons), self.workers).pool_tiny_groups()


def run_named(grid: dict[str, list[Cell]], column: str, table: Table, workers: Workers) -> Runs:
    runs = run_cells(table, [cell for cells in grid.values() for cell in cells], workers).pool_tiny_groups()
    return runs.labelled(**{column: [name for name, cells in grid.items() for _ in cells]})
