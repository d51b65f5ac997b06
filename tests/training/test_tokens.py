"""Token ids reach a model as they are, and thousands of classes are scored without a confusion matrix."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as sk
from torch import nn

import fbhelpers as fb
from fbhelpers.errors import InputError
from fbhelpers.metrics import confusion
from fbhelpers.metrics.intervals import margins, weighted

WORDS = 12
TOKENS = {"last": "token"}


def sentences(rows=600):
    rng = np.random.default_rng(0)
    last = rng.integers(WORDS, size=rows)
    return pd.DataFrame({"age": rng.normal(50, 9, rows), "last": last, "next": (last + 1) % WORDS})


@pytest.fixture(scope="module")
def table():
    return fb.load(sentences(), target="next", types=TOKENS)


class Bigram(nn.Module):
    size = WORDS

    def __init__(self, inputs, classes):
        super().__init__()
        self.embedding = nn.Embedding(self.size, classes)

    def forward(self, rows):
        assert torch.equal(rows[:, 1], rows[:, 1].round())
        return self.embedding(rows[:, 1].long())


@pytest.mark.parametrize("recipe", ["thesis", "tuned", "auto"])
def test_ids_reach_the_model_unchanged(table, recipe):
    federation = fb.federate(table, clients=2)
    run = fb.train(federation, recipe, model=Bigram, epsilon=8.0, rounds=20, learning_rate=20, centre=True)
    inputs = run.model[0](torch.from_numpy(federation.encoder.transform(table.frame)))
    assert inputs[:, 1].tolist() == sentences()["last"].tolist()
    assert (run.predictions["predicted"] == run.predictions["target"]).all()


def test_a_file_s_ids_are_read_under_its_schema_and_other_cells_become_0(tmp_path):
    frame = sentences().astype({"last": object})
    frame.loc[:6, "last"] = ["", "2.5", "-1", str(2**24), "the", " 7 ", "11.0"]
    frame.to_csv(tmp_path / "words.csv", index=False)
    with pytest.warns(UserWarning, match="token") as caught:
        fb.load(tmp_path / "words.csv", target="next", types=TOKENS).schema.save(tmp_path / "schema.yaml")
        table = fb.load(tmp_path / "words.csv", schema=tmp_path / "schema.yaml")
    assert any("5 rows without a token" in str(warning.message) for warning in caught)
    inputs = fb.federate(table).encoder.transform(table.frame)
    assert inputs[:, 1:].ravel().tolist() == [0, 0, 0, 0, 0, 7, 11, *frame["last"][7:]]


def test_an_embedding_that_is_too_small_is_refused(table):
    class Short(Bigram):
        size = WORDS - 1

    with pytest.raises(InputError, match="Token ids go up to 11"):
        fb.train(fb.federate(table), model=Short)


def test_a_model_that_mixes_the_rows_tokens_is_refused(table):
    class Mixing(Bigram):
        def forward(self, rows):
            return super().forward(rows) + super().forward(rows).mean(0)

    with pytest.raises(InputError, match="depends on the other rows"):
        fb.train(fb.federate(table), model=Mixing)


@pytest.mark.parametrize(
    "call",
    [
        lambda table: fb.train(fb.federate(table)),
        lambda table: fb.sweep(table, ["iid"], [None], [0]),
        lambda table: fb.federate(table, "feature-noise"),
        lambda table: fb.resample(fb.federate(table), "smote"),
        lambda table: fb.compare(fb.federate(table)),
        lambda table: fb.diagnose(fb.federate(table)),
        lambda table: fb.imbalance(fb.federate(table)),
        lambda table: fb.release(fb.load(sentences(), schema=table.schema), epsilon=1.0),
    ],
)
def test_what_would_take_ids_for_amounts_refuses_them(table, call):
    with pytest.raises(InputError, match="token ids in 'last' for amounts"):
        call(table)


def many_classes(classes, rows=15_000):
    rng = np.random.default_rng(0)
    word = np.append(np.arange(classes), rng.zipf(1.3, rows - classes) % classes)
    columns = {"x": np.log1p(word) + rng.normal(0, 0.1, rows), "side": rng.choice(["a", "b"], rows), "word": word}
    with pytest.warns(UserWarning, match="Under 5 rows"):
        return fb.load(pd.DataFrame(columns), target="word", group="side", types={"word": "token"})


def test_many_classes_are_scored_as_scikit_learn_does():
    table = many_classes(300, 4000)
    runs = fb.sweep(table, ["iid"], [None], [0], clients=2, rounds=5, grid={"learning_rate": [1e-9, 0.3]}, details=True)
    runs = runs.best("accuracy")
    run = fb.train(fb.federate(table, clients=2), rounds=5, learning_rate=0.3)
    said = run.tested
    actual, predicted = said.actual, said.predicted
    assert len(set(predicted)) > 1
    expected = {
        "accuracy": sk.accuracy_score(actual, predicted),
        "precision": sk.precision_score(actual, predicted, average="weighted", zero_division=0),
        "f1": sk.f1_score(actual, predicted, average="weighted"),
        "log_loss": sk.log_loss(actual, said.probabilities, labels=range(300)),
    }
    for scores in (run.metrics, runs.metrics):
        overall = scores.query("scope == 'overall'").set_index("metric")
        assert overall["value"][list(expected)].to_dict() == pytest.approx(expected)
        assert overall["n"]["accuracy"] == len(actual)
    by_group = run.metrics.query("scope == 'group' and metric == 'accuracy'")["value"]
    assert by_group.tolist() == pytest.approx(pd.Series(actual == predicted).groupby(said.groups).mean().tolist())
    assert np.isfinite(fb.valuate(run.federation, rounds=2)["benefit"]).all()
    with pytest.raises(InputError, match="at most 200 classes"):
        fb.compare(run.federation)


@pytest.mark.slow
def test_memory_grows_with_the_classes_and_not_with_their_square():
    peaks = []
    for classes in (750, 750, 3000):  # the first run loads what all need
        federation = fb.federate(many_classes(classes), clients=2, test_size=0.02)
        tracemalloc.start()
        assert len(fb.train(federation, rounds=4, evaluate_every=1).metrics) > classes
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 6 * peaks[1]


def test_many_classes_need_a_stated_type():
    frame = pd.DataFrame({"x": np.arange(3000) % 7, "code": [f"c{row % 300}" for row in range(3000)]})
    with pytest.raises(InputError, match=r"300 classes.*'category'"):
        fb.load(frame, target="code")
    assert len(fb.load(frame, target="code", types={"code": "category"}).classes.names) == 300


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.integers(0, 99), st.floats(0, 1), st.sampled_from(["precision", "f1"]))
def test_margins_give_the_matrix_s_score_and_no_narrower_an_interval(seed, skill, metric):
    rng = np.random.default_rng(seed)
    actual, guessed = rng.zipf(1.5, (2, 500)) % 201
    predicted = np.where(rng.random(500) < skill, actual, guessed)
    matrix = sk.confusion_matrix(actual, predicted, labels=range(201))
    kept = confusion.count(np.zeros_like(actual), actual, predicted, 1, 201)[0]
    assert np.array_equal(margins(kept), margins(matrix))
    found, whole = weighted(kept, metric), weighted(matrix, metric)
    assert found.value == pytest.approx(whole.value)
    assert whole.low - 0.02 < found.low <= whole.low + 1e-12
    assert whole.high - 1e-12 <= found.high < whole.high + 0.02
