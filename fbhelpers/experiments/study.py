"""`Study`: the outcomes of a sweep's cells, as tidy tables."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from fbhelpers.data.table import Table
from fbhelpers.experiments.grid import Cell
from fbhelpers.metrics.scores import score_many
from fbhelpers.training.outcome import Outcome


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """Every table starts with scenario, epsilon and seed. No DP is ε = ∞, which sorts last and survives grouping."""

    table: Table
    cells: list[Cell]
    outcomes: list[Outcome]
    labels: Mapping[str, Sequence[object]] = field(default_factory=dict)  # further columns, with a value per cell

    def __repr__(self) -> str:
        return f"<Study {self.table.name}: {len(self.cells):,} cells>"

    @cached_property
    def keys(self) -> pd.DataFrame:
        rows = [(cell.scenario.label, cell.epsilon or math.inf, cell.seed) for cell in self.cells]
        return pd.DataFrame(rows, columns=["scenario", "epsilon", "seed"]).assign(**self.labels)

    def labelled(self, **labels: Sequence[object]) -> "Study":
        return replace(self, labels={**self.labels, **labels})

    @property
    def guarantees(self) -> list[str]:
        return [outcome.guarantee for outcome in self.outcomes]

    @cached_property
    def counts(self) -> np.ndarray:
        """Final test counts, indexed [cell, group, true class, predicted class]."""
        return np.stack([outcome.final_counts for outcome in self.outcomes])

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """With a column `guarantee` if any cell's ε is void, or is not that of a record."""
        marked = {"guarantee": self.guarantees} if {"void", "client"} & set(self.guarantees) else {}
        return score_many(self.counts, self.table, self.keys.assign(**marked))

    @cached_property
    def history(self) -> pd.DataFrame:
        return self._stacked(Outcome.history)

    @cached_property
    def privacy(self) -> pd.DataFrame:
        """`epsilon` is the target, and `spent` what the client's ledger shows."""
        return self._stacked(lambda outcome: outcome.privacy().rename(columns={"epsilon": "spent"}).reset_index())

    @cached_property
    def clients(self) -> pd.DataFrame:
        return self._stacked(lambda outcome: outcome.client_roles().reset_index())

    @property
    def diverged(self) -> pd.DataFrame:
        """The cells whose weights stopped being finite, and the round in which they did."""
        frame = self.keys.assign(round=[outcome.diverged for outcome in self.outcomes])
        return frame[frame["round"] > 0]

    def _stacked(self, table_of: Callable[[Outcome], pd.DataFrame]) -> pd.DataFrame:
        frames = [table_of(outcome) for outcome in self.outcomes]
        keys = self.keys.loc[self.keys.index.repeat([len(frame) for frame in frames])].reset_index(drop=True)
        return pd.concat([keys, pd.concat(frames, ignore_index=True)], axis=1)
