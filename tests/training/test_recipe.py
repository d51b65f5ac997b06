from dataclasses import FrozenInstanceError, fields

import numpy as np
import pytest

import fbhelpers as fb


@pytest.mark.parametrize(
    ("name", "nearest_valid", "invalid"),
    [
        ("rounds", 1, 0),
        ("rounds", 1_000_000, 1_000_001),
        ("epochs", 1, 0),
        ("epochs", 10_000, 10_001),
        ("batch_size", 1, 0),
        ("batches", 1, 0),
        ("learning_rate", 1e-300, 0),
        ("momentum", 0, -0.01),
        ("momentum", 0.99, 1),
        ("average", 0, -0.01),
        ("average", 1, 1.01),
        ("cuts", 0, -1),
        ("cuts", 50, 51),
        ("hidden", (1,), (0,)),
        ("hidden", (8192,), (8193,)),
        ("hidden", (1,) * 100, (1,) * 101),
        ("honest", 1, 0),
        ("clip", 1e-300, 0),
        ("update_clip", 1e-300, 0),
        ("participation", 0.001, 0.0009),
        ("participation", 1, 1.01),
        ("faulty", 0, -1),
        ("fault_scale", 1e-300, 0),
        ("evaluate_every", 1, 0),
    ],
)
def test_a_setting_is_accepted_up_to_its_limit(name, nearest_valid, invalid):
    assert getattr(fb.Recipe(noise="shared", **{name: nearest_valid}), name) == nearest_valid
    with pytest.raises(fb.InputError, match=name):
        fb.Recipe(noise="shared", **{name: invalid})


@pytest.mark.parametrize("name", [field.name for field in fields(fb.Recipe) if field.name != "device"])
@pytest.mark.parametrize("value", ["3", float("nan"), [[]]])
def test_a_value_of_the_wrong_kind_is_refused_by_the_setting_s_name(name, value):
    with pytest.raises(fb.InputError, match=name):
        fb.Recipe(**{name: value})


@pytest.mark.parametrize("settings", [{"rounds": True}, {"rounds": 2.0}, {"clip": True}, {"centre": 1}, {"clip": None}])
def test_flags_and_numbers_do_not_stand_for_each_other(settings):
    with pytest.raises(fb.InputError):
        fb.Recipe(**settings)


def test_values_get_the_plain_types_that_store_keys_are_made_from():
    recipe = fb.Recipe(
        rounds=np.int64(3), clip=2, momentum=np.float32(0.5), hidden=[np.int32(4)], unit=np.str_("client")
    )
    values = [recipe.rounds, recipe.clip, recipe.momentum, recipe.hidden, recipe.unit]
    assert repr(values) == "[3, 2.0, 0.5, (4,), 'client']"
    with pytest.raises(FrozenInstanceError):
        recipe.rounds = 4


def test_an_error_in_the_user_s_file_stays_the_cause(tmp_path):
    (tmp_path / "broken.py").write_text("1 / 0")
    with pytest.raises(fb.InputError) as refusal:
        fb.Recipe(fusion=f"{tmp_path}/broken.py:Rule")
    assert isinstance(refusal.value.__cause__, ZeroDivisionError)
