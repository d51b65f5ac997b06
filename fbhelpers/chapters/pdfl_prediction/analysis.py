"""What the simulated cohorts show, and our predictors beside the poster's."""

from collections.abc import Hashable, Sequence
from importlib.resources import as_file, files

import numpy as np
import pandas as pd

from fbhelpers.analyses.pdfl.examples import TARGETS, Examples, shipped, shipped_examples
from fbhelpers.analyses.pdfl.validation import EITHER, SAME, UNSEEN, Holdout, run_holdout
from fbhelpers.chapters.decision.analysis import by_party
from fbhelpers.data.federation import Federation
from fbhelpers.metrics.intervals import CRITICAL_Z
from fbhelpers.metrics.seeds import over_seeds
from fbhelpers.streams import stream
from fbhelpers.training.named_recipes import recipe_name

__all__ = [
    "affordable_seeds",
    "beside_poster",
    "by_imbalance",
    "by_party",
    "contributions",
    "mean_importance",
    "measured_clients",
    "on_unseen_datasets",
    "quadrants",
    "quality_of",
    "rank_correlations",
    "recipe_name",
    "shapley_method",
    "shipped",
    "shipped_examples",
    "strongest_correlations",
    "wide_summary",
    "with_gain_of",
]
_MOST_SHAPLEY_CLIENTS = 20
POSTER_MEASURES = ("LI", "LDI", "QI", "FI")
_BINS = 8
_MOST_TRAININGS = 200
_MOST_MEASURED = 40


def shapley_method(orders: int, clients: int) -> bool | int | str:
    """For `fb.valuate`: so many sampled orders, exact values where those are cheaper, or none for over 20 clients."""
    if not orders or clients > _MOST_SHAPLEY_CLIENTS:
        return False
    return "exact" if 2**clients <= orders * clients else orders


