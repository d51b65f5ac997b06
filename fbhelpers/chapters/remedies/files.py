"""The files that the remedies chapter writes."""

from pathlib import Path

from fbhelpers.data.rare_labels import masked
from fbhelpers.experiments.grid import Cell
from fbhelpers.experiments.parameters import SharedParameters
from fbhelpers.experiments.presets import write_parameter_file
from fbhelpers.training.recipe import Recipe

_ALWAYS_SPELT = ("rounds", "batch_size", "learning_rate", "momentum", "average", "centre", "clip", "hidden", "unit")


def write_recipe(parameters: SharedParameters, name: str, cell: Cell, path: Path, about: str) -> None:
    """A parameter file for this cell of the recipe `name`.

    It spells out every setting, so that it means the same whatever `tuned` comes to choose.
    """
    settings = {
        setting: value if setting in _ALWAYS_SPELT or value != getattr(Recipe, setting) else None
        for setting, value in vars(cell.recipe).items()
    }
    settings["hidden"] = list(cell.recipe.hidden)
    settings["batch_size"] = cell.recipe.batch_size or "auto"
    settings["evaluate_every"] = cell.recipe.evaluate_every
    settings["model"] = settings["model"] and parameters.model  # which has its import path
    scenario = cell.scenario.own.name if cell.scenario.own else cell.scenario.label
    grid = {
        "scenarios": [scenario],
        "clients": cell.clients or parameters.clients,
        "epsilons": [cell.epsilon],
        "delta": cell.delta,
        "focus": scenario,
        "focus_epsilon": cell.epsilon,
        "remedy_epsilon": cell.epsilon,
    }
    write_parameter_file(path, parameters.but(recipe=name, **settings, **grid), masked(about), keep_folders=False)
