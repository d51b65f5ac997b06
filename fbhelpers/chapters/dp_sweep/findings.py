"""The sentences of the DP-sweep chapter."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from fbhelpers.chapters.dp_sweep.analysis import CLIPPING, NOISE, YOURS
from fbhelpers.chapters.dp_sweep.hypotheses import Verdict
from fbhelpers.chapters.dp_sweep.thesis import AGREEMENT, AGREEMENT_FROM, ROUNDS
from fbhelpers.data.table import TINY, Table
from fbhelpers.errors import counted
from fbhelpers.experiments.runs import Runs
from fbhelpers.metrics.measures import ACCURACY, AUC, CLASS_GAP, GROUP_GAP, SHORTFALL
from fbhelpers.report.phrases import joined, named_minorities, nearest_one, room_left, sentences, setting, signed, under
from fbhelpers.report.style import sentence_case
from fbhelpers.report.tables import interval, number, size

_MOST_OF_IT = 0.75
_LITTLE_BETTER = 0.01  # of accuracy
_HARDLY_ANY = 0.01  # of recall or AUC
_ONE_SETTING = "The grid has one privacy setting, so there is nothing to compare."
NO_GROUPS = "There is nothing to show here. That takes the parameter group, and two groups of five rows or more."


def headline(accuracy: pd.DataFrame, scenario: str | None = None) -> str:
    """From accuracy by ε in this scenario, or over all."""
    values = accuracy.set_index("epsilon")["value"].sort_index()
    shown = dict.fromkeys([values.index[-1], nearest_one(values.index), values.index[0]])
    lead = sentence_case(under(scenario)) if scenario else "Averaged over scenarios"
    return f"{lead}, accuracy is {joined(f'{number(values[one])} {setting(one)}' for one in shown)}."


def cost(accuracy: pd.DataFrame, changes: pd.DataFrame, majority: float) -> str:
    """From accuracy by ε, its differences from the least private setting, and the commonest class's share."""
    if changes.empty:
        return _ONE_SETTING
    by_epsilon = changes.set_index("epsilon").sort_index()
    usual = nearest_one(by_epsilon.index)
    change = by_epsilon.loc[usual]
    lead = sentence_case(f"{setting(usual)}, accuracy")
    against = f"than {setting(accuracy['epsilon'].max())}"
    if np.isnan(change["low"]):
        text = f"{lead} differs by {signed(change['value'])}. One seed cannot tell that from chance."
    elif change["side"] == 0:
        text = f"{lead} is not clearly lower or higher {against}: {interval(change)}."
    elif change["side"] > 0:
        text = f"{lead} is {number(change['value'])} higher {against}, so this recipe suits the looser setting badly."
    else:
        text = f"{lead} is {number(-change['value'])} lower {against}."
    useless = accuracy.loc[accuracy["value"] <= majority + 0.001, "epsilon"]
    if len(useless):
        text += f" {sentence_case(setting(useless.max()))} it is no better than the commonest answer ({majority:.3f})."
    elif accuracy["value"].min() <= majority + _LITTLE_BETTER:
        text += f" The commonest answer alone scores {majority:.3f}."
    return text


def _parts(split: pd.DataFrame, epsilon: float, measure: str) -> pd.DataFrame:
    return split[(split["epsilon"] == epsilon) & (split["measure"] == measure)].set_index("part")


def _clipping(tuned: bool) -> str:
    return "clipping and the recipe's other settings for that ε" if tuned else "clipping"


def clip_or_noise(split: pd.DataFrame, tuned: bool) -> str:
    """From `analysis.cost_split`. A `tuned` recipe changes more than the clip with ε."""
    usual = nearest_one(split["epsilon"])
    parts = _parts(split, usual, ACCURACY)
    clipping, noise = (parts.loc[part] for part in (CLIPPING, NOISE))
    text = (
        f"Of the change in accuracy {setting(usual)}, {signed(clipping['value'])} comes from {_clipping(tuned)}, and "
        f"{signed(noise['value'])} from noise."
    )
    if clipping["side"] < 0 and clipping["value"] < _MOST_OF_IT * parts["value"].sum():
        return f"{text} So a larger ε buys little" + ("." if tuned else ": raise the clip first.")
    return text if parts["side"].any() else f"{text} Neither is clear."


