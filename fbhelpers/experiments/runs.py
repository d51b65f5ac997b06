"""`Runs`: the outcomes of a sweep's runs, as tidy tables."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fbhelpers.data.federation import TEST, VALIDATION, Federation
from fbhelpers.data.table import EVERYONE, Table
from fbhelpers.errors import InputError, counted, one_of
from fbhelpers.experiments import tuning
from fbhelpers.experiments.grid import FederationCache, RunSpec
from fbhelpers.experiments.variants import distinct_from
from fbhelpers.metrics.confusion import headline
from fbhelpers.metrics.measure import Measure
from fbhelpers.metrics.measures import main_measure, measure
from fbhelpers.metrics.predictions import Predictions
from fbhelpers.metrics.scores import as_list, calibration_curve, per_run, score_many
from fbhelpers.training.evaluation import Answers, answers_of
from fbhelpers.training.fusion.catalogue import caution_of
from fbhelpers.training.outcome import Outcome
from fbhelpers.training.run import no_effect_warning
from fbhelpers.training.simulation import engine_for


class Troubles(NamedTuple):
    """How many runs give all rows one answer, or never the positive one; and mean accuracy's or R²'s last rise."""

    constant: int
    no_positives: int
    last_rise: float
    no_better_than_mean: int = 0


@dataclass(frozen=True, eq=False, repr=False)
class Runs:
    """All that a sweep found. `fb.sweep(..., details=True)` returns one, and `len` counts its runs.

    Every table starts with scenario, epsilon, seed and the sweep's other dimensions. No DP is ε = ∞, which sorts last
    and survives grouping. Where a table has a column of a dimension's name, such as `model`, that one is `grid_model`.

    Attributes:
        keys: A row per run, with those columns alone.
        metrics: The final models on the test rows, as `fb.sweep` returns them.
        validation: The same on the clients' validation rows, which are the ones to choose by.
        history, calibration, metrics_by_client, validation_by_client, privacy, clients: As those of an `fb.Run`.
        diverged: The runs whose weights stopped being finite, and the round in which they did.
        chosen: After `best`, the keys of the runs that it chose, with their score on the validation rows.
    """

    table: Table
    specs: list[RunSpec]
    outcomes: list[Outcome]
    labels: Mapping[str, Sequence[object]] = field(default_factory=dict)  # further columns, with a value per run
    pooled: bool = False
    settings: tuple[str, ...] = ()  # the labels that came from `grid`
    measures: tuple[Measure, ...] = ()  # that were asked for
    chosen: pd.DataFrame | None = None

    def __len__(self) -> int:
        return len(self.outcomes)

    def __repr__(self) -> str:
        return f"<Runs {self.table.name}: {len(self):,} runs, with metrics, validation, history, privacy and clients>"

    @cached_property
    def keys(self) -> pd.DataFrame:
        rows = [(spec.scenario.label, spec.epsilon or math.inf, spec.seed) for spec in self.specs]
        return pd.DataFrame(rows, columns=["scenario", "epsilon", "seed"]).assign(**self.labels)

    def labelled(self, **labels: Sequence[object]) -> "Runs":
        return replace(self, labels={**self.labels, **labels})

    def _searched(self, over: str | Iterable[str] | None) -> tuple[list[str], list[pd.Series]]:
        """Return the columns that a search is over, and the others, which tell one search from another."""
        columns = [one_of("column to choose among,", one, self.labels) for one in as_list(over or self.settings)]
        if not columns:
            raise InputError("There is nothing to choose among. Give fb.sweep a grid, or name columns with over.")
        return columns, [self.keys[name] for name in self.keys if name not in columns]

    def _validated(self, name: Any) -> tuple[Measure, np.ndarray]:
        wanted = measure(name)
        scored = self if wanted in self.measures or not wanted.own else replace(self, measures=(wanted,))
        return wanted, per_run(scored.validation, wanted.name, "overall")["value"].to_numpy()

    def best(
        self,
        by: Any = None,
        over: str | Iterable[str] | None = None,
        *,
        at_least: Mapping[Any, float] | None = None,
        at_most: Mapping[Any, float] | None = None,
        allow_constant: bool = False,
    ) -> "Runs":
        """Of the runs that differ only in the columns `over`, the one that does best on its validation rows.

        Each seed chooses for itself, since its test rows are validation rows at other seeds. The choice lies outside ε:
        see `search_epsilon`. Where no run qualifies, the result has none, and a warning says so.

        Args:
            by: An overall measure, or your own. By default the accuracy, or for a continuous target the RMSE.
            over: The columns to choose among, which the result no longer has; by default those of `grid`.
            at_least, at_most: Limits on other measures, on the validation rows, such as {"accuracy": 0.8}.
            allow_constant: Admit a model that gives nearly all rows one answer. It has no gap between groups.
        """
        columns, searches = self._searched(over)
        main = main_measure(self.table)
        wanted, values = self._validated(by or main.name)
        faults = {"diverged or has no score": np.isnan(values)}
        if not allow_constant and not wanted.fitter:  # a score of the probabilities is not won by one answer
            faults["gives nearly all rows one answer"] = tuning.is_constant(self.validation_counts)
        for side, name, limit in tuning.limits(at_least, at_most):
            limited, found = self._validated(name)
            faults[f"has {limited.label} {'below' if side > 0 else 'above'} {limit:g}"] = ~(
                side * found >= side * limit
            )
        places = tuning.winners(wanted.merit(values), main.merit(self._validated(main.name)[1]), faults, searches)
        return replace(
            self,
            specs=[self.specs[at] for at in places],
            outcomes=[self.outcomes[at] for at in places],
            labels={name: [own[at] for at in places] for name, own in self.labels.items() if name not in columns},
            settings=tuple(name for name in self.settings if name not in columns),
            chosen=self.keys.assign(validation=values).iloc[places].reset_index(drop=True),
        )

    def search_epsilon(self, over: str | Iterable[str] | None = None) -> pd.DataFrame:
        """What training all the runs that `best` chooses among would cost, as `runs` and `spent` for each choice.

        That is the ε of the client that spends most, if each run had noise of its own. It is infinite without DP, and
        if any ε is void. It does not cover the validation rows, whose exact scores make the choice.
        """
        _, searches = self._searched(over)
        rows = []
        for keys, search in self.keys.groupby(searches, sort=False):
            distinct = {self.specs[at].key(self.table) or at: at for at in search.index}.values()
            trained = [(self.specs[at], self.outcomes[at]) for at in distinct]
            rows.append((*keys, len(trained), tuning.epsilon_of_search(self.table, trained)))
        return pd.DataFrame(rows, columns=[*(column.name for column in searches), "runs", "spent"])

    def partition(self, scenario: str) -> dict[str, Any]:
        """Return the keywords with which another `fb.sweep` gets the same clients as these runs of one scenario."""
        labels = self.keys["scenario"].tolist()
        spec = self.specs[labels.index(one_of("scenario of these runs,", scenario, dict.fromkeys(labels)))]
        return {"scenarios": [spec.scenario], "clients": spec.clients}

    def pool_tiny_groups(self) -> "Runs":
        """The same runs, fit to share: groups of under five rows are counted in with the smallest other group."""
        return self if self.pooled or not self.table.group else replace(self, pooled=True)

    def _by_group(self, each: list[np.ndarray]) -> np.ndarray:
        return self.table.groups.pool(np.stack(each)) if self.pooled else np.stack(each)

    @property
    def guarantees(self) -> list[str]:
        return [outcome.guarantee for outcome in self.outcomes]

    @property
    def cautions(self) -> list[str]:
        """What the fusion rules have to say of federations this small, and which of them had no effect."""
        holders = (int(np.count_nonzero(outcome.roles[:, 0])) for outcome in self.outcomes)
        notes = (caution_of(spec.recipe.fusion, n) for spec, n in zip(self.specs, holders, strict=True))
        cautions = list(dict.fromkeys(filter(None, notes)))
        for rule, flags in pd.Series(self._no_effect).groupby([spec.rule for spec in self.specs], sort=False):
            if flags.any():
                cautions.append(no_effect_warning(rule, f" in {flags.sum()} of its {counted(len(flags), 'run')}"))
        return cautions

    @property
    def _no_effect(self) -> list[bool]:
        return [outcome.no_effect for outcome in self.outcomes]

    @cached_property
    def counts(self) -> np.ndarray:
        """Final test counts, indexed [run, group, true class, predicted class]."""
        return self._by_group([outcome.final_counts for outcome in self.outcomes])

    @cached_property
    def validation_counts(self) -> np.ndarray:
        return self._by_group([outcome.validation_counts[-1] for outcome in self.outcomes])

    def _answers(self, part: int) -> Iterator[tuple[int, Federation, Answers]]:
        """Yield each run's number, federation and output, from the stored weights. A federation is built only once."""
        deal = FederationCache(self.table)
        for at in sorted(range(len(self)), key=lambda at: self.specs[at].federation_key(self.table)):
            spec = self.specs[at]
            federation = deal(spec)
            engine = engine_for(spec.recipe, federation, spec.seed)
            yield at, federation, answers_of(engine, self.outcomes[at], federation, part)

    def _measured(self, said: Predictions) -> pd.DataFrame:
        """Score the user's own measures."""
        rows = [("overall", EVERYONE, one.name, one.of(said), len(said)) for one in self.measures if one.own]
        return pd.DataFrame(rows, columns=["scope", "name", "metric", "value", "n"])

    def _own_scores(self, keys: pd.DataFrame, part: int) -> pd.DataFrame:
        """Its index is the run's number."""
        answers = self._answers(VALIDATION if part else TEST)
        found = {at: self._measured(said.predictions(federation.table)) for at, federation, said in answers}
        return keys.join(pd.concat(found).droplevel(1))

    def _by_client(self, part: int) -> pd.DataFrame:
        found = {}
        for at, federation, answers in self._answers(part):
            frames = [answers.by_client(federation)]
            if any(one.own for one in self.measures):
                said = answers.predictions(federation.table)
                for position, client in enumerate(federation.clients):
                    frames.append(self._measured(said.take(answers.clients == position)).assign(client=client))
            found[at] = pd.concat(frames)
        return self._stacked([found[at] for at in range(len(self))])

    def _scored(self, counts: np.ndarray, part: int) -> pd.DataFrame:
        """With `guarantee` if any run's ε is void or is not a record's, and `no_effect` if any run's rule had none."""
        marked: dict[str, Any] = (
            {"guarantee": self.guarantees} if {"void", "person", "client"} & set(self.guarantees) else {}
        )
        if any(self._no_effect):
            marked["no_effect"] = self._no_effect
        estimated = np.stack([outcome.estimated[part] for outcome in self.outcomes])
        keys = self.keys.assign(**marked)
        scores = score_many(counts, self.table, keys, self.pooled, estimated)
        if not any(one.own for one in self.measures):
            return scores
        by_run = scores.set_axis(keys.index.repeat(len(scores) // len(keys)))
        return pd.concat([by_run, self._own_scores(keys, part)]).sort_index(kind="stable", ignore_index=True)

    @cached_property
    def metrics(self) -> pd.DataFrame:
        return self._scored(self.counts, 0)

    @cached_property
    def validation(self) -> pd.DataFrame:
        return self._scored(self.validation_counts, 1)

    @cached_property
    def history(self) -> pd.DataFrame:
        return self._stacked([outcome.history() for outcome in self.outcomes])

    @cached_property
    def calibration(self) -> pd.DataFrame:
        return self._stacked([calibration_curve(outcome.bands, self.table.classes.names) for outcome in self.outcomes])

    @cached_property
    def metrics_by_client(self) -> pd.DataFrame:
        return self._by_client(TEST)

    @cached_property
    def validation_by_client(self) -> pd.DataFrame:
        return self._by_client(VALIDATION)

    @cached_property
    def privacy(self) -> pd.DataFrame:
        """`epsilon` is the target, and `spent` what the client's ledger shows."""
        ledgers = (outcome.privacy().rename(columns={"epsilon": "spent"}) for outcome in self.outcomes)
        return self._stacked([ledger.reset_index() for ledger in ledgers])

    @cached_property
    def clients(self) -> pd.DataFrame:
        return self._stacked([outcome.client_roles().reset_index() for outcome in self.outcomes])

    @property
    def diverged(self) -> pd.DataFrame:
        frame = self.keys.assign(round=[outcome.diverged for outcome in self.outcomes])
        return frame[frame["round"] > 0]

    def troubles(self) -> Troubles:
        rising = "r2" if self.table.continuous else "accuracy"
        curve = self.history.query("model == 'global' and part == 'test'").groupby("round")[rising].mean()
        rise = float(curve.iloc[-1] - curve.iloc[-2]) if len(curve) > 1 else 0.0
        if self.table.continuous:
            return Troubles(0, 0, rise, int((headline(self.counts)["r2"] <= 0).sum()))
        answers = self.counts.sum(axis=(1, 2))
        answers = answers[answers.any(axis=1)]
        constant = (answers > 0).sum(axis=1) == 1
        no_positives = ~constant & (answers[:, self.table.positive_code] == 0)
        return Troubles(int(constant.sum()), int(no_positives.sum()), rise)

    def _stacked(self, frames: list[pd.DataFrame]) -> pd.DataFrame:
        """Join a table for each run, after that run's keys."""
        keys = self.keys.loc[self.keys.index.repeat([len(frame) for frame in frames])].reset_index(drop=True)
        keys = keys.rename(columns=lambda name: distinct_from(name, frames[0].columns))
        stacked = pd.concat([keys, pd.concat(frames, ignore_index=True)], axis=1)
        stacked.attrs["keys"] = list(keys)  # so that a summary does not take a setting for a score
        return stacked
