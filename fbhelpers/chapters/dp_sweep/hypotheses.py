"""Verdicts on the thesis's two hypotheses, each half apart, from differences paired by seed."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fbhelpers.metrics.measures import ACCURACY, CLASS_GAP, F1, GROUP_GAP, SHORTFALL
from fbhelpers.metrics.seeds import jointly, paired_with
from fbhelpers.report.tables import epsilon_label

PERFORMANCE = (ACCURACY, F1)
UNFAIRNESS = (CLASS_GAP, GROUP_GAP, SHORTFALL)
BASELINE = "iid"


@dataclass(frozen=True, eq=False)
class Verdict:
    """One half of a hypothesis.

    `comparisons` has measure, comparison, value (the mean difference), low, high, seeds, and `side`: 1 where the
    interval lies wholly on the side that the claim predicts, −1 where on the other, and 0 where it includes zero.
    `leaning` says the same of the mean alone.
    """

    label: str
    claim: str
    against: str
    comparisons: pd.DataFrame

    @property
    def largest(self) -> pd.Series:
        return self.comparisons.loc[self.comparisons["value"].abs().idxmax()]

    @property
    def outcome(self) -> str:
        """Supported or contradicted if all clear differences point one way, and the largest of all, clear or not, too.

        Otherwise a small steady gain in one scenario would outvote a large unsteady loss in another.
        """
        sides = set(self.comparisons["side"]) - {0}
        if sides:
            sides.add(int(self.largest["leaning"]))
        return "supported" if sides == {1} else "contradicted" if sides == {-1} else "inconclusive"


def bias_differences(measures: pd.DataFrame) -> pd.DataFrame:
    """Each scenario against IID, apart for training without DP and with it."""
    paired = paired_with(measures, "scenario", BASELINE).sort_values("epsilon", key=np.isfinite, kind="stable")
    names = zip(paired["scenario"], np.isinf(paired["epsilon"]), strict=True)
    return paired.assign(comparison=[f"{name}, {'no DP' if plain else 'with DP'}" for name, plain in names])


def privacy_differences(measures: pd.DataFrame) -> pd.DataFrame:
    """Each ε against the least private setting."""
    paired = paired_with(measures, "epsilon", measures["epsilon"].max()).sort_values("epsilon", kind="stable")
    return paired.assign(comparison=[epsilon_label(epsilon) for epsilon in paired["epsilon"]])


def compare(differences: pd.DataFrame, measures: tuple[str, ...], predicted_sign: int = 1) -> pd.DataFrame:
    rows = jointly(differences[differences["measure"].isin(measures)], ["measure", "comparison"])
    return rows.assign(side=predicted_sign * rows["side"], leaning=predicted_sign * np.sign(rows["value"]))


def judge(measures: pd.DataFrame) -> list[Verdict]:
    """The four verdicts, from `fb.per_run`. They go by those of `PERFORMANCE` and `UNFAIRNESS` that it has."""
    bias = bias_differences(measures)
    privacy = privacy_differences(measures)
    loosest = epsilon_label(measures["epsilon"].max())
    return [
        Verdict("H1a", "More data bias gives better overall performance", BASELINE, compare(bias, PERFORMANCE)),
        Verdict("H1b", "More data bias gives worse fairness", BASELINE, compare(bias, UNFAIRNESS)),
        Verdict("H2a", "More privacy gives worse overall performance", loosest, compare(privacy, PERFORMANCE, -1)),
        Verdict("H2b", "More privacy gives worse fairness", loosest, compare(privacy, UNFAIRNESS)),
    ]


def tally(verdicts: list[Verdict]) -> pd.DataFrame:
    """A row per verdict, with how many of its comparisons go each way."""
    ways = {"as predicted": 1, "the opposite": -1, "unclear": 0}
    return pd.DataFrame(
        {"hypothesis": one.label, "claim": one.claim, "verdict": one.outcome}
        | {way: int((one.comparisons["side"] == side).sum()) for way, side in ways.items()}
        for one in verdicts
    )
