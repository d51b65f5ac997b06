"""The user's own rule, scenario, measure and model: from Python, by import path, and when they are broken."""

import sys
from dataclasses import dataclass
from functools import partial

import nbformat
import numpy as np
import pandas as pd
import pytest
from released import ROOT
from report_checks import check_fit_to_share, visible_text
from samples import make_frame, make_table
from sklearn.metrics import matthews_corrcoef

import fbhelpers as fb
from fbhelpers.experiments.workers import Workers
from fbhelpers.report.workbook import Workbook
from notebooks import run_here

TABLE = make_table(600)
SMALL = {"clients": 3, "rounds": 3, "hidden": [4], "learning_rate": 0.5, "jobs": 1}
MINE = """
import numpy as np
from sklearn.metrics import matthews_corrcoef
import fbhelpers as fb

class Damped(fb.Fusion):
    def __init__(self, rate=1.0):
        self.rate = rate

    def fuse(self, updates):
        return self.rate * updates.mean()

def by_loss(updates):
    return updates.mean(updates.client_losses())

def by_x0(rows, clients, rng, blur=0.5):
    return np.argsort(np.argsort(rows["x0"].to_numpy() + rng.normal(0, blur, len(rows)))) * clients // len(rows)

def matthews(rows):
    return matthews_corrcoef(rows.actual, rows.predicted)

def line(inputs, classes, width=3):
    from torch import nn
    return nn.Sequential(nn.Linear(inputs, width), nn.Tanh(), nn.Linear(width, classes))

NUMBER = 3
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "mine.py").write_text(MINE)
    (tmp_path / "broken.py").write_text("import numpy\n\nimport absent_module")
    (tmp_path / "garbled.py").write_text("def (")
    return tmp_path


@dataclass
class Damped(fb.Fusion):
    rate: float
    other: int = 1

    def fuse(self, updates):
        return self.rate * updates.mean()


def test_two_settings_of_one_rule_get_a_name_each(folder):
    rules = [Damped(1), Damped(0.1), "mine:Damped(rate=0.1)", fb.named(Damped(1), "plain"), "fedavg"]
    by_name = fb.per_run(fb.sweep(TABLE, "iid", [None], fusions=rules, **SMALL), "log_loss").set_index("fusion")[
        "value"
    ]
    assert list(by_name.index) == ["Damped(rate=1)", "Damped(rate=0.1)", *rules[2:]]
    assert by_name.iloc[0] == by_name["plain"] == by_name["fedavg"] != by_name.iloc[1] == by_name.iloc[2]
    with pytest.raises(fb.InputError, match=r"same name, '<lambda>'.*fb\.named"):
        fb.sweep(TABLE, "iid", [None], fusions=[lambda u: u.mean(), lambda u: -u.mean()], **SMALL)


def test_chapter_6_keeps_two_settings_of_one_rule_apart():
    parameters = fb.Parameters.of({"fusions": [Damped(1), Damped(0.1), "fedavg"], "fusion": Damped(1)})
    rules, _ = fb.usable_rules([*parameters.fusions, parameters.fusion], clients=3, faulty=1)
    swept = fb.sweep(TABLE, "iid", [None], fusions=rules, **SMALL)
    assert swept["fusion"].unique().tolist() == ["Damped(rate=1)", "Damped(rate=0.1)", "fedavg"]


@pytest.mark.slow
def test_a_file_s_code_reaches_the_workers(folder, store_folder):
    own = {"fusion": "mine.py:Damped(rate=0.5)", "measures": "mine.py:matthews", **SMALL}
    there = fb.sweep(TABLE, ["mine.py:by_x0"], [None], [0, 1], **own | {"jobs": 2})
    for path in store_folder.iterdir():
        path.unlink()
    pd.testing.assert_frame_equal(there, fb.sweep(TABLE, ["mine.py:by_x0"], [None], [0, 1], **own))


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("absent.py:Rule", "Cannot import the fusion rule 'absent.py:Rule'.*No such file"),
        ("absent.module:Rule", "Cannot import the fusion rule 'absent.module:Rule'.*No module named 'absent'"),
        ("mine:Dampd", "mine has no Dampd. Did you mean 'Damped'"),
        ("broken:Rule", r"'broken:Rule'.*absent_module.*line 3"),
        ("garbled.py:Rule", "'garbled.py:Rule'. SyntaxError"),
        ("mine:Damped(speed=2)", r"'mine:Damped\(speed=2\)' raised TypeError.*speed"),
        ("mine:by_loss(speed=2)", r"'mine:by_loss\(speed=2\)' raised TypeError.*speed"),
        ("mine:Damped(2)", "Write its options as in"),
        ("mine:NUMBER", "must be a function or a class"),
    ],
)
def test_a_rule_that_cannot_be_imported_is_named_before_any_training(folder, rule, message, monkeypatch):
    monkeypatch.setattr(Workers, "run", None)
    with pytest.raises(fb.InputError, match=message):
        fb.sweep(TABLE, "iid", [None], fusions=["fedavg", rule], **SMALL)


@pytest.mark.parametrize(
    ("method", "body", "message"),
    [
        ("fuse", lambda u: u.mean() * (1 / (2 - u.round)), r", in round 2, raised ZeroDivisionError.*line \d+"),
        ("fuse", lambda u: u.vectors, r" must return one number for each of the model's 46 weights.*\(3, 46\)"),
        ("fuse", lambda u: None, " must return one number .* returned nothing"),
        ("fuse", lambda u: {"step": 1}, " must return an array of numbers from fuse, but returned dict"),
        ("start_turn", lambda turn: turn.memory["absent"], " raised KeyError: 'absent'"),
        ("start_turn", lambda turn: turn.model, ".*must return an fb.Brief, but returned ndarray"),
        ("start_turn", lambda turn: fb.Brief(turn.model, correction=[1, 2]), ".*correction.*46 weights"),
        ("start_turn", lambda turn: fb.Brief(turn.model, class_weights=[1, -1]), ".*class_weights must be 2 numbers"),
        ("brief", lambda *_: 1 / 0, " raised ZeroDivisionError"),
        ("end_turn", lambda turn, trained: np.ones(turn.client), " must return the same shape from end_turn"),
        ("row_statistic", lambda rows: rows.losses.sum(), " must return a number or an array for each row"),
        ("check", lambda clients: 1 / 0, " raised ZeroDivisionError"),
    ],
)
def test_a_broken_rule_is_named(method, body, message):
    rule = type("Broken", (Damped,), {method: staticmethod(body)})(1)
    with pytest.raises(fb.InputError, match=f"The fusion rule 'Broken'{message}"):
        fb.sweep(TABLE, "iid", [None], fusion=rule, **SMALL)


@pytest.mark.parametrize("jobs", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_finished_cells_are_kept(jobs, store_folder):
    def failing(updates):
        raise RuntimeError("no good")

    settings = SMALL | {"jobs": jobs, "fusions": [*(f"fedprox(mu={mu})" for mu in range(9)), failing]}
    with pytest.raises(fb.InputError, match=r"'failing'.*no good"):
        fb.sweep(TABLE, "iid", [None], **settings)
    assert len(list(store_folder.iterdir())) >= 9 - 2 * (jobs - 1)  # another worker may be at its last two


def by_sign(rows, clients, rng, column="x0"):
    return rows[column] > 0


def test_an_own_scenario_deals_as_it_says_and_its_options_can_be_swept(store_folder):
    dealt = fb.federate(TABLE, by_sign, 2, column="x1").assignment.dropna(subset="client")
    assert (dealt["client"] == (TABLE.frame.loc[dealt.index, "x1"] > 0)).all()
    runs = fb.sweep(TABLE, [by_sign, "iid"], [None], grid={"column": ["x0", "x1"]}, details=True, **SMALL)
    sizes = runs.clients.query("client == 1").set_index(["scenario", "column"])["rows"]
    assert (
        sizes["by_sign", "x1"]
        == fb.federate(TABLE, partial(by_sign, column="x1"), 3).sizes[1]
        != sizes["by_sign", "x0"]
    )
    assert len(list(store_folder.iterdir())) == 3


@pytest.mark.parametrize(
    ("deal", "message"),
    [
        (lambda rows, clients, rng: rows["absent"], "raised KeyError"),
        (lambda rows, clients, rng: [0, 1], r"must return a client for each of the \d+ rows"),
        (
            lambda rows, clients, rng: np.full(len(rows), clients),
            "must return client numbers from 0 to 9, but returned 10",
        ),
        (lambda rows, clients, rng: rows["g"], "must return client numbers from 0 to 9, but returned 'g"),
        (lambda rows, clients, rng: np.random.default_rng().integers(2, size=len(rows)), "deals differently"),
        (lambda rows: 0, r"must be a function of \(rows, clients, rng\)"),
    ],
)
def test_a_broken_scenario_is_named(deal, message):
    with pytest.raises(fb.InputError, match=f"The scenario 'mine' {message}"):
        fb.federate(TABLE, fb.named(deal, "mine"))


def matthews(rows):
    return matthews_corrcoef(rows.actual, rows.predicted)


def mistakes(rows):
    return np.mean(rows.actual != rows.predicted)


mistakes.higher_is_better = False


def test_an_own_measure_scores_stored_runs_without_training(monkeypatch):
    settings = SMALL | {"scenarios": "iid", "epsilons": [None, 5], "seeds": [0, 1], "thresholds": "demographic-parity"}
    fb.sweep(TABLE, **settings)
    monkeypatch.setattr(Workers, "run", None)
    runs = fb.sweep(TABLE, measures=[matthews, mistakes], details=True, **settings)
    for scores in (runs.metrics, runs.validation):
        wrong, right = (fb.per_run(scores, one)["value"] for one in (mistakes, "accuracy"))
        np.testing.assert_allclose(wrong, 1 - right)
    run = fb.train(fb.federate(TABLE, clients=3), runs.specs[0].recipe)
    expected = matthews_corrcoef(run.predictions["target"], run.predictions["predicted"])
    assert fb.per_run(runs.metrics, "matthews")["value"][0] == matthews(run.tested) == pytest.approx(expected)
    assert fb.available_measures(runs.metrics).loc["mistakes", "better"] == "lower"
    assert fb.summarise(runs.metrics, matthews)["low"].notna().all()


def test_valuation_and_comparison_go_by_an_own_measure():
    federation = fb.federate(TABLE, "quantity", 3)
    own, built_in = (fb.valuate(federation, score=one, shapley=True, rounds=3) for one in (mistakes, "accuracy"))
    columns = ["benefit", "contribution", "shapley"]
    pd.testing.assert_frame_equal(own[columns], built_in[columns])
    assert own.eval("contribution_low <= contribution <= contribution_high").all()
    comparison = fb.compare(federation, [None], 2, 1, rounds=3, jobs=1, details=True)
    both = comparison.measured(mistakes).merge(comparison.scores.query("metric == 'accuracy'"), on=["client", "arm"])
    assert len(both) == 12
    np.testing.assert_allclose(both["value_x"], 1 - both["value_y"])


@pytest.mark.parametrize(
    ("measure", "message"),
    [
        (fb.named(lambda rows: rows.losses, "each"), "'each' must return one number"),
        (fb.named(lambda rows: rows.absent, "typo"), "'typo' raised AttributeError"),
        (fb.named(mistakes, "accuracy"), "built-in measure 'accuracy'"),
        ("sklearn.metrics:f1_score", "f1_score' must be a function of one argument"),
        ("selection_rate", "a value for each group"),
    ],
)
def test_a_broken_measure_is_named(measure, message):
    with pytest.raises(fb.InputError, match=message):
        fb.sweep(TABLE, "iid", [None], measures=[measure], **SMALL)


def test_a_model_by_import_path_takes_options(folder):
    run = fb.train(fb.federate(TABLE, clients=2), model="mine.py:line(width=7)", rounds=1)
    assert run.model[0].out_features == 7
    with pytest.raises(fb.InputError, match=r"The model 'line\(width=wide\)' raised TypeError"):
        fb.train(fb.federate(TABLE), model="mine.py:line(width=wide)", rounds=1)


STUDY = """
dataset: own.csv
target: y
group: g
client: site
scenarios: ["mine.py:by_x0(blur=0.1)", iid]
focus: mine.py:by_x0
fusion: mine.py:Damped(rate=0.9)
fusions:
  - mine:Damped(rate=0.5)
  - median
