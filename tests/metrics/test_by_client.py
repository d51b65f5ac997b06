"""Each client's test rows, and its scores on them."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, roc_auc_score

import fbhelpers as fb
from fbhelpers.data.federation import TEST, TRAIN


def test_a_real_client_is_scored_on_its_own_test_rows_and_an_own_measure_sees_them():
    def worst_client(rows):
        return pd.Series(rows.actual == rows.predicted).groupby(rows.clients).mean().min()

    table = fb.load("adult", client="race", group="sex", sample=3000)
    runs = fb.sweep(table, "natural", [None], rounds=5, measures=[worst_client], jobs=1, details=True)
    run = fb.train(fb.federate(table), rounds=5)
    rows = run.predictions.assign(risk=run.tested.probabilities[:, 1])
    found = runs.metrics_by_client.pivot(index="client", columns="metric", values="value")
    for client, own in rows.groupby(table.frame["race"], observed=True):
        accuracy = accuracy_score(own["target"], own["predicted"])
        assert found.loc[client, ["accuracy", "worst_client"]].tolist() == pytest.approx([accuracy] * 2)
        if own["target"].nunique() > 1:
            assert found.loc[client, "auc"] == pytest.approx(roc_auc_score(own["target"], own["risk"]))
    assert fb.per_run(runs.metrics, worst_client)["value"].item() == found["accuracy"].min()
    assert len(fb.summarise(runs.metrics_by_client, "accuracy", by="client")) == 5


@pytest.mark.parametrize("scenario", ["iid", "non-iid-100", "dirichlet(alpha=0.3, by=target)", "quantity"])
def test_a_simulated_client_s_test_rows_have_its_size_and_its_mix(adult, scenario):
    federation = fb.federate(adult, scenario)
    tested = pd.crosstab(federation.test_clients, adult.cells[federation.part == TEST], normalize=True)
    is_trained = federation.part == TRAIN
    trained = pd.crosstab(federation.owner[is_trained], adult.cells[is_trained], normalize=True)
    assert trained.sub(tested, fill_value=0).abs().sum(axis=None) / 2 < 0.06


def test_and_its_features(adult):
    federation = fb.federate(adult, "feature-cluster", 4)
    centres = [federation.rows(TRAIN, client).features.mean(axis=0) for client in range(4)]
    nearest = np.linalg.norm(federation.rows(TEST).features[:, None] - centres, axis=2).argmin(axis=1)
    assert np.mean(nearest == federation.test_clients) > 0.85