def best(chosen: pd.DataFrame, own: pd.DataFrame) -> str:
    """From `analysis.best_by_epsilon`, and the accuracy by ε of the user's recipe."""
    row = chosen.set_index("epsilon").loc[usual := nearest_one(chosen["epsilon"])]
    lead = f"{sentence_case(setting(usual))}, the validation rows"
    if row["recipe"] == YOURS:
        return f"{lead} find none of the other recipes better than yours."
    yours = own.set_index("epsilon")["value"][usual]
    doubt = "" if row["low"] > yours else ", which may be chance"
    return f"{lead} pick {row['recipe']}. Its test accuracy is {number(row['value'])}, against {number(yours)}{doubt}."


def clip_in_verdict(verdict: Verdict, split: pd.DataFrame | None, scenario: str, tuned: bool) -> str:
    """To follow a verdict on H2: how much of the change comes with no noise at all."""
    if split is None or not verdict.label.startswith("H2") or verdict.comparisons.empty:
        return ""
    usual = nearest_one(split["epsilon"])
    measure = ACCURACY if verdict.label == "H2a" else CLASS_GAP
    parts = _parts(split, usual, measure)["value"]
    return (
        f"It counts {_clipping(tuned)} as privacy. {sentence_case(under(scenario))} {setting(usual)}, the {measure} "
        f"changes by {signed(parts.sum())}, and by {signed(parts[CLIPPING])} with no noise at all."
    )


def fairness(gaps: pd.DataFrame, changes: pd.DataFrame) -> str:
    """From the gaps by ε, and their differences from the least private setting."""
    if changes.empty:
        return _ONE_SETTING
    usual = nearest_one(changes["epsilon"])
    values = gaps.set_index(["measure", "epsilon"])["value"]
    rows = changes[(changes["epsilon"] == usual) & ((changes["measure"] != SHORTFALL) | (changes["side"] != 0))]
    parts = []
    for _, row in rows.iterrows():
        ends = (number(values[row["measure"], epsilon], 2) for epsilon in (gaps["epsilon"].max(), usual))
        move = "from {} to {}".format(*ends)
        bounds = "" if np.isnan(row["low"]) else f" (a change of {number(row['low'], 2)} to {number(row['high'], 2)})"
        verbs = {1: f"widens {move}", -1: f"narrows {move}", 0: f"goes {move}, perhaps by chance{bounds}"}
        parts.append(f"the {row['measure']} {verbs[row['side']]}")
    advice = "Chapter 7 tries remedies." if (rows["side"] > 0).any() else None
    return sentences(sentence_case(f"{setting(usual)}, {'; '.join(parts)}."), advice)


def fairness_measures(labels: Collection[str], steady: list[str], small: list[str], positive: str) -> str:
    """Which groups stand behind these measures: the `steady` ones have enough positives, and the `small` few rows."""
    parts = ["The gap between classes is the best class's recall minus the worst's."]
    if GROUP_GAP in labels:
        parts.append(
            f"The gap between groups is that in the recall of “{positive}” (equal opportunity), over the groups with "
            f"enough positive test rows: {joined(steady)}."
        )
    elif steady or small:
        parts.append(f"Fewer than two groups have {TINY} positive test rows, so no gap between groups is judged.")
    if SHORTFALL in labels:
        few = joined(small) if len(small) == 1 else f"{len(small)} groups together"
        parts.append(f"The shortfall is the others' recall minus that of {few}, with under an even share of the rows.")
    return sentences(*parts)


def _difference(row: pd.Series) -> str:
    return f"{signed(row['value'])} in {row['measure']} ({row['comparison']})"


def _largest(rows: pd.DataFrame) -> str:
    return _difference(rows.loc[rows["value"].abs().idxmax()])


def verdict(verdict: Verdict) -> tuple[str, str]:
    """A title and a text."""
    rows = verdict.comparisons
    title = f"{verdict.label}, “{verdict.claim.lower()}”: {verdict.outcome}"
    if rows.empty:
        return title, f"The grid has nothing to compare: that takes {verdict.against} and one more setting."
    if rows["low"].isna().all():
        return title, "A verdict needs two seeds or more."
    if not rows["side"].any():
        seen = f"The largest seen is {_largest(rows)}."
        return title, f"Nothing differs clearly from {verdict.against}; {room_left(rows)}. {seen}"
    parts = [
        f"The largest clear difference {way} the claim is {_largest(rows[rows['side'] == side])}."
        for side, way in ((1, "for"), (-1, "against"))
        if (rows["side"] == side).any()
    ]
    if verdict.outcome == "inconclusive" and len(parts) == 1:
        parts.append(f"But the largest difference of all, {_difference(verdict.largest)}, points the other way.")
    return title, sentences(*parts)


