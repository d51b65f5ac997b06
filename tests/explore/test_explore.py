"""The explorer's panels, driven as a browser would drive them."""

import datetime
import inspect
import math
import subprocess
import sys
import tempfile
from html import unescape

import pytest
from ipywidgets import VBox
from processes import until
from released import ROOT
from samples import make_table, make_visits, mode

import fbhelpers as fb
from fbhelpers.cli.planning import plan_chapters
from fbhelpers.experiments.presets import read_parameter_file
from fbhelpers.explore import pins
from fbhelpers.explore.data import DataPanel
from fbhelpers.explore.drift import DriftPanel
from fbhelpers.explore.federation import KINDS, FederationPanel
from fbhelpers.explore.saving import SavePanel
from fbhelpers.explore.training import TrainingPanel
from fbhelpers.report.widgets import Browser, Picture
from fbhelpers.report.workbook import Workbook


def upload(data, name, content):
    about = {"name": name, "type": "", "size": len(content), "last_modified": datetime.datetime.now(datetime.UTC)}
    data.upload.value = (about | {"content": memoryview(content)},)


@pytest.fixture
def panels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = DataPanel("your own file")
    dealing = FederationPanel(data)
    training = TrainingPanel(dealing)
    upload(data, "visits.csv", make_visits(900).replace({"Male": "<b>$a$"}).to_csv(index=False, sep=";").encode())
    data.target.value, data.group.value, training.rounds.value = "readmitted", ("sex",), 5
    return data, dealing, training


def train(training):
    training.start.click()
    training.thread.join()
    assert not training.error.value


@pytest.mark.slow
def test_every_scenario_is_drawn_as_the_controls_move(panels):
    data, dealing, _ = panels
    pictures = {bytes(dealing.picture.value)}
    for dealing.kind.value in KINDS[1:]:
        assert dealing.federation.scenario.kind == dealing.kind.value, dealing.error.value
        pictures.add(bytes(dealing.picture.value))
    assert len(pictures) == len(KINDS)
    dealing.kind.value, dealing.skew.value, dealing.clients.value = "non-iid", 100, 5
    assert (dealing.federation.scenario.label, len(dealing.federation.clients)) == ("non-iid-100", 4)
    assert (dealing.federation.counts("group") > 0).sum(axis=1).tolist() == [1] * 4
    data.client.value = "hospital"
    assert dealing.federation.clients == ("Besançon", "Leeds", "Zürich")


def test_no_panel_hides_a_part_of_its_widget(panels):
    for panel in (*panels, DriftPanel(panels[0]), SavePanel(panels[2])):
        assert not {
            name for name in vars(type(panel)) if name[:2] != "__" and inspect.isfunction(getattr(VBox, name, None))
        }
        assert "application/vnd.jupyter.widget-view+json" in panel._repr_mimebundle_()


def test_errors_are_sentences_in_the_panel_and_go_when_mended(panels):
    data, dealing, training = panels
    data.target.value = "cost"
    assert "looks continuous" in data.error.value
    assert (dealing.federation, bytes(dealing.picture.value)) == (None, b"")
    training.start.click()
    assert "no federation to train" in training.error.value
    data.target.value, data.group.value, training.remedy.value = "readmitted", (), "thresholds"
    assert not data.error.value
    training.start.click()
    training.thread.join()
    assert "thresholds needs a group column" in training.error.value
    assert not training.start.disabled
    upload(data, "<b>.csv", b"")
    assert "&lt;b&gt;.csv is empty" in data.error.value


def test_a_run_can_be_stopped(panels):
    *_, training = panels
    training.rounds.value = 100_000
    training.start.click()
    until(lambda: "Round" in training.status.value)
    training.stop.click()
    training.thread.join()
    assert "Stopped after round" in training.status.value
    assert (training.run, training.start.disabled, training.pin.disabled) == (None, False, True)


