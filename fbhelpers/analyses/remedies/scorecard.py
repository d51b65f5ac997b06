"""`Scorecard`: the scores by which remedies are judged, with the gap between groups taken along one column."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fbhelpers.data.matching import fold
from fbhelpers.data.splitting import FIFTH
from fbhelpers.data.table import TINY, RowLabels, Table
from fbhelpers.errors import InputError, unknown
from fbhelpers.experiments.runs import Runs
from fbhelpers.metrics.confusion import SMALL
from fbhelpers.metrics.derived import has_enough_rows
from fbhelpers.metrics.intervals import Estimate
from fbhelpers.metrics.measure import ConfusionCounts
from fbhelpers.metrics.measures import ACCURACY, CLASS_GAP, GROUP_GAP, MEASURES, OF_PROBABILITIES

RECALL = MEASURES["true_positive_rate"].label
_CLASSES = "classes"
_NEARLY_ALL = 0.9


@dataclass(frozen=True, eq=False)
class _ComparedValues:
    """The values of one group column that have enough positive rows for their recall to be compared.

    Attributes:
        membership: Indexed [value, reported group], and 1 where the group has the value. The group that tiny groups
            are pooled with counts whole if nearly all its rows have one value, and otherwise not at all.
        fewest_positives: About how many positive test rows the value with the fewest has.
    """

    column: str
    names: tuple[str, ...]
    membership: np.ndarray
    fewest_positives: int


def _compared_values(table: Table, column: str) -> _ComparedValues | None:
    """Return the values of a group column that can be compared, or None if there are under two."""
    values = RowLabels.of(table.frame[[column]])
    groups = table.groups.pooled
    rows = np.zeros((len(values.names), len(groups.names)), int)
    np.add.at(rows, (values.codes, groups.codes), 1)
    membership = (rows >= _NEARLY_ALL * groups.counts).astype(int)
    positives = np.bincount(groups.codes, table.classes.codes == table.positive_code)
    test_positives = FIFTH * membership @ positives
    enough = has_enough_rows(pd.Series(test_positives.round(6))).to_numpy()
    if enough.sum() < 2:
        return None
    names = tuple(np.array(values.names)[enough].tolist())
    return _ComparedValues(column, names, membership[enough], round(test_positives[enough].min()))


def _overall(name: str, counts: ConfusionCounts) -> Estimate:
    return MEASURES[name].estimators["overall"](counts)


class Scorecard:
    """Scores runs by accuracy, recall, the gaps in recall and the quality of their probabilities.

    The gap between groups is taken between the values of one group column, such as women and men, so that it rests on
    more rows than a gap between every combination would. Values with too few positive rows are left out, and groups of
    under five rows are pooled first.

    >>> scorecard = fb.remedies.Scorecard(table, gap="sex")
    >>> fb.summarise(scorecard.scores(runs).query("part == 'test'"), by=["epsilon", "remedy"])

    Args:
        table: From `fb.load`.
        gap: The group column whose gap a goal caps, or "classes" for the gap between classes. By default it is the
            first group column with two values to compare, and else the classes.

    Attributes:
        gap: The measure that a goal caps: "recall gap between groups" or "recall gap between classes".
        groups: The values whose recall is compared. It is empty if the table has none to compare.
    """

    def __init__(self, table: Table, gap: str | None = None) -> None:
        named_columns = [column for column in table.group if fold(column) == fold(gap)]
        if gap not in (None, _CLASSES) and not named_columns:
            raise unknown("gap", gap, [_CLASSES, *table.group])
        candidates = (_compared_values(table, column) for column in named_columns or table.group)
        compared = next(filter(None, candidates), None)
        if named_columns and compared is None:
            raise InputError(
                f"gap={gap!r} needs two values of that column with {TINY / FIFTH:.0f} or more rows of "
                f"{table.positive!r} each. Use gap={_CLASSES!r}, or merge its values into fewer."
            )
        self.table = table
        self.groups = compared.names if compared else ()
        self.gap = GROUP_GAP if compared and gap != _CLASSES else CLASS_GAP
        self._compared = compared
        self._wants_groups = bool(table.group) and gap != _CLASSES

    def __repr__(self) -> str:
        return f"<Scorecard {self.table.name}: a goal caps the {self.labels[self.gap]}>"

    @property
    def labels(self) -> dict[str, str]:
        """What accuracy, recall and each gap are called for this table, by their names in `scores`."""
        labels = {ACCURACY: ACCURACY, RECALL: f"recall of “{self.table.positive}”", CLASS_GAP: CLASS_GAP}
        if self._compared and len(self.groups) == 2:
            labels[GROUP_GAP] = f"recall gap between {' and '.join(self.groups)}"
        elif self._compared:
            labels[GROUP_GAP] = f"recall gap between values of {self._compared.column}"
        return labels

    @property
    def caution(self) -> str:
        """A warning if the table's groups have too few positive rows for a cap on their gap to mean much, or ""."""
        if not self._wants_groups:
            return ""
        if self._compared is None:
            return (
                f"Under two groups have enough rows of “{self.table.positive}” to compare, so the cap is on the gap "
                "between classes. Meeting it says nothing of fairness between groups."
            )
        if self._compared.fewest_positives < SMALL:
            return (
                f"One group has only about {self._compared.fewest_positives} test rows of “{self.table.positive}”, so "
                "whether the gap meets the cap is largely chance."
            )
        return ""

    def scores(self, runs: Runs) -> pd.DataFrame:
        """Return a row per run, `part` ("validation" or "test") and `measure`, with its `value` and `guarantee`.

        `n` is about the number of rows that the value rests on.
        """
        runs = runs.pool_tiny_groups()
        keys = runs.keys.assign(guarantee=runs.guarantees)
        estimates = np.stack([outcome.estimated[:, 0] for outcome in runs.outcomes])
        validation = self._measured(keys.assign(part="validation"), runs.validation_counts, estimates[:, 1])
        test = self._measured(keys.assign(part="test"), runs.counts, estimates[:, 0])
        return self._long(pd.concat([validation, test]), [*keys, "part"])

    def score_counts(self, keys: pd.DataFrame, counts: np.ndarray, estimates: np.ndarray) -> pd.DataFrame:
        """Return rows like those of `scores` for models that no sweep made, one for each row of `keys`.

        Args:
            counts: Indexed [model, reported group, true class, predicted class].
            estimates: The scores of each model's probabilities, indexed [model, measure, field of `Estimate`].
        """
        return self._long(self._measured(keys, counts, estimates), list(keys))

    def criteria(self, runs: Runs) -> pd.DataFrame:
        """Return a row per run and `measure` on the test rows: accuracy, and the gap of each criterion of fairness.

        The gaps are those of equal opportunity, demographic parity and equalised odds between `groups`. `moved` says
        whether the run moved any group's threshold.
        """
        counts = runs.pool_tiny_groups().counts
        found = {"accuracy": _overall("accuracy", ConfusionCounts(counts, self.table.positive_code))}
        for name in ("equal_opportunity_gap", "demographic_parity_gap", "equalised_odds_gap"):
            found[name] = _overall(name, self._between_groups(counts))
        keys = runs.keys.assign(moved=[outcome.offsets.any() for outcome in runs.outcomes])
        return pd.concat(
            keys.assign(measure=MEASURES[name].label, value=estimate.value, n=estimate.n)
            for name, estimate in found.items()
        )

    def _between_groups(self, counts: np.ndarray) -> ConfusionCounts:
        """Add up the counts of the reported groups into those of the compared values."""
        if self._compared is None:
            raise InputError(f"Under two groups have enough rows of {self.table.positive!r} to compare.")
        return ConfusionCounts(np.einsum("vg,rgtp->rvtp", self._compared.membership, counts), self.table.positive_code)

    def _measured(self, keys: pd.DataFrame, counts: np.ndarray, estimates: np.ndarray) -> pd.DataFrame:
        """Return the keys with `n` and a column for each measure."""
        everyone = ConfusionCounts(counts.sum(axis=1, keepdims=True), self.table.positive_code)
        values = {
            ACCURACY: _overall("accuracy", everyone).value,
            RECALL: MEASURES["true_positive_rate"].estimators["group"](everyone).value[:, 0],
            CLASS_GAP: _overall("class_recall_gap", everyone).value,
        }
        if self._compared:
            values[GROUP_GAP] = _overall("equal_opportunity_gap", self._between_groups(counts)).value
        for place, measure in enumerate(OF_PROBABILITIES):
            values[measure.label] = estimates[:, place, 0]
        return keys.assign(n=counts.sum(axis=(1, 2, 3)), **values)

    def _long(self, measured: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
        """Give each measure its own row, and cut `n` to about the rows that a recall or a gap rests on."""
        class_shares = self.table.classes.counts / len(self.table)
        shares = {RECALL: class_shares[self.table.positive_code], CLASS_GAP: class_shares.min()}
        if self._compared:
            shares[GROUP_GAP] = self._compared.fewest_positives / (FIFTH * len(self.table))
        scores = measured.melt([*keys, "n"], var_name="measure")
        rows = scores["n"] * scores["measure"].map(shares).fillna(1)
        return scores.assign(n=rows.round().astype(int))
