"""The sentences of the remedies chapter."""

import numpy as np
import pandas as pd

from fbhelpers.chapters.remedies.analysis import RECALL, THESIS, TUNED, Choice, ComparedGroups, finds_no_positives
from fbhelpers.data.table import Table
from fbhelpers.metrics.measures import ACCURACY, CLASS_GAP, GROUP_GAP
from fbhelpers.report.phrases import (
    grid_size,
    joined,
    left_out,
    model_name,
    nearest_one,
    scored_on,
    sentences,
    setting,
    signed,
)
from fbhelpers.report.style import sentence_case
from fbhelpers.report.tables import epsilon_label, interval, number
from fbhelpers.running.runs import Runs

_SLIGHT = 0.002  # of accuracy


def names(table: Table, compared: ComparedGroups | None) -> dict[str, str]:
    """What each measure is called for this table."""
    called = {ACCURACY: ACCURACY, RECALL: f"recall of “{table.positive}”", CLASS_GAP: CLASS_GAP}
    if compared is not None:
        between = joined(compared.names) if len(compared.names) == 2 else f"values of {compared.column}"
        called[GROUP_GAP] = f"recall gap between {between}"
    return called


def set_up(runs: Runs) -> str:
    tested = f"Each is {scored_on(runs)}, and δ = {runs.cells[0].delta:g}."
    return sentences(grid_size(runs), tested, left_out(runs))


def _recipe(remedy: str) -> str:
    return {THESIS: "the thesis recipe", TUNED: "the tuned recipe"}.get(remedy, f"the tuned recipe with {remedy}")


def goal(choice: Choice, called: dict[str, str]) -> str:
    return f"accuracy of {choice.floor:g} or more, with a {called[choice.gap]} of {choice.cap:g} or less"


def _meets_goal(choice: Choice, tested: pd.DataFrame) -> bool:
    score, gap = choice.scores(tested)
    return bool(score["value"] >= choice.floor and gap["value"] <= choice.cap)


def headline(choice: Choice, called: dict[str, str], tested: pd.DataFrame | None = None) -> str:
    """With `tested`, it also says if the test rows do not bear the choice out."""
    if not choice.met:
        return (
            f"Nothing that was tried reaches {goal(choice, called)}. Nearest is {_recipe(choice.remedy)} "
            f"{setting(choice.epsilon)}."
        )
    start = (
        f"ε = {choice.epsilon:g} is the smallest tried that gives"
        if np.isfinite(choice.epsilon)
        else "Only training without DP gives"
    )
    return sentences(
        f"{start} {goal(choice, called)}, on the validation rows. It takes {_recipe(choice.remedy)}.",
        None if tested is None or _meets_goal(choice, tested) else "On the test rows it misses that goal.",
    )


def check(choice: Choice, tested: pd.DataFrame) -> str:
    score, gap = choice.scores(tested)
    return (
        f"On the test rows, which had no part in choosing the recipe, accuracy is {interval(score)} and the gap "
        f"{interval(gap)}, which {'meets' if _meets_goal(choice, tested) else 'misses'} the goal."
    )


def tuning(tested: pd.DataFrame) -> str:
    scores = tested[tested["measure"] == ACCURACY].set_index(["epsilon", "remedy"])["value"]
    gains = {
        epsilon: scores[epsilon, TUNED] - scores[epsilon, THESIS]
        for epsilon in (tested["epsilon"].min(), nearest_one(tested["epsilon"]))
    }
    changes = joined(f"{signed(gain)} {setting(epsilon)}" for epsilon, gain in gains.items())
    advice = None
    if min(gains.values()) >= _SLIGHT:
        advice = "Prefer it."
    elif max(gains.values()) <= -_SLIGHT:
        advice = "Keep the thesis recipe."
    return sentences(f"Against the thesis recipe it changes accuracy by {changes}.", advice)


def best_remedy(validated: pd.DataFrame, tested: pd.DataFrame, gap: str, epsilon: float, called: dict[str, str]) -> str:
    """The remedy that narrows this gap most on the validation rows, with what it does on the test rows."""
    lead = sentence_case(setting(epsilon))
    candidates = validated.loc[epsilon].drop(THESIS)
    candidates = candidates.loc[~finds_no_positives(candidates, gap), gap].dropna()
    if candidates.empty:
        return f"{lead}, no recipe finds any positives. Such a model has no disparity, so it is not counted."
    if (best := candidates.idxmin()) == TUNED:
        return f"{lead}, no remedy narrows the {called[gap]}."
    rows = tested[tested["epsilon"] == epsilon].set_index(["remedy", "measure"])
    change = rows["value"]
    before, after = (number(change[remedy, gap], 2) for remedy in (TUNED, best))
    cost = signed(change[best, ACCURACY] - change[TUNED, ACCURACY])
    if not change[best, gap] < change[TUNED, gap]:
        return (
            f"{lead}, adding {best} narrows the {called[gap]} on the validation rows, but not on the test rows: "
            f"{after} against {before}."
        )
    doubt = "" if change[best, gap] < rows["low"][TUNED, gap] else ", perhaps by chance"
    narrows = f"narrows the {called[gap]} from {before} to {after}{doubt}"
    return f"{lead}, adding {best} {narrows}, and changes accuracy by {cost}."


def tuned_table(runs: Runs) -> pd.DataFrame:
    pairs = zip(runs.keys["epsilon"], runs.keys["remedy"], runs.cells, strict=True)
    recipes = dict(sorted({epsilon: cell.recipe for epsilon, remedy, cell in pairs if remedy == TUNED}.items()))
    return pd.DataFrame(
        {
            "privacy": epsilon_label(epsilon),
            "model": model_name(recipe, runs.table).removeprefix("a "),
            "batch": recipe.batch_size or "all rows",
            "clip": f"{recipe.clip:g}" if np.isfinite(epsilon) else "–",
            "learning rate": f"{recipe.learning_rate:g}",
            "momentum": f"{recipe.momentum:g}",
        }
        for epsilon, recipe in recipes.items()
    )


def files(accuracy: float, rows: int, private: bool) -> str:
    return sentences(
        "recipe.yaml holds the chosen recipe as a parameter file, and model.json a model newly trained with it.",
        "Its noise comes from the operating system, so it differs from run to run." if private else None,
        f"Read back from its file, that model scores {number(accuracy)} on {rows:,} test rows.",
    )
