"""A site's own rows, and how they become a model's inputs."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fbhelpers.analyses.release.rounding import rounded
from fbhelpers.data.codes import codes_of
from fbhelpers.data.encoding import Encoder, with_known_levels
from fbhelpers.data.people import People
from fbhelpers.data.rows import Rows
from fbhelpers.training.basis import Basis

_MOST_KEPT = 2**24  # scaled inputs, which take 8 bytes each


@dataclass(frozen=True, eq=False)
class Design:
    """How a row becomes inputs. `groups` lists the codes of the groups that are told apart."""

    encoder: Encoder
    basis: Basis
    group: tuple[str, ...]
    groups: tuple[int, ...]

    @property
    def centre(self) -> np.ndarray:
        assert self.basis.centre is not None
        return self.basis.centre


@dataclass(eq=False)
class OwnRows:
    """A site's rows, in the order of `people`."""

    frame: pd.DataFrame
    targets: np.ndarray
    people: People
    _latest: tuple[Design, Rows] | None = None
    _scaled: tuple[np.ndarray | None, np.ndarray | None, dict[int, np.ndarray]] = (None, None, {})

    @classmethod
    def of(cls, frame: pd.DataFrame, persons: np.ndarray | None = None) -> "OwnRows":
        """Take rows that have no classes. Without `persons`, each is a person of its own."""
        people = People.of(np.arange(len(frame)) if persons is None else persons)
        return cls(frame.iloc[people.order], np.zeros(len(frame), int), people)

    def scaled(self, features: np.ndarray, scaling: np.ndarray, chunk: slice) -> np.ndarray:
        """Multiply a chunk of the encoded rows, with a 1 appended, by `scaling`. Every gradient step asks the same."""
        if self._scaled[0] is not scaling or self._scaled[1] is not features:
            self._scaled = scaling, features, {}
        kept = self._scaled[2]
        inputs = kept.get(chunk.start)
        if inputs is None:
            inputs = features[chunk] @ scaling[:-1] + scaling[-1]
            if features.size <= _MOST_KEPT:
                kept[chunk.start] = inputs
        return inputs

    def encoded(self, design: Design) -> Rows:
        """Encode the rows as rounded inputs from −1 to 1. A row of no known group has the group −1.

        A continuous target is standardised.
        """
        if self._latest is None or self._latest[0] is not design:
            groups = np.full(len(self.targets), -1)
            if design.groups:
                groups = pd.Index(design.groups).get_indexer(codes_of(*(self.frame[name] for name in design.group)))
            inputs = design.encoder.transform(with_known_levels(self.frame, design.encoder))
            targets = design.basis.target.standardised(self.targets) if design.basis.target else self.targets
            self._latest = design, Rows(rounded(design.basis(inputs), 1), targets, groups)
        return self._latest[1]
