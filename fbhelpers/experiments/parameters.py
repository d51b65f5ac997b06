"""The parameters that all chapters share: coerced from the text of flags and files, and checked."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, ValidationError

from fbhelpers.data.limits import LIMITS
from fbhelpers.data.scenarios import Scenario
from fbhelpers.errors import InputError, brief, unknown
from fbhelpers.experiments import coercion
from fbhelpers.experiments.notebook_values import notebook_values
from fbhelpers.folders import enter_workbook
from fbhelpers.metrics.measures import overall_measures
from fbhelpers.privacy.accounting import check_epsilon
from fbhelpers.usercode.naming import Named

WORKER_PARAMETERS = ("jobs", "scheduler", "trusted_network")  # they change no result, and no shared file records them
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
ModelName = Annotated[Any, AfterValidator(partial(coercion.to_name_or_own, "model")), _AS_GIVEN]


class _Values(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """From values or their text, as in a parameter file."""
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
        """Given `globals()`: what the parameters cell sets, and what papermill injected. No other variable counts."""
        enter_workbook()
        return cls.of(notebook_values(variables, cls.model_fields))

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def _given(self, names: Iterable[str]) -> dict[str, Any]:
        return {name: value for name in names if (value := getattr(self, name)) is not None}


class DataParameters(_Values):
    dataset: Annotated[list[str] | str, BeforeValidator(coercion.to_sources)] = "adult"
    target: MaybeText = None
    group: Columns = None
    client: MaybeText = None
    time: MaybeText = None
    person: MaybeText = None
    split: MaybeText = None
    drop: Columns = None
    positive: Label = None
    bounds: Annotated[dict[str, list[float]] | None, BeforeValidator(coercion.to_mapping)] = None
    types: Annotated[dict[str, str] | None, BeforeValidator(coercion.to_mapping)] = None
    missing: Annotated[list[str] | dict[str, list[str]] | None, BeforeValidator(coercion.to_words)] = None
    recode: Annotated[dict[str, Any] | None, BeforeValidator(coercion.to_mapping)] = None
    columns: Annotated[list[str] | None, ManyOrNone] = None
    dayfirst: MaybeFlag = None
    decimal: MaybeText = None
    separator: Label = None
    encoding: MaybeText = None
    sheet: MaybeText = None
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
    epsilons: Annotated[list[Epsilon], Many] = [None, 0.1, 0.2, 0.5, 1, 2, 10]
    remedy_epsilon: Epsilon = 1.0
    seeds: Annotated[list[Whole], Many, Field(min_length=1, max_length=LIMITS["seeds"])] = [0, 1, 2, 3, 4]

    def dealing(self, scenarios: Iterable[str]) -> dict[str, Any]:
        """The keywords for `fb.federate` and `fb.sweep` that these scenarios take, of clients, by and n."""
        simulated = [one for one in map(Scenario.parse, scenarios) if one.kind != "natural"]
        taken = [name for name in ("by", "n") if any(one.takes(name) for one in simulated)]
        return self._given(["clients", *taken] if simulated else [])

    @property
    def with_and_without_dp(self) -> list[float | None]:
        """No DP, and `remedy_epsilon` if there is one."""
        return list(dict.fromkeys([None, self.remedy_epsilon]))


class RecipeParameters(_Values):
    """A setting that is None keeps the recipe's value. `Recipe` checks the values."""

    recipe: str = "auto"
    rounds: MaybeWhole = 100
    epochs: MaybeWhole = None
    batch_size: WholeOrAuto = "auto"
    batches: MaybeWhole = None
    learning_rate: MaybeNumber = None
    momentum: MaybeNumber = None
    average: MaybeNumber = None
    centre: MaybeFlag = None
    cuts: MaybeWhole = None
    calibrate: MaybeFlag = None
    unit: MaybeText = None
    noise: MaybeText = None
    honest: MaybeWhole = None
    add_noise: MaybeFlag = None
    clip: MaybeNumber = None
    clipping: MaybeText = None
    update_clip: MaybeNumber = None
    class_weights: MaybeFlag = None
    group_weights: MaybeFlag = None
    undersample: MaybeFlag = None
    thresholds: Annotated[bool | str | None, BeforeValidator(coercion.to_flag_or_text)] = None
    model: Annotated[ModelName | None, Optional] = None
    hidden: Annotated[list[Whole] | None, ManyOrNone] = None
    fusion: Annotated[RuleName | None, Optional] = None
    weighting: MaybeText = None
    participation: MaybeNumber = None
    faulty: MaybeWhole = None
    fault: MaybeText = None
    fault_scale: MaybeNumber = None
    engine: MaybeText = None
    device: MaybeText = None
    evaluate_every: MaybeWhole = 20
    delta: Number = 1e-5

    @property
    def training(self) -> dict[str, Any]:
        """The keywords for `fb.train`, `fb.sweep` and `fb.valuate`: the recipe, its settings, and delta."""
        return self._given(RecipeParameters.model_fields)

    @property
    def any_recipe(self) -> dict[str, Any]:
        """The part of `training` that suits every recipe, for a study that brings its own."""
        return self._given(["rounds", "engine", "device", "evaluate_every", "delta"])

    @property
    def own_rule(self) -> dict[str, dict[str, Any]]:
        """`fusion`, unless that is FedAvg, as one more variant for a study that brings its own."""
        return {} if self.fusion in (None, "fedavg") else {f"the rule {self.fusion}": {"fusion": self.fusion}}

    @property
    def trust(self) -> dict[str, Any]:
        """The part of `training` that says who adds the noise."""
        return self._given(["noise", "honest"])


def _measurable(names: list[str] | None) -> list[str] | None:
    overall_measures(names)
    return names


class SharedParameters(RecipeParameters, GridParameters, DataParameters):
    """What a chapter's own parameters are added to."""

    measures: Annotated[list[MeasureName] | None, ManyOrNone, AfterValidator(_measurable)] = None
    jobs: Annotated[int | None, Field(ge=1, le=LIMITS["jobs"]), Numeric] = None
    scheduler: MaybeText = None
    trusted_network: bool = False

    @property
    def own_code(self) -> list[Named]:
        """The user's own rules, scenarios, measures and models among the values."""
        each = (value if isinstance(value, list) else [value] for _, value in self)
        return [one for values in each for one in values if isinstance(one, Named)]

    @property
    def workers(self) -> dict[str, Any]:
        """The keywords that say who does the work."""
        return self._given(WORKER_PARAMETERS)