@pytest.mark.slow
def test_pinned_runs_are_compared_and_must_share_their_data(panels):
    data, _, training = panels
    pictures = set()
    for training.fusion.value in ("fedavg", "q-fedavg"):
        train(training)
        training.pin.click()
        pictures.add(bytes(training.comparison.value))
    assert list(training.pinned) == ["1: tuned, ε = 1", "2: tuned, q-fedavg, ε = 1 (void)"]
    assert len(pictures - {b""}) == 2
    data.drop.value = ("bmi",)
    train(training)
    training.pin.click()
    assert "on other data" in training.error.value
    training.clear.click()
    training.pin.click()
    assert len(training.pinned) == 1


def test_a_change_of_data_takes_the_old_curve_away_and_names_the_old_run(panels):
    data, _, training = panels
    train(training)
    assert "test rows of visits.csv, partitioned non-iid-70 by group among 10 clients" in training.status.value
    data.source.value = "adult"
    assert (bytes(training.curve.value), "Done" in training.status.value) == (b"", False)
    assert "was on visits.csv" in training.status.value
    training.rounds.value = 100_000
    training.start.click()
    until(lambda: "Round" in training.status.value)
    data.source.value = "your own file"
    training.thread.join()
    assert (training.run, bytes(training.curve.value)) == (None, b"")
    assert "train again" in training.status.value


def test_pins_that_differ_only_in_the_deal_are_told_apart(panels):
    _, dealing, training = panels
    for dealing.by.value in ("group", "target"):
        train(training)
        training.pin.click()
    assert [text.get_text() for text in pins.figure(training.pinned).legends[0].texts] == [
        "1: tuned, ε = 1; non-iid-70 by group, 10 clients",
        "2: tuned, ε = 1; non-iid-70 by class, 10 clients",
    ]
    assert pins.table(training.pinned)["scenario"].tolist() == ["non-iid-70 by group", "non-iid-70 by class"]


def test_groups_that_are_not_drawn_are_counted():
    assert "the 12 largest of 77 groups" in pins.not_drawn(make_table(8000, groups=77))
    assert pins.not_drawn(make_table(groups=12)) == ""


def test_paths_start_at_the_workbook_and_may_have_quotes(tmp_path, monkeypatch):
    for name in ("notebooks", "parameters", "my data"):
        (tmp_path / name).mkdir()
    make_visits(300).to_csv(tmp_path / "my data/v.csv", index=False)
    monkeypatch.chdir(tmp_path / "notebooks")
    data = DataPanel("your own file")
    data.path.value = ' "my data/v.csv" '
    data.target.value = "readmitted"
    table = data.table
    for data.path.value in ("", "typo.csv"):
        assert (data.table, data.target.value) == (table, "readmitted")
    assert "There is no file" in data.error.value
    SavePanel(TrainingPanel(FederationPanel(data))).save.click()
    assert "my data/v.csv" in (tmp_path / "my-study.yaml").read_text()


def test_leaving_a_column_out_keeps_the_scenario_and_says_so(panels):
    data, dealing, _ = panels
    data.client.value = "hospital"
    dealing.kind.value, dealing.by.value = "dirichlet", "target"
    data.drop.value = ("bmi", "sex")
    assert (dealing.federation.scenario.kind, dealing.by.value) == ("dirichlet", "target")
    said = unescape(data.children[-1].value)
    assert "Left out column 'bmi'" in said
    assert "Left out column 'sex'" in said


def test_every_reading_option_can_be_set_and_is_saved(panels, tmp_path):
    data, _, training = panels
    frame = make_visits(900).assign(who=range(900), part=["train", "train", "test"] * 300)
    upload(data, "v.csv", frame.to_csv(index=False, header=False).encode())
    data.options.value = f"columns: [{', '.join(frame)}]\nmissing: {{age: [18]}}"
    data.target.value, data.person.value, data.split.value = "readmitted", "who", "part"
    data.recode.value = "readmitted: {yes: back, no: home}"
    data.positive.value = "home"
    table = data.table
    assert (table.classes.names, table.positive, table.person, table.split) == (("back", "home"), "home", "who", "part")
    assert table.frame["age"].isna().tolist() == (frame["age"] == 18).tolist()
    SavePanel(training).save.click()
    parameters = fb.Parameters.of(read_parameter_file(str(tmp_path / "my-study.yaml"), tmp_path))
    again = fb.load(parameters.dataset, **parameters.reading)
    assert (again.fingerprint, again.positive) == (table.fingerprint, "home")
    for data.options.value, said in {"mising: 1": "Did you mean", "target: x": "of its own", "a:b": "a space"}.items():
        assert said in data.error.value


