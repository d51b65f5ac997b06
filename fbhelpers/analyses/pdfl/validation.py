"""Evaluate the predictors on cohorts, and on whole datasets, that they did not learn from."""

from itertools import product, starmap
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit
from sklearn.metrics import r2_score, roc_auc_score

from fbhelpers.analyses.pdfl.examples import Examples
from fbhelpers.analyses.pdfl.predictor import BenefitModel
from fbhelpers.metrics.intervals import ALPHA

SAME = "same dataset"
UNSEEN = "unseen dataset"
CHOICES = ("poster", "poster + FI", "counts", "all")
WIDE_CHOICES = ("counts", "curves", "all")
EITHER = "with or without DP"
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
WIDE_FAMILIES = FAMILIES | {
    "pull on stand-in models": "mean_.*|probe_.*|gift_.*",
    "learning curves": "own_.*|sites_.*",
    "gain of stand-in models": "joined_.*|refitted_.*",
    "recipe and noise": "thesis|noise_.*",
}


class Holdout(NamedTuple):
    protocol: str
    dataset: str
    measures: str


def holdouts(examples: Examples) -> list[Holdout]:
    datasets = examples.about["dataset"].unique()
    protocols = [SAME, UNSEEN] if len(datasets) > 1 else [SAME]
    if examples.wide:  # These are tested only under the strictest protocol that they allow.
        return list(starmap(Holdout, product(protocols[-1:], datasets, WIDE_CHOICES)))
    return list(starmap(Holdout, product(protocols, datasets, CHOICES)))


def _auc(truth: pd.Series, chances: pd.Series) -> float:
    return float(roc_auc_score(truth, chances)) if truth.nunique() > 1 else np.nan


def _scores(about: pd.DataFrame, predicted: pd.DataFrame, target: str) -> dict[str, float]:
    """Score the predictions of one target. Accuracy's 95% interval treats cohorts, not clients, as independent."""
    measured = about[target]
    chances, low, high = (predicted[name] for name in (f"p_{target}", f"{target}_low", f"{target}_high"))
    right = (chances > 0.5) == (measured > 0)
    excess = (right - right.mean()).groupby(about["cohort"]).sum()
    margin = stdtrit(len(excess) - 1, 1 - ALPHA / 2) * np.sqrt(excess.var() * len(excess)) / len(right)
    return {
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
        "coverage": measured.between(low, high).mean(),
    }


def _across_seeds(about: pd.DataFrame, predicted: pd.DataFrame, target: str) -> dict[str, float]:
    """Measure how well one seed's sign is predicted by the other seed and by the model, and if the seeds agree."""
    first, second = (about[target] + sign * about[f"{target}_apart"] for sign in (1, -1))
    chances = predicted[f"p_{target}"]
    agree = (first > 0) == (second > 0)
    return {
        "seeds_agree": agree.mean(),
        "auc_of_other_seed": (_auc(first > 0, second) + _auc(second > 0, first)) / 2,
        "auc_for_one_seed": (_auc(first > 0, chances) + _auc(second > 0, chances)) / 2,
        "auc_where_seeds_agree": _auc(first[agree] > 0, chances[agree]),
    }


def _judged(about: pd.DataFrame, predicted: pd.DataFrame) -> dict[str, pd.Series]:
    """Mark, for each target, the clients that have both a measured and a predicted value."""
    return {name: about[name].notna() & predicted[name].notna() for name in predicted if f"p_{name}" in predicted}


def quality(about: pd.DataFrame, predicted: pd.DataFrame) -> pd.DataFrame:
    """Score the predictions, with a row per target and, for wide cohorts, per `privacy`."""
    rows = []
    for target, known in _judged(about, predicted).items():
        if "epsilon" not in about:
            rows.append({"target": target} | _scores(about, predicted, target))
            continue
        parts = {EITHER: known, "no DP": known & about["epsilon"].isna(), "DP": known & about["epsilon"].notna()}
        for privacy, clients in parts.items():
            if clients.sum() > 1:
                given = about[clients], predicted[clients], target
                rows.append({"target": target, "privacy": privacy} | _scores(*given) | _across_seeds(*given))
    return pd.DataFrame(rows)


def _importance(predictor: BenefitModel, held_out: Examples) -> pd.DataFrame:
    """Measure the AUC that is lost when a family of measures is shuffled among the clients."""
    measures = held_out.measures
    rng = np.random.default_rng(0)
    rows = []
    intact = predictor.predict(measures)
    families = WIDE_FAMILIES if held_out.wide else FAMILIES
    for family, pattern in families.items():
        shuffled = measures.copy()
        names = measures.columns[measures.columns.str.fullmatch(pattern)]
        shuffled[names] = rng.permutation(measures[names].to_numpy())
        broken = predictor.predict(shuffled).fillna(0)
        for target, known in _judged(held_out.about, intact).items():
            positive = held_out.about[target][known] > 0
            before = _auc(positive, intact[f"p_{target}"][known])
            after = _auc(positive, broken[f"p_{target}"][known])
            rows.append((target, family, before - after))
    return pd.DataFrame(rows, columns=["target", "family", "auc_lost"])


def run_holdout(examples: Examples, holdout: Holdout) -> dict[str, pd.DataFrame]:
    """Return the table `evaluation`. For all measures on an unseen dataset, add `importance` and `predictions`."""
    inside = examples.about["dataset"] == holdout.dataset
    tested = examples[inside]
    extras = {}
    if holdout.protocol == SAME:
        # Cohorts go to folds in pairs, since every second one of the poster's is clustered.
        folds = tested.about["cohort"] // 2 % _FOLDS
        parts = []
        for fold in folds.unique():
            predictor = BenefitModel.fit(tested[folds != fold], holdout.measures)
            parts.append(predictor.predict(tested[folds == fold].measures))
        predicted = pd.concat(parts).sort_index()
    else:
        predictor = BenefitModel.fit(examples[~inside], holdout.measures)
        predicted = predictor.predict(tested.measures)
        if holdout.measures == "all":
            targets = list(examples.targets)
            both = predicted[targets].add_prefix("predicted_").join(tested.about.filter([*targets, "epsilon"]))
            extras = {"importance": _importance(predictor, tested), "predictions": both}
    tables = {name: frame.assign(dataset=holdout.dataset) for name, frame in extras.items()}
    scores = quality(tested.about, predicted)
    return tables | {"evaluation": pd.DataFrame(holdout._asdict(), scores.index).join(scores)}
