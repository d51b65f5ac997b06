"""Parts that live widgets are made of."""

import math
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from html import escape
from typing import Any

import ipywidgets as w
import pandas as pd
import traitlets
from IPython import get_ipython
from matplotlib.figure import Figure

from fbhelpers.errors import InputError
from fbhelpers.report import lettering, tables
from fbhelpers.report.style import WIDTH, to_png, use_style

DRAWING = threading.RLock()  # matplotlib draws for one thread at a time
LABELS = {"description_width": "initial"}
_PLAIN = "tex2jax_ignore mathjax_ignore"
_TABLE_STYLE = (
    "<style>.fb-table table {border-collapse: collapse; line-height: 1.5; font-variant-numeric: tabular-nums}"
    ".fb-table th, .fb-table td {padding: 1px 8px; border-bottom: 1px solid #8884; text-align: left}"
    ".fb-table td {white-space: nowrap}</style>"
)
_made: Counter[tuple[str, type]] = Counter()  # panels of each kind, in each execution of a cell
_latest: dict[tuple[str, type, int], "Panel"] = {}  # by cell, kind, and number within the cell


def row(*children: w.Widget) -> w.Box:
    return w.Box(children, layout=w.Layout(flex_flow="row wrap", align_items="center", grid_gap="4px 14px"))


def offer(menu: w.Dropdown, options: Sequence[Any]) -> None:
    """Give a menu new options, and keep its choice if that is among them."""
    chosen = menu.value
    menu.options = options
    values = [one[1] if isinstance(one, tuple) else one for one in options]
    menu.value = chosen if chosen in values else values[0]


class Picture(w.Image):
    """Takes no room until it has something to show. `legend` explains any numbered labels, and belongs under it."""

    def __init__(self, name: str) -> None:
        super().__init__(format="png", layout=w.Layout(width="100%", max_width=f"{WIDTH * 96:.0f}px", display="none"))
        self.add_class(f"fb-{name}")
        self.legend = Words()

    def show(self, figure: Figure | None) -> None:
        with DRAWING:
            self.value = b"" if figure is None else to_png(figure)
            self.legend.say("" if figure is None else lettering.key_text(figure))
        self.layout.display = "none" if figure is None else None


class Words(w.HTML):
    """Whatever it is given is shown as text."""

    def say(self, *sentences: str) -> None:
        self.value = "".join(
            f'<p class="{_PLAIN}" style="line-height: 1.45; margin: 0.3em 0">{escape(one)}</p>'
            for one in sentences
            if one
        )

    def table(self, frame: pd.DataFrame | None) -> None:
        grid = "" if frame is None else tables.to_html(frame)
        self.value = (
            grid
            and f'{_TABLE_STYLE}<div class="fb-table {_PLAIN}" style="max-height: 24em; overflow: auto">{grid}</div>'
        )

    @contextmanager
    def catching(self) -> Iterator[None]:
        """Show what goes wrong as a sentence. JupyterLab would put a callback's traceback in a log that nobody sees."""
        self.value = ""
        try:
            yield
        except Exception as error:
            text = str(error) if isinstance(error, InputError) else f"That failed ({type(error).__name__}): {error}"
            look = "line-height: 1.45; padding: 0.3em 0.7em; border-left: 3px solid #882255; background: #88225518"
            self.value = f'<p role="alert" class="{_PLAIN}" style="{look}">{escape(text)}</p>'


class Panel(w.VBox):
    """Controls whose errors appear in `error`. While it answers one change, those that it makes itself are ignored.

    When its cell is run again, the new panel becomes its `successor`, and the panels that followed it follow that.
    """

    successor = traitlets.Any(None)

    def __init__(self) -> None:
        super().__init__()
        use_style()
        self.error = Words()
        self._answering = False

    def take_over(self) -> None:
        """Become the successor of the panel that the running cell made last time. Call it once this one is built."""
        kernel = getattr(get_ipython(), "kernel", None)
        request = kernel.get_parent() if kernel else {}
        if request.get("msg_type") != "execute_request":
            return
        cell = request["metadata"].get("cellId") or request["content"]["code"]
        _made[request["msg_id"], type(self)] += 1
        place = cell, type(self), _made[request["msg_id"], type(self)]
        if place in _latest:
            _latest[place].successor = self
        _latest[place] = self

    def attempt(self, action: Callable[[], object]) -> None:
        if not self._answering:
            self._answering = True
            try:
                with self.error.catching():
                    action()
            finally:
                self._answering = False

    def on_change(self, action: Callable[[], object], *controls: w.Widget) -> None:
        for control in controls:
            control.observe(lambda _: self.attempt(action), "value")

    def follow(self, other: "Panel", name: str, action: Callable[[], object]) -> None:
        """Act now, and whenever that panel's result changes. An attribute that holds it passes to its successor."""

        def answer(_: object) -> None:
            if self.successor is None:
                self.attempt(action)

        def pass_on(_: object) -> None:
            if self.successor is None:
                other.unobserve(answer, name)
                for attribute in [key for key, value in vars(self).items() if value is other]:
                    setattr(self, attribute, other.successor)
                self.follow(other.successor, name, action)

        other.observe(answer, name)
        other.observe(pass_on, "successor")
        self.attempt(action)

    def button(self, label: str, action: Callable[[], object], look: str = "") -> w.Button:
        button = w.Button(description=label, button_style=look)
        button.on_click(lambda _: self.attempt(action))
        return button


def _menu(name: str, options: Iterable[Any]) -> w.Dropdown:
    """Label every option, since a dropdown would take a pair for a label and a value."""
    labelled = []
    for option in options:
        parts = option if isinstance(option, tuple) else [option]
        labelled.append((", ".join("no DP" if part == math.inf else str(part) for part in parts), option))
    return w.Dropdown(options=labelled, description=name.replace("_", " ").capitalize(), style=LABELS)


class Browser(Panel):
    """A menu for each keyword of `draw`, over the figure and the caption that it returns."""

    def __init__(self, draw: Callable[..., tuple[Figure, str]], choices: Mapping[str, Iterable[Any]]) -> None:
        super().__init__()
        self._draw = draw
        self.picture = Picture("browser")
        self.caption = Words()
        self.menus = {name: _menu(name, options) for name, options in choices.items()}
        self.children = [row(*self.menus.values()), self.error, self.picture, self.caption, self.picture.legend]
        self.on_change(self._redraw, *self.menus.values())
        self.attempt(self._redraw)

    def _redraw(self) -> None:
        with DRAWING:
            figure, caption = self._draw(**{name: menu.value for name, menu in self.menus.items()})
            self.picture.show(figure)
            self.caption.say(caption)
