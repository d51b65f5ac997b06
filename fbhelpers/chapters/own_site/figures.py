"""The figure of a site's own report."""

import pandas as pd
from matplotlib.figure import Figure

from fbhelpers.analyses.compare.comparison import ALONE
from fbhelpers.report import axes, style

_TITLES = {"auc": "Gain in AUC", "brier": "Gain in Brier score"}


def gains(scores: pd.DataFrame) -> Figure:
    joined = scores[(scores["arm"] != ALONE) & scores["gain"].notna()]
    rows = joined.assign(value=joined["gain"], low=joined["gain_low"], high=joined["gain_high"]).set_index("arm")
    metrics = [metric for metric in _TITLES if (rows["metric"] == metric).any()]
    figure, panels = style.panels([_TITLES[metric] for metric in metrics], height=1.8)
    for ax, metric in zip(panels, metrics, strict=True):
        own = rows[rows["metric"] == metric]
        axes.intervals(ax, {"": own}, list(own.index))
    return figure
