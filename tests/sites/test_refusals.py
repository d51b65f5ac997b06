"""What a site and a coordinator refuse."""

import shutil

import pytest
from consortium import Consortium, looks_uniform, make_patients

import fbhelpers as fb
from fbhelpers.releasing.questions import Grid, Histograms, Size
from fbhelpers.sites import conducting, keys, participant
from fbhelpers.sites.ledger import ledger
from fbhelpers.sites.messages import encode
from fbhelpers.sites.participant import Participant
from fbhelpers.sites.records import Journal, sole_use
from fbhelpers.sites.study_file import StudyFile


@pytest.fixture
def consortium(tmp_path):
    return Consortium.of(make_patients(), tmp_path, name="first")


def changed(study, **fields):
    return StudyFile.of(study.terms | fields)


def run_until(consortium, step):
    """Returns the message of that step, which no site has seen."""

    def stopping(message, names):
        if message["step"] == step:
            raise KeyboardInterrupt(message)
        return consortium.exchange(message, names)

    with pytest.raises(KeyboardInterrupt) as stop:
        consortium.run(stopping)
    return stop.value.args[0]


def nothing_sent(consortium):
    return not any("masked" in reply for _, _, reply in consortium.received) and all(
        ledger(keys.site_folder(consortium.home, name)).empty for name in consortium.study.sites
    )


def test_an_unknown_site(consortium):
    with pytest.raises(fb.InputError, match=r"Unknown site 'nort'.*'north'"):
        Participant(consortium.study, "nort", consortium.start("north").own, consortium.home, 1)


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


def test_another_version(consortium, monkeypatch):
    monkeypatch.setattr(conducting, "VERSION", "9.9")
    with pytest.raises(fb.InputError, match=r"Site 'north' has refused.*version 9\.9"):
        consortium.run()
    assert nothing_sent(consortium)


def test_the_budget_holds_over_all_studies_and_an_abandoned_one_counts(consortium):
    with pytest.raises(fb.InputError, match=r"takes ε = 1\. That would pass the budget of 0\.9 at 'north'"):
        consortium.start("north", budget=0.9)
    second = changed(consortium.study, name="second", epsilon=0.5)
    run_until(consortium, 1)
    consortium.start("north", budget=0.5, study=second)  # a greeting costs nothing
    consortium.sites.clear()
    run_until(consortium, 3)
    with pytest.raises(fb.InputError, match=r"other studies have spent 1\. That would pass the budget of 1\.49"):
        consortium.start("north", budget=1.49, study=second)
    consortium.start("north", budget=1.5, study=second)
    consortium.start("north", budget=1)  # going on costs no more


def test_other_rows_in_mid_study(consortium):
    run_until(consortium, 3)
    path = consortium.files["north"]
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))
    with pytest.raises(fb.InputError, match="from other rows"):
        consortium.start("north")


def test_a_site_that_has_lost_its_ledger(consortium):
    run_until(consortium, 1)
    shutil.rmtree(consortium.sites.pop("south").journal.folder)
    with pytest.raises(fb.InputError, match=r"Site 'south' has refused.*no longer has"):
        consortium.run()


def test_a_mask_key_that_its_site_did_not_sign(consortium):
    message = run_until(consortium, 1)
    message["greetings"]["west"]["mask_key"] = message["greetings"]["south"]["mask_key"]
    assert "'west' is not signed" in consortium.sites["north"](message)["refusal"]
    assert nothing_sent(consortium)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"step": 2}, "another question"),
        ({"step": 5}, "ledger has 2 steps"),
        ({"share": 0.995}, "overspend"),
        ({"share": -1}, "overspend"),
        ({"share": 1e-60}, "too small for its noise"),
        ({"question": encode(Histograms((Grid(("ill",)),)))}, "does not release"),
        ({"tally": "classes", "about": {}}, "second request"),
        ({"tally": "rows", "about": {}}, "does not release 'rows'"),
        ({"question": {"Popen": {}}}, "It has failed"),
    ],
)
def test_a_request_that_the_study_does_not_allow(consortium, change, cause):
    message = run_until(consortium, 3)
    site = consortium.sites["north"]
    assert cause in site(message | change)["refusal"]
    assert "refusal" in site(message)
    assert len(site.journal.steps) == 2
    assert cause in (site.folder / "sent.csv").read_text()


def test_nothing_is_answered_after_the_end(consortium):
    figures = consortium.run()
    message = consortium.received[-1][1] | {"step": len(figures.sums) + 1, "question": encode(Size()), "share": 1e-12}
    assert "has ended" in consortium.start("north")(message)["refusal"]


def test_sites_that_are_asked_different_questions_open_no_sum(consortium):
    message = run_until(consortium, 3)
    shares = {"north": 0.1, "south": 0.1, "west": 0.2}
    replies = [consortium.sites[name](message | {"share": share})["masked"] for name, share in shares.items()]
    assert looks_uniform([sum(numbers) % 2**64 for numbers in zip(*replies, strict=True)])


def test_an_error_s_text_stays_at_the_site(consortium, monkeypatch):
    def failing(site, request):
        raise ValueError("row 17 has 313.37")

    monkeypatch.setattr(participant, "site_step", failing)
    with pytest.raises(fb.InputError, match="Site 'north' has refused") as error:
        consortium.run()
    assert "313" not in str(error.value)
    assert "313" in str(consortium.sites["north"].refusal)


def test_a_damaged_ledger_is_not_taken_for_an_empty_one(consortium):
    run_until(consortium, 3)
    (Journal.of(consortium.sites["north"].folder, consortium.study).folder / "step-01.json").write_text("{")
    with pytest.raises(fb.InputError, match=r"step-01\.json is damaged"):
        consortium.start("north", study=changed(consortium.study, name="second"))


def test_one_ledger_serves_one_process(tmp_path):
    with sole_use(tmp_path), pytest.raises(fb.InputError, match="Another fbhelpers"), sole_use(tmp_path):
        pass


def test_a_clipping_bound_of_zero(consortium):
    step = 3
    while "Moments" not in (message := run_until(consortium, step))["question"]:
        step += 1
    message["question"]["Moments"]["bound"] = 0
    assert "bound is too small" in consortium.sites["north"](message)["refusal"]


def test_a_question_that_fails_is_charged_and_no_other_takes_its_place(consortium, monkeypatch):
    message = run_until(consortium, 1)
    with monkeypatch.context() as patch:
        patch.setattr(participant, "site_step", None)
        assert "It has failed" in consortium.sites["north"](message)["refusal"]
    assert ledger(consortium.sites["north"].folder)["epsilon"].tolist() == [1]
    assert "has been charged" in consortium.start("north")(message | {"about": {"other": 1}})["refusal"]
