import numpy as np
import pandas as pd
import pytest

from fbhelpers.analysis.imbalance import global_imbalance, local_imbalance

COUNTS = pd.DataFrame([[30, 10], [0, 30], [0, 0]])  # pooled: (30, 40), of length 50


def test_local_measures_worked_by_hand():
    expected = [[3, 1 - 1300 / (50 * 1000**0.5), 4 / 7], [np.inf, 0.2, 3 / 7], [np.nan, np.nan, 0]]
    np.testing.assert_allclose(local_imbalance(COUNTS), expected)


def test_global_measures_worked_by_hand():
    assert global_imbalance(COUNTS[:2]).tolist() == pytest.approx([4 / 3, (1.2 - 1300 / (50 * 1000**0.5)) / 2, 4 / 3])
    assert global_imbalance(COUNTS)["QI"] == np.inf
