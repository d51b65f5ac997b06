"""The sentences and tables of the coordinator's report."""

from functools import partial
from itertools import permutations

import numpy as np
import pandas as pd

from fbhelpers.analyses.release.notes import is_weak
from fbhelpers.errors import counted
from fbhelpers.report.phrases import joined, sentences, signed
from fbhelpers.report.tables import number
from fbhelpers.sites.released import Figures
from fbhelpers.sites.study_file import StudyFile
from fbhelpers.sites.watching import FALSE_ALARMS
from fbhelpers.training.recipe import FAIRNESS_REMEDIES

PREDICTIONS = (
    "The predictions come from class counts alone, for this study's ε: the gain in AUC over a site's own model, and "
    "its contribution to everyone's weighted F1. On new data their sign is right little more often than a guess, so "
    "decide by what a site's own report measures."
)
NO_DIAGNOSIS = "The noise hides the sites' counts, so there is no imbalance to show and nothing to predict from."
_DIGITS = {"LI": 1, "LDI": 2, "QI": 2}
_NAMED = 4
_HOPELESS = 0.5  # an interval this wide says nothing


def units(study: StudyFile) -> str:
    return "people" if study.person else "rows"


def set_up(study: StudyFile) -> str:
    return (
        f"the study “{study.name}” of {len(study.sites)} sites; logistic regression for {study.target}; "
        f"ε = {study.epsilon:g} for one {study.unit}"
    )


def _percent(row: pd.Series) -> str:
    return f"{row['value']:.0%} ({row['low']:.0%} to {row['high']:.0%})"


def model(figures: Figures) -> str:
    study = figures.study
    weak = f"There are too few rows for ε = {study.epsilon:g}, so it may be no better than a guess."
    warning = weak if is_weak(figures.record["signal"], len(study.inputs)) else None
    if "scores" not in study.release:
        return sentences("It is in model.json. The study releases no score of it: each site has its own.", warning)
    scores = figures.scores
    if scores.loc["accuracy", "high"] - scores.loc["accuracy", "low"] > _HOPELESS:
        return sentences("It is in model.json. The noise hides how good it is: each site has its own score.", warning)
    recall = scores.loc[f"recall of {study.positive}"]
    doubt = "So it is not clearly the better of the two: go by each site's own AUC."
    return sentences(
        f"It is right for {_percent(scores.loc['accuracy'])} of held-out {units(study)}, where always giving the "
        f"commonest class gets {_percent(scores.loc['commonest'])}.",
        None if figures.beats_commonest else doubt,
        None if np.isnan(recall["value"]) else f"It finds {_percent(recall)} of “{study.positive}”.",
        warning,
    )


def groups(by_group: pd.DataFrame, positive: str) -> str:
    known = by_group.dropna()
    if len(known) > 1 and known["high"].min() < known["low"].max():
        worst = known["high"].idxmin()
        best = known["low"].idxmax()
        return (
            f"The model finds {_percent(known.loc[worst])} of “{positive}” in {worst}, and "
            f"{_percent(known.loc[best])} in {best}."
        )
    widest = max(one.high - other.low for one, other in permutations(by_group.itertuples(), 2))
    if widest > _HOPELESS:
        return f"Too few held-out rows of “{positive}” to compare all groups through the noise."
    return f"No gap in recall is clear. One of up to {100 * widest:.0f} points is not ruled out."


def protection(figures: Figures) -> str:
    study = figures.study
    return (
        f"The sites sent noised sums, and no row. Together the sums have ε = {study.epsilon:g} and "
        f"δ = {study.delta:g} for one {study.unit}{' at one site' if study.person else ''}, against {study.against}. "
        f"The model alone has ε = {figures.model.privacy['epsilon']:g}."
    )


def imbalance(mix: pd.DataFrame, study: StudyFile) -> str:
    clear = mix[mix["clear"]]
    hidden = len(mix) - len(clear)
    if len(clear) < 2:
        return f"Under two sites are large enough for their counts to stand out of noise of ±{mix['margin'].iloc[0]}."
    low = clear["high"].idxmin()
    high = clear["low"].idxmax()
    differ = clear.loc[low, "high"] < clear.loc[high, "low"]
    return sentences(
        f"The largest holds about {clear['units'].max() / mix['units'].sum():.0%} of the {units(study)}.",
        f"“{study.positive}” makes up {_percent(clear.loc[low])} at {low}, and {_percent(clear.loc[high])} at {high}."
        if differ
        else f"No two sites clearly differ in their share of “{study.positive}”.",
        f"{counted(hidden, 'site is', 'sites are')} too small to be seen through the noise." if hidden else None,
    )


def _predicted(row: pd.Series, name: str) -> str:
    if np.isnan(row[name]):
        return "–" if np.isnan(row["contribution"]) else "needs two classes"
    return f"{signed(row[name])} ({number(row[f'{name}_low'])} to {number(row[f'{name}_high'])})"


def diagnosis_table(diagnosis: pd.DataFrame) -> pd.DataFrame:
    """From `analysis.diagnosis`."""
    predicted = {
        f"predicted {name}": [_predicted(row, name) for _, row in diagnosis.iterrows()]
        for name in ("gain", "contribution")
    }
    measures = {name: diagnosis[name].map(partial(number, digits=digits)) for name, digits in _DIGITS.items()}
    return pd.DataFrame(measures | predicted).rename_axis("site")


