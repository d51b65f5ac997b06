"""`Comparison`: every arm's predictions for held-out rows, and the tables that follow from them."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from fbhelpers.analyses.compare.arms import ALONE, ARMS, FEDERATED, PERSONALISED, POOLED
from fbhelpers.analyses.compare.decision import Decision
from fbhelpers.analyses.compare.folds import Folds
from fbhelpers.analyses.compare.shrinking import FEWEST_PARTIES, GAIN, is_unusual, shrunk, with_smoothed
from fbhelpers.analyses.compare.verdicts import CONTINUOUS_METRICS, METRICS
from fbhelpers.data.copies import copies_in_words
from fbhelpers.data.federation import Client
from fbhelpers.data.rows import Rows
from fbhelpers.data.table import TINY, Table
from fbhelpers.errors import InputError, counted, unknown
from fbhelpers.metrics.folds import CrossFit, Sample, mean_fit
from fbhelpers.metrics.measure import Measure
from fbhelpers.metrics.measures import MEASURES, measure
from fbhelpers.metrics.predictions import Predictions
from fbhelpers.metrics.probabilities import bands
from fbhelpers.metrics.scores import calibration_curve
from fbhelpers.training.recipe import Recipe

COLUMNS = ("epsilon", "arm", "metric", "value", "low", "high", "n", "gain", "gain_low", "gain_high")
Model = tuple[str, float]  # an arm and its ε


def estimates(
    sample: Sample, metric: str, fits: Mapping[str, CrossFit], against: str = ALONE
) -> Iterator[tuple[Any, ...]]:
    """Yield a row of `COLUMNS`, without the ε, for each arm in `fits`."""
    measure = MEASURES[metric]
    for arm, fit in fits.items():
        gain = sample.change(measure, fit.merit(measure).minus(fits[against].merit(measure)))
        if arm == against:  # An arm's gain over itself has no uncertainty.
            gain = (gain[0],) * 3
        yield arm, metric, *sample.estimate(measure, fit), len(sample.targets), *gain


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """All that `fb.compare(..., details=True)` found. No DP is ε = ∞. `decision` turns it into verdicts.

    Attributes:
        scores: As `fb.compare` returns them.
        overall: The same for all clients' rows together. AUC still compares only rows of one client.
        by_group: That for each reported group (`name`), by AUC and recall of the positive class, or by RMSE and mean
            error.
        calibration: As `run.calibration` for each ε and arm, over all clients, with a `seed` for each repeat.
        privacy: By ε: the `guarantee`, the `noise`, how many clients must be `honest`, and whom ε holds `against`.
        observed_expected: By `client`, ε and arm: the positive rows over the sum of their predicted probabilities.
        recipes: By ε, the recipe of the federated model. Of a study's model, it holds only the study's settings.
        no_study: Why no study across sites would give that model, or "" if one would.
    """

    folds: Folds
    recipes: Mapping[float, Recipe]
    privacy: pd.DataFrame
    logits: Mapping[Model, np.ndarray]  # indexed [repeat, held-out row, class]
    no_study: str

    def __repr__(self) -> str:
        return f"<Comparison {self.table.name}: {counted(len(self.rows), 'client')} at {len(self.recipes)} ε>"

    @property
    def table(self) -> Table:
        return self.folds.table

    @property
    def metrics(self) -> tuple[str, ...]:
        """The names of the metrics. Verdicts rest on the first."""
        return CONTINUOUS_METRICS if self.table.continuous else METRICS

    @property
    def measure(self) -> Measure:
        """The measure that verdicts rest on: the AUC, or for a continuous target R²."""
        return MEASURES[self.metrics[0]]

    @property
    def model(self) -> str:
        """In a sentence, whether the federated model is the one that a study across sites would give."""
        if self.no_study:
            return f"The federated model is no study's, because {self.no_study}. A real study may do better or worse."
        if self.table.continuous:
            return "The federated model is that of fb.release. A study across sites cannot fit a continuous target."
        return "The federated model is the one that a study across sites would give."

    @property
    def copies_note(self) -> str:
        """In a sentence or two, how many rows are copies of others. It is "" if none is."""
        return copies_in_words(self.folds.copies)

    @cached_property
    def _held_out(self) -> np.ndarray:
        return np.flatnonzero(self.folds.numbers[0] >= 0)

    @cached_property
    def _sample(self) -> Sample:
        return Sample(self.table.targets, self.folds.units, self.folds.numbers).take(self._held_out)

    @cached_property
    def _members(self) -> dict[Client, np.ndarray]:
        places = pd.Series(self._held_out).groupby(self.folds.whole.owner[self._held_out]).indices
        return {name: places.get(code, np.empty(0, np.int64)) for code, name in enumerate(self.folds.whole.clients)}

    @cached_property
    def rows(self) -> pd.Series:
        """How many rows each client is scored on."""
        return pd.Series({name: len(rows) for name, rows in self._members.items()}, name="rows").rename_axis("client")

    @cached_property
    def rarer(self) -> pd.Series:
        """How many of those rows are outside the client's commonest class."""
        classes = self.table.classes.codes[self._held_out]
        commonest = [np.bincount(classes[rows], minlength=1).max() for rows in self._members.values()]
        return (self.rows - commonest).rename("rarer")

    @cached_property
    def _decisions(self) -> dict[float, Decision]:
        return {epsilon: Decision(self, epsilon) for epsilon in self.recipes}

    def _compared(self, epsilon: float | None) -> float:
        if epsilon is None:
            epsilon = math.inf
        if epsilon not in self.recipes:
            compared = ", ".join(f"{one:g}" for one in self.recipes)
            raise InputError(f"ε = {epsilon} was not compared. Choose among {compared}, or give it to fb.compare.")
        return epsilon

    def decision(self, epsilon: float | None = 1.0) -> Decision:
        """Say whether each party should join at this ε, and whether to federate at all. None is no DP.

        >>> print(fb.compare(table, [1.0], details=True).decision(1.0))
        """
        return self._decisions[self._compared(epsilon)]

    def protection(self, epsilon: float | None = 1.0) -> str:
        """Say what this ε protects and against whom, in one sentence without a full stop."""
        privacy = self.privacy.loc[self._compared(epsilon)]
        units = {"record": "one row", "person": "one person's rows at one client", "client": "a whole client"}
        if privacy["guarantee"] in units:
            return f"ε protects {units[privacy['guarantee']]} against {privacy['against']}"
        return {"none": "There is no DP", "void": "ε is void"}[privacy["guarantee"]]

    def _fit(self, rows: np.ndarray, measure: Measure, model: Model, strata: np.ndarray | int = 0) -> CrossFit:
        return self._sample.take(rows).fit(measure, self.logits[model][:, rows], strata)

    def _estimates(
        self, rows: np.ndarray, metric: str, fit_of: Callable[[Measure, Model], CrossFit], against: str = ALONE
    ) -> Iterator[tuple[Any, ...]]:
        """Yield a row of `COLUMNS` for each ε and arm."""
        measure = MEASURES[metric]
        sample = self._sample.take(rows)
        fits = {model: fit_of(measure, model) for model in self.logits}
        for epsilon in self.recipes:
            by_arm = {
                ALONE: fits[ALONE, math.inf],
                FEDERATED: fits[FEDERATED, epsilon],
                PERSONALISED: fits[PERSONALISED, epsilon],
                POOLED: fits[POOLED, math.inf],
            }
            for row in estimates(sample, metric, by_arm, against):
                yield epsilon, *row

    def _frame(self, rows: Iterable[tuple[Any, ...]], *first: str) -> pd.DataFrame:
        """Make the table. It gets a column `guarantee` if any ε is void or protects another unit than a record."""
        frame = pd.DataFrame(rows, columns=[*first, *COLUMNS])
        if {"void", "person", "client"}.isdisjoint(self.privacy["guarantee"]):
            return frame
        guarantees = frame["epsilon"].map(self.privacy["guarantee"])
        return frame.assign(guarantee=guarantees.where(frame["arm"].isin([FEDERATED, PERSONALISED]), "none"))

    @cached_property
    def scores(self) -> pd.DataFrame:
        found = []
        for name, rows in self._members.items():
            by_metric = [self._estimates(rows, metric, partial(self._fit, rows)) for metric in self.metrics]
            for same_arm in zip(*by_metric, strict=True):
                found += [(name, *row) for row in same_arm]
        scores = self._frame(found, "client")
        return with_smoothed(scores, self._shrunk(scores[scores["metric"] == self.measure.name]), "client")

    def _evidence(self, names: Iterable[Client], model: Model, against: Model | None = None) -> np.ndarray:
        """Return these clients' scores, or their gains `against` another model, and the variances of those."""
        found = []
        for name in names:
            rows = self._members[name]
            fit = self._fit(rows, self.measure, model)
            if against:
                fit = fit.minus(self._fit(rows, self.measure, against))
            found.append((fit.value, self._sample.take(rows).sampling_variance(fit)))
        return np.transpose(found)

    def _shrunk(self, scores: pd.DataFrame) -> pd.DataFrame:
        """Shrink the clients' gains toward each other, at each ε and for each arm.

        A client that the pooled model clearly fits worse than the others is not like them, and keeps its own gain.
        So does one with under five rows of the rarer class, whose variance is all but unknown.
        """
        gains = scores[GAIN].copy()
        alone = ALONE, math.inf
        measured = scores[scores["arm"] != ALONE].dropna(subset="gain")
        names = pd.Index(measured["client"].unique()).intersection(self.rarer.index[self.rarer >= TINY])
        if names.empty:
            return gains
        alike = names[~is_unusual(*self._evidence(names, (POOLED, math.inf)))]
        everyone = np.arange(len(self._held_out))
        fit_of = partial(self._fit, everyone, self.measure, strata=self.folds.whole.owner[self._held_out])
        for (arm, epsilon), rows in measured[measured["client"].isin(alike)].groupby(["arm", "epsilon"]):
            if len(rows) < FEWEST_PARTIES:
                continue
            model = arm, math.inf if arm == POOLED else epsilon
            shared = self._sample.model_variance(fit_of(model).minus(fit_of(alone)))
            values, variances = self._evidence(rows["client"], model, alone)
            gains.loc[rows.index] = shrunk(
                values, variances, self.rarer[rows["client"]].to_numpy(), np.nan_to_num(shared)
            )
        return gains

    def mean(
        self, clients: Iterable[Client] | None = None, metrics: Iterable[str] | None = None, against: str = ALONE
    ) -> pd.DataFrame:
        """The plain mean of `scores` over these clients, or over all. Those without a score are left out of it.

        The gains are `against` that arm.
        """
        names = list(self._members if clients is None else clients)
        metrics = list(self.metrics if metrics is None else metrics)
        for what, given, known in (
            ("client", names, self._members),
            ("metric", metrics, self.metrics),
            ("arm", [against], ARMS),
        ):
            for name in given:
                if name not in known:
                    raise unknown(what, name, map(str, known))
        if not names:
            return self._frame([])
        members = [self._members[name] for name in names]

        def fit_of(measure: Measure, model: Model) -> CrossFit:
            return mean_fit([self._fit(rows, measure, model) for rows in members])

        rows = np.concatenate(members)
        return self._frame(row for metric in metrics for row in self._estimates(rows, metric, fit_of, against))

    def measured(self, own: Any) -> pd.DataFrame:
        """Your own measure on each client's rows: `client`, `epsilon`, `arm`, `measure`, `value` and `n`.

        The value is the mean over the repeats, and has no interval. `own` is as for `fb.sweep`'s measures.
        """
        wanted = measure(own)
        if not wanted.own:
            raise InputError(f"{wanted.name} is not a measure of your own. The built-in ones are in scores.")
        table = self.table
        rows = Rows(self._held_out, self._sample.targets, table.groups.codes[self._held_out])
        found = []
        groups = len(table.groups.names)
        for (arm, epsilon), repeats in self.logits.items():
            predictions = [Predictions.of(logits, rows, table.positive_code, groups) for logits in repeats]
            for name, places in self._members.items():
                value = np.mean([wanted.of(repeat.take(places)) for repeat in predictions])
                found.append((name, epsilon, arm, wanted.label, value, len(places)))
        return pd.DataFrame(found, columns=["client", "epsilon", "arm", "measure", "value", "n"])

    @cached_property
    def overall(self) -> pd.DataFrame:
        rows = np.arange(len(self._held_out))
        fit_of = partial(self._fit, rows, strata=self.folds.whole.owner[self._held_out])
        return self._frame(row for metric in self.metrics for row in self._estimates(rows, metric, fit_of))

    @cached_property
    def by_group(self) -> pd.DataFrame:
        groups = self.table.groups.pooled
        owners = self.folds.whole.owner[self._held_out]
        found = []
        names = groups.names if self.table.reports_groups else ()
        for code, name in enumerate(names):
            rows = np.flatnonzero(groups.codes[self._held_out] == code)
            if self.table.continuous:
                for metric in ("rmse", "mean_error"):
                    found += [(name, *row) for row in self._estimates(rows, metric, partial(self._fit, rows))]
                continue
            positives = rows[self._sample.targets[rows] == self.table.positive_code]
            auc = self._estimates(rows, "auc", partial(self._fit, rows, strata=owners[rows]))
            # On the rows of one class, recall is accuracy.
            recall = self._estimates(positives, "true_positive_rate", partial(self._fit, positives))
            found += [(name, *row) for row in (*auc, *recall)]
        return self._frame(found, "name")

    @cached_property
    def observed_expected(self) -> pd.DataFrame:
        found = []
        for name, rows in () if self.table.continuous else self._members.items():
            sample = self._sample.take(rows)
            for (arm, epsilon), logits in self.logits.items():
                ratio = sample.observed_expected(logits[:, rows], self.table.positive_code)
                found.append((name, epsilon, arm, *ratio, len(rows)))
        return pd.DataFrame(found, columns=["client", "epsilon", "arm", "value", "low", "high", "n"])

    @cached_property
    def calibration(self) -> pd.DataFrame:
        curves = {}
        for (arm, epsilon), repeats in self.logits.items():
            for repeat, logits in enumerate(repeats):
                counts = bands(logits, self._sample.targets)
                curves[epsilon, arm, repeat] = calibration_curve(counts, self.table.classes.names)
        return pd.concat(curves, names=["epsilon", "arm", "seed", None]).reset_index([0, 1, 2]).reset_index(drop=True)
