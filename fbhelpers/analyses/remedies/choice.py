"""The smallest ε at which some recipe meets a goal on the validation rows."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fbhelpers.analyses.remedies.goal import Check, Goal, checked_levels
from fbhelpers.analyses.remedies.recipes import write_recipe
from fbhelpers.analyses.remedies.scorecard import RECALL, Scorecard
from fbhelpers.data.table import Table
from fbhelpers.errors import InputError, one_of
from fbhelpers.experiments.grid import RunSpec
from fbhelpers.experiments.parameters import SharedParameters
from fbhelpers.experiments.runs import Runs
from fbhelpers.metrics.measures import ACCURACY, GROUP_GAP, MEASURES
from fbhelpers.metrics.seeds import summarise
from fbhelpers.training.recipe import FAIRNESS_REMEDIES

_FLOOR_BELOW_BEST = (0.001, 0.02)  # at least, and at most
_PLAIN_RECIPES = {"thesis recipe": "the thesis recipe", "tuned": "the tuned recipe"}


def _majority_share(table: Table) -> float:
    """Return the accuracy of always giving the commonest answer."""
    return float(table.classes.counts.max() / len(table))


@dataclass(frozen=True, eq=False)
class Choice:
    """The ε and the remedy that `fb.remedies.smallest_epsilon` chose. `str` says it in a few sentences.

    Those call any remedy but "thesis recipe" and "tuned" an addition to the tuned recipe.

    Attributes:
        epsilon: The chosen ε, which is infinite for no DP.
        remedy: The chosen value of the column `remedy`.
        met: Whether it meets the goal on the validation rows. If not, nothing does, and this comes nearest.
        goal: Has `accuracy_floor` and `gap_cap`. `goal.check(summary)` judges any other model as `check` does.
        check: The verdict on the test rows, with `met`, `sure`, `finds_few` and `scores`. `str` gives it in words.
    """

    epsilon: float
    remedy: str
    met: bool
    goal: Goal
    check: Check

    @property
    def is_trivial(self) -> bool:
        """Whether the goal asks for no more than the accuracy of always giving the commonest answer."""
        return self.goal.accuracy_floor <= _majority_share(self.goal.scorecard.table) and not self.goal.further

    def __str__(self) -> str:
        recipe = _PLAIN_RECIPES.get(self.remedy, f"the tuned recipe with {self.remedy}")
        if np.isfinite(self.epsilon):
            privacy = f"at ε = {self.epsilon:g}"
            start = f"ε = {self.epsilon:g} is the smallest tried that gives"
        else:
            privacy = "without DP"
            start = "Only training without DP gives"
        if not self.met:
            return f"Nothing that was tried reaches {self.goal}, on the validation rows. Nearest is {recipe} {privacy}."
        text = f"{start} {self.goal}, on the validation rows. It takes {recipe}."
        if not self.check.met:
            text += " On the test rows it misses that goal."
        if self.is_trivial:
            majority = _majority_share(self.goal.scorecard.table)
            text += f" The commonest answer alone scores {majority:.3f}, so set a goal in AUC as well."
        return text

    __repr__ = __str__

    def _first_run(self, runs: Runs) -> RunSpec:
        is_chosen = (runs.keys["epsilon"] == self.epsilon) & (runs.keys["remedy"] == self.remedy)
        if not is_chosen.any():
            raise InputError(f"These runs have no {self.remedy!r} at that ε. Give those that the choice was made from.")
        return runs.specs[is_chosen.idxmax()]

    def save_recipe(self, path: str | Path, runs: Runs, parameters: SharedParameters, recipe: str = "tuned") -> None:
        """Write a parameter file with which `fbhelpers run -f` studies the choice in every chapter.

        The file spells out every setting, so that it means the same whatever the tuned recipe comes to choose. An
        absolute path in it loses its folder.

        Args:
            runs: The runs that the choice was made from.
            parameters: An `fb.Parameters`, for the data and all else that the choice leaves as it is.
            recipe: The name of the recipe that the chosen run started from.
        """
        write_recipe(Path(path), self._first_run(runs), parameters, recipe, str(self))

    def release_settings(self, runs: Runs) -> dict[str, Any]:
        """Return the keywords of `fb.release` that carry over the chosen run's budget, weights and thresholds."""
        spec = self._first_run(runs)
        honest = spec.recipe.honest if spec.scenario.kind == "natural" else None
        remedies = {name: getattr(spec.recipe, name) for name in FAIRNESS_REMEDIES}
        return {"epsilon": spec.epsilon, "delta": spec.delta, "honest": honest, **remedies}


