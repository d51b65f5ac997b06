"""`fb.Parameters`: those of all chapters together, so that one parameter file serves the whole workbook."""

import math
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, FiniteFloat

from fbhelpers.analyses.compare.folds import MOST_FOLDS
from fbhelpers.analyses.compare.simulated_study import STUDY_SETTINGS
from fbhelpers.analyses.pdfl.examples import MIN_COHORTS
from fbhelpers.analyses.remedies.goal import checked_levels
from fbhelpers.analyses.statistics.families import Family
from fbhelpers.data.federation import DEFAULT_CLIENTS
from fbhelpers.data.limits import LIMITS
from fbhelpers.data.resampling import METHODS
from fbhelpers.data.scenarios import usual_scenarios
from fbhelpers.data.table import Table
from fbhelpers.errors import one_of, whole
from fbhelpers.experiments.coercion import to_items_or_none, to_mapping
from fbhelpers.experiments.parameters import (
    USUAL_ROUNDS,
    Epsilon,
    Many,
    MaybeText,
    MeasureName,
    Number,
    Numeric,
    Optional,
    RuleName,
    ScenarioName,
    SharedParameters,
    Whole,
)
from fbhelpers.metrics.measures import score_measure
from fbhelpers.privacy.accounting import check_epsilon
from fbhelpers.training.named_recipes import recipe_name
from fbhelpers.training.recipe import Recipe

_PACE = ("rounds", "epochs", "batch_size", "learning_rate", "evaluate_every", "engine", "device")
_QUICKENS_WITH = "recipe rounds batch_size evaluate_every delta engine device noise honest clients by n"
_ROWS_TO_QUICKEN = 3_000  # for each client
_RULES = "fedavg median krum multi-krum zeno"
_STROKE_TRIAL = {
    "formula": "dead_or_dependent ~ RXASP + AGE + SEX + RCONSC + STYPE",
    "reference": {"RCONSC": "F"},
    "arms": "RXASP",
    "duration": "days",
    "event": "died",
    "horizon": 180,
    "risk": "EXPDD",
}


def _zero_or_between(least: int, most: int) -> AfterValidator:
    return AfterValidator(lambda count: count and whole("Unless it is 0, it", count, least, most))


def _checked_score(name: Any) -> Any:
    if name:
        score_measure(name)
    return name


_NoneIsEmpty = BeforeValidator(lambda value: to_items_or_none(value) or [])
_Distinct = AfterValidator(lambda values: list(dict.fromkeys(values)))
_Share = Annotated[Number, Field(ge=1e-6, lt=1)]
_Budgets = Annotated[list[Annotated[Number, AfterValidator(check_epsilon)]], Many, Field(min_length=1), _Distinct]
_Resampler = Annotated[str, AfterValidator(lambda name: one_of("resampling method", name, METHODS))]
_ClientCount = Annotated[Whole, Field(ge=2, le=LIMITS["clients"])]


