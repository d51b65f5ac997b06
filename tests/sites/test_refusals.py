"""What a site and a coordinator refuse."""

import shutil

import pytest
from consortium import Consortium, changed, make_patients

import fbhelpers as fb
from fbhelpers.sites import keys, participant
from fbhelpers.sites.ledger import ledger
from fbhelpers.sites.participant import Participant
from fbhelpers.sites.records import Journal, sole_use


@pytest.fixture
def consortium(tmp_path):
    return Consortium.of(make_patients(), tmp_path, name="first")


def nothing_sent(consortium):
    return not any("masked" in reply for _, _, reply in consortium.received) and all(
        ledger(keys.site_folder(consortium.home, name)).empty for name in consortium.study.sites
    )


def test_an_unknown_site(consortium):
    with pytest.raises(fb.InputError, match=r"Unknown site 'nort'.*'north'"):
        Participant(consortium.study, "nort", consortium.start("north").data, consortium.home, 1)


def test_a_site_with_another_key_or_none(consortium):
    (keys.site_folder(consortium.home, "north") / keys.KEY).unlink()
    with pytest.raises(fb.InputError, match=r"no key in .*fbhelpers keys --name north"):
        consortium.start("north")
    keys.make_site_key(consortium.home, "north", consortium.home)
    with pytest.raises(fb.InputError, match="not the study's key for 'north'"):
        consortium.start("north")


def test_a_study_without_a_site_s_key(consortium):
    consortium.study = changed(consortium.study, sites=consortium.study.sites | {"west": None})
    for attempt in (consortium.run, lambda: consortium.start("north")):
        with pytest.raises(fb.InputError, match="no key for 'west'"):
            attempt()


@pytest.mark.parametrize("fields", [{"epsilon": 2}, {"honest": 1}, {"release": ["model"]}, {"held_out": 0.5}])
def test_a_study_file_that_differs(consortium, fields):
    consortium.start("south", study=changed(consortium.study, **fields))
    with pytest.raises(fb.InputError, match=f"Site 'south' has refused.*differs.*'{next(iter(fields))}'"):
        consortium.run()
    assert nothing_sent(consortium)


def test_another_version(consortium):
    with pytest.raises(fb.InputError, match=r"Site 'north' has refused.*version '9\.9'"):
        consortium.run(lambda message, names: consortium.exchange(message | {"fbhelpers": "9.9"}, names))
    assert nothing_sent(consortium)


def test_other_rows_in_mid_study(consortium):
    consortium.run_until(3)
    path = consortium.files["north"]
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))
    with pytest.raises(fb.InputError, match="from other rows"):
        consortium.start("north")


def test_a_site_that_has_lost_its_ledger(consortium):
    consortium.run_until(1)
    shutil.rmtree(consortium.sites.pop("south").journal.folder)
    with pytest.raises(fb.InputError, match=r"Site 'south' has refused.*no longer has"):
        consortium.run()


def test_a_mask_key_that_its_site_did_not_sign(consortium):
    message = consortium.run_until(1)
    message["greetings"]["west"]["mask_key"] = message["greetings"]["south"]["mask_key"]
    assert "'west' is not signed" in consortium.sites["north"](message)["refusal"]
    assert nothing_sent(consortium)


def test_nothing_is_answered_after_the_end(consortium):
    figures = consortium.run()
    message = consortium.received[-1][1] | {"step": figures.exchanges - 1}
    assert "has ended" in consortium.start("north")(message)["refusal"]


def test_an_error_s_text_stays_at_the_site(consortium, monkeypatch):
    def failing(*arguments):
        raise OSError("/data/ward 313 is full")

    monkeypatch.setattr(participant, "pair_masks", failing)
    with pytest.raises(fb.InputError, match="Site 'north' has refused") as error:
        consortium.run()
    assert "313" not in str(error.value)
    assert "313" in str(consortium.sites["north"].refusal)


@pytest.mark.parametrize("reply", [None, {}, {"masked": []}, {"masked": [-1] * 6}, {"masked": [0.5] * 6}])
def test_a_malformed_reply_opens_nothing(consortium, reply):
    consortium.run_until(1)
    with pytest.raises(fb.InputError, match="Site 'north' has sent a reply that the protocol does not have"):
        consortium.run(lambda message, names: [("north", reply)])
    assert Journal.of(keys.coordinator_folder(consortium.home), consortium.study)[1]["masked"] == {}


def test_a_damaged_ledger_is_not_taken_for_an_empty_one(consortium):
    consortium.run_until(3)
    (Journal.of(consortium.sites["north"].folder, consortium.study).folder / "step-01.json").write_text("{")
    with pytest.raises(fb.InputError, match=r"step-01\.json is damaged"):
        consortium.start("north", study=changed(consortium.study, name="second"))


def test_one_ledger_serves_one_process(tmp_path):
    with sole_use(tmp_path), pytest.raises(fb.InputError, match="Another fbhelpers"), sole_use(tmp_path):
        pass
