import re

import numpy as np
import pandas as pd
import pytest
from samples import make_table, needs, with_sizes
from sklearn import metrics

import fbhelpers as fb
from fbhelpers.analyses.pdfl import validation
from fbhelpers.analyses.pdfl.diagnosis import _shipped_predictor
from fbhelpers.analyses.pdfl.examples import TARGETS, WIDE_TARGETS, Examples, shipped, shipped_examples
from fbhelpers.analyses.pdfl.own_measures import CURVE
from fbhelpers.analyses.pdfl.predictor import BenefitModel
from fbhelpers.experiments.store import Store
from fbhelpers.training.simulation import Training

COUNTS = pd.DataFrame(
    [[900, 700], [15, 20], [800, 10], [400, 0], [300, 200], [500, 150]], list("abcdef"), ["no", "yes"]
)
FEW = shipped("cohorts.csv.gz").query("dataset == 'adult' and cohort < 12")
WIDE = shipped("wide_cohorts.csv.gz").query("dataset == 'bank' and cohort < 14")


def test_a_store_spares_the_cross_validation_and_changes_no_prediction(store_folder, tmp_path, monkeypatch):
    def predicted(cohorts, store=None):
        examples = Examples.of(cohorts)
        return BenefitModel.fit(examples, "poster", store).predict(examples.measures)

    other = FEW.assign(benefit=-FEW["benefit"])
    (tmp_path / "file").touch()
    expected = predicted(FEW)
    assert not store_folder.exists()
    assert predicted(FEW, Store(tmp_path / "file")).equals(expected)
    assert predicted(FEW, Store()).equals(expected)
    assert predicted(other, Store()).equals(predicted(other))
    monkeypatch.setattr("fbhelpers.analyses.pdfl.predictor.cross_val_predict", None)
    assert predicted(FEW, Store()).equals(expected)


def test_counts_alone_give_sensible_predictions_with_intervals(recwarn):
    frame = fb.diagnose(COUNTS)
    assert not recwarn
    assert list(frame.index) == list("abcdef")
    assert frame["gain"].isna().tolist() == [name == "d" for name in "abcdef"]
    assert all(frame[name]["b"] > frame[name]["a"] + 0.1 for name in ("p_gain", "p_benefit"))  # smallest and largest
    assert frame["p_contribution"]["a"] > frame["p_contribution"]["c"] + 0.2  # mixed, against nearly one class
    assert (frame["p_benefit"]["d"], frame["benefit_high"]["d"] <= 0) == (0, True)


def test_the_order_of_clients_and_classes_and_an_unused_class_do_not_matter():
    other = COUNTS.iloc[::-1, ::-1].assign(never=0).rename_axis("client").reset_index()
    pd.testing.assert_frame_equal(fb.diagnose(other).loc[COUNTS.index], fb.diagnose(COUNTS), check_names=False)


@pytest.mark.filterwarnings("ignore:Clients")
@pytest.mark.slow
def test_it_trains_nothing_and_foresees_what_valuate_measures(monkeypatch):
    table = make_table(9000, classes=4, groups=0, numbers=4)
    federations = [fb.federate(table, "dirichlet", 8, seed, min_size=60) for seed in range(4)]
    with monkeypatch.context() as patch:
        patch.setattr(Training, "rounds", None)
        predicted = pd.concat(map(fb.diagnose, federations), ignore_index=True)
    settings = {"rounds": 50, "batch_size": 72, "learning_rate": 0.1}
    measured = pd.concat([fb.valuate(federation, **settings) for federation in federations], ignore_index=True)
    assert predicted["benefit"].corr(measured["benefit"], "spearman") > 0.5
    assert predicted["contribution"].corr(measured["contribution"], "spearman") > 0.3


