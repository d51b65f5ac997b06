"""The sentences of the data-bias chapter."""

from collections.abc import Iterable

import pandas as pd

from fbhelpers.data.table import TINY, Table
from fbhelpers.errors import counted
from fbhelpers.metrics.confusion import SMALL
from fbhelpers.metrics.derived import enough_of
from fbhelpers.report.phrases import joined, room_left, sentences, signed, span, under
from fbhelpers.report.style import sentence_case
from fbhelpers.report.tables import size

_EVEN = 1.5  # sizes within this ratio are called about even
_ALIKE = 0.005  # an LDI below this is no skew to speak of
_EVIDENT = 0.01  # a smaller difference in accuracy is no ranking


def data_warnings(table: Table) -> str:
    first, *rest = table.account.shared_warnings
    return first + (f" The section on the data has {counted(len(rest), 'more warning')}." if rest else "")


def classes(sizes: pd.Series) -> str:
    sizes = sizes.sort_values(ascending=False)
    ratio = sizes.iloc[0] / sizes.iloc[-1]
    most, fewest = size(sizes.iloc[0]), size(sizes.iloc[-1])
    if sizes.iloc[-1] < TINY:  # the ratio would give the exact size
        balance = f"“{sizes.index[0]}” has {most} rows, and “{sizes.index[-1]}” has {fewest}."
    elif ratio < _EVEN:
        balance = f"The {len(sizes)} classes are about even, with {fewest} to {most} rows."
    else:
        balance = (
            f"“{sizes.index[0]}” has {ratio:,.1f} times the rows of “{sizes.index[-1]}” ({most} against {fewest})."
        )
    majority = sizes.iloc[0] / sizes.sum()
    return f"{balance} Always answering “{sizes.index[0]}” scores {majority:.3f}, so a useful model must beat that."