def unfamiliar(diagnosis: pd.DataFrame) -> str:
    outside = diagnosis.loc[diagnosis["unfamiliar"] != "", "unfamiliar"]
    if outside.empty:
        return ""
    ways = ", ".join(dict.fromkeys(way for ways in outside for way in ways.split(", ")))
    who = "any site" if len(outside) == len(diagnosis) > 1 else joined(outside.index)
    return f"Nothing is predicted for {who}: the predictor has seen no federation like this ({ways})."


def change(test: pd.Series) -> str:
    """A row of `watch`'s tests, in words."""
    before = test["before"]
    now = test["now"]
    what = f"the share with {test['signal']} {test['cell']}"
    if test["kind"] == "label":
        what = f"the share of the class “{test['cell']}”"
    elif test["kind"] == "concept":
        what = "the error rate of the reference model"
    return f"{what} went from {before:.0%} to {now:.0%}"


def uncompared(tests: pd.DataFrame, series: list[dict]) -> str | None:
    if set(tests["kind"]) == {"label"}:
        return (
            "Only the classes are compared, since not every site has the earlier studies' model. This study is the "
            "baseline for errors and columns from now on."
        )
    columns = series[-1]["tallies"].get("columns", {"layout": ()})["layout"]
    left_out = [name for name in columns if name not in set(tests.loc[tests["kind"] == "feature", "signal"])]
    return f"Not compared, since the study files list other levels: {joined(left_out)}." if left_out else None


def changes(tests: pd.DataFrame, series: list[dict], study: StudyFile) -> str:
    if tests.empty:
        return "No site has an earlier study of these columns. A later one, on new rows, is compared with this."
    earlier = counted(len(series) - 1, "earlier study", "earlier studies")
    new = sorted(set(study.sites) - set(tests["site"]))
    unjudged = sentences(f"{joined(new)} had no part in those." if new else None, uncompared(tests, series))
    if (alarms := tests[tests["alarm"]].drop_duplicates("site")).empty:
        return sentences(
            f"Against {earlier}, no site's change stands out of the noise. A small site can change much unseen, so "
            "ask each: its own report has the exact comparison.",
            unjudged,
        )
    return sentences(
        f"Against {earlier}, {joined(alarms['site'])} {'have' if len(alarms) > 1 else 'has'} changed.",
        *(f"At {test['site']}, {change(test)}." for _, test in alarms.head(_NAMED).iterrows()),
        "Check the export before you use the new model.",
        unjudged,
    )


def how_watched(series: list[dict]) -> str:
    names = joined(f"“{one['name']}”" for one in series[:-1])
    return (
        f"Each site is compared with itself in {names}, back to its last change. "
        f"If none has changed, the chance of naming any is at most {FALSE_ALARMS:.0%}."
    )


def tests_table(tests: pd.DataFrame) -> pd.DataFrame:
    shown = tests.assign(change=[change(test) for _, test in tests.iterrows()])
    shown["clear"] = shown["alarm"].map({True: "yes", False: "no"})
    shown["standard deviations"] = shown["strength"].map(lambda value: number(value, 1))
    return shown.set_index("site")[["change", "standard deviations", "clear"]]


def released_table(figures: Figures) -> pd.DataFrame:
    """A line for each run of like sums."""
    sums = figures.sums.reset_index()
    runs = sums.groupby((sums["content"] != sums["content"].shift()).cumsum())

    def steps(run: pd.DataFrame) -> str:
        return " to ".join(dict.fromkeys(map(str, run["step"].iloc[[0, -1]])))

    def noise(run: pd.DataFrame) -> str:
        return " to ".join(dict.fromkeys(f"{value:,.1f}" for value in run["deviation"].agg(["min", "max"])))

    lines = [
        {
            "step": steps(run),
            "figure": run["content"].iloc[0],
            "rows": run["rows"].iloc[0],
            "numbers": run["numbers"].sum(),
            "budget": f"{run['share'].sum():.1%}",
            "noise": noise(run),
            "opened": "for each site" if run["by_site"].iloc[0] else "as a total",
        }
        for _, run in runs
    ]
    return pd.DataFrame(lines)


def how_protected(study: StudyFile) -> str:
    shared = f"a share of the noise, such that any {study.trusted} sites' shares suffice"
    return (
        f"To a total, each site adds {shared if study.trusted > 1 else 'the whole noise'}. To a figure for each site, "
        "that site adds the whole noise, so that it needs to trust nobody. The noise is a standard deviation, in units "
        f"of the most that one {study.unit} can move a number. The budget is the share of ρ, in zero-concentrated DP. "
        f"A {study.unit} is either trained on or held out, so each kind has all of it."
    )


def outside(study: StudyFile) -> list[str]:
    return [
        "The study file: its columns, types, classes, levels and sites. It is public, even if drafted from rows.",
        "That each site took part, its address, and how long its replies took, which hints at its size.",
        "How a site chose to read its file, and whether to take part.",
        f"A person {'at two sites' if study.person else 'with several rows'} is protected less, and every further "
        "study of the same person spends more.",
    ]


def provenance(figures: Figures) -> pd.DataFrame:
    study = figures.study
    remedies = [name for name in FAIRNESS_REMEDIES if getattr(study, name)]
    facts = {
        "study": study.name,
        "fingerprint of the study file": study.short_fingerprint,
        "ended": figures.record["time"][:10],
        "sites": ", ".join(study.names),
        "inputs": ", ".join(study.inputs),
        "held out": f"the test rows of {study.split}" if study.split else f"{study.held_out:.0%}, by chance",
        "remedies": ", ".join(remedies) or "none",
        "exchanges": str(figures.exchanges),
        "fbhelpers": figures.record["fbhelpers"],
    }
    return pd.Series(facts, name="value").rename_axis("item").to_frame()
