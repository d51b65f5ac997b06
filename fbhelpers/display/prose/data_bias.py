"""The sentences of the data-bias chapter."""

import pandas as pd

from fbhelpers.analysis import composition, hypotheses, measures
from fbhelpers.analysis.seeds import over_seeds
from fbhelpers.data.table import TINY, Table
from fbhelpers.display.prose.common import joined, span
from fbhelpers.display.style import sentence_case
from fbhelpers.display.tables import interval, number
from fbhelpers.errors import counted
from fbhelpers.metrics.scores import SMALL, select

_EVEN = 1.5  # sizes within this ratio are called about even
_ALIKE = 0.005  # an LDI below this is no skew to speak of
_EVIDENT = 0.01  # a smaller difference in accuracy is no ranking


def data_warnings(table: Table) -> str:
    first, *rest = table.account.warnings
    return first + (f" The section on the data has {counted(len(rest), 'more warning')}." if rest else "")


def classes(table: Table) -> str:
    sizes = composition.class_sizes(table).sort_values(ascending=False)
    ratio = sizes.iloc[0] / sizes.iloc[-1]
    balance = (
        f"The {len(sizes)} classes are about even, with {sizes.iloc[-1]:,} to {sizes.iloc[0]:,} rows."
        if ratio < _EVEN
        else f"“{sizes.index[0]}” has {ratio:,.1f} times the rows of “{sizes.index[-1]}” ({sizes.iloc[0]:,} against "
        f"{sizes.iloc[-1]:,})."
    )
    return (
        f"{balance} Always answering “{sizes.index[0]}” scores {sizes.iloc[0] / sizes.sum():.3f}: the accuracy to beat."
    )


def groups(table: Table) -> str:
    sizes, rates = composition.group_sizes(table), composition.positive_rates(table)
    text = (
        f"The largest group, {sizes.index[0]}, has {sizes.iloc[0] / sizes.sum():.1%} of the rows; the smallest, "
        f"{sizes.index[-1]}, has {counted(sizes.iloc[-1], 'row')}."
    )
    large = rates.loc[rates["n"] >= SMALL, "value"]
    if len(large) < 2:
        return text
    among = "" if len(large) == len(rates) else f"Among groups of {SMALL} rows or more, "
    sentence = (
        f"{among}the share of “{table.positive}” runs from {large.min():.1%} in {large.idxmin()} to {large.max():.1%} "
        f"in {large.idxmax()}."
    )
    return f"{text} {sentence_case(sentence)}"


def split(counts: pd.DataFrame) -> str:
    everyone = counts.loc["overall"].iloc[0]
    text = (
        f"That leaves {everyone['train']:,} training, {everyone['validation']:,} validation and {everyone['test']:,} "
        "test rows."
    )
    if len(untested := counts.index[counts["test"] == 0].get_level_values("name")):
        text += f" {joined(untested)}: too few rows to split, so none is tested and there is no score."
    if "group" in counts.index:
        thin = counts.loc["group"].query(f"`test positives` < {SMALL}")
        if len(thin):
            text += (
                f" In {len(thin)} of the {len(counts.loc['group'])} groups fewer than {SMALL} test rows are positive, "
                "which is too few to measure recall well. Such scores are marked wherever they appear."
            )
    return text


def scenarios(local: pd.DataFrame, overall: pd.DataFrame) -> str:
    sizes = local.groupby("scenario", sort=False)["rows"].agg(["min", "max"])
    widest = (sizes["max"] / sizes["min"].clip(lower=0.5)).idxmax()
    text = f"Clients differ most in size under {widest}, with {span(sizes.loc[widest])} training rows."
    for over, column in (("classes", "LDI"), ("groups", "LDI over groups")):
        if column in overall and overall[column].max() < _ALIKE:
            text += f" In every scenario the median client has nearly the pooled mix of {over}."
        elif column in overall:
            text += (
                f" Their mix of {over} is furthest from the pooled one under {overall[column].idxmax()} (median LDI "
                f"{overall[column].max():.3f})."
            )
    return text + (
        f" Their features set them apart most under {overall['FI'].idxmax()}, where {overall['FI'].max():.0%} of the "
        "rows lie in their own client's cluster."
    )


