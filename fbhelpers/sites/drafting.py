"""Draft a study file from a table: an example of the sites' files, or all their rows in a rehearsal."""

from collections.abc import Mapping
from datetime import date
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import BeforeValidator

from fbhelpers.analyses.release.release import study_of
from fbhelpers.data.reading.recoding import for_all_clients
from fbhelpers.data.table import MAX_LEVELS, Column, Table, label_text
from fbhelpers.errors import InputError
from fbhelpers.experiments import coercion
from fbhelpers.experiments.parameters import DataParameters, Epsilon, Label, ManyOrNone, MaybeNumber, SharedParameters
from fbhelpers.sites.site_file import COMMON, unlisted_codes
from fbhelpers.sites.study_file import StudyFile
from fbhelpers.training.recipe import FAIRNESS_REMEDIES
from fbhelpers.training.thresholds import checked_criterion

_MIN_COVERAGE = 0.9  # a column's levels are listed only if the common ones cover this share of its values


class StudyParameters(SharedParameters):
    """The workbook's shared parameters, and those that only a study has."""

    name: Label = None
    sites: Annotated[list[str] | None, ManyOrNone] = None
    epsilon: Epsilon = None
    release: Annotated[list[str] | None, ManyOrNone] = None
    held_out: MaybeNumber = None
    categories: Annotated[dict[str, list[str]] | None, BeforeValidator(coercion.to_words)] = None

    @property
    def study_epsilon(self) -> float | None:
        """The study's ε: `epsilon` if it is given, or else the single ε that a workbook's parameter file implies."""
        if "epsilon" in self.model_fields_set:
            return self.epsilon
        if len(self.epsilons) == 1 and "remedy_epsilon" not in self.model_fields_set:
            return self.epsilons[0]
        return self.remedy_epsilon


STUDY_PARAMETERS = {
    *DataParameters.model_fields,
    *(StudyParameters.model_fields.keys() - SharedParameters.model_fields.keys()),
    *("epsilons", "remedy_epsilon", "delta", "noise", "honest", *FAIRNESS_REMEDIES),
}


def _common_levels(table: Table, name: str) -> tuple[str, ...]:
    """Choose the levels to list for a column. The study file is public, so it names none that few people have."""
    values = table.frame[name].map(label_text, na_action="ignore").astype("category")
    people = pd.Series(table.people, values.index)
    people_per_level = people.groupby(values, observed=True).nunique()
    levels = tuple(people_per_level.index[people_per_level >= COMMON])
    if len(levels) >= MAX_LEVELS or values.isin(levels).sum() < _MIN_COVERAGE * values.count():
        return ()
    rows_per_client = pd.Series(table.owners.codes).groupby(table.owners.codes).indices
    for rows in rows_per_client.values():
        if unlisted_codes(values.iloc[rows], levels, table.people[rows]):  # this client's file would be refused
            return ()
    return levels


def _columns(table: Table, given_levels: Mapping[str, tuple[str, ...] | None]) -> dict[str, dict[str, Any]]:
    """Describe the inputs and the group columns as the study file does."""
    inputs = {column.name: column for column in table.inputs}
    only_groups = {name: Column(name, "category", 0) for name in table.group if name not in inputs}
    described = {}
    for name, column in (inputs | only_groups).items():
        levels: tuple[str, ...] = ()
        if column.kind == "category":
            levels = given_levels.get(name) or _common_levels(table, name)
        described[name] = {"type": column.kind, "levels": levels, "bounds": column.bounds, "input": name in inputs}
    return described


def _rule_as_text(rule: Any) -> Any:
    """Convert a recode rule's values to text, which is how they are read back from a study file."""
    if isinstance(rule, Mapping):
        return {label_text(old): "null" if new is None else label_text(new) for old, new in rule.items()}
    return list(map(label_text, np.atleast_1d(rule)))


def draft(table: Table, parameters: StudyParameters) -> StudyFile:
    """Draft a study for this table. It has no keys yet."""
    if not parameters.sites and not table.client:
        raise InputError(
            f"{table.name} has no client column. Name one with -p client COLUMN, or list the sites: -p sites a,b,c."
        )
    sites = parameters.sites or table.owners.names
    if len(set(sites)) < len(sites):
        raise InputError("sites lists a name twice.")
    epsilon = parameters.study_epsilon
    if epsilon is None:
        raise InputError("A study across sites needs an ε: nothing leaves a site without noise. Set epsilon.")
    if parameters.noise not in (None, "shared", "local"):
        raise InputError(f"noise must be 'shared' or 'local', but is {parameters.noise!r}.")
    remedies: dict[str, Any] = {name: getattr(parameters, name) or False for name in FAIRNESS_REMEDIES}
    remedies["thresholds"] = checked_criterion(remedies["thresholds"])
    fields = study_of(table, epsilon, parameters.delta, None, parameters.categories, **remedies).fields
    columns = _columns(table, {field.name: field.levels for field in fields})
    used = {*columns, table.target, table.person, table.split}
    rules = {name: for_all_clients(rule) for name, rule in table.recode.items() if name in used}
    chosen = parameters.model_dump(include={"release", "held_out", "delta"}, exclude_none=True)
    return StudyFile.of(
        {
            "name": parameters.name or f"{table.target} {date.today():%Y-%m-%d}",
            "epsilon": epsilon,
            "honest": 1 if parameters.noise == "local" else parameters.honest,
            "split": table.split,
            "person": table.person,
            "target": table.target,
            "classes": table.classes.names,
            "positive": table.positive,
            "group": table.group,
            "columns": columns,
            "recode": {name: _rule_as_text(rule) for name, rule in rules.items() if rule},
            "sites": dict.fromkeys(sites),
            **remedies,
            **chosen,
        }
    )
