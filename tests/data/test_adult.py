import pytest

import fbhelpers as fb

# Wang 2021, Table 3.3.
THESIS_TEST_ROWS = {
    "Female_Amer-Indian-Eskimo": 34,
    "Female_Asian-Pac-Islander": 95,
    "Female_Black": 426,
    "Female_Other": 28,
    "Female_White": 2405,
    "Male_Amer-Indian-Eskimo": 54,
    "Male_Asian-Pac-Islander": 191,
    "Male_Black": 447,
    "Male_Other": 49,
    "Male_White": 5485,
}


def test_rows_and_inputs_are_the_thesis_s(adult):
    assert (len(adult), adult.n_features, adult.positive) == (46_033, 38, ">50K")
    assert adult.frame["income"].value_counts().to_dict() == {"<=50K": 34_611, ">50K": 11_422}


@pytest.mark.parametrize("seed", [0, 7])
def test_the_test_set_is_the_thesis_s(adult, seed):
    test = fb.federate(adult, seed=seed).assignment.query("part == 'test'")
    assert test["group"].value_counts().to_dict() == THESIS_TEST_ROWS
    assert test["target"].value_counts().to_dict() == {"<=50K": 6927, ">50K": 2287}
    assert test["client"].isna().all()


def test_adult_full_has_the_same_rows_and_more_columns(adult):
    full = fb.load("adult-full")
    assert full.frame[adult.frame.columns].equals(adult.frame)
    assert len(full.inputs) == 13
    assert "fnlwgt" not in full.frame
    assert full.fingerprint != adult.fingerprint


def test_a_misspelt_name_gets_the_nearest():
    with pytest.raises(fb.InputError, match="Did you mean 'adult'"):
        fb.load("adlut")