def test_a_remedy_that_moved_nothing_says_so(panels):
    *_, training = panels
    training.epsilon.value, training.remedy.value = 0.1, "thresholds"
    train(training)
    assert "moved nothing" in training.status.value
    training.epsilon.label, training.rounds.value = "no DP", 100
    train(training)
    assert training.run.outcome.offsets.any()
    assert "moved nothing" not in training.status.value


def test_the_saved_file_repeats_the_run_and_overwrites_nothing(panels, tmp_path):
    _, dealing, training = panels
    dealing.kind.value, training.remedy.value, training.epsilon.value = "dirichlet", "class weights", 2.0
    train(training)
    (saving := SavePanel(training)).save.click()
    text = (tmp_path / "my-study.yaml").read_text()
    assert "dataset: visits.csv" in text
    parameters = fb.Parameters.of(read_parameter_file(str(tmp_path / "my-study.yaml"), tmp_path))
    table = fb.load(parameters.dataset, **parameters.reading)
    settings = parameters.dealing(parameters.scenarios) | parameters.training
    again = fb.sweep(table, parameters.scenarios, parameters.epsilons, jobs=1, **settings).query("epsilon == 2")
    assert again[training.run.metrics.columns].reset_index(drop=True).equals(training.run.metrics)
    training.epsilon.label = "no DP"
    train(training)
    assert training.run.epsilon is None
    saving.save.click()
    assert "exists already" in saving.error.value
    assert (tmp_path / "my-study.yaml").read_text() == text


def test_an_upload_leaves_no_temporary_file_and_its_saved_copy_is_private(tmp_path, monkeypatch, open_umask):
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    monkeypatch.chdir(tmp_path)
    content = make_visits(300).to_csv(index=False).encode()
    data = DataPanel("your own file")
    upload(data, "visits.csv", content)
    data.target.value = "readmitted"
    assert (data.table.name, len(data.table)) == ("visits.csv", 300)
    assert list(temporary.iterdir()) == []

    saving = SavePanel(TrainingPanel(FederationPanel(data)))
    saving.save.click()
    copy = tmp_path / "visits.csv"
    assert (copy.read_bytes(), mode(copy)) == (content, 0o600)
    saving.name.value = "second.yaml"
    saving.save.click()
    assert not saving.error.value
    copy.write_text("other rows")
    saving.name.value = "third.yaml"
    saving.save.click()
    assert (copy.read_text(), (tmp_path / "visits-2.csv").read_bytes()) == ("other rows", content)
    assert "dataset: visits-2.csv" in (tmp_path / "third.yaml").read_text()


def test_a_corrected_file_keeps_the_columns_and_not_what_was_said_of_their_values(panels):
    data, *_ = panels
    data.recode.value = "readmitted: {yes: back, no: home}"
    data.positive.value = "home"
    upload(data, "visits.csv", make_visits(600).to_csv(index=False).encode())
    table = data.table
    assert (len(table), table.target, table.group, table.positive) == (600, "readmitted", ("sex",), "yes")
    assert "It had: readmitted: {yes: back, no: home}" in unescape(data.children[-4].value)