def _validation_means(scores: pd.DataFrame) -> pd.DataFrame:
    """Return a row per ε and remedy that can be chosen, with a column for each measure."""
    usable = scores.query("part == 'validation' and guarantee != 'void'")
    if usable.loc[usable["measure"] == ACCURACY, "value"].isna().all():
        raise InputError("No run has a score on validation rows, so no recipe can be chosen. Use fewer clients.")
    summary = summarise(usable, by=["epsilon", "remedy"])
    means = summary.pivot_table("value", ["epsilon", "remedy"], "measure", sort=False, dropna=False)
    return means.reset_index().dropna(subset=ACCURACY)


def smallest_epsilon(
    scores: pd.DataFrame,
    scorecard: Scorecard,
    accuracy_floor: float | None = None,
    gap_cap: float = 0.1,
    goal: dict[str, float] | None = None,
) -> Choice:
    """Choose the smallest ε at which a remedy meets the goal on the validation rows, and the most accurate one there.

    If nothing meets the goal, the choice is what comes nearest. A run whose ε is void is never chosen, and a model
    that finds no positive rows never meets a cap between groups. The choice itself lies outside ε.

    >>> remedies = {"tuned": {}, "thresholds": {"thresholds": True}}
    >>> runs = fb.sweep(table, ["iid"], [0.5, 1], recipe="tuned", variants={"remedy": remedies}, details=True)
    >>> scorecard = fb.remedies.Scorecard(table)
    >>> print(fb.remedies.smallest_epsilon(scorecard.scores(runs), scorecard, accuracy_floor=0.82))

    Args:
        scores: From `scorecard.scores`, for a sweep with the dimension `remedy`.
        accuracy_floor: The least accuracy to accept. By default it is 0.02 below the best, or half way down to that of
            always giving the commonest answer, if that is higher.
        gap_cap: The largest value of `scorecard.gap` to accept.
        goal: Further levels to reach, of "auc", "brier", "log_loss" or "calibration_slope", such as {"auc": 0.88}.
    """
    one_of("column of the scores,", "remedy", scores.columns)
    means = _validation_means(scores)
    if accuracy_floor is None:
        highest = means[ACCURACY].max()
        allowance = np.clip((highest - _majority_share(scorecard.table)) / 2, *_FLOOR_BELOW_BEST)
        accuracy_floor = float(round(max(highest - allowance, 0), 3))
    further = {MEASURES[name].label: level for name, level in (checked_levels(goal) or {}).items()}
    wanted = Goal(scorecard, accuracy_floor, gap_cap, further)

    means["shortfall"] = wanted.shortfall(means)
    if scorecard.gap == GROUP_GAP:
        means["shortfall"] += means[RECALL] == 0
    best = means.sort_values(["shortfall", "epsilon", ACCURACY], ascending=[True, True, False]).iloc[0]

    is_chosen = (scores["epsilon"] == best["epsilon"]) & (scores["remedy"] == best["remedy"])
    tested = summarise(scores[is_chosen & (scores["part"] == "test")], by=[])
    is_met = bool(best["shortfall"] == 0)
    return Choice(float(best["epsilon"]), str(best["remedy"]), is_met, wanted, wanted.check(tested))
