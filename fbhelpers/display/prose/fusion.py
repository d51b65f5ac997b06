"""The sentences of the fusion chapter."""

import pandas as pd

from fbhelpers.analysis.hypotheses import compare
from fbhelpers.analysis.robustness import ACCURACY, BASELINE, CLEAN, SMALL_RECALL, TOLERANCE, VOICE
from fbhelpers.analysis.seeds import over_seeds, paired_with
from fbhelpers.data.table import Table
from fbhelpers.display.prose.common import joined, model_name, setting, signed, span
from fbhelpers.display.tables import number
from fbhelpers.errors import counted
from fbhelpers.experiments.study import Study

_QUIETED, _AMPLIFIED = 0.8, 1.25


def labelled(frame: pd.DataFrame, scores: pd.DataFrame) -> pd.DataFrame:
    """With a column `rule`: the rule's name, marked if it makes ε void."""
    void = set(scores.loc[scores["guarantee"] == "void", "fusion"])
    return frame.assign(rule=[f"{name} (voids ε)" if name in void else name for name in frame["fusion"]])


def minorities(table: Table) -> str:
    return "small groups" if table.group else "rare classes"


def set_up(study: Study) -> str:
    keys, recipe, faulty = study.keys, study.cells[0].recipe, study.cells[-1].recipe
    return (
        f"{counted(len(keys), 'run')}: {counted(keys['fusion'].nunique(), 'rule')} × "
        f"{counted(keys['scenario'].nunique(), 'scenario')} × {keys['fault'].nunique()} conditions × "
        f"{counted(keys['seed'].nunique(), 'seed')}, {joined(map(setting, keys['epsilon'].unique()))}. Each trains "
        f"{model_name(recipe, study.table)} for {counted(recipe.rounds, 'round')} at a learning rate of "
        f"{recipe.learning_rate:g}, and is scored on {study.counts.sum(axis=(1, 2, 3)).max():,} test rows. Where there "
        f"is a fault, it is in {faulty.faulty} of the {len(study.outcomes[-1].clients)} clients, and a reversed or "
        f"scaled update is {faulty.fault_scale:g} times as large as it should be."
    )


def _against_fedavg(scores: pd.DataFrame, measure: str) -> pd.DataFrame:
    """Without faults, paired by seed, with intervals that hold for all the comparisons together."""
    paired = paired_with(scores[(scores["fault"] == CLEAN) & (scores["measure"] == measure)], "fusion", BASELINE)
    where = paired["fusion"] + " under " + paired["scenario"] + " " + paired["epsilon"].map(setting).astype(str)
    return compare(paired.assign(comparison=where), (measure,))


def _extremes(rows: pd.DataFrame, what: str) -> str:
    if rows["low"].isna().all():
        return f"Telling the rules' {what} apart needs two rules and two seeds or more."
    parts = []
    for side, verb, pick in ((1, "above", "idxmax"), (-1, "below", "idxmin")):
        if len(clear := rows[rows["side"] == side]):
            top = clear.loc[getattr(clear["value"], pick)()]
            parts.append(f"clearly {verb} it in {len(clear)}, most for {top['comparison']} ({signed(top['value'])})")
    found = ", and ".join(parts) or "clearly different in none"
    return f"Of {counted(len(rows), 'comparison')} with FedAvg, {what} is {found}."


def clean(scores: pd.DataFrame) -> str:
    means = over_seeds(
        scores[(scores["fault"] == CLEAN) & (scores["measure"] == ACCURACY)], ["fusion", "scenario", "epsilon"]
    )
    own = span(means.loc[means["fusion"] == BASELINE, "value"])
    return (
        f"FedAvg scores {own}, and all rules {span(means['value'])}. "
        f"{_extremes(_against_fedavg(scores, ACCURACY), 'accuracy')}"
    )


def _holding(rows: pd.DataFrame) -> list[str]:
    holds = rows.groupby("fusion", sort=False)["withstands"].all()
    return list(holds.index[holds])


