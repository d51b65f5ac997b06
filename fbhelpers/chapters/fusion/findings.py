"""The sentences of the fusion chapter."""

import pandas as pd

from fbhelpers.chapters.fusion.analysis import TOLERANCE, VOICE, worst_fault
from fbhelpers.chapters.fusion.parameters import BASELINE, CLEAN
from fbhelpers.data.table import Table
from fbhelpers.errors import counted
from fbhelpers.experiments.runs import Runs
from fbhelpers.metrics.measures import ACCURACY, SMALL_RECALL
from fbhelpers.report.phrases import (
    grid_size,
    joined,
    left_out,
    minorities,
    model_name,
    named_minorities,
    room_left,
    scored_on,
    sentences,
    setting,
    signed,
    span,
    under,
)
from fbhelpers.report.style import sentence_case
from fbhelpers.report.tables import number
from fbhelpers.training.fusion.catalogue import caution_of, is_built_in

_TIED = 0.01
_QUIETED = 0.8
_AMPLIFIED = 1.25


def set_up(runs: Runs) -> str:
    recipe = runs.cells[0].recipe
    faulty = runs.cells[-1].recipe
    return (
        f"{grid_size(runs)} Each trains {model_name(recipe, runs.table)} for {counted(recipe.rounds, 'round')} at a "
        f"learning rate of {recipe.learning_rate:g}, and is {scored_on(runs)}. "
        f"Where there is a fault, it is in {counted(faulty.faulty, 'client')}, and "
        f"a reversed or scaled update is {faulty.fault_scale:g} times as large as it should be."
    )


def _whose(change: pd.Series) -> str:
    where = f"under {change['scenario']} " if "scenario" in change else ""
    return f"{change['fusion']}'s ({signed(change['value'])} {where}{setting(change['epsilon'])})"


def _against_fedavg(changes: pd.DataFrame, what: str) -> str:
    """From the differences between each rule and FedAvg, by scenario and ε."""
    if changes["low"].isna().all():
        return f"Telling the rules' {what} apart needs two rules and two seeds or more."
    parts = []
    for side, noun in ((1, "gain"), (-1, "loss")):
        if len(clear := changes[changes["side"] == side]):
            top = clear.loc[clear["value"].abs().idxmax()]
            parts.append(f"the largest clear {noun} of {what} is {_whose(top)}")
    if not parts:
        return f"No rule's {what} differs clearly from FedAvg's; {room_left(changes)}."
    largest = changes.loc[changes["value"].abs().idxmax()]
    unclear = None if largest["side"] else f"Larger, but unclear, is {_whose(largest)}."
    return sentences(f"Against FedAvg, {joined(parts)}.", unclear)


def clean(means: pd.DataFrame, changes: pd.DataFrame) -> str:
    """From the summary of `analysis.rule_scores`, and the differences in accuracy from FedAvg without faults."""
    own = means[(means["measure"] == ACCURACY) & (means["fault"] == CLEAN) & (means["rule"] == BASELINE)]
    return f"FedAvg scores {span(own['value'])}. {_against_fedavg(changes, 'accuracy')}"


def _leaders(accuracy: pd.Series) -> str:
    """The best rule, and those that are too near it to rank."""
    ranked = accuracy.sort_values(ascending=False, kind="stable")
    near = ranked.index[1:][ranked.iloc[1:] >= ranked.iloc[0] - _TIED]
    return ranked.index[0] + (f" ({joined(near, 2)} within {_TIED:g})" if len(near) else "")


def faults(damage: pd.DataFrame, means: pd.DataFrame) -> str:
    """For each scenario, the rule whose lowest accuracy is highest. A rule that is always weak does not win by that."""
    parts = []
    for scenario in damage["scenario"].unique():
        scores = means[(means["measure"] == ACCURACY) & (means["scenario"] == scenario)]
        lowest = scores.groupby("rule", sort=False)["value"].min()
        best = lowest.idxmax()
        against = "" if best == BASELINE else f", against FedAvg's {number(lowest[BASELINE])}"
        parts.append(
            f"{sentence_case(under(scenario))}, the best worst case is an accuracy of {number(lowest[best])}, "
            f"by {_leaders(lowest)}{against}."
        )
    return sentences(*parts)


def voice(means: pd.DataFrame, scenario: str, table: Table) -> str:
    """From the minorities' voice and recall by ε and rule, in this scenario without faults."""
    values = means.set_index(["measure", "epsilon", "fusion"])["value"]
    voices = values[VOICE].dropna()
    if voices.empty:
        return f"The data has no {minorities(table)} to discard."

    def with_rule(epsilon: float, rule: str) -> str:
        recall, usual = (number(values[SMALL_RECALL, epsilon, name], 2) for name in (rule, BASELINE))
        voice = f"{voices[epsilon, rule]:.1f} times their due weight"
        return f"With {rule} {setting(epsilon)} they get {voice}, and a recall of {recall} (FedAvg: {usual})."

    whose = sentence_case(under(scenario))
    quieted = (voices < _QUIETED).groupby("fusion", sort=False).agg(["any", "all"])
    if quieted["any"].any():
        always = "" if quieted["any"].equals(quieted["all"]) else "can "
        lead = f"the {named_minorities(table)} {always}lose weight with {joined(quieted.index[quieted['any']], 3)}"
        return f"{whose}, {lead}. {with_rule(*voices.idxmin())}"
    loudest = with_rule(*voices.idxmax()) if voices.max() > _AMPLIFIED else None
    return sentences(f"{whose}, no rule discards the {named_minorities(table)}.", loudest)


