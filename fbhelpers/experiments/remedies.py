"""The grid of the remedies chapter, and the files that it writes."""

import math
from pathlib import Path
from typing import Any

from fbhelpers.analysis.frontier import Choice
from fbhelpers.data.federation import TEST
from fbhelpers.data.table import Table
from fbhelpers.experiments.grid import Cell
from fbhelpers.experiments.parameters import Parameters
from fbhelpers.experiments.presets import write_parameter_file
from fbhelpers.experiments.study import Study
from fbhelpers.experiments.sweep import run_cells
from fbhelpers.training.predictor import Predictor
from fbhelpers.training.run import train

THESIS, TUNED = "thesis recipe", "tuned"
REMEDIES: dict[str, dict[str, Any]] = {
    TUNED: {},
    "class weights": {"class_weights": True},
    "group weights": {"group_weights": True},
    "class × group weights": {"class_weights": True, "group_weights": True},
    "Global-Adapt": {"clipping": "global-adapt"},
    "thresholds": {"thresholds": True},
}


def remedy_parameters(parameters: Parameters, table: Table, remedy: str) -> Parameters:
    """The parameters under which every chapter would train with this remedy, on this chapter's federation."""
    same: dict[str, Any] = {
        "scenarios": [parameters.main_scenario(table)],
        "clients": parameters.cells(table, [None])[0].clients or parameters.clients,
    }
    if remedy == THESIS:
        return parameters.with_recipe("thesis").but(**same)
    return parameters.with_recipe("tuned").but(**same, **REMEDIES[remedy])


def remedy_cells(parameters: Parameters, table: Table) -> dict[str, list[Cell]]:
    """The thesis recipe, and the tuned one with each remedy that the table allows."""
    names = [name for name, own in REMEDIES.items() if table.group or not own.keys() & {"group_weights", "thresholds"}]
    return {name: remedy_parameters(parameters, table, name).cells(table) for name in [THESIS, *names]}


def run_remedies(parameters: Parameters, table: Table) -> Study:
    """Adds the column `remedy`."""
    grid = remedy_cells(parameters, table)
    study = run_cells(table, [cell for cells in grid.values() for cell in cells], parameters.workers)
    return study.labelled(remedy=[name for name, cells in grid.items() for _ in cells])


def _chosen(parameters: Parameters, table: Table, choice: Choice) -> Parameters:
    epsilon = choice.epsilon if math.isfinite(choice.epsilon) else None
    return remedy_parameters(parameters, table, choice.remedy).but(epsilons=[epsilon])


def write_recipe(parameters: Parameters, table: Table, choice: Choice, path: Path, about: str) -> None:
    """A parameter file that spells out every setting, so that it means the same whatever `tuned` comes to choose."""
    chosen = _chosen(parameters, table, choice)
    recipe = chosen.cells(table)[0].recipe
    spelt = ("rounds", "batch_size", "learning_rate", "momentum", "average", "centre", "clip")
    chosen = chosen.but(**{name: getattr(recipe, name) for name in spelt}, hidden=list(recipe.hidden))
    write_parameter_file(path, chosen, about, keep_folders=False)


def write_model(parameters: Parameters, table: Table, choice: Choice, path: Path) -> tuple[float, int]:
    """Train the choice with noise that nobody knows, and save it. Returns the file's test accuracy, and the rows."""
    cell = _chosen(parameters, table, choice).cells(table)[0]
    federation = cell.federate(table)
    seed = cell.seed if cell.epsilon is None else None
    train(federation, cell.recipe, epsilon=cell.epsilon, delta=cell.delta, seed=seed).predictor.save(path)
    test = table.frame[federation.part == TEST]
    return float((Predictor.load(path).predict(test) == test[table.target].to_numpy()).mean()), len(test)
