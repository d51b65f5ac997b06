"""The figures of the chapter on benefit and contribution."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from fbhelpers.analyses.pdfl.diagnosis import in_range
from fbhelpers.analyses.pdfl.examples import TARGETS, WIDE_TARGETS
from fbhelpers.metrics.measures import measure
from fbhelpers.report import axes, style
from fbhelpers.report.axes import name_clients
from fbhelpers.report.style import INK, PALETTE, colours

_LINEAR_WITHIN = {"gain": 0.01, "benefit": 0.01, "contribution": 0.001}
_MOST_POINTS = 3_000
_CARD_CLIENTS = 14


def _signed_log(ax: Axes, axis: str, target: str) -> None:
    """Most values are tiny and a few are large, on both sides of zero."""
    getattr(ax, f"set_{axis}scale")("asinh", linear_width=_LINEAR_WITHIN[target] / 2)
    ticks = getattr(ax, f"{axis}axis")
    powers = [p for p in (0.01, 0.1, 1) if p > _LINEAR_WITHIN[target]]
    ticks.set_ticks([*(-power for power in powers), 0, *powers])
    ticks.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}".replace("-", "−")))
    ticks.set_minor_locator(NullLocator())


def draw_trend(ax: Axes, rows: pd.DataFrame) -> Axes:
    """A target's median and quartiles along one measure."""
    ax.axhline(0, color=INK, linewidth=0.8)
    ax.plot(rows["at"], rows["value"], "o-", color=PALETTE[0], markersize=4)
    ax.fill_between(rows["at"], rows["low"], rows["high"], color=PALETTE[0], alpha=0.15, linewidth=0)
    if rows["at"].max() > 30 * rows["at"].min() > 0:
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        ax.xaxis.set_minor_locator(NullLocator())
    return ax


def draw_cloud(ax: Axes, frame: pd.DataFrame, x: str, y: str, by: str = "dataset") -> Axes:
    """A dot per simulated client, coloured `by` a column. `x` and `y` are targets, perhaps after "predicted_"."""
    shown = frame.sample(min(len(frame), _MOST_POINTS), random_state=0)
    palette = colours(frame[by].unique())
    ax.scatter(shown[x], shown[y], s=7, c=shown[by].map(palette), alpha=0.5, linewidths=0)
    for name, colour in palette.items():
        ax.plot([], [], "o", color=colour, label=name)
    for axis, column in (("x", x), ("y", y)):
        _signed_log(ax, axis, column.removeprefix("predicted_"))
    ax.axhline(0, color=INK, linewidth=0.8)
    ax.axvline(0, color=INK, linewidth=0.8)
    if x.endswith(y):
        ends = np.array([shown[y].min(), shown[y].max()])
        ax.plot(ends, ends, color=INK, linewidth=0.8, linestyle="--")
    ax.set(xlabel=x.replace("_", " ").capitalize(), ylabel=f"Measured {y}" if x.endswith(y) else y.capitalize())
    return ax


def draw_by_client(ax: Axes, rows: pd.DataFrame) -> Axes:
    """An estimate and its interval for each client, side by side."""
    ax.axhline(0, color=INK, linewidth=0.8)
    ax.vlines(range(len(rows)), rows["low"], rows["high"], color=PALETTE[0], linewidth=1.5)
    ax.plot(range(len(rows)), rows["value"], "o", color=PALETTE[0], markersize=5)
    return name_clients(ax, rows.index)


def estimates(frame: pd.DataFrame, name: str) -> pd.DataFrame:
    """One quantity of `fb.diagnose` or `fb.valuate`, as value, low and high."""
    if name == "shapley":
        margin = 2 * frame["shapley_error"]
        return pd.DataFrame({"value": frame[name], "low": frame[name] - margin, "high": frame[name] + margin})
    return frame[[name, f"{name}_low", f"{name}_high"]].set_axis(["value", "low", "high"], axis=1)


