"""Validate a saved model or a published risk score: overall, at each site, and how much the sites differ."""

import json
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

import numpy as np
import pandas as pd
from pydantic import model_validator
from scipy.stats import t as student

from fbhelpers.analyses.release.site import Asking
from fbhelpers.analyses.statistics.analysis import Analysis, Findings, methods_of, weighting_in_words, with_interval
from fbhelpers.analyses.statistics.asking import Asker
from fbhelpers.analyses.statistics.columns import Event, Factor, Number, check_between, column_of, event_of, number_of
from fbhelpers.analyses.statistics.groups import OVERALL, by_group, group_names, groups_of
from fbhelpers.analyses.statistics.performance import SCALES, Performance
from fbhelpers.data.labels import label_text
from fbhelpers.data.matching import find_class
from fbhelpers.data.schema import OTHER, Name, Schema
from fbhelpers.errors import InputError, counted, listing
from fbhelpers.metrics.intervals import CRITICAL_Z
from fbhelpers.training.predictor import Predictor

NAMES = {"auc": "AUC", "observed_expected": "observed ÷ expected", "calibration_slope": "calibration slope"}
_UNKNOWN = {"auc": (0, 1), "observed_expected": (0, np.inf), "calibration_slope": (-np.inf, np.inf)}
_LARGEST_ERROR = 1.5  # on a metric's own scale. Beyond it the interval says nothing, and the delta method fails
_ESTIMATE = ["value", "low", "high"]


@dataclass(frozen=True)
class ModelRisk:
    """The probability that a model, given as the text of its file, gives to its positive class."""

    saved: str
    name = "the model's risk"
    bounds = (0.0, 1.0)

    @property
    def model(self) -> Predictor:
        try:
            return Predictor.from_saved(json.loads(self.saved))
        except (ValueError, KeyError, TypeError, RecursionError):
            raise InputError("model must be the text of a model's file. `fbhelpers study` puts that in.") from None

    def values(self, frame: pd.DataFrame) -> np.ndarray:
        return self.model.risks(frame)

    def event(self, schema: Schema, outcome: str | None) -> Event:
        """Check that the schema has the model's columns as the model knows them, and return what it predicts."""
        model = self.model
        for name in model.inputs:
            theirs, ours = model.schema.variables[name], schema.variables.get(name)
            if ours is None:
                raise InputError(
                    f"The model needs the column {name!r}, which is not among {listing(schema.variables)}."
                )
            if (ours.is_category, ours.type == "date", ours.cuts) != (
                theirs.is_category,
                theirs.type == "date",
                theirs.cuts,
            ):
                raise InputError(
                    f"The model takes {name!r} for a {theirs.kind}, and it is not read in the same way here."
                )
        if outcome not in (None, model.target):
            return event_of(schema, str(outcome), "outcome")
        target = column_of(schema, model.target, "outcome")
        if not isinstance(target, Factor):
            raise InputError(f"The model predicts the classes of {target.name!r}, which holds numbers here.")
        return Event(target, find_class(label_text(model.positive), target.levels))


def heterogeneity(sites: pd.DataFrame) -> pd.DataFrame:
    """Pool the sites' metrics by DerSimonian and Laird's random effects, and predict those of a further site."""
    rows = {}
    for metric, estimates in sites.dropna().query("se > 0").groupby("metric", sort=False):
        if len(estimates) < 3:
            continue
        forth, back = SCALES[metric]
        values, weights = forth(estimates["value"].to_numpy()), estimates["se"].to_numpy() ** -2.0
        spread = weights @ (values - np.average(values, weights=weights)) ** 2
        excess = max(spread - len(values) + 1, 0)
        between = excess / (weights.sum() - weights @ weights / weights.sum())
        weights = 1 / (1 / weights + between)
        mean, error = np.average(values, weights=weights), weights.sum() ** -0.5
        further = student.ppf(0.975, len(values) - 2) * np.sqrt(between + error**2)
        margins = np.array([0, -CRITICAL_Z * error, CRITICAL_Z * error, -further, further])
        rows[metric] = len(values), *back(mean + margins), between**0.5, excess / max(spread, 1e-300)
    columns = ["sites", *_ESTIMATE, "prediction_low", "prediction_high", "tau", "i2"]
    return pd.DataFrame.from_dict(rows, "index", columns=columns).rename_axis("metric")


def _printed(table: pd.DataFrame, pooled: pd.DataFrame) -> pd.DataFrame:
    cells = table.assign(cell=[with_interval(*row) for row in table[_ESTIMATE].to_numpy()])
    printed = cells.pivot_table("cell", "client", "metric", "first", sort=False)
    printed = printed[(printed != "–").any(axis=1) | (printed.index == OVERALL)]
    if len(pooled):
        printed.loc["mean of the sites"] = {row.Index: with_interval(*row[2:5]) for row in pooled.itertuples()}
        printed.loc["a further site"] = {row.Index: with_interval(row.value, *row[5:7]) for row in pooled.itertuples()}
        printed.loc["I²"] = pooled["i2"].map("{:.0%}".format)
    return printed.fillna("–").rename(columns=NAMES).rename_axis(index="site", columns=None).reset_index()


