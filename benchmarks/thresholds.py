"""Each criterion's thresholds beside Fairlearn's ThresholdOptimizer, on the same scores.

Both are fitted on the training rows and scored on the test rows, by Fairlearn's measures. docs/results.md has the
result. Needs stroke in FBHELPERS_DATA.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from fairlearn import metrics
from fairlearn.postprocessing import ThresholdOptimizer
from real_tables import real_table
from sklearn.base import BaseEstimator

import fbhelpers as fb

CRITERIA = {
    "equal-opportunity": ("true_positive_rate_parity", metrics.true_positive_rate_difference),
    "demographic-parity": ("demographic_parity", metrics.demographic_parity_difference),
    "equalised-odds": ("equalized_odds", metrics.equalized_odds_difference),
}


class Scores(BaseEstimator):
    """Its one input is the score."""

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def fit(self, scores: np.ndarray, classes: np.ndarray) -> "Scores":
        return self

    def predict(self, scores: np.ndarray) -> np.ndarray:
        return scores[:, 0]


def scored(
    table: fb.Table, criterion: str, seed: int, epsilon: float | None = None, **settings: object
) -> Iterator[dict[str, object]]:
    """The accuracy and the disparity of the run's model, untouched, under our thresholds and under Fairlearn's."""
    federation = fb.federate(table, seed=seed)
    run = fb.train(federation, "tuned", epsilon=epsilon, thresholds=criterion, seed=seed, **settings)
    rows = federation.assignment
    scores = run.predictor.probabilities(table.frame, recode={}).iloc[:, [table.positive_code]].to_numpy(float)
    actual = table.classes.codes == table.positive_code
    train, test = (rows["part"].to_numpy() == part for part in ("train", "test"))
    constraint, disparity = CRITERIA[criterion]
    theirs = ThresholdOptimizer(estimator=Scores(), constraints=constraint, prefit=True, predict_method="predict")
    theirs.fit(scores[train], actual[train].astype(int), sensitive_features=rows["group"][train])
    groups = rows["group"][test]
    answers = {
        "untouched": scores[test, 0] > 0.5,
        "ours": run.tested.predicted == table.positive_code,
        "Fairlearn": theirs.predict(scores[test], sensitive_features=groups, random_state=seed) == 1,
    }
    for name, own in answers.items():
        gap = disparity(actual[test], own, sensitive_features=groups)
        yield {"criterion": criterion, "by": name, "accuracy": np.mean(own == actual[test]), "disparity": gap}


if __name__ == "__main__":
    tables = {"adult by sex": fb.load("adult", group="sex"), "adult by race": fb.load("adult", group="race")}
    for name, table in (tables | {"stroke by sex": real_table("stroke")}).items():
        for epsilon in (None, 1.0):
            found = pd.DataFrame(
                row for one in CRITERIA for seed in range(5) for row in scored(table, one, seed, epsilon)
            )
            means = found.pivot_table(["accuracy", "disparity"], "criterion", "by", sort=False)
            print(f"{name}, ε = {epsilon}\n{means.round(4).to_string()}\n", flush=True)
