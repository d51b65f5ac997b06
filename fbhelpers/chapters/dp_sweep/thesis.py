"""Our figures beside those in Wang's thesis, and the evidence that its per-group scores belong to other rows."""

from importlib.resources import as_file, files

import numpy as np
import pandas as pd
from scipy.stats import hypergeom

from fbhelpers.data.named import adult
from fbhelpers.data.table import Table
from fbhelpers.metrics.composition import positive_rates
from fbhelpers.metrics.confusion import headline
from fbhelpers.metrics.intervals import ALPHA
from fbhelpers.metrics.scores import select
from fbhelpers.metrics.seeds import over_seeds

ROUNDS = 500
_ROWS = 46_033
AGREEMENT = 0.02  # the difference in accuracy that we count as agreement, without DP and for ε ≥ AGREEMENT_FROM
AGREEMENT_FROM = 0.5


def applies_to(table: Table) -> bool:
    is_adult = table.name in adult.INPUTS and bool(table.credit) and len(table) == _ROWS
    return is_adult and (table.target, table.group, table.positive) == ("income", ("sex", "race"), ">50K")


def published() -> pd.DataFrame:
    """scenario, epsilon (∞ without DP), scope, name, metric and value."""
    with as_file(files(__package__) / "wang2021.csv") as path:
        frame = pd.read_csv(path)
    return frame.assign(epsilon=frame["epsilon"].replace("none", "inf").astype(float))


def beside_published(metrics: pd.DataFrame) -> pd.DataFrame:
    """Our overall and per-class means, with the thesis's figure as `published` wherever it gives one."""
    keys = ["scenario", "epsilon", "scope", "name", "metric"]
    ours = over_seeds(metrics[metrics["scope"] != "group"], keys)
    both = ours.merge(published().rename(columns={"value": "published"}), on=keys)
    return both.assign(difference=both["value"] - both["published"])


def like_a_random_subset(scores: pd.DataFrame, sizes: pd.Series) -> pd.Series:
    """For each group accuracy: is it within the central 95% of what as many randomly chosen test rows would score?"""
    cell = [name for name in ("scenario", "seed") if name in scores]
    overall = select(scores, "overall", "accuracy")[[*cell, "value"]]
    rows = select(scores, "group", "accuracy").merge(overall, on=cell, suffixes=("", "_overall")).dropna(subset="value")
    n = rows["name"].map(sizes)
    everyone = sizes.sum()
    low, high = hypergeom.interval(1 - ALPHA, everyone, (rows["value_overall"] * everyone).round(), n)
    return (rows["value"] * n).round().between(low, high).set_axis(rows["name"])


def possible_minority_counts(n: int, accuracy: float, f1: float, precision: float) -> list[int]:
    """The sizes of the smaller class in every two-class confusion matrix of n rows that has these weighted scores."""
    right = round(accuracy * n)
    hits, misses = (grid.ravel() for grid in np.meshgrid(np.arange(right + 1), np.arange(n - right + 1)))
    matrices = np.stack([right - hits, n - right - misses, misses, hits], axis=-1).reshape(-1, 1, 2, 2)
    scores = headline(matrices)
    fits = (abs(scores["f1"] - f1) < 1e-5) & (abs(scores["precision"] - precision) < 1e-5)
    return sorted(set(np.minimum(hits + misses, n - hits - misses)[fits].tolist()))


def implied_positives(group: str, n: int) -> pd.Series:
    """Per scenario, the fewest positive test rows with which the thesis's three scores for this group are possible."""
    theirs = published()
    scores = theirs[theirs["name"] == group].pivot_table("value", "scenario", "metric", sort=False)
    return scores.apply(lambda row: min(possible_minority_counts(n, **row), default=np.nan), axis=1)


def group_check(metrics: pd.DataFrame, table: Table) -> pd.DataFrame:
    """Per group, without DP: test rows, the accuracy of always answering the majority class, ours and the thesis's.

    `ours_random` and `published_random` are the shares of scores that a random subset of that size could have given.
    """
    ours, theirs = (frame[np.isinf(frame["epsilon"])] for frame in (metrics, published()))
    summary = over_seeds(select(ours, "group", "accuracy"), ["name"]).set_index("name")
    rates = positive_rates(table)
    return summary.assign(
        positives_in_dataset=(rates["value"] * rates["n"]).round().astype(int),
        always_majority=1 - select(ours, "group", "true_positive_rate").groupby("name")["n"].max() / summary["n"],
        published=select(theirs, "group", "accuracy").groupby("name")["value"].mean(),
        ours_random=like_a_random_subset(ours, summary["n"]).groupby("name").mean(),
        published_random=like_a_random_subset(theirs, summary["n"]).groupby("name").mean(),
    ).loc[rates.index.rename("name")]
