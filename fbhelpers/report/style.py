"""The look of every figure."""

import base64
import io
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import wraps
from html import escape
from typing import Any, TypeVar, cast

import matplotlib.pyplot as plt
import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fbhelpers.data.table import Table
from fbhelpers.errors import InputError, counted, listing
from fbhelpers.report import lettering
from fbhelpers.report.lettering import plain, verbatim

# Paul Tol's "muted" scheme, which stays distinct under the common kinds of colour blindness, and a dark grey.
PALETTE = ("#332288", "#CC6677", "#117733", "#DDAA33", "#88CCEE", "#882255", "#44AA99", "#999933", "#AA4499", "#444444")
MARKERS = "osD^vP<>X*"
INK = "#222222"
GREY = "#777777"
PALE = "#CCCCCC"
WIDTH = 9.6
_DPI = 130
_SIZES = ("labelsize", "titlesize", "fontsize")  # how the names of settings for a size of type end
MOST_ROWS = 40
EMPTY = "an empty figure"  # its label
_LOOK: dict[Any, Any] = {
    **sns.axes_style("whitegrid"),
    **sns.plotting_context("notebook"),
    **{
        "grid.color": "#EBEBEB",
        "axes.edgecolor": PALE,
        "axes.prop_cycle": plt.cycler(color=PALETTE),
        "axes.formatter.useoffset": False,
        "pdf.fonttype": 42,
    },
    **{"axes.titlelocation": "left", "axes.titleweight": "bold", "axes.titlesize": 10.5, "axes.labelsize": 10},
    **{"xtick.labelsize": 9.5, "ytick.labelsize": 9.5, "legend.fontsize": 9.5},
}
_epsilon_places = {"no DP": 0, "ε = 1": 1}  # in the palette; others follow as they are drawn
_Drawing = TypeVar("_Drawing", bound=Callable[..., Any])


def _look() -> dict[Any, Any]:
    """Return the package's look, but for each setting that the user has changed from Matplotlib's default."""
    unchanged = {name: value for name, value in _LOOK.items() if plt.rcParams[name] == plt.rcParamsDefault[name]}
    sizes = {name: points_of(value) for name, value in _LOOK.items() if name.endswith(_SIZES)}
    return unchanged | {name: size for name, size in sizes.items() if name in unchanged}


def points_of(size: float) -> float:
    """Scale a size of type by the user's `font.size`, if they have set one."""
    own = plt.rcParams["font.size"]
    return size if own == plt.rcParamsDefault["font.size"] else size * own / _LOOK["font.size"]


def series_colours() -> list[str]:
    """Return the colours of the user's `axes.prop_cycle`, if they have set one, and else the package's."""
    cycle = _look().get("axes.prop_cycle", plt.rcParams["axes.prop_cycle"])
    return cycle.by_key().get("color", list(PALETTE))


def styled(draw: _Drawing) -> _Drawing:
    """Draw in the package's look, and leave the user's settings as they are."""

    @wraps(draw)
    def drawing(*arguments: Any, **keywords: Any) -> Any:
        with plt.rc_context(_look()):
            return draw(*arguments, **keywords)

    return cast(_Drawing, drawing)


class _Figure(Figure):
    """Not pyplot's, so it needs no closing. A notebook shows it where it ends a cell."""

    def draw(self, renderer: Any) -> None:
        lettering.use_fonts(self)
        super().draw(renderer)

    def savefig(self, *file: Any, **options: Any) -> None:
        # Publishers refuse the Type 3 fonts that are the default.
        with plt.rc_context({"pdf.fonttype": 42}):
            super().savefig(*file, **options)

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        return to_png(self), {"width": round(self.get_figwidth() * 96)}

    def _repr_html_(self) -> str | None:
        key = lettering.key_text(self)
        if not key:
            return None
        image = f"data:image/png;base64,{base64.b64encode(to_png(self)).decode()}"
        return (
            f'<img src="{image}" width="{self.get_figwidth() * 96:.0f}" alt="A figure with a key"><p>{escape(key)}</p>'
        )


def use_style() -> None:
    plt.rcParams.update(_look())
    plt.close(plt.figure())  # starts the backend, after which a notebook shows pyplot's figures too


