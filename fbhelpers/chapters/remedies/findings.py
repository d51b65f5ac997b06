"""The sentences of the remedies chapter."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fbhelpers.chapters.remedies.analysis import (
    CLASSES,
    NO_THRESHOLDS,
    RECALL,
    REMEDIES,
    THESIS,
    TUNED,
    Choice,
    ComparedGroups,
    finds_no_positives,
)
from fbhelpers.data.table import TINY, Table
from fbhelpers.errors import counted
from fbhelpers.experiments.runs import Runs
from fbhelpers.metrics.confusion import SMALL
from fbhelpers.metrics.measures import ACCURACY, AUC, BRIER, CLASS_GAP, GROUP_GAP, SLOPE, measure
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

_SLIGHT = 0.002  # of accuracy
_FEW_FOUND = 0.25  # of the positive class


def names(table: Table, compared: ComparedGroups | None) -> dict[str, str]:
    """What each measure is called for this table."""
    called = {ACCURACY: ACCURACY, RECALL: f"recall of “{table.positive}”", CLASS_GAP: CLASS_GAP}
    if compared is not None:
        between = joined(compared.names) if len(compared.names) == 2 else f"values of {compared.column}"
        called[GROUP_GAP] = f"recall gap between {between}"
    return called


def doubt_about_gap(table: Table, compared: ComparedGroups | None, wanted: str | None) -> str:
    """If the table has groups, and the goal is not about them or rests on few of their rows."""
    if not table.group or wanted == CLASSES or (compared and compared.fewest >= SMALL):
        return ""
    if compared is None:
        return (
            f"Under two groups have enough rows of “{table.positive}” to compare, so the cap is on the gap between "
            "classes. Meeting it says nothing of fairness between groups."
        )
    return (
        f"One group has only about {compared.fewest} test rows of “{table.positive}”, so whether the gap meets the cap "
        "is largely chance."
    )


def set_up(runs: Runs) -> str:
    tested = f"Each is {scored_on(runs)}, and δ = {runs.cells[0].delta:g}."
    return sentences(grid_size(runs), tested, left_out(runs))


def _recipe(remedy: str) -> str:
    return {THESIS: "the thesis recipe", TUNED: "the tuned recipe"}.get(remedy, f"the tuned recipe with {remedy}")


def _level(label: str, level: float) -> str:
    known = measure(label)
    if known.ideal is not None:
        return f"{label} within {abs(level - known.ideal):g} of {known.ideal:g}"
    return f"{label} of {level:g} or {'more' if known.higher_is_better else 'less'}"


def goal(choice: Choice, called: dict[str, str]) -> str:
    levels = joined(_level(*pair) for pair in {ACCURACY: choice.floor, **choice.further}.items())
    return f"{levels}, with a {called[choice.gap]} of {choice.cap:g} or less"


def _meets_goal(choice: Choice, tested: pd.DataFrame) -> bool:
    return bool(choice.shortfall(choice.rows_of(tested)["value"]) == 0)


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
        f"The commonest answer alone scores {number(choice.majority)}, so set a goal in AUC as well."
        if choice.floor <= choice.majority and not choice.further
        else None,
    )


def check(choice: Choice, tested: pd.DataFrame) -> str:
    score, gap = choice.scores(tested)
    surely = score["low"] >= choice.floor and gap["high"] <= choice.cap
    sure = ", but not surely" if _meets_goal(choice, tested) and not surely else ""
    recall = choice.rows_of(tested)["value"].get(RECALL, np.nan)
    return sentences(
        f"On the test rows, which had no part in choosing the recipe, accuracy is {interval(score)} and the gap "
        f"{interval(gap)}, which {'meets' if _meets_goal(choice, tested) else 'misses'} the goal{sure}.",
        f"But the model finds only {recall:.0%} of the positive class, which leaves little room for a gap."
        if choice.gap == GROUP_GAP and recall < _FEW_FOUND
        else None,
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


def criteria(means: pd.DataFrame, runs: Runs) -> str:
    """From `analysis.criterion_scores`, summarised: what each criterion does to its own gap, and to accuracy."""
    rows = means.set_index(["criterion", "measure"])
    values = rows["value"]
    moved = pd.Series([outcome.offsets.any() for outcome in runs.outcomes]).groupby(runs.keys["criterion"]).any()
    names = [name for name in means["criterion"].unique() if (name, f"{name} gap") in values]
    parts = []
    for name in (name for name in names if moved[name]):
        before = rows.loc[NO_THRESHOLDS, f"{name} gap"]
        after = values[name, f"{name} gap"]
        doubt = "" if after < before["low"] else ", perhaps by chance"
        parts.append(
            f"Thresholds for {name} take that gap from {number(before['value'], 2)} to {number(after, 2)}{doubt}, and "
            f"change accuracy by {signed(values[name, ACCURACY] - values[NO_THRESHOLDS, ACCURACY])}."
        )
    stuck = joined(name for name in names if not moved[name])
    noise = " to stand out of the noise" if runs.cells[0].epsilon else ""
    return sentences(*parts, stuck and f"For {stuck}, no threshold moves: under two groups have enough rows{noise}.")


def tuned_table(runs: Runs) -> pd.DataFrame:
    pairs = zip(runs.keys["epsilon"], runs.keys["remedy"], runs.cells, strict=True)
    recipes = dict(sorted({epsilon: cell.recipe for epsilon, remedy, cell in pairs if remedy == TUNED}.items()))
    return pd.DataFrame(
        {
            "privacy": epsilon_label(epsilon),
            "model": model_name(recipe, runs.table).removeprefix("a "),
            "pieces to a number": recipe.cuts or 1,
            "batches": recipe.batches or 1,
            "clip": f"{recipe.clip:g}" if np.isfinite(epsilon) else "–",
            "learning rate": f"{recipe.learning_rate:g}",
            "momentum": f"{recipe.momentum:g}",
        }
        for epsilon, recipe in recipes.items()
    )


def sharing(changes: pd.DataFrame, by_noise: pd.DataFrame, runs: Runs) -> str:
    """From the differences of shared against local noise, at the smallest ε."""
    shared = next(outcome for outcome in runs.outcomes if outcome.noise == "shared")
    if shared.honest < 2:
        return "With under three clients, or honest = 1, each adds all the noise, so sharing it changes nothing."
    epsilon = changes["epsilon"].min()
    change = changes[(changes["epsilon"] == epsilon) & (changes["measure"] == AUC)].iloc[0]
    scores = by_noise[(by_noise["epsilon"] == epsilon) & (by_noise["measure"] == AUC)].set_index("noise")["value"]
    doubt = "" if change["side"] else ", perhaps by chance"
    return (
        f"{sentence_case(setting(epsilon))}, sharing the noise takes AUC from {number(scores['local'])} to "
        f"{number(scores['shared'])}{doubt}. ε then needs a secure sum, and {shared.honest} honest clients."
    )


def calibration(by_noise: pd.DataFrame, epsilon: float) -> str:
    rows = by_noise[by_noise["epsilon"] == epsilon].set_index(["measure", "noise"])
    slopes = joined(f"{interval(row)} for “{name}”" for name, row in rows.loc[SLOPE].iterrows())
    return f"{sentence_case(setting(epsilon))} the slope is {slopes}. Below 1 is too sure, and above too timid."


def released(choice: Choice, tried: pd.DataFrame, privacy: Mapping[str, Any]) -> str:
    """From the summary of the trials, and the file's own statement."""
    rows = tried.set_index("measure")["value"]
    unit = "person" if privacy["guarantee"] == "person" else "row"
    verdict = "meets" if choice.shortfall(rows) == 0 else "misses"
    trust = f", if {privacy['honest']} of {privacy['clients']} clients are honest" if privacy["honest"] > 1 else ""
    trust = ", with one curator" if privacy["clients"] == 1 else trust
    return (
        f"All of model.json is inside ε = {privacy['epsilon']:g} per {unit}{trust}. On test rows such a model has AUC "
        f"{number(rows[AUC])}, accuracy {number(rows[ACCURACY])} and a gap of {number(rows[choice.gap], 2)}, which "
        f"{verdict} the goal."
    )