def hypotheses(verdicts: list[Verdict], simulated: bool = False) -> str:
    """The claims, gathered by their verdicts."""
    parts = []
    where = " on simulated clients" if simulated else ""
    for outcome in ("supported", "contradicted", "inconclusive"):
        claims = [one for one in verdicts if one.outcome == outcome]
        if len(claims) == len(verdicts):
            return f"All are {outcome}{where}."
        if claims and outcome == "inconclusive":
            parts.append(f"The other {'claim is' if len(claims) == 1 else 'claims are'} inconclusive.")
        elif claims:
            parts.append(f"{outcome.capitalize()}{where}: {'; '.join(one.claim.lower() for one in claims)}.")
    if any(one.label.startswith("H2") and one.outcome == "supported" for one in verdicts):
        parts.append("“Privacy” includes clipping.")
    return sentences(*parts)


def privacy(ledgers: pd.DataFrame, clients: pd.DataFrame) -> str:
    """From the private runs' rows of `runs.privacy`, and `runs.clients`."""
    units = {"record": "one training row of that client", "person": "one person's training rows at that client"}
    units["client"] = "that client as a whole"
    guarantee = ledgers["guarantee"].iloc[0]
    trained = ledgers[ledgers["steps"] > 0]
    share = trained["spent"] / trained["epsilon"]
    text = (
        f"Over {counted(len(trained), 'ledger')}, one per client and private run, the ε spent is {share.min():.1%} to "
        f"{share.max():.1%} of the target, at δ = {trained['delta'].max():g}. "
        + (
            f"It protects {units[guarantee]}, against {ledgers['against'].iloc[0]}."
            if guarantee in units
            else "But it is void."
        )
    )
    if guarantee in ("record", "person") and trained["delta"].max() * clients["rows"].max() >= 1:
        text += " δ is not below 1 / rows for the largest client, which weakens the guarantee: set a smaller delta."
    if idle := len(ledgers) - len(trained):
        text += f" In {counted(idle, 'more case')} a client never trained, and spent nothing."
    return text


def sampling_noise(noise: pd.DataFrame, epsilon: float) -> str:
    moving = noise[noise["expected"] > 0]
    if moving.empty:
        return "The model's answers do not vary within any group and class, so there is no swing to explain."
    name = moving.index[0]
    row = moving.iloc[0]
    text = (
        f"The group {name} has {size(row['n'])} test rows. Drawing them alone gives its accuracy "
        f"{setting(epsilon)} a standard deviation of {number(row['expected'])}"
    )
    text += "." if np.isnan(row["between_seeds"]) else f"; between seeds we see {number(row['between_seeds'])}."
    if not np.isnan(row["share"]):
        text += (
            f" Changing the scenario on the same rows gives {number(row['between_scenarios'])}, so sampling is "
            f"{row['share']:.0%} of the variance from the two together."
        )
    return text


def beside_published(accuracy: pd.DataFrame, runs: Runs) -> str:
    judged = accuracy[accuracy["epsilon"] >= AGREEMENT_FROM].dropna(subset="difference")
    if judged.empty:
        return f"This grid shares no cell with the thesis's for no DP or ε ≥ {AGREEMENT_FROM}."
    worst = judged.loc[judged["difference"].abs().idxmax()]
    parts = [
        f"Without DP and for ε ≥ {AGREEMENT_FROM}, mean accuracy is within {AGREEMENT} of the thesis's in "
        f"{(judged['difference'].abs() <= AGREEMENT).sum()} of {counted(len(judged), 'cell')}.",
        f"Ours differs most, by {signed(worst['difference'])}, under {worst['scenario']} {setting(worst['epsilon'])}.",
    ]
    if (rounds := runs.cells[0].recipe.rounds) != ROUNDS:
        parts.append(f"These runs have {counted(rounds, 'round')}, and the thesis's had {ROUNDS}.")
    if runs.table.name != "adult":
        parts.append("They also use more columns than the thesis did.")
    if (runs.keys["epsilon"] == 0.1).any() and not (runs.diverged["epsilon"] == 0.1).any():
        parts.append("The thesis could not run ε = 0.1; with a tighter accountant it trains.")
    return sentences(*parts)