def unlike_clients(changes: pd.DataFrame, sent: pd.Series, runs: Runs) -> str:
    """From the differences from FedAvg in some measures, and each rule's bytes per client."""
    by_measure = changes.drop(columns="scenario").groupby("measure", sort=False)
    parts = [_against_fedavg(rows, str(name)) for name, rows in by_measure]
    if changes["low"].notna().any() and not changes["side"].any():
        accuracy = changes[changes["measure"] == ACCURACY]
        parts = [f"No rule differs clearly from FedAvg in any of these. In accuracy, {room_left(accuracy)}."]
    largest = max(outcome.roles[:, 0].max() for outcome in runs.outcomes)
    if all(cell.recipe.epochs * cell.recipe.steps_per_epoch(largest) == 1 for cell in runs.cells):
        parts.append("Here every client takes one step a round, which leaves scaffold and fednova nothing to correct.")
    more = sent[sent > _AMPLIFIED * sent[BASELINE]] / sent[BASELINE]
    heavier = joined(f"{times:.1f} times that with {rule}" for rule, times in more.items())
    return sentences(
        *dict.fromkeys(parts),
        left_out(runs),
        f"A client sends {sent[BASELINE] / 1000:,.0f} kB in a run with FedAvg{heavier and f', and {heavier}'}.",
    )


def minority_recall(changes: pd.DataFrame) -> str:
    return _against_fedavg(changes, "recall")


def without_f(runs: Runs) -> str:
    """Which robust rules allow for no fault, for want of clients."""
    holders = (int((outcome.roles[:, 0] > 0).sum()) for outcome in runs.outcomes)
    pairs = zip((cell.recipe.fusion for cell in runs.cells), holders, strict=True)
    rules = joined(dict.fromkeys(rule for rule, count in pairs if is_built_in(rule) and caution_of(rule, count)))
    return rules and f"With so few clients, f is 0 for {rules}, which allows for no fault."


def void(scores: pd.DataFrame) -> str:
    rules = joined(scores.loc[scores["guarantee"] == "void", "fusion"].unique())
    return rules and f"With {rules}, ε is void: the server reads exact losses."


def crowds(means: pd.DataFrame) -> str:
    """From accuracy by `protects` and `clients`. It is about the last of `protects`, against the first."""
    units = means["protects"].unique()
    scores = means.set_index(["protects", "clients"])["value"]
    counts = dict.fromkeys([means["clients"].min(), means["clients"].max()])
    found = joined(f"{number(scores[units[-1], count])} with {count:,} simulated clients" for count in counts)
    plain = f"; with {units[0]} it is {span(scores[units[0]])}" if len(units) > 1 else ""
    return f"With {units[-1]} and the tuned recipe, accuracy is {found}{plain}."


def headline(damage: pd.DataFrame) -> str:
    """About the first scenario, and the fault that is worst for FedAvg."""
    scenario = damage["scenario"].iloc[0]
    fault = worst_fault(damage)
    by_rule = damage[(damage["scenario"] == scenario) & (damage["fault"] == fault)].groupby("fusion", sort=False)
    holds = by_rule["withstands"].all()
    lowest = by_rule["accuracy"].min()
    lead = f"{sentence_case(under(scenario))}, when some have {fault}, FedAvg"
    if holds[BASELINE]:
        return f"{lead} holds: it loses at most {TOLERANCE:g} of accuracy."
    fails = f"{lead}'s accuracy falls as low as {number(lowest[BASELINE])}."
    if (best := lowest.idxmax()) == BASELINE:
        return f"{fails} No other rule here does better."
    unharmed = "and loses little" if holds[best] else "but is harmed too"
    return f"{fails} Best is {_leaders(lowest)}, which keeps {number(lowest[best])} or more, {unharmed}."


def damage_table(damage: pd.DataFrame) -> pd.DataFrame:
    margins = (damage["high"] - damage["value"]).map(lambda margin: "" if pd.isna(margin) else f" ±{number(margin)}")
    cells = (damage["value"].map(signed) + margins).mask(damage["diverged"], "diverges")
    rows = damage.assign(cell=cells, column=damage["fault"] + " " + damage["epsilon"].map(setting).astype(str))
    return rows.pivot_table("cell", ["scenario", "rule"], "column", aggfunc="first", sort=False).rename_axis(
        columns=None
    )