def release_set_up(choice: Choice, tried: pd.DataFrame, privacy: Mapping[str, Any]) -> str:
    rows = tried.set_index("measure")
    clients = privacy["clients"]
    who = "One curator adds the noise."
    if clients > 1:
        who = f"The data's own {clients:,} clients share the noise, so ε holds against {privacy['against']}."
    carried = choice.remedy in REMEDIES and choice.remedy != "Global-Adapt"
    return sentences(
        f"It is a logistic regression from all rows{f', with {choice.remedy}' if carried else ''}.",
        None
        if carried or choice.remedy in (THESIS, TUNED)
        else f"{sentence_case(choice.remedy)} is no part of a release.",
        who,
        f"It took as public: {'; '.join(privacy['public'])}.",
        f"No row is left to test it on, so the scores are those of {counted(int(rows['seeds'].max()), 'trial')}, each "
        f"without its test rows. Their Brier score is {interval(rows.loc[BRIER])}, and their calibration slope "
        f"{interval(rows.loc[SLOPE])}.",
    )


def no_model(choice: Choice) -> str:
    """Why the chapter has no model to share: the choice has no DP, or else the data is images."""
    if np.isfinite(choice.epsilon):
        return "No model.json was written, because fb.release cannot fit images and any other model can give rows away."
    return "No model.json was written, because the chosen recipe has no DP and its model could give rows away."


def no_model_of_rare_classes() -> str:
    return f"No model.json was written, because it would name a class of under {TINY} rows. Mend that with recode."
