"""Which models may be written, and who can read their files."""

import json
import warnings
from pathlib import Path

import pytest
from samples import make_table, mode

import fbhelpers as fb

pytestmark = pytest.mark.usefixtures("open_umask")
TABLE = make_table()
REFUSAL = r"does not cover .*the encoder's exact means.*use fb\.release.*outside_epsilon=True"


def train(**settings):
    return fb.train(fb.federate(TABLE, clients=2), "tuned", rounds=2, **settings)


@pytest.fixture(scope="module")
def released():
    with warnings.catch_warnings(action="ignore"):
        return fb.release(TABLE, 5)


@pytest.fixture(params=["unseeded", "seeded", "personalised", "loaded from an older file"])
def from_private_run(request):
    if request.param == "loaded from an older file":
        saved = json.loads((Path(__file__).parent.parent / "formats/model-1.json").read_text())
        saved["privacy"] = {"guarantee": "record", "epsilon": 1.0, "delta": 1e-5, "seeded": False}
        return fb.Predictor.from_saved(saved)
    if request.param == "unseeded":
        return train(epsilon=1.0, seed=None).predictor
    run = train(epsilon=1.0, seed=0)
    if request.param == "personalised":
        return run.personalised(run.federation.clients[0])
    return run.predictor


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_model_from_a_run_with_epsilon_is_refused_before_anything_is_written(from_private_run, tmp_path):
    path = tmp_path / "model.json"
    path.write_text("earlier")
    with pytest.raises(fb.InputError, match=REFUSAL):
        from_private_run.save(path)
    with pytest.raises(fb.InputError, match=REFUSAL):
        from_private_run.to_json()
    with pytest.raises(fb.InputError, match=REFUSAL):
        from_private_run.save(path, outside_epsilon="no")
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "earlier")

    from_private_run.save(path, outside_epsilon=True)
    assert (mode(path), path.read_text()) == (0o600, from_private_run.to_json(outside_epsilon=True))
    with pytest.raises(fb.InputError, match=REFUSAL):
        fb.Predictor.load(path).save(tmp_path / "copy.json")


def test_only_a_file_that_is_wholly_inside_epsilon_is_open_to_others(released, tmp_path):
    without_dp = train().predictor
    with warnings.catch_warnings(action="error"):
        released.save(tmp_path / "released.json")
        without_dp.save(tmp_path / "no-dp.json")
    with pytest.warns(UserWarning, match="Keep it with them"):
        released.personalised(TABLE.frame).save(tmp_path / "personalised.json")
    modes = {path.stem: mode(path) for path in tmp_path.iterdir()}
    assert modes == {"released": 0o666, "no-dp": 0o600, "personalised": 0o600}


@pytest.mark.filterwarnings("ignore:ε is void")
def test_a_model_that_was_trained_without_noise_is_saved_with_no_epsilon(tmp_path):
    predictor = fb.train(fb.federate(make_table()), epsilon=1, rounds=1, add_noise=False).predictor
    with pytest.raises(fb.InputError, match="without noise"):
        predictor.save(tmp_path / "model.json")
    predictor.save(tmp_path / "model.json", outside_epsilon=True)
    privacy = fb.Predictor.load(tmp_path / "model.json").privacy
    assert (privacy["guarantee"], privacy["epsilon"]) == ("void", None)
