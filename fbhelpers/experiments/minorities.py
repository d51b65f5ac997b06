"""`fb.minority_sweeps`: grids in which only the minority's share of the rows varies (Farrand et al., 2020)."""

from collections.abc import Iterable
from typing import Any

from fbhelpers.data import thinning
from fbhelpers.data.federation import TEST, Federation

_FEWEST_ROWS = 20  # for each client


def minority_sweeps(federation: Federation, shares: Iterable[float]) -> dict[str, dict[str, Any]]:
    """Return the keywords with which `fb.sweep` thins the small groups ("group") and the rare classes ("target").

    Every share gets the same number of rows, so that only the mix differs. A share that comes to under one row is left
    out. So is a minority that leaves under two shares, or under 20 rows for each of this federation's clients.
    A continuous target has no recall to compare, and gives no sweeps.
    """
    table = federation.table
    shares = [] if table.continuous else sorted(shares)
    available = table.first_rows[federation.part[table.first_rows] != TEST]
    sweeps = {}
    for minority in ["group", "target"] if table.reports_groups else ["target"]:
        is_minority = thinning.in_minority(table, minority)[available]
        rows = min((thinning.most_rows(is_minority, share) for share in shares), default=0)
        usable = [share for share in shares if share * rows >= 1]
        if len(usable) > 1 and rows >= _FEWEST_ROWS * len(federation.clients):
            sweeps[minority] = {"minority": minority, "dealt_rows": rows, "grid": {"minority_share": usable}}
    return sweeps
