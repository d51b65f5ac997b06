"""The figures of the sampling chapter. A method that makes ε void is marked so in each."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fbhelpers.chapters.sampling.analysis import best_advice, subject
from fbhelpers.chapters.sampling.findings import label, marked, short
from fbhelpers.metrics.measures import MACRO_F1
from fbhelpers.report import axes, style
from fbhelpers.report.phrases import setting
from fbhelpers.report.tables import epsilon_label


def by_method(summary: pd.DataFrame, panel: str, mark: float | None = None, xlabel: str = "") -> Figure:
    """Estimates for each method, side by side for each scenario, in a panel for each "measure" or "epsilon"."""
    rows = summary.rename(columns={"comparison": "method"}).set_index("method")
    order = list(rows.index.unique())
    parts = dict(list(rows.groupby(panel, sort=False)))
    titles = [style.sentence_case(setting(name) if panel == "epsilon" else name) for name in parts]
    figure, panels = style.panels(titles, height=4.0, sharex=panel == "epsilon", sharey=panel != "epsilon")
    for ax, part in zip(panels, parts.values(), strict=True):
        series = {short(name): own for name, own in part.groupby("scenario", sort=False)}
        axes.intervals(ax, series, order, mark).set_xlabel(xlabel)
        style.label_rows(ax, [label(method, part["epsilon"].iloc[0]) for method in order])
    return style.legend_below(figure)


def index_card(effects: pd.DataFrame, advice: pd.DataFrame) -> Axes:
    """For the index: what each method does to macro F1, in the setting that the headline is about."""
    advice = subject(advice)
    best = best_advice(advice)
    row = (best if len(best) else advice).iloc[0]
    chosen = (effects["scenario"] == row["scenario"]) & (effects["epsilon"] == row["epsilon"])
    rows = marked(effects[chosen & (effects["measure"] == MACRO_F1)], "comparison").set_index("comparison")
    card = style.card(f"Change in macro F1 ({short(row['scenario'])}, {epsilon_label(row['epsilon'])})")
    return axes.intervals(card, {"": rows}, list(rows.index))
