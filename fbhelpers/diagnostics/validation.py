"""How good the predictors are, on cohorts and on whole datasets that they did not learn from."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit
from sklearn.metrics import r2_score, roc_auc_score

from fbhelpers.diagnostics.examples import TARGETS, Examples
from fbhelpers.diagnostics.predictor import BenefitModel
from fbhelpers.metrics.intervals import ALPHA

SAME = "same dataset"
UNSEEN = "unseen dataset"
CHOICES = ("poster", "poster + FI", "counts", "all")
_FOLDS = 5
# Measures that tell much the same are shuffled together; alone, each would hide behind the others.
FAMILIES = {
    "size": "QI|rows|relative_size|minority_rows|largest_class_share",
    "own mix of classes": "LI|LDI|top_share|entropy|distance|rarity|prior_advantage",
    "pull on the pooled mix": "(mild|strong)_(correction.*|direction.*|misfit)",
    "own features": "FI|feature_shift|centroid_accuracy",
    "pull on stand-in models": "mean_.*|probe_.*",
    "the federation as a whole": "clients|classes|(mild_|strong_)?pooled_.*",
}


class Holdout(NamedTuple):
    protocol: str
    dataset: str
    measures: str


def holdouts(examples: Examples) -> list[Holdout]:
    datasets = examples.about["dataset"].unique()
    protocols = (SAME, UNSEEN) if len(datasets) > 1 else (SAME,)
    return [Holdout(protocol, dataset, choice) for protocol in protocols for dataset in datasets for choice in CHOICES]


def _auc(truth: pd.Series, chances: pd.Series) -> float:
    return float(roc_auc_score(truth, chances)) if truth.nunique() > 1 else np.nan


def quality(about: pd.DataFrame, predicted: pd.DataFrame) -> pd.DataFrame:
    """A row per target. Accuracy's 95% interval treats cohorts as the independent units, which clients are not."""
    rows = []
    for target in TARGETS:
        measured = about[target]
        chances = predicted[f"p_{target}"]
        low = predicted[f"{target}_low"]
        high = predicted[f"{target}_high"]
        right = (chances > 0.5) == (measured > 0)
        excess = (right - right.mean()).groupby(about["cohort"]).sum()
        margin = stdtrit(len(excess) - 1, 1 - ALPHA / 2) * np.sqrt(excess.var() * len(excess)) / len(right)
        rows.append(
            {
                "target": target,
                "cohorts": len(excess),
                "clients": len(right),
                "accuracy": right.mean(),
                "low": right.mean() - margin,
                "high": right.mean() + margin,
                "majority": (measured > 0).value_counts(normalize=True).max(),
                "balanced_accuracy": right.groupby(measured > 0).mean().mean(),
                "auc": _auc(measured > 0, chances),
                "r2": r2_score(measured, predicted[target]),
                "rank_correlation": measured.corr(predicted[target], "spearman"),
                "coverage": measured.between(low, high).mean() if low.notna().all() else np.nan,
            }
        )
    return pd.DataFrame(rows)


def _importance(predictor: BenefitModel, held_out: Examples) -> pd.DataFrame:
    """The AUC that is lost when a family of measures is shuffled among the clients."""
    measures = held_out.measures
    rng = np.random.default_rng(0)
    rows = []
    intact = predictor.predict(measures)
    for family, pattern in FAMILIES.items():
        shuffled = measures.copy()
        names = measures.columns[measures.columns.str.fullmatch(pattern)]
        shuffled[names] = rng.permutation(measures[names].to_numpy())
        broken = predictor.predict(shuffled)
        for target in TARGETS:
            before, after = (_auc(held_out.about[target] > 0, one[f"p_{target}"]) for one in (intact, broken))
            rows.append((target, family, before - after))
    return pd.DataFrame(rows, columns=["target", "family", "auc_lost"])


def run_holdout(examples: Examples, holdout: Holdout) -> dict[str, pd.DataFrame]:
    """`evaluation` always; for all measures on an unseen dataset, also `importance` and the `predictions`."""
    inside = examples.about["dataset"] == holdout.dataset
    intervals = holdout.measures in ("counts", "all")
    own = examples[inside]
    extras = {}
    if holdout.protocol == SAME:
        fold = own.about["cohort"] // 2 % _FOLDS  # in pairs, since every second cohort is clustered
        parts = [
            BenefitModel.fit(own[fold != at], holdout.measures, intervals).predict(own[fold == at].measures)
            for at in fold.unique()
        ]
        predicted = pd.concat(parts).sort_index()
    else:
        predictor = BenefitModel.fit(examples[~inside], holdout.measures, intervals)
        predicted = predictor.predict(own.measures)
        if holdout.measures == "all":
            both = predicted[list(TARGETS)].add_prefix("predicted_").join(own.about[list(TARGETS)])
            extras = {"importance": _importance(predictor, own), "predictions": both}
    tables = {name: frame.assign(dataset=holdout.dataset) for name, frame in extras.items()}
    scores = quality(own.about, predicted)
    return tables | {"evaluation": pd.DataFrame(holdout._asdict(), scores.index).join(scores)}