class Parameters(SharedParameters):
    """A notebook's parameters, checked, and turned from text into values: `fb.Parameters.from_notebook(globals())`.

    Each parameter is an attribute. `reading`, `dealing(scenarios)`, `training` and `workers` gather those that
    `fb.load`, `fb.federate`, `fb.train` and `fb.sweep` take as keywords.
    """

    # Chapter 2
    minority_shares: Annotated[list[_Share], _NoneIsEmpty, _Distinct] = []
    minority_epsilons: _Budgets = [1.15, 16.2]

    # Chapters 0 and 3
    focus: Annotated[ScenarioName | None, Optional] = None
    focus_epsilon: Epsilon = None
    folds: Annotated[Whole, Field(ge=2, le=MOST_FOLDS)] = 5
    repeats: Annotated[Whole, Field(ge=1, le=MOST_FOLDS)] = 2
    score: Annotated[MeasureName | None, Optional, AfterValidator(_checked_score)] = None
    shapley: Annotated[Whole, _zero_or_between(4, LIMITS["orders"])] = 12
    cohorts: Annotated[Whole, _zero_or_between(MIN_COHORTS, LIMITS["cohorts"])] = 0

    # Chapter 4
    skews: Annotated[list[float], Many] = [10.0, 0.3]
    resamplers: Annotated[list[_Resampler], _NoneIsEmpty, _Distinct] = ["under", "smote"]
    most_seeds: Annotated[Whole, Field(ge=0, le=LIMITS["seeds"])] = 20

    # Chapters 4 and 6, and any that is `quickened`
    shorten: Annotated[Whole, Field(ge=1, le=5)] = 4

    # Chapter 5
    streams: Annotated[int | None, Field(ge=0, le=LIMITS["streams"]), Numeric] = None
    periods: Annotated[Whole, Field(ge=2)] = 60
    in_row_order: bool = False

    # Chapter 6
    fusions: Annotated[list[RuleName], Many] = _RULES.split()
    crowds: Annotated[list[_ClientCount], Many, Field(min_length=1)] = [10, 300]

    # Chapter 7
    accuracy_floor: Annotated[float | None, Field(ge=0, le=1), Numeric] = None
    gap_cap: Annotated[Number, Field(ge=0, le=1)] = 0.1
    gap: MaybeText = None
    goal: Annotated[dict[str, FiniteFloat] | None, BeforeValidator(to_mapping), AfterValidator(checked_levels)] = None

    # Chapter 8
    canaries: Annotated[Whole, Field(ge=100, le=5000)] = 1000
    audit_epsilons: _Budgets = [1.0, 8.0]

    # Chapter 9
    formula: MaybeText = None
    family: Family = "logistic"
    reference: Annotated[dict[str, str] | None, BeforeValidator(to_mapping)] = None
    arms: MaybeText = None
    duration: MaybeText = None
    event: MaybeText = None
    horizon: Annotated[float | None, Field(gt=0), Numeric] = None
    risk: MaybeText = None

    @property
    def effects(self) -> dict[str, Any]:
        """What chapter 9 analyses. On the stroke trial, whatever is not given is as in the trial's own report."""
        names = [*_STROKE_TRIAL, "family"]
        usual = _STROKE_TRIAL if self.dataset == "stroke-outcomes" else {}
        given = self.model_dump(include=set(names), exclude_none=True)
        if self.formula and "reference" in usual:
            given.setdefault("reference", None)
        return dict.fromkeys(names) | usual | given

    @property
    def decision_epsilon(self) -> float | None:
        """The ε at which to say whether joining pays."""
        return self.focus_epsilon or self.remedy_epsilon

    @property
    def decision_epsilons(self) -> list[float | None]:
        """`epsilons`, and `decision_epsilon` if that is not among them."""
        return list(dict.fromkeys([*self.epsilons, self.decision_epsilon]))

    @property
    def comparing(self) -> dict[str, Any]:
        """The keywords for `fb.compare`, as `comparing_with(training)` gives them."""
        return self.comparing_with(self.training)

    def comparing_with(self, training: Mapping[str, Any]) -> dict[str, Any]:
        """Return these training settings for `fb.compare`, with the folds, the repeats and the seed.

        The recipe "auto" is a study's model, which sets its own pace, so `rounds` and the like are left out. With a
        setting that no study has, it is the tuned recipe.
        """
        settings = dict(training) | {"folds": self.folds, "repeats": self.repeats, "seed": self.seeds[0]}
        if settings.get("recipe", "auto") != "auto":
            return settings
        if training.keys() <= {"recipe", "delta", *_PACE, *STUDY_SETTINGS}:
            return {name: value for name, value in settings.items() if name not in ("recipe", *_PACE)}
        return settings | {"recipe": "tuned"}

    def shortened(self, training: Mapping[str, Any], table: Table) -> dict[str, Any]:
        """Return these training settings with `shorten` times fewer rounds.

        The thesis recipe's learning rate rises as many times, unless it is given. The tuned recipe adapts by itself.
        """
        settings = dict(training, rounds=math.ceil(training.get("rounds", Recipe.rounds) / self.shorten))
        if recipe_name(training["recipe"], table) == "thesis":
            settings.setdefault("learning_rate", round(Recipe.learning_rate * self.shorten, 6))
        return settings

    def quickened(self, training: Mapping[str, Any], table: Table) -> dict[str, Any]:
        """Return these training settings `shortened`, if `rounds` is "auto" and that gives about the same models.

        It does for a named recipe as it comes, on a table with two classes and many rows for each client. With more
        classes, the thesis recipe's longer steps can cost much at a small ε.
        """
        simulated = DEFAULT_CLIENTS if self.clients == "auto" else self.clients
        is_large = len(table) >= _ROWS_TO_QUICKEN * max(len(table.owners.names), simulated)
        is_usual = training.keys() <= set(_QUICKENS_WITH.split()) and training.get("rounds") == USUAL_ROUNDS
        if self.rounds != "auto" or table.outputs != 2 or not is_large or not is_usual:
            return dict(training)
        between_evaluations = training.get("evaluate_every", Recipe.evaluate_every)
        return self.shortened(training, table) | {"evaluate_every": math.ceil(between_evaluations / self.shorten)}

    def decision_scenario(self, table: Table) -> str:
        """Return `focus_scenario` if any scenario was named, and otherwise "natural"."""
        return self.focus_scenario(table) if self.focus or self.scenarios else "natural"

    def focus_scenario(self, table: Table) -> str:
        """Return `focus`. Without it, choose among the scenarios: natural, or else non-iid-70, or else the last."""
        scenarios = self.scenarios or usual_scenarios(table)
        preferred = [name for name in ("natural", "non-iid-70") if name in scenarios]
        return self.focus or [*preferred, scenarios[-1]][0]
