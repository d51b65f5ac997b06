"""The usual remedies, and the settings that runs were trained with, as a table or as a parameter file."""

from pathlib import Path
from typing import Any

import pandas as pd

from fbhelpers.data.rare_labels import masked
from fbhelpers.experiments.grid import RunSpec
from fbhelpers.experiments.parameters import SharedParameters
from fbhelpers.experiments.presets import write_parameter_file
from fbhelpers.experiments.runs import Runs
from fbhelpers.training.recipe import Recipe

REMEDIES: dict[str, dict[str, Any]] = {
    "class weights": {"class_weights": True},
    "group weights": {"group_weights": True},
    "class × group weights": {"class_weights": True, "group_weights": True},
    "Global-Adapt": {"clipping": "global-adapt"},
    "thresholds": {"thresholds": True},
}
# The tuned recipe chooses these for itself unless they are given, even at their default values.
_ALWAYS_WRITTEN = ("rounds", "batch_size", "learning_rate", "momentum", "average", "centre", "clip", "hidden", "unit")


def settled_recipes(runs: Runs) -> pd.DataFrame:
    """Return a row per run, with its scenario, ε, seed and variants, and every field of the `fb.Recipe` that it used.

    A field that has the name of one of the sweep's dimensions gets the suffix `_setting`.
    """
    fields = pd.DataFrame(vars(spec.recipe) for spec in runs.specs)
    return runs.keys.join(fields.rename(columns={name: f"{name}_setting" for name in runs.keys}))


def write_recipe(path: Path, spec: RunSpec, parameters: SharedParameters, recipe_name: str, comment: str) -> None:
    """Write a parameter file that repeats one run's settings, and points every chapter at its scenario and ε."""
    settings: dict[str, Any] = {}
    for name, value in vars(spec.recipe).items():
        is_needed = name in _ALWAYS_WRITTEN or value != getattr(Recipe, name)
        settings[name] = value if is_needed else None
    settings["hidden"] = list(spec.recipe.hidden)
    settings["batch_size"] = spec.recipe.batch_size or "auto"
    settings["evaluate_every"] = spec.recipe.evaluate_every
    if settings["model"]:
        settings["model"] = parameters.model  # only the parameter knows the model's import path

    scenario = spec.scenario.own.name if spec.scenario.own else spec.scenario.label
    chosen = parameters.but(
        recipe=recipe_name,
        scenarios=[scenario],
        clients=spec.clients or parameters.clients,
        epsilons=[spec.epsilon],
        delta=spec.delta,
        focus=scenario,
        focus_epsilon=spec.epsilon,
        remedy_epsilon=spec.epsilon,
        shorten=1,
        **settings,
    )
    write_parameter_file(path, chosen, masked(comment), keep_folders=False)
