"""The parameters that all chapters share: coerced from the text of flags and files, and checked."""

import warnings
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Annotated, Any, Literal, Self, get_origin, get_type_hints

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
    create_model,
)

from fbhelpers.data.limits import LIMITS
from fbhelpers.data.scenarios import Scenario
from fbhelpers.errors import InputError, brief, unknown
from fbhelpers.experiments import coercion
from fbhelpers.experiments.notebook_values import notebook_values
from fbhelpers.folders import enter_workbook
from fbhelpers.metrics.measures import overall_measures
from fbhelpers.privacy.accounting import check_epsilon
from fbhelpers.training.recipe import Recipe
from fbhelpers.usercode.naming import Named

WORKER_PARAMETERS = ("jobs", "scheduler", "trusted_network")  # they change no result, and no shared file records them
USUAL_ROUNDS = 100
Many = BeforeValidator(coercion.to_items)
ManyOrNone = BeforeValidator(coercion.to_items_or_none)
Numeric = BeforeValidator(coercion.to_number)
Whole = Annotated[int, Numeric]
Number = Annotated[float, Numeric]
MaybeWhole = Annotated[int | None, Numeric]
MaybeNumber = Annotated[float | None, Numeric]
MaybeFlag = Annotated[bool | None, BeforeValidator(coercion.to_none)]
MaybeText = Annotated[str | None, BeforeValidator(coercion.to_none)]
Label = Annotated[str | None, BeforeValidator(coercion.to_label)]
Columns = Annotated[list[str] | None, BeforeValidator(coercion.to_names)]
WholeOrAuto = Annotated[int | Literal["auto"], BeforeValidator(coercion.to_number_or_auto)]
Epsilon = Annotated[MaybeNumber, AfterValidator(check_epsilon)]
Optional = BeforeValidator(coercion.to_none)
_AS_GIVEN = PlainSerializer(coercion.as_given)
ScenarioName = Annotated[Any, AfterValidator(partial(coercion.to_name_or_own, "scenario")), _AS_GIVEN]
RuleName = Annotated[Any, AfterValidator(partial(coercion.to_name_or_own, "fusion rule")), _AS_GIVEN]
MeasureName = Annotated[Any, AfterValidator(partial(coercion.to_name_or_own, "measure")), _AS_GIVEN]
LossName = Annotated[Any, AfterValidator(partial(coercion.to_name_or_own, "loss")), _AS_GIVEN]
OptimizerName = Annotated[Any, AfterValidator(partial(coercion.to_name_or_own, "optimizer")), _AS_GIVEN]
ModelName = Annotated[Any, AfterValidator(partial(coercion.to_name_or_own, "model")), _AS_GIVEN]