def faults(damage: pd.DataFrame, means: pd.DataFrame) -> str:
    sentences, means = [], means[means["measure"] == ACCURACY]
    honest, scores = means[means["fault"] == CLEAN], means[means["fault"] != CLEAN]
    for scenario, rows in damage.groupby("scenario", sort=False):
        own = rows[rows["fusion"] == BASELINE]
        harms = [
            f"diverges with {fault}"
            if part["diverged"].any()
            else f"moves by {signed(part['value'].min())} with {fault}"
            for fault, part in own.groupby("fault", sort=False)
        ]
        lowest = scores[scores["scenario"] == scenario].groupby("rule", sort=False)["value"].min()
        usual = honest[honest["scenario"] == scenario].groupby("rule", sort=False)["value"].min()
        weak = set(rows.loc[rows["rule"].map(usual) < usual[BASELINE] - TOLERANCE, "fusion"])
        holding = (name + " (which is weak even without faults)" * (name in weak) for name in _holding(rows))
        sentences.append(
            f"Under {scenario}, FedAvg at worst {joined(harms)}. Holding against every fault: "
            f"{joined(holding, 12) or 'no rule'}. The highest accuracy under its worst fault is {lowest.idxmax()}'s, "
            f"{number(lowest.max())}."
        )
    return " ".join(sentences)


def voice(scores: pd.DataFrame, scenario: str, table: Table) -> str:
    own = scores[(scores["scenario"] == scenario) & (scores["fault"] == CLEAN)]
    means = over_seeds(own[own["measure"] == VOICE], ["fusion"]).set_index("fusion")["value"].dropna()
    if means.empty:
        return f"The data has no {minorities(table)} to discard."
    less, more = (
        joined(f"{name} ({number(value, 2)})" for name, value in chosen.items())
        for chosen in (means[means < _QUIETED], means[means > _AMPLIFIED])
    )
    found = f"{minorities(table)} lose voice with {less}" if less else f"no rule discards the {minorities(table)}"
    gain = f" They gain voice, at the others' cost, with {more}." * bool(more)
    recall = _extremes(_against_fedavg(own, SMALL_RECALL), "their recall")
    return f"Under {scenario}, {found}.{gain} A voice of 1 is their share of the rows. {recall}"


def void(scores: pd.DataFrame) -> str:
    rules = joined(scores.loc[scores["guarantee"] == "void", "fusion"].unique())
    return rules and f"With {rules}, ε is void: the server reads each client's exact loss, which no noise covers."


def crowds(means: pd.DataFrame) -> str:
    sentences = []
    for count in dict.fromkeys(means["clients"].agg(["min", "max"])):
        rows = means[means["clients"] == count]
        scores = joined(f"{number(row.value)} with {row.protects}" for row in rows.itertuples())
        sentences.append(f"With {count:,} clients, accuracy is {scores}.")
    return " ".join(sentences)


def headline(damage: pd.DataFrame) -> str:
    """About the first scenario, and the fault that is worst for FedAvg."""
    rows = damage[damage["scenario"] == damage["scenario"].iloc[0]]
    fault = worst_fault(damage)
    holding = _holding(rows[rows["fault"] == fault])
    others = joined((name for name in holding if name != BASELINE), 7)
    return (
        f"When some clients have {fault}, FedAvg {'holds' if BASELINE in holding else 'fails'} "
        f"({rows['scenario'].iloc[0]}). "
        + (f"Within {TOLERANCE:g} of their usual accuracy: {others}." if others else "No other rule holds.")
    )


def worst_fault(damage: pd.DataFrame) -> str:
    own = damage[(damage["scenario"] == damage["scenario"].iloc[0]) & (damage["fusion"] == BASELINE)]
    return str(own.sort_values(["withstands", "value"])["fault"].iloc[0])


def damage_table(damage: pd.DataFrame) -> pd.DataFrame:
    margins = (damage["high"] - damage["value"]).map(lambda margin: "" if pd.isna(margin) else f" ±{number(margin)}")
    cells = (damage["value"].map(signed) + margins).mask(damage["diverged"], "diverges")
    rows = damage.assign(cell=cells, column=damage["fault"] + " " + damage["epsilon"].map(setting).astype(str))
    return rows.pivot_table("cell", ["scenario", "rule"], "column", aggfunc="first", sort=False).rename_axis(
        columns=None
    )