def groups(sizes: pd.Series, rates: pd.DataFrame, positive: str) -> str:
    text = (
        f"The largest group, {sizes.index[0]}, has {sizes.iloc[0] / sizes.sum():.1%} of the rows; the smallest "
        f"reported, {sizes.index[-1]}, has {size(sizes.iloc[-1])} rows."
    )
    large = rates.loc[rates["n"] >= SMALL, "value"]
    if len(large) < 2:
        return text
    among = "" if len(large) == len(rates) else f"Among groups of {SMALL} rows or more, "
    sentence = (
        f"{among}the share of “{positive}” runs from {large.min():.1%} in {large.idxmin()} to {large.max():.1%} "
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
    text = f"Clients differ most in size under {widest}, with {span(sizes.loc[widest], size)} training rows."
    for over, column in (("classes", "LDI"), ("groups", "LDI over groups")):
        if column not in overall or overall[column].isna().all():
            continue
        if overall[column].max() < _ALIKE:
            text += f" In every scenario the median client has nearly the pooled mix of {over}."
        else:
            text += (
                f" Their mix of {over} is furthest from the pooled one under {overall[column].idxmax()} (median LDI "
                f"{overall[column].max():.3f})."
            )
    return text + (
        f" Their features set them apart most under {overall['FI'].idxmax()}, where {overall['FI'].max():.0%} of the "
        "rows lie in their own client's cluster."
    )


def own_clients(sizes: Iterable[int], counts: pd.DataFrame) -> str:
    """From the training rows of the data's own clients, and their `reported_counts` by class."""
    text = f"The data's {counted(len(counts), 'client')} hold {span(sizes, size)} training rows."
    shares = counts.div(counts.sum(axis=1), axis=0).dropna()
    if len(shares) < 2:
        return text
    client = shares.max(axis=1).idxmax()
    label = shares.loc[client].idxmax()
    among, everyone = (" of those shown", "all their rows") if counts.isna().any(axis=None) else ("", "all")
    return (
        f"{text} The most one-sided{among} is “{client}”: {shares.loc[client, label]:.0%} of its "
        f"{counts.loc[client].sum():,.0f} rows are “{label}”, against "
        f"{counts[label].sum() / counts.sum().sum():.0%} of {everyone}."
    )


def effect(accuracy: pd.DataFrame, changes: pd.DataFrame | None) -> str:
    """From accuracy by scenario, and its differences from iid."""
    simulated = accuracy[accuracy["scenario"] != "natural"]
    if simulated.empty:
        return "No scenario is simulated, so there is no other deal to compare with."
    text = f"Over {counted(len(simulated), 'simulated scenario')}, accuracy without DP is {span(simulated['value'])}."
    if changes is None or changes["low"].isna().all():
        return f"{text} Telling them apart needs iid, another scenario and two seeds or more."
    clear = changes[changes["side"] != 0]
    if clear.empty:
        return f"{text} None differs clearly from an even deal; {room_left(changes)}."
    parts = [
        f"{way} under {joined((f'{row.scenario} ({signed(row.value)})' for row in rows.itertuples()), 3)}"
        for way, rows in (("lower", clear[clear["side"] < 0]), ("higher", clear[clear["side"] > 0]))
        if len(rows)
    ]
    return f"{text} Against an even deal it is clearly {', and '.join(parts)}."


def _extremes(recall: pd.DataFrame | None) -> tuple[pd.Series, pd.Series] | None:
    """The lowest and the highest of those that rest on enough rows."""
    if recall is None:
        return None
    rows = recall[enough_of(recall["n"])].dropna(subset="value").sort_values("value")
    return (rows.iloc[0], rows.iloc[-1]) if len(rows) > 1 else None


def _finds(low: pd.Series, high: pd.Series, of: str) -> str:
    """`of` puts a name into words, as "in {}" does."""
    if f"{low['value']:.0%}" == f"{high['value']:.0%}":
        return f"{low['value']:.0%} {of.format('each')}".replace("“each”", "each class")
    return f"{high['value']:.0%} {of.format(high['name'])} and {low['value']:.0%} {of.format(low['name'])}"


def who_is_hurt(
    class_recall: pd.DataFrame, group_recall: pd.DataFrame | None, group_accuracy: pd.DataFrame | None, positive: str
) -> str:
    """From summaries by class and by group, in the headline's scenarios. Without groups, the last two are None."""
    text = f"Fewer than two classes have {TINY} test rows, which is too few to compare them."
    if by_class := _extremes(class_recall):
        text = f"The model finds {_finds(*by_class, 'of “{}”')}."
    if group_accuracy is None:
        return text
    if (by_group := _extremes(group_recall)) is None:
        return f"{text} Fewer than two groups have {TINY} positive test rows, which is too few to compare them."
    low, high = by_group
    accuracy = group_accuracy.set_index("name")["value"]
    if not low["high"] < high["low"]:
        advice = "Their intervals overlap, so more rows are needed to call that a disparity."
    elif accuracy[low["name"]] > accuracy[high["name"]] + _EVIDENT:
        advice = "Accuracy ranks these two groups the other way round, so judge groups by recall."
    else:
        advice = "Chapter 7 tries remedies for this disparity."
    fewest = min(by_group, key=lambda row: row["n"])
    finds = _finds(low, high, "in {}")
    if fewest["n"] < SMALL:
        few = f"{fewest['name']} has only {fewest['n']} such test rows"
        return sentences(text, f"Of “{positive}”, it finds {finds}, but {few}.", advice)
    return sentences(text, f"Among groups with {SMALL} or more test rows of “{positive}”, it finds {finds}.", advice)


def headline(
    accuracy: pd.DataFrame, class_recall: pd.DataFrame, group_recall: pd.DataFrame | None, positive: str
) -> str:
    """From accuracy by scenario. The recalls are those of the data's own clients, if it has any."""
    own = accuracy[accuracy["scenario"] == "natural"]
    whose = under("natural") if len(own) else "with simulated clients"
    text = sentence_case(f"{whose} and no DP, accuracy is {span((own if len(own) else accuracy)['value'])}.")
    if by_group := _extremes(group_recall):
        doubt = "" if by_group[0]["high"] < by_group[1]["low"] else ", perhaps by chance"
        return f"{text} Of “{positive}”, the model finds {_finds(*by_group, 'in {}')}{doubt}."
    if by_class := _extremes(class_recall):
        return f"{text} The model finds {_finds(*by_class, 'of “{}”')}."
    return text
