"""From confusion counts, indexed [group, true class, predicted class], to tidy tables of scores."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from fbhelpers.data.table import EVERYONE, Table
from fbhelpers.metrics import gaps
from fbhelpers.metrics.intervals import ALPHA, Estimate, class_f1, margins, rate, ratio, weighted, weighted_value

SMALL = 30  # a score on fewer rows than this is flagged wherever it is shown


def count(groups: np.ndarray, actual: np.ndarray, predicted: np.ndarray, n_groups: int, n_classes: int) -> np.ndarray:
    cells = (groups * n_classes + actual) * n_classes + predicted
    return np.bincount(cells, minlength=n_groups * n_classes**2).reshape(n_groups, n_classes, n_classes)


def accuracy(confusion: np.ndarray) -> np.ndarray:
    """Of counts indexed [..., true class, predicted class], as are the next two."""
    return ratio(np.einsum("...ii->...", confusion), confusion.sum(axis=(-1, -2)))


def balanced_accuracy(confusion: np.ndarray) -> np.ndarray:
    """The plain mean of the recall of the classes that have rows."""
    right, actual, _ = margins(confusion)
    return ratio(ratio(right, actual, 0.0).sum(axis=-1), (actual > 0).sum(axis=-1))


def macro_f1(confusion: np.ndarray) -> np.ndarray:
    right, actual, predicted = margins(confusion)
    return ratio(ratio(2 * right, actual + predicted, 0.0).sum(axis=-1), (actual > 0).sum(axis=-1))


def headline(confusion: np.ndarray) -> dict[str, np.ndarray]:
    """Accuracy and the support-weighted precision, recall and F1 over all groups, without intervals."""
    pooled = confusion.sum(axis=-3)
    n, right = pooled.sum(axis=(-1, -2)), accuracy(pooled)
    precision, f1 = weighted_value(pooled, "precision"), weighted_value(pooled, "f1")
    return {"accuracy": right, "precision": precision, "recall": right, "f1": f1, "n": n}


def _four_scores(confusion: np.ndarray) -> dict[str, Estimate]:
    accuracy = rate(np.einsum("...ii->...", confusion), confusion.sum(axis=(-1, -2)))
    precision, f1 = weighted(confusion, "precision"), weighted(confusion, "f1")
    # Recall weighted by support is the share of rows that are right.
    return {"accuracy": accuracy, "precision": precision, "recall": accuracy, "f1": f1}


def _blocks(confusion: np.ndarray, table: Table) -> Iterator[tuple[str, Sequence[str], dict[str, Estimate]]]:
    """Each scope, with its names and its estimates. The estimates reshape to [table, name]."""
    pooled = confusion.sum(axis=1)
    right, actual, predicted = margins(pooled)
    overall = _four_scores(pooled) | {"class_recall_gap": gaps.gap(right, actual)}
    recall = rate(right, actual)
    by_class = {"accuracy": recall, "precision": rate(right, predicted), "recall": recall, "f1": class_f1(pooled)}
    by_group = {}
    if table.group:
        positive = table.positive_code
        rows = confusion.sum(axis=(-1, -2))
        found, positives, selected = (values[..., positive] for values in margins(confusion))
        true, false = (found, positives), (selected - found, rows - positives)
        by_group = _four_scores(confusion) | {
            "true_positive_rate": rate(*true),
            "false_positive_rate": rate(*false),
            "selection_rate": rate(selected, rows),
        }
        overall |= {
            "demographic_parity_gap": gaps.gap(selected, rows),
            "equal_opportunity_gap": gaps.gap(*true),
            "equalised_odds_gap": gaps.larger(gaps.gap(*true, ALPHA / 2), gaps.gap(*false, ALPHA / 2)),
            "worst_group_accuracy": gaps.worst(np.einsum("...ii->...", confusion), rows),
        }
    yield "overall", [EVERYONE], overall
    yield "class", table.classes.names, by_class
    if by_group:
        yield "group", table.groups.names, by_group


def score_many(confusion: np.ndarray, table: Table, keys: pd.DataFrame) -> pd.DataFrame:
    """All scores of a stack of confusion counts. Row `i` of `keys` is repeated beside the scores of `confusion[i]`."""
    labels: list[tuple[str, str, str]] = []
    fields = []
    for scope, names, estimates in _blocks(confusion.astype(np.int64), table):
        labels += [(scope, name, metric) for name in names for metric in estimates]
        stacked = np.stack([np.stack(estimate) for estimate in estimates.values()], axis=-1)
        fields.append(stacked.reshape(len(Estimate._fields), len(confusion), -1))
    value, low, high, n = np.concatenate(fields, axis=-1).reshape(len(Estimate._fields), -1)
    which, label = np.divmod(np.arange(len(value)), len(labels))
    parts = [keys.iloc[which], pd.DataFrame(labels, columns=["scope", "name", "metric"]).iloc[label]]
    frame = pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
    return frame.assign(value=value, low=low, high=high, n=n.astype(np.int64))


def score(confusion: np.ndarray, table: Table) -> pd.DataFrame:
    """All scores of one set of counts: scope, name, metric, value, low, high, n."""
    return score_many(confusion[None], table, pd.DataFrame(index=[0]))


def select(metrics: pd.DataFrame, scope: str, metric: str, name: str | None = None) -> pd.DataFrame:
    """The rows of a table of scores that hold one metric in one scope."""
    chosen = metrics[(metrics["scope"] == scope) & (metrics["metric"] == metric)]
    return chosen if name is None else chosen[chosen["name"] == name]
