"""Learning curves from each site's own rows, and the predictors' inputs that follow from them."""

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from fbhelpers.analyses.pdfl.least_squares import SCORES, left_out, merits, normalised
from fbhelpers.data.federation import TRAIN, Federation, federate
from fbhelpers.data.rows import Rows
from fbhelpers.data.table import Table
from fbhelpers.errors import InputError, listing
from fbhelpers.streams import stream

CURVE = ["inputs", "own_auc", "own_f1", "own_explained", "half_auc", "half_f1", "half_explained"]
_MOST_ROWS = 6_000


def curve_of(rows: Rows) -> np.ndarray:
    """Compute `CURVE` for a site with rows: how well a row is predicted from all the others, and from half of them."""
    rows = rows.take(stream(0, "learning curve").permutation(len(rows.targets))[:_MOST_ROWS])
    inputs = normalised(rows.features)
    targets = np.eye(rows.targets.max() + 1)[rows.targets]
    order = np.argsort(rows.targets, kind="stable")
    halved = np.empty_like(targets)
    for half in (order[::2], order[1::2]):
        if len(half):
            halved[half] = left_out(inputs[half], targets[half])
    varying = np.count_nonzero(np.ptp(rows.features, axis=0))
    return np.array([varying, *merits(left_out(inputs, targets), targets), *merits(halved, targets)])


def learning_curves(source: Federation | Table) -> pd.DataFrame:
    """Seven numbers for each client, from its own training rows alone, which `fb.diagnose` takes beside class counts.

    `inputs` is the number of its inputs that vary. `own_auc`, `own_f1` and `own_explained` say how well ridge
    regression predicts a row from all the others, and the three `half_` from half. They are exact, so outside any ε.

    Args:
        source: A federation, or one site's own table, which then gives one row under the table's name.
    """
    if isinstance(source, Table):
        return learning_curves(federate(source, "iid", 1)).set_axis(pd.Index([source.name], name="client"))
    if not isinstance(source, Federation):
        raise InputError(f"Expected a Federation or a site's Table, but got {type(source).__name__}.")
    source.table.require_regression_fits("A diagnosis")
    holders = np.flatnonzero(source.sizes).tolist()
    with threadpool_limits(1):
        curves = [curve_of(source.rows(TRAIN, client)) for client in holders]
    return pd.DataFrame(curves, pd.Index([source.clients[client] for client in holders], name="client"), CURVE)


def checked_curves(curves: pd.DataFrame, clients: pd.Index) -> pd.DataFrame:
    """Check the curves, and return these clients' rows in their order. A `client` column becomes the index."""
    if not isinstance(curves, pd.DataFrame) or not set(CURVE) <= set(curves):
        raise InputError(f"curves must be a table with the columns {', '.join(CURVE)}, as fb.learning_curves gives.")
    if "client" in curves:
        curves = curves.set_index("client")
    if not curves.index.is_unique:
        raise InputError(f"curves has two rows for client {curves.index[curves.index.duplicated()][0]!r}.")
    numbers = curves[CURVE].reindex(clients).apply(pd.to_numeric, errors="coerce").astype(float)
    bad = ~np.isfinite(numbers).all(axis=1) | (numbers[CURVE[1:]] > 1 + 1e-9).any(axis=1)
    if bad.any():
        raise InputError(
            f"curves lacks {listing(clients[bad])}, or has a gap, text or a score above 1 there. Name the clients "
            "as the counts do, and give the numbers as fb.learning_curves did."
        )
    return numbers


def from_curves(curves: pd.DataFrame, sizes: np.ndarray) -> dict[str, np.ndarray]:
    """Measure how steep each site's curve still is, and how far it lags behind the larger sites' curves."""
    columns = {name: curves[name].to_numpy(float) for name in CURVE}
    measures = {name: columns[name] for name in CURVE if name.startswith("own")}
    for score in SCORES:
        slope = columns[f"own_{score}"] - columns[f"half_{score}"]
        reached = np.average(columns[f"own_{score}"], weights=sizes**2.0)
        measures |= {
            f"own_slope_{score}": slope,
            f"own_lag_{score}": reached - columns[f"own_{score}"],
            f"sites_{score}": np.full(len(sizes), reached),
            f"sites_slope_{score}": np.full(len(sizes), np.average(slope, weights=sizes)),
        }
    inputs = max(columns["inputs"].max(), 1)
    return measures | {
        "own_rows_per_input": np.log(sizes / inputs),
        "own_inputs": columns["inputs"] / inputs,
        "sites_inputs": np.full(len(sizes), np.log(inputs)),
    }
