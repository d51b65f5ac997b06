"""`Predictions`: a model's output on some rows, for a measure or a statistic of the user's own."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from fbhelpers.data.rows import Rows


@dataclass(frozen=True, eq=False)
class Predictions:
    """A model's predictions for some rows.

    Classes and groups are numbers, in the order of their names in the table.

    For a continuous target, `actual` and `predicted` are its values, and `probabilities` has no columns.

    Attributes:
        actual: Each row's class.
        predicted: The class that the model gives it, with any thresholds.
        probabilities: Indexed [row, class].
        groups: Each row's group.
        positive: The positive class.
        group_count: How many groups the table has.
        clients: Each row's client, as a position among the federation's. It is None in a rule's `row_statistic`, in
            `fb.valuate` and in `fb.compare`.
    """

    actual: np.ndarray
    predicted: np.ndarray
    probabilities: np.ndarray
    groups: np.ndarray
    positive: int
    group_count: int
    clients: np.ndarray | None = None

    @classmethod
    def of(
        cls, logits: np.ndarray, rows: Rows, positive: int, group_count: int, predicted: np.ndarray | None = None
    ) -> "Predictions":
        if logits.shape[1] == 1:
            return cls(rows.targets.copy(), logits[:, 0].copy(), logits[:, :0], rows.groups.copy(), 0, group_count)
        if predicted is None:
            predicted = logits.argmax(axis=1)
        probabilities = softmax(logits.astype(float), axis=1)
        return cls(rows.targets.copy(), predicted, probabilities, rows.groups.copy(), positive, group_count)

    def __len__(self) -> int:
        return len(self.actual)

    @property
    def losses(self) -> np.ndarray:
        """Each row's cross-entropy, or its squared error."""
        if not self.probabilities.shape[1]:
            return (self.predicted - self.actual) ** 2
        return -np.log(self.probabilities[np.arange(len(self)), self.actual].clip(1e-300))

    def take(self, which: np.ndarray | slice) -> "Predictions":
        """Return the predictions for the selected rows."""
        by_row = ("actual", "predicted", "probabilities", "groups", *(() if self.clients is None else ("clients",)))
        return replace(self, **{name: getattr(self, name)[which] for name in by_row})
