"""`fb.resampled_clients`: what resampling did to each client, in a form that is fit to share."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from fbhelpers.analyses.pdfl.imbalance import count_measures
from fbhelpers.data.federation import Federation, check_federation

_WITHOUT_SIZES = {  # the notes of `fb.resample` that give a class's exact rows at a client
    r"its one row duplicated|k = [1-3] neighbours": "made from under 5 rows",
    r"cut to [1-4] rows? per": "cut to under 5 rows per",
}


def _shown_clients(federation: Federation) -> pd.DataFrame:
    check_federation(federation)
    counts = federation.counts().drop(federation.withheld)
    local = counts.to_numpy()
    with np.errstate(invalid="ignore"):  # no client with rows is left
        clients = pd.DataFrame(count_measures(local, local.sum(axis=0)), counts.index).assign(rows=local.sum(axis=1))
    if federation.resampling is None:
        return clients.assign(before=clients["rows"], removed=0, added=0, after=clients["rows"], note="")
    record = federation.resampling.record.drop(columns="method")
    return clients.join(record.assign(note=record["note"].replace(_WITHOUT_SIZES, regex=True)))


def resampled_clients(federations: Mapping[str, Federation]) -> pd.DataFrame:
    """Return a row for each method and client: its imbalance, and what resampling did to its training rows.

    The columns are `method` and `client`; `LI`, `LDI` and `QI`, as `fb.imbalance` has them, and `rows`; and `before`,
    `removed`, `added`, `after` and `note`, from `resampling.record`. The table is fit to share: the `withheld` clients
    are left out, even from the totals behind LDI and QI, and no note gives a size under five.

    >>> fb.resampled_clients({"none": federation, "smote": fb.resample(federation, "smote")})
    """
    shown = {method: _shown_clients(federation) for method, federation in federations.items()}
    return pd.concat(shown, names=["method"]).reset_index()
