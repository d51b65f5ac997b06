"""The figures of the remedies chapter."""

from collections.abc import Iterable, Mapping
from itertools import cycle

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from fbhelpers.chapters.remedies.analysis import Choice, efficient
from fbhelpers.metrics.measures import ACCURACY
from fbhelpers.report import style
from fbhelpers.report.phrases import setting
from fbhelpers.report.style import GREY, MARKERS, PALETTE
from fbhelpers.report.tables import epsilon_label


def draw_trade_off(ax: Axes, estimates: pd.DataFrame, choice: Choice, palette: Mapping[str, str]) -> Axes:
    """Each remedy's accuracy against its gap at one ε, the line of those that none beats, and the goal."""
    gap, score = (estimates[estimates["measure"] == name].set_index("remedy") for name in (choice.gap, ACCURACY))
    points = pd.DataFrame({choice.gap: gap["value"], ACCURACY: score["value"]})
    best = points[efficient(points, choice.gap)].sort_values(choice.gap)
    ax.plot(best[choice.gap], best[ACCURACY], color=GREY, linewidth=1, drawstyle="steps-post", label="frontier")
    for (name, colour), marker in zip(palette.items(), cycle(MARKERS)):
        x = gap.loc[name]
        y = score.loc[name]
        ax.plot([max(x["low"], 0), min(x["high"], 1)], [y["value"]] * 2, color=colour, linewidth=1)
        ax.plot([x["value"]] * 2, [max(y["low"], 0), min(y["high"], 1)], color=colour, linewidth=1)
        ax.plot(x["value"], y["value"], marker, color=colour, markersize=7, label=name)
    ax.update_datalim([(0, choice.floor), (choice.cap, choice.floor + 0.01)])
    ax.autoscale_view()
    # As an artist, it does not stretch the axes.
    ax.add_artist(Rectangle((0, choice.floor), choice.cap, 1, color=PALETTE[2], alpha=0.12, linewidth=0))
    ax.fill([], [], color=PALETTE[2], alpha=0.12, linewidth=0, label="your goal")
    return ax


def name_choice(ax: Axes, estimates: pd.DataFrame, choice: Choice) -> Axes:
    """On a `draw_trade_off` that has no legend, write the chosen remedy's name by its point."""
    score, gap = choice.scores(estimates)
    point = (gap["value"], score["value"])
    ax.annotate(choice.remedy, point, (6, -14), textcoords="offset points", fontsize=9.5).set_in_layout(False)
    return ax


def frontiers(tested: pd.DataFrame, choice: Choice, epsilons: Iterable[float], gap: str) -> Figure:
    """Accuracy against the capped gap, which `gap` names, in a panel for each of these ε."""
    shown = sorted(set(epsilons))
    figure, panels = style.panels(list(map(epsilon_label, shown)), height=4.2, sharex=True, sharey=True)
    for ax, epsilon in zip(panels, shown, strict=True):
        draw_trade_off(ax, tested[tested["epsilon"] == epsilon], choice, style.colours(tested["remedy"].unique()))
    panels[0].set_ylabel("Test accuracy")
    panels[len(panels) // 2].set_xlabel(style.verbatim(style.sentence_case(gap)))
    return style.legend_below(figure)


def index_card(tested: pd.DataFrame, choice: Choice) -> Axes:
    """For the index: the frontier at the chosen ε."""
    card = style.card(f"Accuracy against the gap {setting(choice.epsilon)}")
    draw_trade_off(card, tested[tested["epsilon"] == choice.epsilon], choice, style.colours(tested["remedy"].unique()))
    return name_choice(card, tested, choice)
