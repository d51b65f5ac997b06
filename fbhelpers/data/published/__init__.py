"""`fb.published`: the scores that the thesis and the poster report. README.md here gives their sources."""

from importlib.resources import as_file, files

import pandas as pd

from fbhelpers.data.named import adult
from fbhelpers.data.table import Table
from fbhelpers.errors import one_of

_ADULT_ROWS = 46_033


def _is_thesis_data(table: Table) -> bool:
    is_adult = table.name in adult.INPUTS and bool(table.credit) and len(table) == _ADULT_ROWS
    return is_adult and (table.target, table.group, table.positive) == ("income", ("sex", "race"), ">50K")


def published(source: str, table: Table | None = None) -> pd.DataFrame:
    """Return the scores that a publication reports, to set beside your own.

    Args:
        source: "wang2021" gives the thesis's single runs, with the columns scenario, epsilon, scope, name, metric and
            value of `fb.sweep`. "duesing2022" gives the poster's accuracies, with a row for each dataset.
        table: For "wang2021", the table that you study. The result is empty unless that is the thesis's own.
    """
    name = one_of("publication", source, ("wang2021", "duesing2022"))
    with as_file(files(__package__) / f"{name}.csv") as path:
        scores = pd.read_csv(path)
    if name == "duesing2022":
        return scores
    scores["epsilon"] = scores["epsilon"].replace("none", "inf").astype(float)
    if table is None or _is_thesis_data(table):
        return scores
    return scores.head(0)
