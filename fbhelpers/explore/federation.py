"""Dealing the table to clients, and seeing at once who holds what and who will gain."""

import textwrap
from typing import Any

import ipywidgets as w
import pandas as pd
import traitlets
from matplotlib.axes import Axes

from fbhelpers.analyses.pdfl.diagnosis import predict_clients
from fbhelpers.analyses.pdfl.imbalance import imbalance
from fbhelpers.analyses.pdfl.verdicts import Outlook
from fbhelpers.data.federation import Federation, federate
from fbhelpers.data.partitions import client_multiple, nearest_client_count, usual_n
from fbhelpers.data.scenarios import labels_of
from fbhelpers.explore.data import DataPanel
from fbhelpers.parameters import Parameters
from fbhelpers.report import axes, style
from fbhelpers.report.tables import number
from fbhelpers.report.widgets import DRAWING, LABELS, Panel, Picture, Words, offer, row

KINDS = ("non-iid", "iid", "dirichlet", "normal", "quantity", "feature-noise", "feature-cluster")
_SKEWED = ("non-iid", "dirichlet", "quantity", "feature-noise")
_BY_LABEL = ("non-iid", "iid", "dirichlet", "normal", "feature-noise")
_OVERALL = {
    "LI": "the largest class over the smallest",
    "LDI": "the clients' median",
    "QI": "the largest client over the smallest",
    "FI": "the share of rows in their own client's cluster",
}
_MOST_SIDE_BY_SIDE = 24  # clients; the names of more need the whole width
_SHOWN = ("gain", "contribution")
_MEANINGS = (
    "In the table, LI: a client's largest class over its smallest. LDI: how far its mix of classes is from everyone's, "
    "from 0 to 1. QI: its share of the rows. FI: how far its features set it apart, up to 1. Gain and contribution "
    "are predicted, with the chance that they are above zero. Chapter 3 measures them."
)


def scenario_name(kind: str, skew: int) -> str:
    """One scale from 0 to 100 serves every scenario that has a skew. α falls from 100 to 0.1 along it."""
    if kind in ("dirichlet", "quantity"):
        return f"{kind}(alpha={float(f'{10 ** (2 - 3 * skew / 100):.2g}'):g}, min_size=0)"
    if kind == "non-iid":
        return f"non-iid-{skew}"
    if kind == "feature-noise":
        return f"feature-noise(noise={max(skew, 1) / 50:g})"
    return kind


def _draw_gains(ax: Axes, outlook: Outlook | None) -> None:
    gains = pd.DataFrame() if outlook is None else outlook.estimates.query("target == 'gain'")
    if outlook is None or gains["value"].isna().all():
        reason = "Only one client has rows, so it has nobody to gain from."
        if outlook is not None:
            reason = f"No gain can be predicted. {outlook.warning or 'No client has enough rows of two classes.'}"
        ax.set_axis_off()
        ax.text(0, 0.9, style.verbatim(textwrap.fill(reason, 50)), va="top", transform=ax.transAxes)
        return
    ax.axhline(0, color=style.INK, linewidth=0.8)
    ax.vlines(range(len(gains)), gains["low"], gains["high"], color=style.PALETTE[0], linewidth=1.5)
    ax.plot(range(len(gains)), gains["value"], "o", color=style.PALETTE[0], markersize=5)
    axes.name_clients(ax, pd.Index(gains["client"]))


class FederationPanel(Panel):
    """`federation` is None while the choices give none."""

    federation = traitlets.Any(None)

    def __init__(self, data: DataPanel) -> None:
        super().__init__()
        self.data = data
        self.kind = w.Dropdown(options=KINDS, description="Scenario", style=LABELS, layout={"width": "15em"})
        self.skew = w.IntSlider(70, 0, 100, 5, description="Skew", continuous_update=False, style=LABELS)
        self.clients = w.IntSlider(10, 2, 50, description="Clients", continuous_update=False, style=LABELS)
        self.by = w.Dropdown(options=["target"], description="Partition by", style=LABELS, layout={"width": "15em"})
        self.picture = Picture("federation")
        self._roles: tuple[str | None, bool] = None, False  # of the last table: its client column, and if it had groups
        self._about = Words()
        self._measures = Words()
        self.children = [
            row(self.kind, self.skew, self.clients, self.by),
            self.error,
            self.picture,
            self.picture.legend,
            self._about,
            self._measures,
        ]
        self.on_change(self._deal, self.kind, self.skew, self.clients, self.by)
        self.follow(data, "table", self._new_table)
        self.take_over()

    @property
    def values(self) -> dict[str, Any]:
        table = self.data.table
        kind = self.kind.value
        clients = self.clients.value
        if kind == "non-iid":
            labels = len(labels_of(table, self.by.value).names)
            clients = nearest_client_count(client_multiple(usual_n(labels), labels), clients)
        chosen = {
            "scenarios": [scenario_name(kind, self.skew.value)],
            "by": self.by.value if kind in _BY_LABEL else None,
        }
        return self.data.values | chosen | {"clients": None if kind == "natural" else clients}

    def _new_table(self) -> None:
        table = self.data.table
        if table is not None:
            offer(self.kind, ["natural", *KINDS] if table.client else KINDS)
            offer(self.by, [("group", "group"), ("class", "target")] if table.group else [("class", "target")])
            had_client, had_groups = self._roles
            if table.client and table.client != had_client:
                self.kind.value = "natural"
            if table.group and not had_groups:
                self.by.value = "group"
            self._roles = table.client, bool(table.group)
        self._deal()

    def _deal(self) -> None:
        kind = self.kind.value
        self.federation = None
        self.skew.disabled = kind not in _SKEWED
        self.by.description = "Partition by" if kind in _BY_LABEL else "Colour by"
        self.clients.layout.display = "none" if kind == "natural" else None  # the data says how many there are
        try:
            table = self.data.table
            if table is not None:
                (scenario,) = self.values["scenarios"]
                self.federation = federate(table, scenario, **Parameters.of(self.values).dealing([scenario]))
        finally:
            self._show(self.federation)

    def _show(self, federation: Federation | None) -> None:
        if federation is None:
            self.picture.show(None)
            self._about.say()
            self._measures.table(None)
            return
        table = federation.table
        by = self.by.value
        count = len(federation.clients)
        measures = imbalance(federation, secure=False)
        outlook = Outlook(predict_clients(federation)) if (federation.sizes > 0).sum() > 1 else None
        with DRAWING:
            figure, (left, right) = style.panels(
                ["Who holds what", "Predicted gain in AUC, with 90% intervals"],
                columns=1 if count > _MOST_SIDE_BY_SIDE else 2,
                height=3.6,
            )
            axes.holdings(
                left, federation.counts(by), (style.group_colours if by == "group" else style.class_colours)(table)
            )
            _draw_gains(right, outlook)
            left.set_ylabel("Training rows")
            self.picture.show(style.legend_below(figure))
        overall = ", ".join(
            f"{name} {number(value)} ({_OVERALL[name]})" for name, value in measures.attrs["global"].items()
        )
        was_moved = federation.scenario.kind != "natural" and count != self.clients.value
        moved = f" It cannot be dealt to {self.clients.value}." if was_moved else ""
        predictions = []
        measures["training rows"] = federation.sizes
        if outlook is not None:
            predictions = [outlook.warning, outlook.about(*_SHOWN)]
            measures = measures.join(outlook.verdicts[list(_SHOWN)])
        self._about.say(
            f"{federation.scenario.label}, with {count} clients.{moved} Overall: {overall}.", *predictions, _MEANINGS
        )
        self._measures.table(measures)