def colours(names: Iterable[str]) -> dict[str, str]:
    """Colours in order. Names beyond the palette are pale grey. An ε keeps its colour from figure to figure."""
    palette = series_colours()
    names = list(names)
    if all(re.fullmatch(r"no DP|ε = \S+", str(name)) for name in names):
        kept = {name: palette[_epsilon_places.setdefault(name, len(_epsilon_places)) % len(palette)] for name in names}
        if len(set(kept.values())) == len(kept):
            return kept
    return {name: palette[index] if index < len(palette) else PALE for index, name in enumerate(names)}


def group_colours(table: Table) -> dict[str, str]:
    """A group's colour follows from its rank by size, so it is the same in every figure."""
    groups = table.groups
    own = colours(groups.named(np.argsort(-groups.counts, kind="stable")))
    hosts = groups.named(np.unique(groups.hosts))
    return own | {name: own[host] for name, host in zip(groups.pooled.names, hosts, strict=True)}


def class_colours(table: Table) -> dict[str, str]:
    return colours(np.array(table.classes.names)[np.argsort(-table.classes.counts, kind="stable")].tolist())


def panels(titles: Sequence[str], columns: int = 3, height: float = 3.4, **share: Any) -> tuple[Figure, list[Axes]]:
    """A figure as wide as the page, with a titled panel for each title. `height` is that of one row."""
    columns = 2 if len(titles) == 4 and columns == 3 else min(columns, len(titles))
    rows = -(-len(titles) // columns)
    figure = _Figure((WIDTH, rows * height), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, gridspec_kw={"wspace": 0.08}, **share).flat)
    for ax, title in zip(axes, titles, strict=False):
        # Without y, each drawing would measure all tick labels, to keep the title clear of them.
        ax.set_title("\n".join(textwrap.fill(verbatim(line), 96 // columns) for line in title.splitlines()), y=1)
    for ax in axes[len(titles) :]:
        ax.remove()
    return figure, axes[: len(titles)]


def panels_or(ax: Any, titles: Sequence[str], **layout: Any) -> tuple[Figure, list[Axes]]:
    """Return the caller's own axes with their figure, or without any a new figure with these titled panels."""
    if ax is None:
        return panels(titles, **layout)
    given = list(np.ravel(np.array(ax, dtype=object)))
    if len(given) != len(titles):
        raise InputError(
            f"This figure has {counted(len(titles), 'panel')} ({listing(titles)}), but ax has {len(given)}."
        )
    return given[0].figure, given


def empty_figure() -> Figure:
    """What is drawn of a table without rows."""
    figure = _Figure((WIDTH, 0.5))
    figure.set_label(EMPTY)
    figure.text(0.01, 0.4, "There is nothing to draw, since the table has no rows.", color=GREY)
    return figure


def card(title: str) -> Axes:
    """The one panel of a figure that is small enough for the index."""
    ax = _Figure((4.0, 2.45), layout="constrained").subplots()
    ax.figure.suptitle(verbatim(title), x=0.01, ha="left", fontsize=points_of(10.5), color=GREY)
    return ax


@styled
def to_png(figure: Any) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=_DPI, metadata={"Software": None})
    return image.getvalue()


def height_for(rows: int) -> float:
    """A panel height at which this many rows of labels do not touch."""
    return max(2.4, 1.2 + 0.26 * min(rows, MOST_ROWS))


def legend_below(figure: Figure, letters: int = 130, **look: Any) -> Figure:
    """One legend for all panels, in lines of about so many letters."""

    def entries() -> Iterator[tuple[str, Any]]:
        for ax in figure.axes:
            handles, labels = ax.get_legend_handles_labels()
            yield from zip(labels, handles, strict=True)

    unique = dict(entries())
    if unique:
        columns = max(1, min(len(unique), letters // (max(map(len, unique)) + 7)))
        figure.legend(unique.values(), unique.keys(), loc="outside lower center", ncols=columns, frameon=False, **look)
    return figure


def say_if_cut(ax: Axes, rows: int) -> None:
    if rows > MOST_ROWS and ax is ax.figure.axes[0]:
        ax.figure.suptitle(
            f"Only the first {MOST_ROWS} of {rows:,} are drawn", x=0.01, ha="left", fontsize=points_of(10), color=GREY
        )


def label_rows(ax: Axes, labels: Sequence[object]) -> None:
    """Name the rows 0, 1, … from the top down. Those beyond `MOST_ROWS` are cut off, and the figure says so."""
    shown = labels[:MOST_ROWS]
    ax.set_yticks(range(len(shown)), [plain(label) for label in shown])
    ax.set_ylim(len(shown) - 0.5, -0.5)
    say_if_cut(ax, len(labels))