def own_clients(counts: pd.DataFrame) -> str:
    """`counts` holds the training rows of the data's own clients, by class."""
    sizes = counts.sum(axis=1)
    text = f"The data's {counted(len(counts), 'client')} hold {span(sizes)} training rows."
    shares = counts.div(sizes, axis=0)[sizes >= TINY]
    if shares.empty:
        return text
    client = shares.max(axis=1).idxmax()
    label = shares.loc[client].idxmax()
    return (
        f"{text} The most one-sided is “{client}”: {shares.loc[client, label]:.0%} of its rows are “{label}”, against "
        f"{counts[label].sum() / sizes.sum():.0%} of all."
    )


def effect(metrics: pd.DataFrame) -> str:
    scores = measures.key_measures(metrics)
    accuracy = over_seeds(scores[scores["measure"] == measures.ACCURACY], ["scenario"])
    text = f"Without DP, accuracy is {span(accuracy['value'])} on {accuracy['n'].max():,} test rows."
    compared = hypotheses.compare(hypotheses.bias_differences(scores), (measures.ACCURACY,))
    if compared["low"].isna().all():
        return f"{text} Telling scenarios apart needs iid, another scenario and two seeds or more."
    clear = compared[compared["side"] != 0]
    if clear.empty:
        return f"{text} No scenario differs clearly from iid."
    names = joined(f"{row.comparison.removesuffix(', no DP')} ({row.value:+.3f})" for row in clear.itertuples())
    return f"{text} Clearly different from iid: {names.replace('(-', '(−')}."


def _extremes(metrics: pd.DataFrame) -> tuple[pd.Series, pd.Series] | None:
    rows = (
        measures.possible(over_seeds(metrics, ["name"]))
        .query(f"n >= {SMALL}")
        .dropna(subset="value")
        .sort_values("value")
    )
    return (rows.iloc[0], rows.iloc[-1]) if len(rows) > 1 else None


def _between(low: pd.Series, high: pd.Series) -> str:
    if number(low["value"]) == number(high["value"]):
        return f"{number(low['value'])} for all alike"
    unclear = "" if low["high"] < high["low"] else "; the seeds do not tell these apart"
    return f"{interval(low)} for “{low['name']}” and {interval(high)} for “{high['name']}”{unclear}"


def who_is_hurt(metrics: pd.DataFrame, table: Table) -> str:
    by_class = _extremes(select(metrics, "class", "recall"))
    text = (
        f"Averaged over scenarios, recall is {_between(*by_class)}."
        if by_class
        else f"Fewer than two classes have {SMALL} test rows, which is too few to compare their recall."
    )
    if not table.group:
        return text
    by_group = _extremes(select(metrics, "group", "true_positive_rate"))
    if by_group is None:
        return f"{text} Fewer than two groups have {SMALL} positive test rows, so groups cannot be compared."
    low, high = by_group
    text += (
        f" Among groups with {SMALL} or more positive test rows, recall of “{table.positive}” is {_between(low, high)}."
    )
    accuracy = over_seeds(select(metrics, "group", "accuracy"), ["name"]).set_index("name")["value"]
    if accuracy[low["name"]] > accuracy[high["name"]] + _EVIDENT and low["high"] < high["low"]:
        text += (
            f" Accuracy ranks these two the other way round ({number(accuracy[low['name']])} and "
            f"{number(accuracy[high['name']])}), so it hides the difference."
        )
    return text


def headline(metrics: pd.DataFrame, table: Table) -> str:
    accuracy = over_seeds(select(metrics, "overall", "accuracy"), ["scenario"])["value"]
    text = f"Without privacy, accuracy is {span(accuracy)} over {counted(len(accuracy), 'scenario')}."
    if table.group and (by_group := _extremes(select(metrics, "group", "true_positive_rate"))):
        low, high = by_group
        return (
            f"{text} The model finds {high['value']:.0%} of “{table.positive}” in {high['name']}, and "
            f"{low['value']:.0%} "
            f"in {low['name']}."
        )
    if by_class := _extremes(select(metrics, "class", "recall")):
        low, high = by_class
        return (
            f"{text} The model finds {high['value']:.0%} of “{high['name']}”, and {low['value']:.0%} of "
            f"“{low['name']}”."
        )
    return text
