"""`fb.choose_method`: which way of training to use, if any, and that advice in words."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fbhelpers.analyses.sampling import sequential
from fbhelpers.analyses.sampling.threshold import MOVED, UNTOUCHED, check_methods
from fbhelpers.errors import InputError
from fbhelpers.experiments.runs import Runs
from fbhelpers.experiments.workers import Workers
from fbhelpers.metrics.measures import MACRO_F1
from fbhelpers.report.text import at, capitalised, counted, joined, sentences, signed
from fbhelpers.training.fusion.catalogue import may_read_rows


def _gains(advice: pd.DataFrame) -> str:
    """Write the candidate's change in test macro F1 in each scenario. A Dirichlet scenario goes by its α alone."""
    gains = []
    for scenario, gain in zip(advice["scenario"], advice[MACRO_F1], strict=True):
        name = re.sub(r"^dirichlet\(alpha=([^,)]+).*", r"α = \1", scenario)
        gains.append(signed(gain) if scenario == "natural" else f"{signed(gain)} under {name}")
    return f"test macro F1 {joined(gains)}"


def _leading(advice: pd.DataFrame) -> pd.DataFrame:
    """Return the one row with the largest gain: a proven one if there is any, or else one that has a candidate."""
    ranks = advice.assign(proven=advice["method"] != UNTOUCHED)
    return ranks.sort_values(["proven", MACRO_F1], ascending=False, kind="stable").head(1).drop(columns="proven")


@dataclass(frozen=True, eq=False, repr=False)
class MethodChoice:
    """What `fb.choose_method` found. `str` of it says what to do at each ε, and `headline` gives the main result.

    Both are about the data's own clients if it has any, since a gain on simulated clients is no advice for them.

    Attributes:
        advice: A row per scenario and ε. `method` has the largest proven gain on the validation rows, or is "none".
            `candidate` is that method, or else the one that is ahead without proof, and the last three columns are its
            changes on the test rows. `open` says whether any method is still undecided, `eligible` counts those that
            keep ε and have scores, and `seeds` is the most that one had.
        effects: Each method's differences from "none", as from `fb.differences`, with its `guarantee`. The intervals
            hold jointly over the methods of one scenario, ε and measure.
        scores: A row per run and measure, with the seeds that were added. Among the measures is "rounds to converge":
            the first evaluation at which macro F1 on the validation rows is within 0.01 of its last.
        least_gain: The smallest gain in macro F1 that counts.
        validation_readers: The methods that may read the validation rows.
    """

    advice: pd.DataFrame
    effects: pd.DataFrame
    scores: pd.DataFrame
    least_gain: float
    validation_readers: frozenset[str] = frozenset()

    @property
    def _subject(self) -> tuple[str, pd.DataFrame]:
        """Whose clients the words are about, and their rows of the advice."""
        natural = self.advice[self.advice["scenario"] == "natural"]
        if len(natural):
            return "the data's own clients", natural
        return "simulated clients", self.advice

    @property
    def leading(self) -> pd.Series:
        """The row of `advice` that the headline is about."""
        return _leading(self._subject[1]).iloc[0]

    @property
    def headline(self) -> str:
        """The largest proven gain in one sentence; or the likeliest one, or that there is none."""
        whose, advice = self._subject
        row = self.leading
        if not advice["eligible"].any():
            return f"With {whose}, no method can be judged: all diverged or void ε."
        if row["candidate"] == UNTOUCHED and advice["open"].any():
            return f"With {whose}, no method shows a gain in macro F1, though one may exist."
        if row["candidate"] == UNTOUCHED:
            return f"With {whose}, no method pays: none gains {self.least_gain:g} of macro F1 on the validation rows."
        lead = f"With {whose} {at(row['epsilon'])}, “{row['candidate']}”"
        among = " among the methods that keep the training rows' ε" if np.isfinite(row["epsilon"]) else ""
        if row["method"] == UNTOUCHED:
            return f"{lead} is ahead{among}, but its gain is not proven ({_gains(_leading(advice))})."
        return f"{lead} has the largest proven gain{among} ({_gains(_leading(advice))})."

    def _without_proof(self, advice: pd.DataFrame) -> str:
        """Advise on scenarios, at one ε, in which no method is proven."""
        best = _leading(advice)
        method = "method that keeps ε" if np.isfinite(best["epsilon"].item()) else "method"
        if best["candidate"].item() != UNTOUCHED:
            return f"the answer is open, with “{best['candidate'].item()}” ahead ({_gains(best)})"
        if not advice["eligible"].any():
            return "nothing can be advised, since all methods diverged or void ε"
        if advice["open"].any():
            return f"leave the data alone: no {method} seems to gain {self.least_gain:g}, though one may"
        return f"leave the data alone: no {method} gains {self.least_gain:g}"

    def __str__(self) -> str:
        whose, advice = self._subject
        parts = []
        for _, rows in advice.groupby("epsilon", sort=False):
            proven = rows["method"] != UNTOUCHED
            uses = [f"“{method}” ({_gains(where)})" for method, where in rows[proven].groupby("method", sort=False)]
            clauses = [f"use {joined(uses)}"] if uses else []
            if not proven.all():
                clauses.append(self._without_proof(rows[~proven]))
            parts.append(f"{capitalised(at(rows['epsilon'].iloc[0]))}, {'; otherwise '.join(clauses)}.")
        outside = ""
        for method in sorted(self.validation_readers & set(advice.loc[np.isfinite(advice["epsilon"]), "candidate"])):
            outside += f" ε does not cover the validation rows of “{method}”."
        seeds = counted(advice["seeds"].max(), "seed")
        return sentences(*parts, f"This rests on {whose} and up to {seeds}.{outside}")

    def __repr__(self) -> str:
        return f"<MethodChoice: {self}>"