def thesis_groups(check: pd.DataFrame, implied: pd.Series) -> str:
    """The short form of `published_groups`. `implied` is the positive rows that the last group's scores need."""
    smallest = check.iloc[-1]
    if not implied.max() > smallest["positives_in_dataset"]:
        return f"Its scores for {smallest.name} are possible with the rows that the dataset has."
    return (
        f"Its scores for {smallest.name} need {implied.max():.0f} rows above 50K, while the whole dataset has "
        f"{smallest['positives_in_dataset']:.0f}. Do not cite its scores by group."
    )


def published_groups(check: pd.DataFrame, implied: pd.Series) -> str:
    name = (check["always_majority"] - check["published"]).where(check["n"] > 1000).idxmax()
    row = check.loc[name]
    alike = check[["published_random", "ours_random"]].sum() / len(check)
    return (
        f"The thesis has {name} at {row['published']:.3f}, where always answering <=50K scores "
        f"{row['always_majority']:.3f} and we get {number(row['value'])}. Of its group scores, "
        f"{alike['published_random']:.0%} are what randomly chosen test rows would give; of ours, "
        f"{alike['ours_random']:.0%} are. {thesis_groups(check, implied)}"
    )


def _share(share: float) -> str:
    return f"{100 * share:g}%"


def minority_caption(table: Table, minority: str, rows: int) -> str:
    units = "people" if table.person else "rows"
    return (
        f"Test scores against the minority's share of {rows:,} {units}, dealt evenly to simulated clients, with 95% "
        f"bands over seeds. In the whole table it is the {named_minorities(table, minority == 'target')}."
    )


def _loss(changes: pd.DataFrame, what: str) -> str:
    """The largest over the shares, and the largest clear one if that is another."""
    worst = changes.loc[changes["value"].idxmin()]
    if worst["value"] > -_HARDLY_ANY:
        return f"DP lowers {what} by under {_HARDLY_ANY:g} at every share; {room_left(changes)}."
    text = f"DP lowers {what} most at a share of {_share(worst['minority_share'])}, by {number(-worst['value'])}"
    if worst["side"]:
        return f"{text}."
    clear = joined(map(_share, changes.loc[changes["side"] < 0, "minority_share"]))
    return f"{text}, perhaps by chance{clear and f'; the loss is clear at {clear}'}."


def minority(means: pd.DataFrame, costs: pd.DataFrame) -> str:
    """From the summary of `shares.minority_scores`, and its differences from no DP. It is about the smallest ε."""
    recall = means["measure"].iloc[0]
    plain = means[(means["measure"] == recall) & np.isinf(means["epsilon"])].set_index("minority_share")["value"]
    tight = costs[costs["epsilon"] == costs["epsilon"].min()].dropna(subset="value")
    if not {recall, AUC} <= set(tight["measure"]):
        return "These runs have no recall of the minority to compare."
    ends = joined(f"{number(plain[share], 2)} at a share of {_share(share)}" for share in plain.index[[0, -1]])
    first = f"Without DP the {recall} is {ends}."
    if tight["low"].isna().all():
        return f"{first} One seed cannot tell what DP costs from chance."
    recalls = costs[costs["measure"] == recall].dropna(subset="value")
    worst = tight.loc[tight.loc[tight["measure"] == recall, "value"].idxmin()]
    loose = recalls[recalls["minority_share"] == worst["minority_share"]].nlargest(1, "epsilon").iloc[0]
    also = loose["epsilon"] > worst["epsilon"] and worst["side"] < 0
    none = plain.index[plain < _HARDLY_ANY]
    lead = sentence_case(setting(tight["epsilon"].iloc[0]))
    return sentences(
        first,
        "So a smaller share does not lower it here." if plain.iloc[0] >= plain.iloc[-1] > 0 else None,
        f"{lead}, {_loss(tight[tight['measure'] == recall], 'that recall')}",
        f"{sentence_case(setting(loose['epsilon']))} the change there is {signed(loose['value'])}." if also else None,
        f"At {_share(none.max())} there is hardly any left to lose." if len(none) else None,
        _loss(tight[tight["measure"] == AUC], "the AUC over all rows"),
    )
