"""A site's budget, its ledger and its log."""

import csv
import hashlib
import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from consortium import Consortium, changed, make_patients, readable_by_others, with_keys
from hypothesis import given
from hypothesis import strategies as st
from opacus.accountants.analysis.rdp import get_privacy_spent
from typer.testing import CliRunner

import fbhelpers as fb
from fbhelpers.cli import app
from fbhelpers.sites import keys, log, rehearsal
from fbhelpers.sites.budget import Budget, stored_budget
from fbhelpers.sites.ledger import ledger, shown_epsilon, total_rho
from fbhelpers.sites.own_results import write_results

ORDERS = 1 + np.geomspace(1e-3, 1e5, 4000)


@pytest.fixture
def consortium(tmp_path):
    """Only south and west have a budget."""
    consortium = Consortium.of(make_patients((60, 60, 60)), tmp_path, name="first")
    for name in ("budget.json", log.LOG):
        (north(consortium) / name).unlink()
    return consortium


def north(consortium):
    return keys.site_folder(consortium.home, "north")


def begin(consortium, budget=None, **fields):
    """Have the sites answer the first sum of a study, which charges all of it."""
    begun = replace(consortium, study=changed(consortium.study, **fields), sites={})
    begun.start("north", budget)
    begun.run_until(2)


def command(consortium, name, *options):
    return CliRunner().invoke(app, ["ledger", "--name", name, "--home", str(consortium.home), *map(str, options)])


def opacus_epsilon(rho, delta):
    return get_privacy_spent(orders=ORDERS, rdp=ORDERS * rho, delta=delta)[0]


@given(st.lists(st.tuples(st.floats(0.01, 10), st.sampled_from([1e-9, 1e-5, 1e-2])), min_size=1, max_size=4))
def test_a_ledger_s_epsilon_is_that_of_opacus_rounded_up(studies):
    frame = pd.DataFrame(studies, columns=["epsilon", "delta"]).assign(charged=1.0)
    for row, (epsilon, delta) in enumerate(studies):
        assert opacus_epsilon(total_rho(frame[row : row + 1]), delta) == pytest.approx(epsilon, rel=1e-3)
    expected = opacus_epsilon(total_rho(frame), 1e-5)
    assert expected * 0.9999 <= shown_epsilon(total_rho(frame), 1e-5) <= expected * 1.011


def test_a_study_s_large_delta_counts_against_the_budget(consortium):
    with pytest.raises(fb.InputError, match=r"would have spent ε = 0\.65.*passes its budget of ε = 0\.01 at δ = 1e-05"):
        begin(consortium, budget=0.01, epsilon=0.001, delta=0.1)
    for name in "abc":
        begin(consortium, budget=1.2, name=name, epsilon=0.001, delta=0.1)
    assert opacus_epsilon(total_rho(ledger(north(consortium))), 1e-5) == pytest.approx(1.1802, abs=1e-4)
    assert "north has spent ε = 1.19 at δ = 1e-05 for one row" in command(consortium, "north").output
    with pytest.raises(fb.InputError, match=r"passes its budget of ε = 1\.2 "):
        begin(consortium, name="d", epsilon=0.001, delta=0.1)


def test_a_tiny_epsilon_with_a_large_delta_runs_to_the_end(tmp_path):
    figures = Consortium.of(make_patients(), tmp_path, epsilon=0.001, delta=0.1).run()
    assert 0 < figures.model.privacy["epsilon"] <= 0.001


def test_an_abandoned_study_counts_but_a_greeting_and_going_on_cost_nothing(consortium):
    consortium.start("north", budget=1.1)
    consortium.run_until(1)
    second = changed(consortium.study, name="second", epsilon=0.5)
    consortium.start("north", budget=0.5, study=second)
    consortium.sites.clear()
    consortium.run_until(3)
    with pytest.raises(fb.InputError, match=r"would have spent ε = 1\.15 in all"):
        consortium.start("north", study=second)
    consortium.start("north", study=changed(second, epsilon=0.3))
    consortium.start("north", budget=1)


def test_a_site_needs_a_first_budget_and_only_a_logged_command_raises_it(consortium):
    with pytest.raises(fb.InputError, match=r"has no budget yet\. Give --budget"):
        begin(consortium)
    begin(consortium, budget=1)
    with pytest.raises(fb.InputError, match=r"--budget cannot raise it.*fbhelpers ledger --name north --set-budget 2"):
        begin(consortium, budget=2, name="second")
    assert stored_budget(north(consortium)) == Budget(1)

    assert command(consortium, "north", "--set-budget", 2, "--delta", 1e-6).exit_code == 0
    begin(consortium, name="second")
    changes = pd.read_csv(north(consortium) / log.LOG).query("step == 'budget'")["content"]
    assert changes.str.replace(r" \(ρ.*", "", regex=True).tolist() == [
        "The budget was set to ε = 1 at δ = 1e-05",
        "The budget was changed from ε = 1 at δ = 1e-05 to ε = 2 at δ = 1e-06",
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--set-budget", "nan"], "The budget must be"),
        (["--set-budget", 0], "The budget must be"),
        (["--set-budget", 1, "--delta", 2], "delta"),
        (["--delta", 1e-6], "goes with --set-budget"),
        (["--renamed-from", "nort"], "no site 'nort'"),
        (["--renamed-from", "south"], "'south' has spent nothing"),
        (["--renamed-from", "north"], "the same name"),
    ],
)
def test_the_ledger_command_names_what_is_wrong(consortium, options, cause):
    result = command(consortium, "north", *options)
    assert result.exit_code == 2
    assert cause in result.output
    assert stored_budget(north(consortium)) is None