def choose_method(runs: Runs, most_seeds: int = 40, least_gain: float = 0.005, **workers: Any) -> MethodChoice:
    """Choose, for each scenario and ε, the method that clearly raises macro F1 the most on the validation rows.

    Each run is paired with that of the method "none" at the same seed. A method whose `guarantee` is void is never
    chosen. While one looks promising but is not proven, its seeds are doubled, which trains further runs. The 5% chance
    of an error is shared among all methods and all these looks, so it holds wherever the test stops.

    >>> methods = {"none": {}, "class weights": {"class_weights": True}, "smote": {"resample": "smote"}}
    >>> runs = fb.sweep(table, ["iid"], [None, 1], range(5), variants={"method": methods}, details=True)
    >>> print(fb.choose_method(fb.move_threshold(runs)))

    Args:
        runs: From `fb.sweep(..., variants={"method": {"none": {}, ...}}, details=True)`, or from `fb.move_threshold`.
        most_seeds: Seeds are added up to so many. 0 adds none, and none are added to a single seed.
        least_gain: A smaller gain in macro F1 is not worth a change.
        **workers: `jobs`, `scheduler` and `trusted_network`, as for `fb.sweep`.

    Returns:
        A verdict that words itself, with the tables `advice`, `effects` and `scores`. `help` of it describes them.
    """
    check_methods(runs)
    if runs.keys["method"].nunique() < 2:
        raise InputError(f"There is nothing to choose among. Give the sweep a method besides {UNTOUCHED!r}.")
    looks = sequential.planned_looks(runs.keys["seed"].nunique(), most_seeds)
    scores = sequential.sequential_scores(runs, looks, least_gain, Workers(**workers))
    effects = sequential.effects(scores, looks)
    readers = runs.keys["method"][[may_read_rows(spec.recipe.fusion) for spec in runs.specs]]
    return MethodChoice(
        sequential.recommend(effects, least_gain), effects, scores, least_gain, frozenset([MOVED, *readers])
    )
