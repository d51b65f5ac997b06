"""Pinned runs, side by side."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.figure import Figure

from fbhelpers.data.federation import Federation
from fbhelpers.data.table import Table
from fbhelpers.metrics.composition import class_sizes, shown_groups
from fbhelpers.metrics.scores import score_many, select
from fbhelpers.report import axes, style
from fbhelpers.report.text import interval, joined
from fbhelpers.training.run import Run

_MOST_DRAWN = 12


def _partition(federation: Federation) -> str:
    """Name the scenario, and whether it skews the groups or the classes."""
    by = federation.scenario.settings(federation.table).get("by")
    return federation.scenario.label + {"group": " by group", "target": " by class"}.get(str(by), "")


def describe(federation: Federation) -> str:
    """Say which data a federation holds, and how it is partitioned."""
    return f"{federation.table.name}, partitioned {_partition(federation)} among {len(federation.clients)} clients"


def _scores(run: Run) -> pd.DataFrame:
    """Score a run on its test rows, with tiny groups pooled."""
    data = run.federation.table
    counts = data.groups.pool(run.outcome.final_counts[None])
    return score_many(counts, data, pd.DataFrame(index=[0]), pooled=True)


def not_drawn(data: Table) -> str:
    """Say which classes and groups the figure leaves out, or return "" if it draws them all."""
    counts = {"classes": len(data.classes.names), "groups": len(shown_groups(data))}
    cut = [f"the {_MOST_DRAWN} largest of {count} {noun}" for noun, count in counts.items() if count > _MOST_DRAWN]
    if not cut:
        return ""
    return f"Only {joined(cut)} are drawn. training.pinned has each run, with all its metrics."


def _legend_labels(pinned: Mapping[str, Run]) -> list[str]:
    """Name each run, with its partition if the runs differ in that."""
    partitions = [f"{_partition(run.federation)}, {len(run.federation.clients)} clients" for run in pinned.values()]
    if len(set(partitions)) == 1:
        return list(pinned)
    return [f"{name}; {partition}" for name, partition in zip(pinned, partitions, strict=True)]


def figure(pinned: Mapping[str, Run]) -> Figure:
    """Draw each run's recall by class and by group."""
    data = next(iter(pinned.values())).federation.table
    classes = class_sizes(data).nlargest(_MOST_DRAWN)
    views = {"Recall of each class": ("class", "recall", list(classes.index))}
    groups = shown_groups(data)[:_MOST_DRAWN]
    if groups:
        views[f"Recall of “{data.positive}” in each group"] = ("group", "true_positive_rate", groups)
    scores = {name: _scores(run) for name, run in pinned.items()}
    most_names = max(len(classes), len(groups))
    lines_per_name = 1 + len(pinned) // 3
    height = style.height_for(most_names * lines_per_name) + 0.5
    drawn, panels = style.panels(list(views), height=height)
    for ax, (scope, metric, order) in zip(panels, views.values(), strict=True):
        series = {name: select(rows, scope, metric).set_index("name") for name, rows in scores.items()}
        axes.intervals(ax, series, order, mark=None)
        ax.set(xlim=(-0.02, 1.02), xlabel="With 95% intervals over test rows")
        for line, label in zip(ax.lines, _legend_labels(pinned), strict=True):
            line.set_label(label)  # the plot would shorten a long label
    return style.legend_below(drawn)


def table(pinned: Mapping[str, Run]) -> pd.DataFrame:
    """Return a row per run, with its setting, its accuracy and its gap between classes."""
    rows = [
        {
            "run": name,
            "data": run.federation.table.name,
            "scenario": _partition(run.federation),
            "clients": len(run.federation.clients),
            "rounds": run.recipe.rounds,
            "accuracy": interval(select(run.metrics, "overall", "accuracy").iloc[0]),
            "class recall gap": interval(select(run.metrics, "overall", "class_recall_gap").iloc[0]),
        }
        for name, run in pinned.items()
    ]
    return pd.DataFrame(rows)