def predicted_and_measured(predicted: pd.DataFrame, measured: pd.DataFrame) -> Figure:
    """Each client's benefit and contribution, from `fb.diagnose` and from `fb.valuate`."""
    height = 1.3 * style.height_for(len(measured))
    figure, panels = style.panels(["Benefit", "Contribution"], height=height, sharey=True)
    for ax, name in zip(panels, TARGETS, strict=True):
        series = {"predicted, 90%": estimates(in_range(predicted), name), "measured, 95%": estimates(measured, name)}
        axes.intervals(ax, series, list(measured.index)).set_xlabel("Difference in weighted F1")
    figure.supylabel("Client", fontsize=10)
    return style.legend_below(figure)


def predicted_gains(predicted: pd.DataFrame, parties: pd.DataFrame) -> Figure:
    """Each client's gain, from `fb.diagnose` and from `fb.compare`."""
    figure, (ax,) = style.panels(["Gain over going alone"], height=1.3 * style.height_for(len(parties)))
    series = {"predicted, 90%": estimates(in_range(predicted), "gain"), "measured, 95%": parties}
    axes.intervals(ax, series, list(parties.index)).set_xlabel("Difference in AUC")
    return style.legend_below(figure)


def gains_and_gifts(parties: pd.DataFrame, contributions: pd.DataFrame) -> Figure:
    """Each client's gain from `fb.compare`, beside its contribution. Both are estimates by client."""
    titles = {"Gain over going alone": parties, "Contribution": contributions}
    figure, panels = style.panels(list(titles), height=style.height_for(len(parties)), sharey=True)
    for ax, (title, rows) in zip(panels, titles.items(), strict=True):
        axes.intervals(ax, {title: rows}, list(parties.index)).set_xlabel("Difference in AUC")
    return figure


def by_score(measured: pd.DataFrame, score: str) -> Figure:
    """Each client's benefit and contribution, from `fb.valuate` with this score."""
    figure, panels = style.panels(["Benefit", "Contribution"], height=style.height_for(len(measured)), sharey=True)
    for ax, name in zip(panels, TARGETS, strict=True):
        axes.intervals(ax, {name: estimates(measured, name)}, list(measured.index))
        ax.set_xlabel(f"Improvement in {measure(score).label}")
    figure.supylabel("Client", fontsize=10)
    return figure


def shapley(measured: pd.DataFrame) -> Figure:
    """Each client's Shapley value."""
    figure, (ax,) = style.panels(["Shapley values"], height=style.height_for(len(measured)))
    axes.intervals(ax, {"Shapley": estimates(measured, "shapley")}, list(measured.index))
    ax.set(xlabel="Share of the gain in weighted F1", ylabel="Client")
    return figure


def trends(binned: pd.DataFrame, target: str) -> Figure:
    """Benefit or contribution along each measure of imbalance."""
    parts = dict(list(binned[binned["target"] == target].groupby("measure", sort=False)))
    figure, panels = style.panels(list(parts), columns=4, height=2.5, sharey=True)
    for ax, rows in zip(panels, parts.values(), strict=True):
        draw_trend(ax, rows)
    panels[0].set_ylabel(target.capitalize())
    return figure


def giving_and_gaining(clients: pd.DataFrame) -> Figure:
    """The simulated clients' benefit against their contribution."""
    figure, (ax,) = style.panels(["Benefit against contribution"], height=4.2)
    draw_cloud(ax, clients, "contribution", "benefit")
    return style.legend_below(figure)


def prediction_errors(predictions: pd.DataFrame) -> Figure:
    """The simulated clients' measured values against the predicted ones."""
    figure, panels = style.panels([name.capitalize() for name in WIDE_TARGETS], height=3.6)
    predictions = predictions.assign(privacy=np.where(predictions["epsilon"].isna(), "no DP", "DP")).sort_values(
        "privacy"
    )
    for ax, name in zip(panels, WIDE_TARGETS, strict=True):
        draw_cloud(ax, predictions.dropna(subset=name), f"predicted_{name}", name, "privacy")
    return style.legend_below(figure)


def index_card(parties: pd.DataFrame) -> Axes:
    """For the index: the largest clients' gains."""
    title = "Gain in AUC" + (f" of the {_CARD_CLIENTS} largest clients" if len(parties) > _CARD_CLIENTS else "")
    card = axes.intervals(style.card(title), {title: parties}, list(parties.index[:_CARD_CLIENTS]))
    card.tick_params(axis="y", labelsize=6.5)
    return card
