import numpy as np
import pandas as pd
import pytest
from samples import make_table
from sklearn.metrics import f1_score, precision_score

import fbhelpers as fb
from fbhelpers.chapters.dp_sweep import thesis
from fbhelpers.chapters.dp_sweep.analysis import sampling_noise
from fbhelpers.chapters.dp_sweep.hypotheses import UNFAIRNESS
from fbhelpers.data.federation import TEST
from fbhelpers.metrics.confusion import count
from fbhelpers.metrics.scores import score_many


def keys(seeds):
    return pd.DataFrame({"scenario": "iid", "epsilon": np.inf, "seed": range(seeds)})


def test_expected_noise_is_what_redrawing_the_test_rows_gives_a_fixed_model():
    table = make_table(1500, groups=4)
    predicted = (table.frame["x0"] > 0).to_numpy(int)
    tests = [fb.federate(table, clients=1, seed=seed).part == TEST for seed in range(600)]
    counts = np.stack([count(table.groups.codes[t], table.classes.codes[t], predicted[t], 4, 2) for t in tests])
    noise = sampling_noise(counts, keys(600), table)
    np.testing.assert_allclose(noise["expected"], noise["between_seeds"], rtol=0.08)


def test_fairness_measures_on_counts_worked_by_hand():
    table = make_table(groups=3)
    # Recall: 80 of 100, 20 of 40, and 0 of 10, which is too few to stand alone.
    counts = np.array([[[[300, 0], [20, 80]], [[50, 0], [20, 20]], [[10, 0], [10, 0]]]])
    counts = counts if table.positive == "c1" else counts[..., ::-1, ::-1]
    found = fb.per_run(score_many(counts, table, keys(1)), UNFAIRNESS).set_index("measure")["value"]
    assert found[list(UNFAIRNESS)].tolist() == pytest.approx([1 - 100 / 150, 0.8 - 0.5, 0.8 - 20 / 50])


def test_a_class_size_is_recovered_from_three_weighted_scores():
    actual, predicted = [1] * 7 + [0] * 21, [1] * 4 + [0] * 22 + [1] * 2
    f1, precision = (scorer(actual, predicted, average="weighted") for scorer in (f1_score, precision_score))
    assert thesis.possible_minority_counts(28, 23 / 28, f1, precision) == [7]


def test_the_thesis_s_groups_behave_like_random_rows_and_ours_do_not(adult):
    check = thesis.group_check(fb.sweep(adult, ["iid"], [None], [0], rounds=40), adult)
    large = check.loc[["Male_White", "Female_White", "Female_Black"]]
    assert (large["published_random"] > 0.8).all()
    assert (large["ours_random"] == 0).all()
    assert check.loc["Female_White", "always_majority"] == pytest.approx(0.877, abs=5e-4)
    assert thesis.implied_positives("Female_Other", 28).max() == 12
    assert check.loc["Female_Other", "positives_in_dataset"] == 9
