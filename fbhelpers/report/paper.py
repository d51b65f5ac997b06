"""A figure laid out again at the width of a paper's column."""

import textwrap
from copy import deepcopy
from itertools import pairwise

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from fbhelpers.errors import InputError, between
from fbhelpers.report import style

_NARROWEST_PANEL = 2.2  # inches
_LETTER = 0.62 / 72  # inches, of the type's size in points
_SMALLER = 7 / 8  # all but titles and the axes' names


def _stack(figure: Figure, panels: list[Axes], columns: int) -> None:
    rows = -(-len(panels) // columns)
    places = figure.add_gridspec(rows, columns)
    for at, ax in enumerate(panels):
        ax.set_subplotspec(places[at])
        if at % columns == 0:
            ax.tick_params(labelleft=True)
        ax.tick_params(labelbottom=True)


def _crowded(labels: list[Text]) -> bool:
    boxes = sorted((one.get_window_extent().padded(1) for one in labels if one.get_text()), key=lambda box: box.x0)
    return any(left.x1 > right.x0 for left, right in pairwise(boxes))


def _uncrowd(ax: Axes) -> None:
    """Where the names along the x axis touch, they stand upright."""
    if _crowded(ax.get_xticklabels()):
        for label in ax.get_xticklabels():
            label.set(rotation=90, ha="center", rotation_mode="default")


@style.styled
def for_paper(figure: Figure, width: float = 3.3, points: float = 8) -> Figure:
    """A copy that is `width` inches wide, with type of about so many points. Include its PDF without scaling.

    Panels that no longer fit side by side go below each other. 3.3 inches is one column of two; 6.8 is both.

    >>> fb.plots.for_paper(fb.plots.against_epsilon(summary)).savefig("accuracy.pdf")
    """
    if not isinstance(figure, Figure) or not figure.axes or not all(ax.get_subplotspec() for ax in figure.axes):
        raise InputError("Expected a figure of panels, such as the functions of fb.plots return.")
    width = between("width (in inches)", width, 2, most=20)
    points = between("points", points, 5, most=24)
    figure = deepcopy(figure)
    panels = figure.axes
    places = filter(None, (ax.get_subplotspec() for ax in panels))
    columns = max(place.get_gridspec().ncols for place in places)
    named_rows = 0 if panels[0].get_ylabel() or not panels[0].yaxis_inverted() else len(panels[0].get_yticks())
    columns = max(1, min(columns, int(width / _NARROWEST_PANEL)))
    each = 0.75 + named_rows * points / 40 if named_rows else min(0.65 * width / columns, 2.4)
    _stack(figure, panels, columns)
    for text in figure.findobj(Text):
        text.set_fontsize(points * _SMALLER)
    letters = int(width / (points * _LETTER))
    for ax in panels:
        ax.tick_params(labelsize=points * _SMALLER, pad=1)
        ax.set_title(textwrap.fill(ax.get_title("left"), int(0.75 * letters / columns)), fontsize=points)
        for name, room in ((ax.xaxis.label, width / columns), (ax.yaxis.label, each)):
            name.set(text=textwrap.fill(name.get_text(), int(0.85 * letters * room / width)), fontsize=points)
        for line in ax.lines:
            line.set(markersize=0.75 * line.get_markersize(), linewidth=0.75 * line.get_linewidth())
    legend_height = 0.0
    if figure.legends:
        figure.legends.clear()
        style.legend_below(figure, letters, fontsize=points * _SMALLER, columnspacing=1)
        legend_height = figure.legends[0].get_window_extent().height / figure.dpi
    figure.set_size_inches(width, each * -(-len(panels) // columns) + legend_height)
    figure.set_layout_engine("constrained")
    figure.draw_without_rendering()
    for ax in panels:
        _uncrowd(ax)
    return figure