measures: [mine.py:matthews, macro_f1]
score: mine.py:matthews
epsilons: [none, 5]
remedy_epsilon: 5
seeds: [0, 1]
rounds: 3
folds: 2
repeats: 1
shapley: 0
skews: [1]
most_seeds: 0
crowds: [4]
canaries: 100
audit_epsilons: [4]
minority_shares: []
"""


@pytest.fixture
def study(tmp_path, monkeypatch):
    """In a folder of its own, which is not the working one."""
    monkeypatch.setattr(sys, "path", [*sys.path])
    own = tmp_path / "study"
    own.mkdir()
    make_frame(900).assign(site=np.resize(list("abc"), 900)).to_csv(own / "own.csv", index=False)
    (own / "mine.py").write_text(MINE)
    (own / "study.yaml").write_text(STUDY)
    return own / "study.yaml"


@pytest.mark.slow
def test_a_parameter_file_brings_them_into_every_chapter_where_they_apply(study, tmp_path):
    result = run_here(*"01234678", "-f", study, cwd=tmp_path)
    assert result.exit_code == 0, result.stderr
    out = tmp_path / "reports"
    check_fit_to_share(out)
    pages = {int(path.name[:2]): visible_text(path) for path in out.glob("0*.html")}
    assert [number for number in sorted(pages) if "matthews on " in pages[number]] == [0, 1, 2, 4, 6, 7]
    assert (out / "tables/03_pdfl_prediction/measured_by_score.csv").exists()
    assert "code of Damped(rate=0.9) hash " in pages[0]

    def column(table, name):
        return set(pd.read_csv(out / f"tables/{table}.csv")[name])

    assert column("02_dp_sweep/metrics", "scenario") == {"by_x0(blur=0.1)", "iid"}
    assert column("06_fusion/scores", "fusion") == {"fedavg", "Damped(rate=0.5)", "median", "Damped(rate=0.9)"}
    assert "the rule Damped(rate=0.9)" in column("04_sampling/scores", "method") & column(
        "07_remedies/scores", "remedy"
    )
    assert "mine.py:by_x0(blur=0.1)" in (out / "tables/07_remedies/recipe.yaml").read_text()


@pytest.mark.slow
def test_an_own_model_runs_in_the_chapters_and_a_rule_that_voids_epsilon_is_not_recommended(study, tmp_path):
    own = ["-p", "model", f"{study.parent}/mine.py:line", "-p", "fusion", f"{study.parent}/mine.py:by_loss"]
    assert run_here("1", "4", "7", "-f", study, *own, cwd=tmp_path).exit_code == 0
    out = tmp_path / "reports"
    check_fit_to_share(out)
    assert "your own module" in visible_text(out / "01_data_bias.html")
    assert "the model line" in set(pd.read_csv(out / "tables/07_remedies/scores.csv")["remedy"])
    effects = pd.read_csv(out / "tables/04_sampling/effects.csv").query("method == 'the rule by_loss'")
    assert set(effects.query("epsilon < inf")["guarantee"]) == {"void"}
    assert set(effects.query("measure == 'macro F1 on validation rows'")["epsilon"]) == {np.inf}


@pytest.mark.slow
def test_the_parameters_cell_can_hold_the_code_itself(study, tmp_path):
    Workbook(ROOT).copy_to(tmp_path)
    path = tmp_path / "notebooks/01_data_bias.ipynb"
    notebook = nbformat.read(path, 4)
    notebook.cells[1].source += f"""{MINE}
dataset, target, seeds, rounds = "study/own.csv", "y", [0, 1], 3
scenarios, fusion, measures = ["iid", by_x0], Damped(0.5), [matthews]
"""
    nbformat.write(notebook, path)
    assert run_here("1", cwd=tmp_path).exit_code == 0
    text = visible_text(tmp_path / "reports/01_data_bias.html")
    assert [
        words for words in ("by_x0", "fuses them by Damped", "matthews on the test rows") if words not in text
    ] == []


def test_the_command_refuses_a_rule_that_cannot_be_imported(tmp_path):
    result = run_here("6", "-p", "fusions", "fedavg,absent.py:Rule", cwd=tmp_path)
    assert result.exit_code == 2
    assert "Cannot import the fusion rule 'absent.py:Rule'" in result.stderr