def test_unfamiliar_clients_are_named():
    with pytest.warns(UserWarning, match=r"Clients 'b' lie outside.*fewer rows"):
        assert fb.diagnose(COUNTS.replace({15: 2, 20: 1}))["unfamiliar"].astype(bool).sum() == 1
    with pytest.warns(UserWarning, match="more clients"):
        fb.diagnose(pd.concat([COUNTS] * 20, ignore_index=True))
    with pytest.warns(UserWarning, match="more noise"):
        fb.diagnose(COUNTS, epsilon=0.001)


def test_an_empty_client_gives_nothing_and_one_client_is_refused():
    with pytest.warns(UserWarning, match="no rows"):
        empty = fb.diagnose(with_sizes(make_table(), [200, 0, 1, 100])).loc[1]
    assert (empty["p_contribution"], empty["contribution"], np.isnan(empty["benefit"])) == (0, 0, True)
    with pytest.raises(fb.InputError, match="Only one client"):
        fb.diagnose(COUNTS[:1])
    with pytest.raises(fb.InputError, match="one class"):
        fb.diagnose(COUNTS.assign(yes=0))


@pytest.mark.parametrize(
    ("cohorts", "message"),
    [
        (FEW.assign(format=3), "Upgrade fbhelpers"),
        (FEW.drop(columns="FI"), "lacks 'FI'"),
        (FEW.assign(benefit=np.nan), "Row 1 of the cohorts has no value for benefit"),
        (FEW.assign(counts="1 x"), "damaged"),
        (FEW.query("cohort < 3"), "10 or more"),
        (pd.concat([FEW, WIDE]), "mixes wide cohorts"),
        (WIDE.drop(columns="gain"), "lacks 'gain'"),
        (WIDE.assign(own_auc=np.nan), "no value for own_auc"),
        (WIDE.assign(epsilon="one"), "“one” for epsilon"),
        (WIDE.assign(recipe="mine"), "“mine” for recipe"),
        ("nowhere.csv", "Cannot read"),
    ],
)
def test_bad_cohorts_are_refused(cohorts, message):
    with pytest.raises(fb.InputError, match=message):
        fb.diagnose(COUNTS, cohorts=cohorts)


@pytest.mark.parametrize("holdout", [(validation.UNSEEN, "covtype", "all"), (validation.SAME, "adult", "poster")])
@pytest.mark.slow
def test_the_shipped_evaluation_is_what_the_code_finds_today(holdout):
    fresh = validation.run_holdout(shipped_examples(), validation.Holdout(*holdout))["evaluation"]
    stored = shipped("evaluation.csv").merge(fresh[list(validation.Holdout._fields)].drop_duplicates())
    pd.testing.assert_frame_equal(fresh, stored, atol=0.01)


@pytest.mark.parametrize("protocol", [validation.SAME, validation.UNSEEN])
def test_no_cohort_is_predicted_by_a_model_that_learned_from_it(monkeypatch, protocol):
    examples, tested = shipped_examples(), []

    class Spy:
        def __init__(self, learned, *_):
            self.learned = learned.about

        def predict(self, measures):
            rows, apart = examples.about.loc[measures.index], "cohort" if protocol == validation.SAME else "dataset"
            assert not set(rows[apart]) & set(self.learned[apart])
            tested.extend(rows.index)
            return pd.DataFrame(
                {f"{a}{t}{b}": rows[t] for t in TARGETS for a, b in [("p_", ""), ("", ""), ("", "_low"), ("", "_high")]}
            )

    monkeypatch.setattr(BenefitModel, "fit", Spy)
    validation.run_holdout(examples, validation.Holdout(protocol, "mnist", "poster"))
    assert sorted(tested) == list(examples.about.index[examples.about["dataset"] == "mnist"])


def test_the_scores_of_a_predictor_equal_scikit_learn_s():
    examples = shipped_examples()
    held_out = examples[examples.about["dataset"] == "adult"]
    predicted = BenefitModel.fit(examples[examples.about["dataset"] == "mnist"], "poster").predict(held_out.measures)
    row = validation.quality(held_out.about, predicted).iloc[1]
    pair = held_out.about["contribution"] > 0, predicted["p_contribution"] > 0.5
    assert [row["accuracy"], row["balanced_accuracy"]] == pytest.approx(
        [metrics.accuracy_score(*pair), metrics.balanced_accuracy_score(*pair)]
    )