class _Values(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Build the parameters from values, or from their text as a parameter file gives it."""
        for name in values:
            if name not in cls.model_fields:
                raise unknown("parameter", name, cls.model_fields)
        try:
            return cls(**values)
        except ValidationError as error:
            first = error.errors()[0]
            name = str(first["loc"][0])
            reason = first["msg"].removeprefix("Value error, ").removesuffix(".")
            raise InputError(f"Parameter {name} cannot be {brief(values[name])}. {reason}.") from None

    @classmethod
    def from_notebook(cls, variables: Mapping[str, Any]) -> Self:
        """Read from `globals()` what the parameters cell sets and what papermill injected, and nothing else."""
        enter_workbook()
        return cls.of(notebook_values(variables, cls.model_fields))

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def _given(self, names: Iterable[str]) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in names}
        return {name: value for name, value in values.items() if value is not None}


# Pydantic has a deprecated method of this name.
warnings.filterwarnings("ignore", 'Field name "schema" in "\\w+" shadows', UserWarning)


class DataParameters(_Values):
    dataset: Annotated[list[str] | str, BeforeValidator(coercion.to_sources)] = "adult"
    schema: Annotated[Any, BeforeValidator(coercion.to_path_or_none)] = None
    target: MaybeText = None
    group: Columns = None
    client: MaybeText = None
    time: MaybeText = None
    person: MaybeText = None
    independent_rows: MaybeFlag = None
    split: MaybeText = None
    drop: Columns = None
    positive: Label = None
    bounds: Annotated[dict[str, list[float]] | None, BeforeValidator(coercion.to_mapping)] = None
    types: Annotated[dict[str, str] | None, BeforeValidator(coercion.to_mapping)] = None
    missing: Annotated[list[str] | dict[str, list[str]] | None, BeforeValidator(coercion.to_words)] = None
    recode: Annotated[dict[str, Any] | None, BeforeValidator(coercion.to_mapping)] = None
    columns: Annotated[list[str] | None, ManyOrNone] = None
    rename: Annotated[dict[str, str] | None, BeforeValidator(coercion.to_mapping)] = None
    units: Annotated[dict[str, str] | None, BeforeValidator(coercion.to_mapping)] = None
    dayfirst: Annotated[bool | dict[str, bool] | None, BeforeValidator(coercion.to_value_or_mapping)] = None
    decimal: Annotated[str | dict[str, str] | None, BeforeValidator(coercion.to_value_or_mapping)] = None
    separator: Label = None
    encoding: MaybeText = None
    sheet: Annotated[list[str] | str | None, BeforeValidator(coercion.to_name_or_list)] = None
    hidden_rows: MaybeText = None
    sample: MaybeWhole = None

    @property
    def reading(self) -> dict[str, Any]:
        """The keywords for `fb.load`: target, group, client, and how to read the file."""
        return self._given(name for name in DataParameters.model_fields if name != "dataset")


class GridParameters(_Values):
    scenarios: Annotated[list[ScenarioName] | None, Field(min_length=1), ManyOrNone] = None
    clients: WholeOrAuto = "auto"
    by: MaybeText = None
    n: MaybeWhole = None
    epsilons: Annotated[list[Epsilon], Many] = [None, 0.1, 0.5, 1, 10]
    remedy_epsilon: Epsilon = 1.0
    seeds: Annotated[list[Whole], Many, Field(min_length=1, max_length=LIMITS["seeds"])] = [0, 1, 2, 3, 4]

    def dealing(self, scenarios: Iterable[str]) -> dict[str, Any]:
        """Return those of `clients`, `by` and `n` that these scenarios take, for `fb.federate` and `fb.sweep`."""
        simulated = [scenario for scenario in map(Scenario.parse, scenarios) if scenario.kind != "natural"]
        if not simulated:
            return {}
        names = ["clients"]
        for option in ("by", "n"):
            if any(scenario.takes(option) for scenario in simulated):
                names.append(option)
        return self._given(names)

    @property
    def with_and_without_dp(self) -> list[float | None]:
        """No DP, and `remedy_epsilon` if there is one."""
        return list(dict.fromkeys([None, self.remedy_epsilon]))


_PARAMETER_TYPES: dict[Any, Any] = {  # by the type of a field of `Recipe`
    bool: MaybeFlag,
    int: MaybeWhole,
    int | None: MaybeWhole,
    float: MaybeNumber,
    float | None: MaybeNumber,
    str: MaybeText,
    bool | str: Annotated[bool | str | None, BeforeValidator(coercion.to_flag_or_text)],
    tuple[int, ...]: Annotated[list[Whole] | None, ManyOrNone],
}


def _optional_fields(cls: type) -> dict[str, Any]:
    """Return a pydantic field for each field of a dataclass. It reads that type from text, and defaults to None."""
    fields = {}
    for name, field_type in get_type_hints(cls).items():
        if get_origin(field_type) is Literal:
            field_type = str
        fields[name] = (_PARAMETER_TYPES.get(field_type, Annotated[Any, Optional]), None)
    return fields


_RecipeFields: Any = create_model("_RecipeFields", __base__=_Values, **_optional_fields(Recipe))


class RecipeParameters(_RecipeFields, _Values):
    """Every field of `Recipe` is a parameter. None keeps the recipe's value, and `Recipe` checks the range.

    Only the settings that have another default in a notebook, or that take more forms there, are declared again.
    """

    recipe: str = "auto"
    rounds: Annotated[WholeOrAuto | None, Optional] = "auto"
    batch_size: WholeOrAuto = "auto"
    model: Annotated[ModelName | None, Optional] = None
    loss: Annotated[LossName | None, Optional] = None
    optimizer: Annotated[OptimizerName | None, Optional] = None
    fusion: Annotated[RuleName | None, Optional] = None
    evaluate_every: MaybeWhole = 20
    delta: Number = 1e-5

    @property
    def training(self) -> dict[str, Any]:
        """The keywords for `fb.train`, `fb.sweep` and `fb.valuate`: the recipe, its settings, and delta."""
        settings = self._given(RecipeParameters.model_fields)
        return settings | {"rounds": USUAL_ROUNDS} if self.rounds == "auto" else settings

    @property
    def any_recipe(self) -> dict[str, Any]:
        """The part of `training` that suits every recipe, for a study that brings its own."""
        names = ["rounds", "engine", "device", "evaluate_every", "delta"]
        return {name: value for name, value in self.training.items() if name in names}

    @property
    def own_rule(self) -> dict[str, dict[str, Any]]:
        """`fusion`, unless that is FedAvg, as one more variant for a study that brings its own."""
        if self.fusion in (None, "fedavg"):
            return {}
        return {f"the rule {self.fusion}": {"fusion": self.fusion}}

    @property
    def trust(self) -> dict[str, Any]:
        """The part of `training` that says who adds the noise."""
        return self._given(["noise", "honest"])


def _measurable(names: list[str] | None) -> list[str] | None:
    overall_measures(names)
    return names


class SharedParameters(RecipeParameters, GridParameters, DataParameters):
    """The parameters of every chapter. A chapter subclasses this to add its own."""

    measures: Annotated[list[MeasureName] | None, ManyOrNone, AfterValidator(_measurable)] = None
    jobs: Annotated[int | None, Field(ge=1, le=LIMITS["jobs"]), Numeric] = None
    scheduler: MaybeText = None
    trusted_network: bool = False

    @property
    def own_code(self) -> list[Named]:
        """The user's own rules, scenarios, measures and models among the values."""
        found = []
        for _, value in self:
            items = value if isinstance(value, list) else [value]
            found += [item for item in items if isinstance(item, Named)]
        return found

    @property
    def workers(self) -> dict[str, Any]:
        """The keywords that choose the worker processes or the Dask cluster."""
        return self._given(WORKER_PARAMETERS)
