"""The model that a study across sites would make: the release protocol, simulated in one process."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fbhelpers.analyses.compare.alone import with_all_levels
from fbhelpers.analyses.compare.folds import Places
from fbhelpers.analyses.release.coordinator import STEPS, Release
from fbhelpers.analyses.release.own_rows import OwnRows
from fbhelpers.analyses.release.release import with_study_s_levels
from fbhelpers.analyses.release.site import Site, answered, simulated_noise, site_step
from fbhelpers.analyses.release.study import Study
from fbhelpers.data.federation import TRAIN, Federation
from fbhelpers.data.people import People
from fbhelpers.data.schema import Schema
from fbhelpers.data.table import Table
from fbhelpers.errors import listing
from fbhelpers.streams import stream
from fbhelpers.training.predictor import in_units_of
from fbhelpers.training.recipe import FAIRNESS_REMEDIES, Recipe
from fbhelpers.training.ridge import Linear, personalised
from fbhelpers.training.simulation import trust

STUDY_SETTINGS = ("noise", "honest", *FAIRNESS_REMEDIES)
MODEL_SHARE = 0.8  # of a default study's budget; the rest goes to the counts that it releases
_WITHOUT_DP = 1_000.0  # the ε that the steps are sized for when no noise is added


def why_no_study(federation: Federation, recipe: str | Recipe | None, overrides: Mapping[str, Any]) -> str:
    """Say why no study across sites could train this model, to follow "because". It is "" if one could."""
    table = federation.table
    others = [name for name in overrides if name not in STUDY_SETTINGS]
    inputs = {column.name for column in table.inputs}
    if recipe is not None:
        return "a recipe was chosen"
    if others:
        return f"a study has no setting {listing(others)}"
    if not isinstance(Recipe(thresholds=overrides.get("thresholds", False)).thresholds, bool):
        return "a study has thresholds for equal opportunity only"
    if table.image or not inputs <= set(table.full_schema.inputs):
        return "a study cannot fit images"
    if federation.scenario.settings(table).get("noise"):
        return "the scenario adds its noise to inputs that a study does not have"
    if inputs.isdisjoint(table.schema.inputs):
        return "no column varies among enough people to be listed in a study"
    return ""


def study_recipe(table: Table, overrides: Mapping[str, Any]) -> Recipe:
    """Check a study's settings, and hold them in a `Recipe`. The steps themselves are those of `fb.release`."""
    unit = "person" if table.person else "record"
    settings = {"rounds": STEPS, "batch_size": None, "hidden": (), "unit": unit, "noise": "shared", **overrides}
    return Recipe(**settings)


def study_schema(table: Table) -> Schema:
    """Return the schema that the parties would agree on: the table's declared one, or else its draft."""
    names = [column.name for column in table.inputs]
    schema = table.schema.only([*names, *table.group, str(table.target), str(table.person)])
    if table.continuous:
        return schema
    return schema.but(classes=table.classes.names, positive=table.positive)


def as_wide_as_a_study(table: Table) -> Table:
    """Return the table with as many inputs for each category as it can have in a study."""
    listed = {name: len(variable.labels) for name, variable in table.schema.inputs.items()}
    inputs = tuple(with_all_levels(column, listed.get(column.name, 0)) for column in table.inputs)
    return table if inputs == table.inputs else replace(table, inputs=inputs)


def _mean_of(targets: np.ndarray, inputs: np.ndarray) -> Linear:
    return Linear(np.zeros((1, inputs.shape[1])), targets.mean(keepdims=True))


@dataclass(frozen=True, eq=False)
class SimulatedStudy:
    """A study's model, and the `inputs` that it makes of each of the table's rows.

    If `fb.release` would refuse the model, `is_refused` is True, and each party is left with the mean of its own rows.
    """

    model: Linear
    inputs: np.ndarray
    targets: np.ndarray
    is_refused: bool = False

    @classmethod
    def of(
        cls, federation: Federation, schema: Schema, recipe: Recipe, epsilon: float | None, delta: float, seed: int
    ) -> "SimulatedStudy":
        """Train on the federation's training rows.

        The server sees only totals. So one site holds all the rows, and draws as much noise as all sites would.
        """
        table = federation.table
        clients = int(np.count_nonzero(federation.sizes))
        honest = trust(federation, recipe, epsilon)["honest"] or clients
        remedies = {name: getattr(recipe, name) for name in FAIRNESS_REMEDIES}
        share = 1.0 if table.continuous else MODEL_SHARE
        study = Study(schema, epsilon or _WITHOUT_DP, delta, clients, honest, budget_share=share, **remedies)
        frame = with_study_s_levels(table, study)
        targets = table.targets

        rows = np.flatnonzero(federation.part == TRAIN)
        people = People.of(table.people[rows] * len(federation.clients) + federation.owner[rows])
        rows = rows[people.order]
        noise = simulated_noise(stream(seed, "study noise"))
        scale = math.sqrt(clients) if epsilon else 0.0
        site = Site(study, OwnRows(frame.iloc[rows], targets[rows], people), lambda sums, one: noise(sums, scale * one))
        released = answered(Release().steps(study), partial(site_step, site))
        model = released.model
        inputs = OwnRows(frame, targets, People.of(np.arange(len(table)))).encoded(model.design).features
        if not released.is_located:
            return cls(_mean_of(targets[rows], inputs), inputs, targets, is_refused=True)
        layer = model.weights[:, :-1], model.weights[:, -1]
        if model.design.basis.target:
            layer = in_units_of(model.design.basis.target, *layer)
        return cls(Linear(*layer), inputs, targets)

    def logits(self, places: Places, units: np.ndarray) -> np.ndarray:
        """Return the logits on a party's test rows, from the study's model and from its personalised version."""
        trained, tested = places
        model = refitted = self.model
        if len(trained) and len(tested):
            if self.is_refused:
                model = _mean_of(self.targets[trained], self.inputs)
            refitted = personalised(model, self.inputs[trained], self.targets[trained], units[trained])
        return np.stack([model(self.inputs[tested]), refitted(self.inputs[tested])])
