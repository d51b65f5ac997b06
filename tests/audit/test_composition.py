import numpy as np
import pytest
from composition import recovered
from samples import make_table, needs, with_sizes
from torch import nn

import fbhelpers as fb

TABLE = make_table(3000, classes=4)
FEDERATION = fb.federate(TABLE, "dirichlet(alpha=0.5, by=target)", 5)


@needs("mnist")
@pytest.mark.slow
def test_on_skewed_mnist_without_dp_the_cosine_is_above_095():
    found = recovered(fb.load("mnist"), seed=0, participation=0.25)
    assert found["a round"] >= 0.95
    assert found["a client, one round"] >= 0.95
    assert found["even guess"] < 0.9


@pytest.mark.parametrize("settings", [{}, {"epsilon": 8.0}, {"model": nn.Linear}])
def test_it_recovers_each_client_s_mix_and_the_round_s(settings):
    found = fb.composition(FEDERATION, rounds=6, participation=0.6, **settings)
    counts = FEDERATION.counts()
    each = found.dropna(subset="client").groupby(["client", "name"])[["estimate", "actual"]].mean().unstack()
    np.testing.assert_allclose(each["actual"], counts.div(counts.sum(axis=1), axis=0))
    assert (each["estimate"] - each["actual"]).abs().max(axis=None) < 0.12
    for _, rows in found.groupby("round"):
        present = counts.loc[rows["client"].dropna().unique()].sum()
        together = rows[rows["client"].isna()]
        np.testing.assert_allclose(together["actual"], present / present.sum())
        assert together["estimate"].sum() == pytest.approx(1)


@pytest.mark.parametrize("cover", [{"noise": "shared"}, {"unit": "client"}])
def test_a_server_that_sees_only_a_sum_tells_nothing_of_one_client(cover):
    found = fb.composition(FEDERATION, epsilon=8.0, rounds=2, **cover)
    assert (len(found), found["client"].count()) == (2 * 4, 0)


def test_what_it_cannot_work_with_is_refused():
    with pytest.raises(fb.InputError, match="validation rows"):
        fb.composition(with_sizes(TABLE, [100]), rounds=1)
    with pytest.raises(fb.InputError, match="must end in a linear layer"):
        fb.composition(FEDERATION, rounds=1, model=lambda inputs, classes: nn.Linear(inputs, classes, bias=False))


def test_the_attack_on_a_client_s_mix_beats_the_guess():
    """Each of two clients holds one class, so guessing one mix for both is off by ½ on average."""
    table = make_table(2500, groups=2)
    errors = fb.audit.class_mix_test(table, "non-iid-100(by=target)", [None, 2], [0, 1], clients=2, rounds=20, jobs=1)
    means = fb.summarise(errors, by=["epsilon", "way"]).set_index("way")["value"]
    assert means["guessing the federation's mix"].tolist() == pytest.approx([0.5, 0.5])
    assert means["from its updates"].max() < 0.1


@pytest.mark.parametrize(
    "cover", [{"noise": "shared"}, {"model": lambda inputs, classes: nn.Linear(inputs, classes, bias=False)}]
)
def test_the_attack_has_no_rows_where_it_cannot_run(cover):
    assert fb.audit.class_mix_test(TABLE, "iid", [8], clients=3, rounds=2, jobs=1, **cover).empty