def test_every_measure_is_in_one_family():
    for wide, families in ((False, validation.FAMILIES), (True, validation.WIDE_FAMILIES)):
        for name in shipped_examples(wide).measures:
            assert sum(bool(re.fullmatch(pattern, name)) for pattern in families.values()) == 1, name


def test_the_chance_the_size_and_the_interval_agree():
    predicted = _shipped_predictor("counts").predict(shipped_examples(wide=True).measures)
    for target in WIDE_TARGETS:
        chance, size, low, high = predicted.filter(like=target).dropna().to_numpy().T
        assert np.array_equal(chance > 0.5, size > 0)
        assert (chance[low > 0] > 0.95).all() and (chance[high < 0] < 0.05).all()
        assert ((low <= size) & (size <= high)).all()


def test_intervals_widen_until_they_hold_on_a_dataset_that_is_off():
    def coverage(spreads):
        rng = np.random.default_rng(0)
        dataset = np.arange(6000) % len(spreads)
        measures = pd.DataFrame(rng.normal(size=(6000, 3)), columns=["LI", "LDI", "QI"]).assign(top_share=0.5, rows=5)
        values = 0.01 * (measures["QI"] + np.array(spreads)[dataset] * rng.normal(size=6000))
        about = pd.DataFrame({"dataset": dataset, "cohort": 0, "benefit": values, "contribution": values})
        examples = Examples(about, measures)
        predicted = BenefitModel.fit(examples[about.index < 3000], "poster").predict(measures[3000:])
        return values[3000:].between(predicted["benefit_low"], predicted["benefit_high"]).groupby(dataset[3000:]).mean()

    assert coverage([1] * 6).mean() == pytest.approx(0.9, abs=0.025)
    assert coverage([1] * 5 + [2])[5] > 0.8  # an interval for the average dataset would hold 66% of it


def test_more_noise_lowers_what_is_predicted_and_shared_noise_less_so():
    none, shared, local = (
        fb.diagnose(COUNTS, **settings)[["gain", "benefit"]].mean()
        for settings in ({}, {"epsilon": 0.3, "noise": "shared"}, {"epsilon": 0.3, "noise": "local"})
    )
    assert ((none > shared) & (shared > local)).all()
    assert fb.diagnose(COUNTS, epsilon=0.3)[["gain", "benefit"]].mean().tolist() == [shared["gain"], local["benefit"]]


def test_sites_curves_go_with_counts_by_name():
    federation = with_sizes(make_table(2000), [500, 60, 300])
    counts, curves = federation.counts(), fb.learning_curves(federation)
    found = fb.diagnose(counts, curves=curves)
    assert found.equals(fb.diagnose(counts, curves=curves[::-1].reset_index()))
    assert not found.equals(fb.diagnose(counts))
    assert fb.learning_curves(make_table()).index.tolist() == ["sample"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epsilon": -1}, "epsilon"),
        ({"noise": "central"}, "'shared'"),
        ({"recipe": "tunde"}, "Did you mean 'tuned'"),
        ({"epsilon": 1, "cohorts": FEW}, "know no ε"),
        ({"curves": COUNTS}, "own_auc"),
        ({"curves": WIDE[CURVE][:5].set_axis(list("abcde"))}, "lacks 'f'"),
        ({"curves": 100 * WIDE[CURVE][:6].set_axis(list("abcdef"))}, "above 1"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(fb.InputError, match=message):
        fb.diagnose(COUNTS, **settings)


@pytest.mark.parametrize("name", ["adult", pytest.param("heart", marks=needs("heart"))])
def test_the_default_run_and_heart_lie_in_range(name):
    federation = fb.federate(fb.load(name), "natural" if name == "heart" else "non-iid-70")
    assert not any(fb.diagnose(federation, epsilon=epsilon)["unfamiliar"].any() for epsilon in (None, 1.0))