@pytest.fixture
def renamed(consortium):
    """North has spent its budget, and comes back to a second study as "northern"."""
    begin(consortium, budget=1)
    study = changed(consortium.study, name="second", sites=dict.fromkeys(["northern", "south", "west"]))
    files = consortium.files | {"northern": consortium.files["north"]}
    return replace(consortium, study=with_keys(study, consortium.home), files=files, sites={})


def test_a_new_name_does_not_start_afresh_but_can_take_over_the_ledger(renamed):
    with pytest.raises(fb.InputError, match=r"new name in a home where.*--renamed-from north`"):
        renamed.start("northern", budget=1)
    assert "northern has spent ε = 1 " in command(renamed, "northern", "--renamed-from", "north").output
    with pytest.raises(fb.InputError, match=r"would have spent ε = 1\.47"):
        renamed.start("northern")
    with pytest.raises(fb.InputError, match="new name in a home where"):
        renamed.start("north", budget=1, study=changed(renamed.study, sites=renamed.study.sites | north_key(renamed)))


def north_key(consortium):
    return {"north": (consortium.home / "north.pub").read_text().rpartition(" ")[0]}


def test_a_new_name_for_other_people_gets_a_budget_of_its_own(renamed):
    assert command(renamed, "northern", "--set-budget", 1).exit_code == 0
    renamed.run_until(2)
    assert ledger(keys.site_folder(renamed.home, "northern"))["study"].tolist() == ["second"]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    consortium = Consortium.of(make_patients(), tmp_path_factory.mktemp("logged"), thresholds=True)
    consortium.run()
    return consortium


def test_the_log_says_what_each_reply_answered(finished):
    sums = pd.read_csv(north(finished) / log.LOG).query("numbers > 0")
    assert sums[["asked", "rows", "share", "noise", "transcript"]].notna().all(axis=None)
    asked = sums.groupby("content")["asked"].first()
    assert asked["Each site's count of each class"] == "Counts in these cells: classes (no, yes)."
    assert "ward, by the levels general, heart, lung" in asked["Histograms of the columns"]
    assert re.search("regression of ill on .* made from age, weight, smoker, sex, ward", asked["Clipped gradients"])
    assert sums.query("rows != 'held-out'")["share"].sum() == pytest.approx(1, abs=1e-4)


def test_the_chain_can_be_checked_from_its_description(finished):
    with (north(finished) / log.LOG).open(encoding="utf-8", newline="") as file:
        _, *lines = csv.reader(file)
    chain = ""
    for *cells, stated in lines:
        chain = hashlib.sha256(json.dumps([chain, *cells]).encode()).hexdigest()
        assert stated == chain
    assert f"Its hash chain is whole, up to {chain}." in command(finished, "north").output


@pytest.mark.parametrize(
    "tamper",
    [
        lambda lines: [*lines[:4], lines[4].replace(b"training", b"held-out"), *lines[5:]],
        lambda lines: lines[:4] + lines[5:],
        lambda lines: [*lines[:4], lines[5], lines[4], *lines[6:]],
    ],
    ids=["changed", "removed", "swapped"],
)
def test_a_log_that_was_changed_is_found_out(finished, tmp_path, tamper):
    lines = (north(finished) / log.LOG).read_bytes().splitlines(keepends=True)
    (tmp_path / log.LOG).write_bytes(b"".join(tamper(lines)))
    log.append(tmp_path, {"content": "A later line does not mend it"})
    with pytest.raises(fb.InputError, match="changed at or just before entry 4"):
        log.verified_end(tmp_path)


def test_the_home_and_a_site_s_results_are_their_owner_s_alone(finished, tmp_path):
    write_results(finished.sites["north"], tmp_path / "report")
    folders = [finished.home / "sites", keys.coordinator_folder(finished.home), tmp_path / "report"]
    assert readable_by_others(*folders) == []


@pytest.mark.parametrize(("home", "old_file"), [("out/home", None), (None, "out/sites/north/private.key")])
def test_a_rehearsal_keeps_keys_out_of_the_folder_that_is_shared(tmp_path, home, old_file):
    if old_file:
        (tmp_path / old_file).parent.mkdir(parents=True)
        (tmp_path / old_file).touch()
    with pytest.raises(fb.InputError, match="holds keys"):
        rehearsal.home_for(tmp_path / "out", home and tmp_path / home)


def test_a_rehearsal_does_not_raise_a_real_site_s_budget(consortium):
    begin(consortium, budget=1)
    table = fb.load(make_patients(), target="ill", client="site")
    later = changed(consortium.study, name="rehearsed")
    with pytest.raises(fb.InputError, match="passes its budget of ε = 1 "):
        rehearsal.site_jobs(table, later, None, consortium.home)