def _some(sites: list[str]) -> str:
    return ", ".join(sites) if len(sites) <= 4 else f"{len(sites)} sites"


def _in_words(table: pd.DataFrame, pooled: pd.DataFrame, rows: str) -> str:
    overall = table[table["client"] == OVERALL].dropna()
    if overall.empty:
        return "Too few rows have each outcome for any result to stand out."
    levels = [f"{NAMES[row.metric]} is {with_interval(row.value, row.low, row.high)}" for row in overall.itertuples()]
    text = f"Over {rows}, {'; '.join(levels)}."
    if "auc" in pooled.index:
        text += f" Within a site, the mean AUC is {with_interval(*pooled.loc['auc', _ESTIMATE])}."
    ratios = table[(table["metric"] == "observed_expected") & (table["client"] != OVERALL)].dropna()
    margins = student.ppf(1 - 0.025 / max(len(ratios), 1), np.inf) * ratios["se"]  # so that all hold together
    for side, verdict in ((-1, "high"), (1, "low")):
        off = ratios["client"][side * np.log(ratios["value"]) > margins]
        text += f" The risks are clearly too {verdict} at {_some(list(off))}." if len(off) else ""
    return text


class Validate(Analysis):
    """The arguments of `fb.validate`. It has a `score`, which names a column, or the text of a `model`'s file."""

    _rows: ClassVar[str] = "all rows"
    kind: Literal["validate"]
    score: Name = None
    model: Name = None
    outcome: Name = None

    @model_validator(mode="after")
    def _has_risks(self) -> Self:
        if bool(self.score) == bool(self.model):
            raise ValueError("a validation has either a score or a model")
        return self

    def _performance(self, schema: Schema) -> Performance:
        if self.model:
            risk = ModelRisk(self.model)
            return Performance(risk, risk.event(schema, self.outcome))
        outcome = self.outcome or schema.target
        if not outcome:
            raise InputError("Name the column that the score predicts, with outcome or as the target.")
        score = number_of(schema, str(self.score), "score")
        return Performance(Number(score.name, (0.0, 1.0)), event_of(schema, outcome, "outcome"))

    def check_rows(self, schema: Schema, frame: pd.DataFrame) -> None:
        if self.score:
            check_between(frame, self._performance(schema).risk.name, 1, "a predicted risk")

    def steps(self, asker: Asker) -> Asking[Findings]:
        schema = asker.study.schema
        performance = self._performance(schema)
        sites = groups_of(schema, schema.client if asker.study.clients > 1 else None)
        asker = yield from asker.knowing_people(1)
        results = yield from by_group(asker, performance, sites)
        names = group_names(sites)[: 1 + len(sites.levels) if sites else 1]
        metrics, points = np.split(results[: len(names)], [len(SCALES)], axis=1)
        index = pd.MultiIndex.from_product([names, SCALES], names=["client", "metric"])
        table = pd.DataFrame(metrics.reshape(-1, 4), index, [*_ESTIMATE, "se"]).reset_index()
        is_unknown = ~np.isfinite(table[[*_ESTIMATE, "se"]]).all(axis=1) | (table["se"] > _LARGEST_ERROR)
        table.loc[is_unknown, ["value", "se"]] = np.nan
        table.loc[is_unknown, ["low", "high"]] = np.reshape([*table["metric"][is_unknown].map(_UNKNOWN)], (-1, 2))
        calibration = pd.DataFrame(points.reshape(-1, 4), columns=[*_ESTIMATE, "predicted"])
        calibration.insert(0, "client", np.repeat(names, points.shape[1]).tolist())
        pooled = heterogeneity(table[table["client"] != OVERALL])

        unseen = len(set(names[1:]) - set(table.dropna()["client"]) - {OTHER})
        cautions = [f"{counted(unseen, 'site has', 'sites have')} too few rows for a result."] if unseen else []
        subject = self.score or "the model"
        methods = methods_of(
            asker,
            f"We validated {subject} on {self._rows} as a predictor of {performance.event} by its AUC, the ratio of "
            "observed to expected events, and its calibration slope, from sums in bands of risk.",
            "Rows that lack the risk or the outcome were left out.",
            f"Intervals are 95% intervals by the delta method{'' if asker.is_exact else ', and allow for the noise'}.",
            "They take a person's rows to be fully correlated." if asker.study.person else "",
            "The sites' results were pooled by DerSimonian and Laird's random-effects model." if len(pooled) else "",
            weighting_in_words(asker),
        )
        details = {"calibration": calibration.dropna().reset_index(drop=True), "heterogeneity": pooled}
        summary = _in_words(table, pooled, f"{self._rows}{' of the sites together' if sites else ''}")
        title = f"Validation of {subject}"
        return Findings(self.kind, title, summary, table, _printed(table, pooled), methods, cautions, details)


class OfOwnModel(Validate):
    """The validation of a study's own model. That fits the schema, and need not exist until a question is answered."""

    _rows: ClassVar[str] = "the held-out rows"

    def _performance(self, schema: Schema) -> Performance:
        return Performance(ModelRisk(str(self.model)), event_of(schema, str(schema.target), "outcome"))
