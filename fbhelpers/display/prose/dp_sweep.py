"""The sentences of the DP-sweep chapter."""

import numpy as np
import pandas as pd

from fbhelpers.analysis import measures, thesis
from fbhelpers.analysis.hypotheses import Verdict
from fbhelpers.analysis.seeds import over_seeds
from fbhelpers.data.table import Table
from fbhelpers.display.prose.common import joined, nearest_one, setting
from fbhelpers.display.tables import interval, number
from fbhelpers.errors import counted
from fbhelpers.experiments.study import Study
from fbhelpers.metrics.scores import SMALL

_SLIGHT = 0.01  # a difference below this is called slight
_LOOSE = 50  # from this ε up, the noise is small beside the clipped gradients


def _by_epsilon(scores: pd.DataFrame, measure: str) -> pd.DataFrame:
    return (
        measures.possible(over_seeds(scores[scores["measure"] == measure], ["measure", "epsilon"]))
        .set_index("epsilon")
        .sort_index()
    )


def _ends(rows: pd.DataFrame) -> str:
    return " and ".join(f"{interval(rows.loc[e])} {setting(e)}" for e in dict.fromkeys(rows.index[[-1, 0]]))


def cost(scores: pd.DataFrame, study: Study) -> str:
    accuracy = _by_epsilon(scores, measures.ACCURACY)
    text = f"Averaged over scenarios, accuracy on {accuracy['n'].max():,} test rows is {_ends(accuracy)}."
    # The smallest ε from which every looser setting stays close to the loosest.
    close = (accuracy["value"].iloc[-1] - accuracy["value"] <= _SLIGHT)[::-1].cummin()
    if close.sum() > 1:
        text += f" From ε = {close[close].index.min():g} up, the mean loss is {_SLIGHT} or less."
    if len(accuracy) > 2:
        loss, epsilon = accuracy["value"].iloc[-1] - accuracy["value"].iloc[-2], accuracy.index[-2]
        is_clipping = np.isinf(accuracy.index[-1]) and epsilon >= _LOOSE and loss >= _SLIGHT / 2
        if is_clipping or loss > _SLIGHT:
            cause = ", where the noise is least: that part points to the clipping" * bool(is_clipping)
            text += f" A loss of {number(loss)} is there already {setting(epsilon)}{cause}."
    if "natural" in set(scores["scenario"]) and scores["scenario"].nunique() > 1:
        own = _by_epsilon(scores[scores["scenario"] == "natural"], measures.ACCURACY)
        text += f" With the data's own clients it is {_ends(own)}."
    classes = study.counts.sum(axis=(0, 1, 3))
    return f"{text} Always answering the commonest class scores {number(classes.max() / max(classes.sum(), 1))}."


def fairness(scores: pd.DataFrame) -> str:
    present = [measure for measure in measures.UNFAIRNESS if measure in set(scores["measure"])]
    sentences = []
    for measure in present:
        rows = _by_epsilon(scores, measure)
        values = rows["value"].dropna()
        inside = len(values) > 2 and values.max() > values.iloc[[0, -1]].max() + _SLIGHT
        peak = f", with a peak of {number(values.max())} {setting(values.idxmax())}" if inside else ""
        sentences.append(f"The {measure} is {_ends(rows)}{peak}.")
    return " ".join(sentences)


def fairness_measures(metrics: pd.DataFrame, scores: pd.DataFrame, table: Table) -> str:
    """Which groups stand behind the measures of fairness."""
    present, positive = set(scores["measure"]), table.positive
    text = "The gap between classes is the best class's recall minus the worst's."
    if measures.GROUP_GAP in present:
        text += (
            f" The gap between groups is that in the recall of “{positive}” (equal opportunity), over the groups with "
            f"{SMALL} or more positive test rows: {joined(measures.steady_groups(metrics))}."
        )
    elif table.group:
        text += f" Fewer than two groups have {SMALL} positive test rows, so no gap between groups is judged."
    if measures.SHORTFALL in present:
        small = measures.under_represented(metrics)
        text += (
            f" The shortfall pools the {counted(len(small), 'group')} with less than an even share of the rows, and is "
            "the others' recall minus theirs."
        )
    return text


def verdict(verdict: Verdict) -> tuple[str, str]:
    """A title and a text."""
    rows = verdict.comparisons
    title = f"{verdict.label}, “{verdict.claim.lower()}”: {verdict.outcome}"
    if rows.empty:
        return title, f"The grid has nothing to compare: that takes {verdict.against} and one more setting."
    if rows["low"].isna().all():
        return title, "A verdict needs two seeds or more."
    total = f"{counted(len(rows), 'comparison')} with {verdict.against}"
    if not rows["side"].any():
        largest = verdict.largest
        return title, (
            f"None of the {total} is clear over {rows['seeds'].max()} seeds. The largest difference is "
            f"{interval(largest)} in {largest['measure']} ({largest['comparison']})."
        )
    parts = []
    for side, way in ((1, "as predicted"), (-1, "the opposite way")):
        clear = rows[rows["side"] == side]
        if clear.empty:
            parts.append(f"none clearly goes {way}")
            continue
        largest = clear.loc[clear["value"].abs().idxmax()]
        parts.append(
            f"{len(clear)} clearly {'goes' if len(clear) == 1 else 'go'} {way}, by up to {interval(largest)} in "
            f"{largest['measure']} ({largest['comparison']})"
        )
    mixed = "The evidence points both ways. " if verdict.outcome == "inconclusive" else ""
    if mixed and len(set(rows["side"]) - {0}) == 1:
        largest = verdict.largest
        parts[1] += (
            f". But the largest difference, {interval(largest)} in {largest['measure']} ({largest['comparison']}), "
            "disagrees"
        )
    return title, f"{mixed}Of {total}, {parts[0]}; {parts[1]}."


