"""Pinned runs, side by side."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.figure import Figure

from fbhelpers.data.federation import Federation
from fbhelpers.data.table import Table
from fbhelpers.metrics.composition import class_sizes, shown_groups
from fbhelpers.metrics.scores import score_many, select
from fbhelpers.report import axes, style
from fbhelpers.report.phrases import joined
from fbhelpers.report.tables import interval
from fbhelpers.training.run import Run

_MOST_DRAWN = 12


def _deal(federation: Federation) -> str:
    by = federation.scenario.settings(federation.table).get("by")
    return federation.scenario.label + {"group": " by group", "target": " by class"}.get(str(by), "")


def setting(federation: Federation) -> str:
    return f"{federation.table.name}, dealt {_deal(federation)} to {len(federation.clients)} clients"


def _scores(run: Run) -> pd.DataFrame:
    data = run.federation.table
    return score_many(data.groups.pool(run.outcome.final_counts[None]), data, pd.DataFrame(index=[0]), pooled=True)


def not_drawn(data: Table) -> str:
    counts = {"classes": len(data.classes.names), "groups": len(shown_groups(data))}
    cut = [f"the {_MOST_DRAWN} largest of {count} {noun}" for noun, count in counts.items() if count > _MOST_DRAWN]
    return f"Only {joined(cut)} are drawn. training.pinned has each run, with all its metrics." if cut else ""


def figure(pinned: Mapping[str, Run]) -> Figure:
    """Recall by class and by group. The legend also names the deal, where the runs differ in it."""
    data = next(iter(pinned.values())).federation.table
    classes = class_sizes(data).nlargest(_MOST_DRAWN)
    views = {"Recall of each class": ("class", "recall", list(classes.index))}
    if groups := shown_groups(data)[:_MOST_DRAWN]:
        views[f"Recall of “{data.positive}” in each group"] = ("group", "true_positive_rate", groups)
    deals = {name: f"{_deal(run.federation)}, {len(run.federation.clients)} clients" for name, run in pinned.items()}
    labels = [f"{name}; {deal}" if len(set(deals.values())) > 1 else name for name, deal in deals.items()]
    scores = dict(zip(pinned, map(_scores, pinned.values()), strict=True))
    height = style.height_for(max(len(view[2]) for view in views.values()) * (1 + len(pinned) // 3)) + 0.5
    drawn, panels = style.panels(list(views), height=height)
    for ax, (scope, metric, order) in zip(panels, views.values(), strict=True):
        series = {name: select(one, scope, metric).set_index("name") for name, one in scores.items()}
        axes.intervals(ax, series, order, mark=None).set(xlim=(-0.02, 1.02), xlabel="With 95% intervals over test rows")
        for line, label in zip(ax.lines, labels, strict=True):
            line.set_label(label)  # whole, however long
    return style.legend_below(drawn)


def table(pinned: Mapping[str, Run]) -> pd.DataFrame:
    rows = [
        {
            "run": name,
            "data": run.federation.table.name,
            "scenario": _deal(run.federation),
            "clients": len(run.federation.clients),
            "rounds": run.recipe.rounds,
            "accuracy": interval(select(run.metrics, "overall", "accuracy").iloc[0]),
            "class recall gap": interval(select(run.metrics, "overall", "class_recall_gap").iloc[0]),
        }
        for name, run in pinned.items()
    ]
    return pd.DataFrame(rows)