def test_a_saved_choice_overrides_an_edited_chapter_even_if_it_is_the_default(panels, tmp_path):
    _, dealing, training = panels
    training.rounds.value, dealing.kind.value, dealing.clients.value = 100, "dirichlet", 4
    (saving := SavePanel(training)).save.click()
    assert "Saved" in saving.status.value
    workbook = Workbook(ROOT)
    workbook.copy_to(tmp_path / "book")
    chapters = Workbook(tmp_path / "book").chapters(["0", "1"])
    chapters[1].write_text(chapters[1].read_text().replace(r"rounds = \"auto\"", "rounds = 20"))
    assert "rounds = 20" in chapters[1].read_text()
    plans = plan_chapters(chapters, {}, read_parameter_file(str(tmp_path / "my-study.yaml"), workbook.presets))
    first, second = map(fb.Parameters.of, plans.values())
    assert second.rounds == 100
    assert (first.decision_scenario(dealing.federation.table), first.clients) == (dealing.federation.scenario.label, 4)
    training.epsilon.value = 0.1
    assert not saving.status.value


def test_running_the_training_cell_again_stops_the_old_run(panels):
    _, dealing, training = panels
    training.rounds.value = 100_000
    training.start.click()
    until(lambda: bytes(training.curve.value))  # long before the first evaluation, in round 5,000
    training.successor = TrainingPanel(dealing)
    training.thread.join(60)
    assert "Stopped after round" in training.status.value


def test_the_data_s_own_clients_are_all_named_and_can_be_coloured_by_class(monkeypatch):
    drawn = []
    monkeypatch.setattr(Picture, "show", lambda _, figure: drawn.append(figure))
    dealing = FederationPanel(DataPanel("stroke"))
    dealing.by.value = "target"
    assert (dealing.by.disabled, dealing.clients.layout.display) == (False, "none")
    assert {text.get_text() for text in drawn[-1].legends[0].texts} == {"yes", "no"}
    assert [label.get_text() for label in drawn[-1].axes[0].get_xticklabels()] == list(dealing.federation.clients)


def test_the_schema_is_shown_and_saved_and_reads_the_same_table(panels, tmp_path):
    data, *_ = panels
    assert "target: readmitted" in data.schema.text.value
    data.schema.save.click()
    assert fb.Schema.load(tmp_path / "schema.yaml") == data.table.schema
    data.schema.save.click()
    assert "exists already" in data.schema.error.value
    data.options.value = "schema: schema.yaml"
    assert data.table.declared


def test_a_menu_says_no_dp():
    browser = Browser(lambda epsilon: (fb.plots.card("x").figure, ""), {"epsilon": [math.inf, 1.0]})
    assert [label for label, _ in browser.menus["epsilon"].options] == ["no DP", "1.0"]


def test_bad_input_in_a_notebook_is_one_sentence(tmp_path):
    command = [
        sys.executable,
        "-m",
        "IPython",
        f"--ipython-dir={tmp_path}",
        "-c",
        "import fbhelpers as fb; fb.load('adlut')",
    ]
    (line,) = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    assert line.startswith("InputError: There is no file or dataset 'adlut'")


@pytest.mark.slow
def test_scrubbing_shows_only_the_alarms_so_far():
    drift = DriftPanel(DataPanel("adult"))
    drift.size.value, drift.round.value = 3, 30
    before = bytes(drift.picture.value)
    assert "By round 30, 0 alarms" in drift.status.value
    drift.round.value = 33
    assert "drift in client 0 (round 31)" in drift.status.value
    assert bytes(drift.picture.value) != before


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_tables_federations_and_runs_display_as_summaries():
    table = fb.load(make_visits(300).replace({"Male": "<b>x"}), target="readmitted", group="sex")
    federation = fb.federate(table, clients=3)
    run = fb.train(federation, epsilon=1.0, rounds=2)
    for thing, facts in (
        (table, ["300 rows", "bmi"]),
        (federation, ["3 clients", "&lt;b&gt;x", f"<td>{federation.counts().iloc[0, 0]}</td>"]),
        (run, ["ε ≤ 1", "&lt;b&gt;x", "record", f"{run.metrics['value'][0]:.3f}"]),
        (fb.train(fb.federate(make_table(groups=0)), learning_rate=1e20, rounds=9), ["diverged"]),
    ):
        assert [fact for fact in facts if fact not in thing._repr_html_()] == []
        assert "<b>" not in thing._repr_html_()
