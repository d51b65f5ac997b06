from dataclasses import fields

import pytest
from samples import make_table

import fbhelpers as fb
from fbhelpers import Parameters
from fbhelpers.errors import DataWarning
from fbhelpers.experiments.checks import specs_of
from fbhelpers.experiments.presets import read_parameter_file
from fbhelpers.report.workbook import Workbook

WORKBOOK = Workbook.find()


@pytest.mark.parametrize(
    ("name", "given", "meant"),
    [
        ("epsilons", "[none, 1e-1, 2]", [None, 0.1, 2.0]),
        ("epsilons", "None", [None]),
        ("epsilons", None, [None]),
        ("epsilons", 1, [1.0]),
        ("delta", "1e-6", 1e-6),
        ("seeds", "0,1", [0, 1]),
        ("hidden", "[]", []),
        ("clients", "none", "auto"),
        ("scenarios", '["iid", dirichlet(alpha=1, by=target)]', ["iid", "dirichlet(alpha=1, by=target)"]),
    ],
)
def test_text_from_flags_and_yaml_is_coerced(name, given, meant):
    assert getattr(Parameters.of({name: given}), name) == meant


@pytest.mark.parametrize("values", [{"rounds": True}, {"rounds": "2.5"}, {"epsilons": "one"}, {"seeds": {"a": 1}}])
def test_values_of_the_wrong_kind_are_refused(values):
    with pytest.raises(fb.InputError, match=f"Parameter {next(iter(values))} cannot be"):
        Parameters.of(values)


@pytest.mark.parametrize("field", fields(fb.Recipe), ids=lambda field: field.name)
def test_every_field_of_the_recipe_is_a_parameter_that_reads_its_value_from_text(field):
    text = str(list(field.default) if field.name == "hidden" else field.default)
    value = Parameters.of({field.name: text}).training.get(field.name)
    assert fb.Recipe(**{field.name: value}) == fb.Recipe()


def test_only_the_settings_that_are_given_override_the_recipe():
    defaults = {"recipe": "auto", "rounds": 100, "batch_size": "auto", "evaluate_every": 20, "delta": 1e-5}
    assert Parameters().training == defaults
    given = Parameters.of({"clip": "2", "centre": "no", "cuts": "none", "unit": "auto", "thresholds": "yes"})
    assert given.training == defaults | {"clip": 2.0, "centre": False, "unit": "auto", "thresholds": True}


def test_what_papermill_injects_overrides_a_cell_of_any_form():
    history = [
        "",
        "base = 2\nrounds = base + 1\nseeds = [0]\nseeds += [7]\nclip = 1",
        "# Parameters\nclip = 4\n",
        "oops(",
    ]
    parameters = Parameters.from_notebook({"In": history, "n": 5})
    assert (parameters.rounds, parameters.seeds, parameters.clip, parameters.n) == (3, [0, 7], 4, None)


def test_a_parameter_that_papermill_injected_must_be_known_or_the_notebook_s_own():
    declared = ["", "# Parameters\nrounds = 1\nmine = 1\n"]
    assert Parameters.from_notebook({"In": [*declared, "# Parameters\nrounds = 3\nmine = 2\n"]}).rounds == 3
    with pytest.raises(fb.InputError, match="Did you mean 'rounds'"):
        Parameters.from_notebook({"In": [*declared, "# Parameters\nronuds = 3\n"]})


def test_the_thesis_preset_is_the_whole_grid(adult):
    parameters = Parameters.of(read_parameter_file("thesis", WORKBOOK.presets))
    specs = specs_of(parameters, adult, parameters.scenarios, parameters.epsilons)
    assert len(specs) == 6 * 11 * 5
    assert {(spec.recipe, spec.clients) for spec in specs} == {(fb.Recipe(rounds=500), 10)}


@pytest.mark.parametrize(
    ("groups", "classes", "clients", "n"), [(10, 2, 10, 2), (2, 2, 10, 1), (3, 2, 9, 2), (0, 7, 7, 2), (0, 2, 10, 1)]
)
def test_clients_and_n_fit_the_table_alike_in_a_sweep_and_in_one_federation(groups, classes, clients, n):
    table = make_table(2000, classes, groups)
    federation = fb.federate(table, "non-iid-100", "auto")
    assert (federation.counts("group" if groups else "target") > 0).sum(axis=1).tolist() == [n] * clients
    swept = fb.federations(table, ["iid", "non-iid-100"], clients="auto")
    assert swept["non-iid-100"].fingerprint == federation.fingerprint
    assert len(swept["iid"].clients) == clients


def test_a_chapter_s_settings_give_the_same_run_from_python():
    table, parameters = make_table(), Parameters.of({"rounds": 2})
    grid = fb.sweep(table, ["iid"], [1], jobs=1, **parameters.dealing(["iid"]), **parameters.training)
    run = fb.train(fb.federate(table), epsilon=1, rounds=2, batch_size="auto")
    assert run.recipe.batch_size == 8 < fb.train(fb.federate(table), rounds=1).recipe.batch_size == 256
    assert grid["value"].equals(run.metrics["value"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_are_read_as_editors_save_them(tmp_path, encoding):
    (tmp_path / "p.yaml").write_bytes("# ε\r\nrounds: 3\r\n".encode(encoding))
    assert read_parameter_file(str(tmp_path / "p.yaml"), WORKBOOK.presets) == {"rounds": "3"}


@pytest.mark.parametrize(
    ("text", "message"), [("rounds: [", "as YAML"), ("rounds:3", "name: value"), ("n: 1\nn: 2", "n twice")]
)
def test_bad_files_are_refused(tmp_path, text, message):
    (tmp_path / "p.yaml").write_text(text)
    with pytest.raises(fb.InputError, match=message):
        read_parameter_file(str(tmp_path / "p.yaml"), WORKBOOK.presets)


def test_a_key_repeated_inside_a_parameter_is_named_and_the_last_is_used(tmp_path):
    (tmp_path / "p.yaml").write_text("recode:\n  sex: {M: f, F: f, M: m}\n")
    with pytest.warns(DataWarning, match="lists M twice"):
        values = read_parameter_file(str(tmp_path / "p.yaml"), WORKBOOK.presets)
    assert values == {"recode": {"sex": {"M": "m", "F": "f"}}}


def test_the_default_preset_agrees_with_the_defaults():
    assert Parameters.of(read_parameter_file("default", WORKBOOK.presets)).model_dump() == Parameters().model_dump()


def test_only_an_untouched_recipe_on_a_large_table_is_quickened(adult):
    usual = fb.Parameters()
    assert usual.training["rounds"] == usual.any_recipe["rounds"] == 100
    quick = usual.quickened(usual.training | {"clients": "auto"}, adult)
    assert (quick["rounds"], quick["learning_rate"], quick["evaluate_every"]) == (25, 0.2, 5)
    assert "learning_rate" not in usual.quickened(usual.training | {"recipe": "tuned"}, adult)
    for given in [{"rounds": 100}, {"clip": 5}, {"learning_rate": 0.01}, {"clients": 50}]:
        parameters = fb.Parameters.of(given)
        assert parameters.quickened(parameters.training, adult) == parameters.training
    assert usual.quickened(usual.training | {"rounds": 40}, adult)["rounds"] == 40
    assert usual.quickened(usual.training, fb.load("adult", sample=20_000)) == usual.training
    assert usual.quickened(usual.training, make_table(40_000, classes=3)) == usual.training
