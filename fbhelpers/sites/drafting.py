"""Draft a study file from a table: an example of the sites' files, or all their rows in a rehearsal."""

import warnings
from collections.abc import Collection, Mapping
from datetime import date
from typing import Annotated, Any

import yaml
from pydantic import BeforeValidator, Field

from fbhelpers.analyses.release.release import check_request, with_categories
from fbhelpers.data.distinct import Distinct
from fbhelpers.data.drafting.identifiers import refuse_repeated_identifiers
from fbhelpers.data.encoding import MOST_LEVELS
from fbhelpers.data.file_format import shared_part
from fbhelpers.data.labels import COMMON
from fbhelpers.data.schema import Schema, Variable
from fbhelpers.data.screening import names_a_site
from fbhelpers.data.table import Table, label_text
from fbhelpers.data.yaml_text import parse_yaml
from fbhelpers.errors import DataWarning, InputError, listing
from fbhelpers.experiments import coercion
from fbhelpers.experiments.parameters import DataParameters, Epsilon, Label, ManyOrNone, MaybeNumber, SharedParameters
from fbhelpers.sites.fit import occur_often
from fbhelpers.sites.study_file import StudyFile
from fbhelpers.training.predictor import Predictor
from fbhelpers.training.recipe import FAIRNESS_REMEDIES
from fbhelpers.training.thresholds import checked_criterion

_MIN_COVERAGE = 0.9  # a column's levels are listed only if the common ones cover this share of its values


def _as_list(analyses: Any) -> Any:
    """Take the analyses as YAML text too, and a single one by itself."""
    try:
        analyses = parse_yaml(analyses) if isinstance(analyses, str) else analyses
    except yaml.YAMLError as error:
        raise ValueError(f"it is not YAML: {error}") from None
    return [analyses] if isinstance(analyses, dict) else analyses or []


class StudyParameters(SharedParameters):
    """The workbook's shared parameters, and those that only a study has."""

    name: Label = None
    sites: Annotated[list[str] | None, ManyOrNone] = None
    epsilon: Epsilon = None
    release: Annotated[list[str] | None, ManyOrNone] = None
    held_out: MaybeNumber = None
    analyses: Annotated[list[dict[str, Any]], BeforeValidator(_as_list)] = Field(default_factory=list)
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


def _levels_to_list(table: Table, name: str, levels: tuple[str, ...]) -> tuple[str, ...]:
    """List none of a draft's levels if they are many, miss much of the column, or would refuse one of its clients."""
    values = table.frame[name].astype(object).map(label_text, na_action="ignore").reset_index(drop=True)
    unlisted = values[values.notna() & ~values.isin(levels)]
    if len(levels) > MOST_LEVELS or len(unlisted) > (1 - _MIN_COVERAGE) * values.count():
        return ()
    for client, of_client in unlisted.groupby(table.owners.codes[unlisted.index]):
        if occur_often(of_client, values[table.owners.codes == client].count(), table.people):
            return ()
    return levels


def _site_numbers(table: Table, names: list[str]) -> list[str]:
    """Find the guessed columns that only identify a site or its records. A model would take their values for sizes."""
    found = [name for name in names if not table.declared and names_a_site(name, Distinct.of(table.frame[name]))]
    if found:
        warnings.warn(
            f"Left out {listing(found)}, which seems to identify a site or its patients. To keep such a column, "
            "declare the schema with -p schema FILE.",
            DataWarning,
            stacklevel=1,
        )
    return found


def _columns(table: Table, categories: Mapping[str, list[str]] | None, has_analyses: bool) -> dict[str, Variable]:
    """Describe the inputs and then the other group columns, and for analyses all others that have no role."""
    schema = table.schema
    others = [name for name in schema.columns if has_analyses and name in table.frame and name not in schema.roles]
    columns = {name: schema.columns[name] for name in (*schema.inputs, *schema.group, *others)}
    for name in _site_numbers(table, [name for name in columns if name not in schema.group]):
        del columns[name]
    for name, variable in columns.items():
        if variable.type == "boolean":
            columns[name] = variable.but(levels=())
        elif variable.levels and not variable.cuts and (table.credit or not table.declared):
            columns[name] = variable.but(levels=_levels_to_list(table, name, variable.levels))
        if name not in schema.inputs:
            columns[name] = columns[name].but(input=False)
    return with_categories(table, Schema(columns=columns), categories).columns


def _shared_rules(schema: Schema, names: Collection[str]) -> dict[str, Any]:
    """Return the rules of recode that hold for all clients, as text, which is how a study file is read back."""
    rules: dict[str, Any] = {}
    for name, rule in schema.file.only(names).recode.items():
        if shared_part(rule):
            rules[name] = {old: "null" if new is None else label_text(new) for old, new in shared_part(rule).items()}
    if schema.target and schema.variables[schema.target].cuts:
        rules[schema.target] = list(map(label_text, schema.variables[schema.target].cuts))
    return rules


def _with_model_inside(analysis: dict[str, Any]) -> dict[str, Any]:
    """Put the text of a model's file in place of its path, so that all parties agree on the model itself."""
    if not analysis.get("model"):
        return analysis
    return analysis | {"model": Predictor.load(str(analysis["model"])).to_json()}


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
    table.require_classes("A study across sites", "For its analyses alone, such as a linear model, leave target out.")
    is_exact = epsilon is None and "epsilon" in parameters.model_fields_set
    if epsilon is None and not (is_exact and parameters.analyses):
        raise InputError("A study across sites needs an ε. Set epsilon. Only analyses may have “epsilon: none”.")
    release = parameters.release
    if (
        release is None
        and parameters.analyses
        and (is_exact or not table.target or "release" in parameters.model_fields_set)
    ):
        release = []
    if parameters.noise not in (None, "shared", "local"):
        raise InputError(f"noise must be 'shared' or 'local', but is {parameters.noise!r}.")
    remedies: dict[str, Any] = {name: getattr(parameters, name) or False for name in FAIRNESS_REMEDIES}
    remedies["thresholds"] = checked_criterion(remedies["thresholds"])
    if epsilon and release != []:
        check_request(table, epsilon, remedies)
    refuse_repeated_identifiers(table.account, "a study")
    schema = table.schema
    if table.target and len(schema.classes) < 2:
        raise InputError(
            f"Under two classes of {table.target!r} have {COMMON} people, so a draft cannot list them. Save it with "
            "`fbhelpers inspect --save`, add the classes, and give it as the parameter schema."
        )
    columns = _columns(table, parameters.categories, bool(parameters.analyses))
    used = {*columns, *filter(None, [table.target, table.person, table.split])}
    chosen = parameters.model_dump(include={"held_out", "delta"}, exclude_none=True)
    if release is not None:
        chosen["release"] = release
    if parameters.analyses:
        chosen |= {"analyses": list(map(_with_model_inside, parameters.analyses)), "client": table.client}
    return StudyFile.of(
        {
            "name": parameters.name or f"{table.target or 'analyses'} {date.today():%Y-%m-%d}",
            "epsilon": epsilon,
            "honest": 1 if parameters.noise == "local" else parameters.honest,
            "split": table.split,
            "person": table.person,
            "independent_rows": schema.independent_rows,
            "target": table.target,
            "classes": schema.classes,
            "positive": schema.positive_class if table.target else None,
            "group": table.group,
            "columns": columns,
            "recode": _shared_rules(schema, used),
            "missing": schema.file.only(used).missing,
            "sites": dict.fromkeys(sites),
            **remedies,
            **chosen,
        }
    )