def privacy(ledgers: pd.DataFrame, clients: pd.DataFrame) -> str:
    """From the private runs' rows of `study.privacy`, and `study.clients`."""
    covers = {"record": "It protects one training row of that client.", "client": "It protects that client as a whole."}
    guarantee = ledgers["guarantee"].iloc[0]
    trained = ledgers[ledgers["steps"] > 0]
    share = trained["spent"] / trained["epsilon"]
    text = (
        f"Over {counted(len(trained), 'ledger')}, one per client and private run, the ε spent is {share.min():.1%} to "
        f"{share.max():.1%} of the target, at δ = {trained['delta'].max():g}. "
        + covers.get(guarantee, "But it is void.")
    )
    if guarantee == "record" and trained["delta"].max() * clients["rows"].max() >= 1:
        text += " δ is not below 1 / rows for the largest client, which weakens the guarantee: set a smaller delta."
    if idle := len(ledgers) - len(trained):
        text += f" In {counted(idle, 'more case')} a client never trained, and spent nothing."
    return text


def sampling_noise(noise: pd.DataFrame, epsilon: float) -> str:
    moving = noise[noise["expected"] > 0]
    if moving.empty:
        return "The model's answers do not vary within any group and class, so there is no swing to explain."
    name, row = moving.index[0], moving.iloc[0]
    text = (
        f"The group {name} has {counted(int(row['n']), 'test row')}. Drawing them alone gives its accuracy "
        f"{setting(epsilon)} a standard deviation of {number(row['expected'])}"
    )
    text += "." if np.isnan(row["between_seeds"]) else f"; between seeds we see {number(row['between_seeds'])}."
    if not np.isnan(row["share"]):
        text += (
            f" Changing the scenario on the same rows gives {number(row['between_scenarios'])}, so sampling is "
            f"{row['share']:.0%} of the variance from the two together."
        )
    return text


def beside_published(accuracy: pd.DataFrame, study: Study) -> str:
    judged = accuracy[accuracy["epsilon"] >= thesis.AGREEMENT_FROM].dropna(subset="difference")
    if judged.empty:
        return f"This grid shares no cell with the thesis's for no DP or ε ≥ {thesis.AGREEMENT_FROM}."
    worst = judged.loc[judged["difference"].abs().idxmax()]
    text = (
        f"Without DP and for ε ≥ {thesis.AGREEMENT_FROM}, mean accuracy is within {thesis.AGREEMENT} of the thesis's "
        f"in {(judged['difference'].abs() <= thesis.AGREEMENT).sum()} of {counted(len(judged), 'cell')}. The largest "
        f"difference is {number(worst['difference'])} ({worst['scenario']} {setting(worst['epsilon'])})."
    )
    if (rounds := study.cells[0].recipe.rounds) != thesis.ROUNDS:
        text += f" These runs have {counted(rounds, 'round')}, and the thesis's had {thesis.ROUNDS}."
    if study.table.name != "adult":
        text += " They also use more columns than the thesis did."
    if (study.keys["epsilon"] == 0.1).any() and not (study.diverged["epsilon"] == 0.1).any():
        text += " The thesis could not run ε = 0.1; with a tighter accountant it trains."
    return text


def published_groups(check: pd.DataFrame, implied: pd.Series) -> str:
    name = (check["always_majority"] - check["published"]).where(check["n"] > 1000).idxmax()
    row, smallest = check.loc[name], check.iloc[-1]
    return (
        f"It has {name} at {row['published']:.3f}, below the {row['always_majority']:.3f} of always answering <=50K; "
        f"we get {number(row['value'])}. Of its group scores, {check['published_random'].mean():.0%} lie where 95% of "
        f"random subsets of the test rows would; of ours, {check['ours_random'].mean():.0%} do. And its scores for "
        f"{smallest.name} under {implied.idxmax()} need {implied.max():.0f} or more rows above 50K among "
        f"{smallest['n']:.0f}, while the whole dataset has {smallest['positives_in_dataset']:.0f}. So they belong to "
        "other rows than the groups named."
    )


def headline(scores: pd.DataFrame) -> str:
    budgets = _by_epsilon(scores, measures.ACCURACY)
    shown = dict.fromkeys([budgets.index[-1], nearest_one(budgets.index), budgets.index[0]])
    text = f"Accuracy is {joined(f'{number(budgets.loc[e].value)} {setting(e)}' for e in shown)}."
    gaps = _by_epsilon(scores, measures.CLASS_GAP)["value"]
    change = f" The gap between the classes' recall goes from {number(gaps.iloc[-1], 2)} to {number(gaps.iloc[0], 2)}."
    return text + change * (len(gaps) > 1)
