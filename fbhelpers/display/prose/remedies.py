"""The sentences of the remedies chapter."""

import numpy as np
import pandas as pd

from fbhelpers.analysis.frontier import ACCURACY, CLASS_GAP, GROUP_GAP, RECALL, Choice, Sides, is_mute
from fbhelpers.analysis.hypotheses import epsilon_label
from fbhelpers.data.table import Table
from fbhelpers.display.prose.common import joined, model_name, nearest_one, setting, signed
from fbhelpers.display.style import sentence_case
from fbhelpers.display.tables import interval, number
from fbhelpers.errors import counted
from fbhelpers.experiments.remedies import THESIS, TUNED
from fbhelpers.experiments.study import Study


def names(table: Table, sides: Sides | None) -> dict[str, str]:
    """What each measure is called."""
    between = joined(sides.names) if sides and len(sides.names) == 2 else f"values of {sides and sides.column}"
    return {
        ACCURACY: "accuracy",
        RECALL: f"recall of “{table.positive}”",
        CLASS_GAP: "recall gap between classes",
        GROUP_GAP: f"recall gap between {between}",
    }


def set_up(study: Study) -> str:
    keys, failed = study.keys, len(study.diverged)
    return (
        f"{counted(len(keys), 'run')} of {counted(study.cells[0].recipe.rounds, 'round')}: {keys['remedy'].nunique()} "
        f"recipes × {counted(keys['epsilon'].nunique(), 'privacy setting')} × "
        f"{counted(keys['seed'].nunique(), 'seed')}, "
        f"with {counted(len(study.outcomes[0].clients), 'client')} under {keys['scenario'].iloc[0]}, and δ = "
        f"{study.cells[0].delta:g}. Each is scored on {study.counts.sum(axis=(1, 2, 3)).max():,} test rows."
        + f" {counted(failed, 'run')} diverged and are left out."
        * bool(failed)
    )


def _recipe(remedy: str) -> str:
    return {THESIS: "the thesis recipe", TUNED: "the tuned recipe"}.get(remedy, f"the tuned recipe with {remedy}")


def goal(choice: Choice, called: dict[str, str]) -> str:
    return f"accuracy of {choice.floor:g} or more, with a {called[choice.gap]} of {choice.cap:g} or less"


def headline(choice: Choice, called: dict[str, str]) -> str:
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
    return f"{start} {goal(choice, called)}. It takes {_recipe(choice.remedy)}."


def check(choice: Choice, tested: pd.DataFrame, called: dict[str, str]) -> str:
    rows = tested[(tested["epsilon"] == choice.epsilon) & (tested["remedy"] == choice.remedy)].set_index("measure")
    score, gap = rows.loc[ACCURACY], rows.loc[choice.gap]
    holds = score["value"] >= choice.floor and gap["value"] <= choice.cap
    return (
        f"{sentence_case(_recipe(choice.remedy))} {setting(choice.epsilon)} was chosen on the validation rows. On the "
        f"test rows its accuracy is {interval(score)} and its {called[choice.gap]} is {interval(gap)}, which "
        f"{'meets' if holds else 'misses'} the goal."
    )


def tuning(tested: pd.DataFrame, rounds: int) -> str:
    scores = tested[tested["measure"] == ACCURACY].set_index(["epsilon", "remedy"])["value"]
    budgets = dict.fromkeys([tested["epsilon"].min(), nearest_one(tested["epsilon"])])
    pairs = (f"{number(scores[e, TUNED])} against {number(scores[e, THESIS])} {setting(e)}" for e in budgets)
    return f"Beside the thesis recipe, both at {counted(rounds, 'round')}, it scores {joined(pairs)}."


def best_remedy(validated: pd.DataFrame, tested: pd.DataFrame, gap: str, epsilon: float, called: dict[str, str]) -> str:
    """The remedy that narrows this gap most on the validation rows, with what it does on the test rows."""
    candidates = validated.loc[epsilon].drop(THESIS)
    candidates = candidates.loc[~is_mute(candidates, gap), gap].dropna()
    if candidates.empty:
        return f"{sentence_case(setting(epsilon))} no recipe finds any positive rows, so the gap says nothing."
    if (best := candidates.idxmin()) == TUNED:
        return f"{sentence_case(setting(epsilon))} no remedy narrows the {called[gap]}."
    rows = tested[tested["epsilon"] == epsilon].set_index(["remedy", "measure"])
    change = rows.loc[(best, ACCURACY), "value"] - rows.loc[(TUNED, ACCURACY), "value"]
    return (
        f"{sentence_case(setting(epsilon))} the {called[gap]} is {number(rows.loc[(TUNED, gap), 'value'])} with the "
        f"tuned recipe alone, and {interval(rows.loc[(best, gap)])} with {best}, which changes accuracy by "
        f"{signed(change)}."
    )


def tuned_table(study: Study) -> pd.DataFrame:
    pairs = zip(study.keys["epsilon"], study.keys["remedy"], study.cells, strict=True)
    recipes = dict(sorted({epsilon: cell.recipe for epsilon, remedy, cell in pairs if remedy == TUNED}.items()))
    return pd.DataFrame(
        {
            "privacy": epsilon_label(epsilon),
            "model": model_name(recipe, study.table).removeprefix("a "),
            "batch": recipe.batch_size or "all rows",
            "clip": f"{recipe.clip:g}" if np.isfinite(epsilon) else "–",
            "learning rate": f"{recipe.learning_rate:g}",
            "momentum": f"{recipe.momentum:g}",
        }
        for epsilon, recipe in recipes.items()
    )


def files(accuracy: float, rows: int, private: bool) -> str:
    noise = "Its noise comes from the operating system, so it differs from run to run. " * private
    return (
        "recipe.yaml holds the chosen recipe as a parameter file, and model.json a model newly trained with it, with "
        f"its encoder. {noise}Read back from its file, that model scores {number(accuracy)} on {rows:,} test rows."
    )