def affordable_seeds(seeds: Sequence[int], clients: int) -> Sequence[int]:
    """Each seed takes a training for every client, so a large federation gets fewer."""
    return seeds[: max(_MOST_TRAININGS // clients, 1)]


def measured_clients(federation: Federation, seed: int) -> list[Hashable]:
    """Those that a report may show or, since each takes trainings of its own, a random 40 of them."""
    shown = [name for name in federation.clients if name not in federation.tiny]
    return [shown[at] for at in np.sort(stream(seed, "measured clients").permutation(len(shown))[:_MOST_MEASURED])]


def with_gain_of(predicted: pd.DataFrame, other: pd.DataFrame) -> pd.DataFrame:
    """Two results of `fb.diagnose` in one, with the gain of the other. A client is unfamiliar if it is so in either."""
    unfamiliar = other["unfamiliar"].where(other["unfamiliar"] != "", predicted["unfamiliar"])
    return predicted.assign(**other.filter(like="gain"), unfamiliar=unfamiliar)


def contributions(measured: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """From `fb.valuate` at several seeds: each client's mean contribution, as an estimate.

    Its variance is that from one seed's test rows, which more seeds may share, and that of the mean over the seeds.
    """
    rows = pd.concat(measured)
    by_client = rows["contribution"].groupby("client", sort=False)
    of_rows = ((rows["contribution_high"] - rows["contribution_low"]) / 2).groupby("client", sort=False).mean()
    margin = np.hypot(of_rows, CRITICAL_Z * by_client.sem().fillna(0))
    value = by_client.mean()
    return pd.DataFrame({"value": value, "low": (value - margin).clip(-1), "high": (value + margin).clip(upper=1)})


def _overall(evaluation: pd.DataFrame) -> pd.DataFrame:
    return evaluation[evaluation["privacy"] == EITHER]


def quality_of(cohorts: pd.DataFrame) -> pd.DataFrame:
    """How well the result of `fb.cohorts(wide=True)` can be predicted, cross-validated by cohort. A row per target."""
    return _overall(run_holdout(Examples.of(cohorts), Holdout(SAME, cohorts["dataset"].iloc[0], "all"))["evaluation"])


def on_unseen_datasets(evaluation: pd.DataFrame) -> pd.DataFrame:
    """The predictor with all measures, on the wide cohorts of each dataset when that was left out."""
    rows = _overall(evaluation[(evaluation["protocol"] == UNSEEN) & (evaluation["measures"] == "all")])
    columns = {
        f"{target}: {label}": rows[rows["target"] == target].set_index("dataset")[name]
        for target in rows["target"].unique()
        for name, label in (("auc", "AUC"), ("coverage", "coverage"))
    }
    return pd.DataFrame(columns)


def wide_summary(evaluation: pd.DataFrame) -> pd.DataFrame:
    """By measures and target: means over the datasets, the AUC without and with DP, and the worst coverage."""
    by = ["measures", "target"]
    overall = _overall(evaluation).groupby(by, sort=False)
    aucs = evaluation.pivot_table("auc", by, "privacy")[["no DP", "DP"]].add_prefix("auc, ")
    return overall.mean(numeric_only=True).join(aucs).assign(worst_coverage=overall["coverage"].min())


def _poster_measures(examples: Examples) -> pd.DataFrame:
    return examples.measures[list(POSTER_MEASURES)].assign(LI=np.exp(examples.measures["LI"]))


def by_imbalance(examples: Examples) -> pd.DataFrame:
    """For each measure in equally full bins: its median `at`, and each target's median, quartiles and count there."""
    frames = []
    for measure, values in _poster_measures(examples).items():
        bins = pd.qcut(values, _BINS, duplicates="drop")
        for target in TARGETS:
            spread = examples.about[target].groupby(bins).describe()[["50%", "25%", "75%", "count"]]
            frame = spread.set_axis(["value", "low", "high", "n"], axis=1).assign(at=values.groupby(bins).median())
            frames.append(frame.assign(measure=measure, target=target))
    return pd.concat(frames, ignore_index=True)


def rank_correlations(examples: Examples) -> pd.DataFrame:
    """Of each measure with each target, and of the targets with each other, within each dataset."""
    frame = _poster_measures(examples).join(examples.about[list(TARGETS)])
    matrices = frame.groupby(examples.about["dataset"], sort=False).corr("spearman")[list(TARGETS)]
    return matrices.rename_axis(index=["dataset", "measure"], columns="target").stack().rename("value").reset_index()


def strongest_correlations(correlations: pd.DataFrame) -> pd.DataFrame:
    """For each target, the measure that is tied to it most closely: the `mean`, `min` and `max` over the datasets."""
    rows = correlations[~correlations["measure"].isin(TARGETS)].groupby(["target", "measure"], sort=False)["value"]
    ties = rows.agg(["mean", "min", "max"])
    return ties.loc[ties["mean"].abs().groupby("target", sort=False).idxmax()].reset_index()


def quadrants(examples: Examples) -> pd.DataFrame:
    """Per dataset, the share of clients that gain, give, do both or do neither."""
    gains, gives = (examples.about[target] > 0 for target in TARGETS)
    kinds = {
        "gain and give": gains & gives,
        "only gain": gains & ~gives,
        "only give": ~gains & gives,
        "neither": ~gains & ~gives,
    }
    shares = pd.DataFrame(kinds).groupby(examples.about["dataset"], sort=False).mean()
    between = (
        rank_correlations(examples).query("measure == 'benefit' and target == 'contribution'").set_index("dataset")
    )
    return shares.assign(**{"rank correlation": between["value"], "clients": examples.about["dataset"].value_counts()})


def beside_poster(evaluation: pd.DataFrame, target: str) -> pd.DataFrame:
    """Per dataset and on average: the poster's accuracy, the majority baseline, and ours for each set of measures."""
    with as_file(files(__package__) / "duesing2022.csv") as path:
        published = pd.read_csv(path, index_col="dataset")[f"{target}_accuracy"]
    rows = evaluation[(evaluation["protocol"] == SAME) & (evaluation["target"] == target)]
    best = rows[rows["measures"] == "all"].set_index("dataset")
    ours = (
        rows.pivot_table("accuracy", "dataset", "measures", sort=False).add_prefix("ours: ").rename_axis(columns=None)
    )
    frame = pd.concat({"published": published, "majority": best["majority"]}, axis=1).loc[best.index].join(ours)
    frame = frame.assign(**{"± (all)": best["high"] - best["accuracy"], "AUC (all)": best["auc"]})
    return pd.concat([frame, frame.drop(columns="± (all)").mean().to_frame("mean").T]).rename_axis("dataset")


def mean_importance(importance: pd.DataFrame) -> pd.DataFrame:
    """The AUC lost by each family of measures, with a 95% interval over datasets."""
    return over_seeds(importance.rename(columns={"dataset": "seed", "auc_lost": "value"}), ["target", "family"])
