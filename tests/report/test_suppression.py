"""What a report tells of a person: a cell's text, a small size, or what is left when all else is taken from a total."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from matplotlib.text import Text
from report_checks import check_fit_to_share, visible_text
from samples import make_frame, table_of, with_sizes

import fbhelpers as fb
from fbhelpers.data.rare_labels import masked
from fbhelpers.data.suppression import withheld_clients
from fbhelpers.errors import DataWarning
from fbhelpers.report import chapter as reporting
from notebooks import Kernel, run_here, short_streams

QUICK = {"rounds": 2, "evaluate_every": 1, "epsilons": "none,1", "seeds": "0,1", "shapley": 4, "skews": 1, "streams": 1}
QUICK |= {"canaries": 100, "audit_epsilons": 4, "crowds": 5, "fusions": "median", "scenarios": "natural,iid"}
QUICK |= {"folds": 3, "repeats": 1, "most_seeds": 0}


def with_groups(**sizes):
    return table_of(make_frame(sum(sizes.values())).assign(g=pd.Categorical(np.repeat(list(sizes), [*sizes.values()]))))


def left_over(metrics):
    """For each run, the test rows and right answers that the groups do not account for."""
    rows = metrics.query("metric == 'accuracy' and scope != 'class'")
    sign = np.where(rows["scope"] == "overall", 1, -1)
    run = [rows[name] for name in rows.columns[: rows.columns.get_loc("scope")]]
    return pd.DataFrame({"n": sign * rows["n"], "right": sign * rows["n"] * rows["value"]}).groupby(run).sum().round(6)


@given(st.lists(st.integers(1, 12), min_size=2, max_size=8).filter(lambda sizes: sum(sizes) >= 10))
def test_every_reported_group_has_five_rows_and_nothing_is_left_over(sizes):
    table = with_groups(**{f"g{at}": size for at, size in enumerate(sizes)})
    rates = fb.positive_rates(table)
    assert len(rates) == (large if (large := sum(size >= 5 for size in sizes)) > 1 else 0)
    if len(rates):
        assert (rates["n"].min() >= 5, rates["n"].sum()) == (True, len(table))
        assert rates["value"] @ rates["n"] == pytest.approx((table.frame["y"] == table.positive).sum())


def test_pooled_scores_are_those_of_the_two_groups_together():
    table = with_groups(a=300, b=200, c=4)
    runs = fb.sweep(table, "iid", [None], [0], rounds=5, jobs=1, details=True)
    assert left_over(runs.metrics.query("name != 'c'"))["n"].item() > 0  # leaving it out would not do
    run = fb.train(fb.federate(table), rounds=5)
    right = (run.predictions["predicted"] == table.frame["y"][run.predictions.index]).groupby(table.frame["g"] == "a")
    scores = runs.pool_tiny_groups().metrics.query("metric == 'accuracy'").set_index("name")["value"]
    assert scores[["b + 1 tiny group", "a"]].tolist() == pytest.approx(right.mean().tolist())
    gap = runs.pool_tiny_groups().metrics.query("metric == 'equal_opportunity_gap'")["value"].item()
    recalls = runs.pool_tiny_groups().metrics.query("metric == 'true_positive_rate'")["value"]
    assert gap == pytest.approx(np.ptp(recalls))


def test_one_group_beside_a_tiny_one_has_no_scores_by_group():
    runs = fb.sweep(with_groups(a=300, c=4), "iid", [None], [0], rounds=1, jobs=1, details=True).pool_tiny_groups()
    assert set(runs.metrics["scope"]) == {"overall", "class"}
    assert "equal_opportunity_gap" not in set(runs.metrics["metric"])


def test_the_gap_of_the_remedies_counts_whole_reported_groups():
    table = with_groups(a=500, b=400, c=3)
    scorecard = fb.remedies.Scorecard(table, "g")
    runs = fb.sweep(table, ["iid"], [None], rounds=2, details=True, jobs=1)
    gap = scorecard.scores(runs).query("part == 'test' and measure == @scorecard.gap")["value"].item()
    reported = runs.pool_tiny_groups().metrics.query("metric == 'equal_opportunity_gap'")["value"].item()
    assert (scorecard.groups, gap) == (("a", "b"), pytest.approx(reported))


@given(arrays(int, st.tuples(st.integers(2, 7), st.integers(1, 3)), elements=st.sampled_from([0, 0, 1, 2, 6, 40])))
def test_tiny_clients_are_hidden_among_five_rows_or_more(cells):
    sizes, withheld = cells.sum(axis=1), withheld_clients(cells)
    assert withheld[(sizes > 0) & (sizes < 5)].all()
    assert not withheld[sizes == 0].any()
    assert not withheld.any() or sizes[withheld].max() >= 5 or sizes.max() < 5


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([[50, 50], [30, 2], [9, 9]], []),
        ([[50, 50], [1, 0], [9, 9]], [1, 2]),
        ([[50, 0], [40, 0], [0, 60], [0, 70]], []),
        # The clients of the first group, less that group, would leave two rows of the second.
        ([[50, 2], [40, 0], [0, 60], [0, 70]], [1, 2]),
    ],
)
def test_who_is_withheld(cells, expected):
    assert np.flatnonzero(withheld_clients(np.array(cells))).tolist() == expected


def test_a_withheld_client_has_no_bar_and_stays_withheld_after_resampling():
    federation = with_sizes(table_of(make_frame(400, groups=0)), [100, 1, 50, 80])
    assert (federation.tiny, federation.withheld, fb.resample(federation, "smote").withheld) == ([1], [1, 2], [1, 2])
    (ax,) = fb.plots.holdings({"x": federation}).axes
    assert np.reshape([bar.get_height() for bar in ax.patches], (2, 4)).sum(axis=0).tolist() == [100, 0, 0, 80]


def test_a_signal_of_under_five_rows_is_not_drawn():
    signals = pd.DataFrame({"round": [1, 2, 3], "client": "a", "rows": [9, 1, 9], "own_LDI": 0.3, "loss": 0.7})
    signals = signals.assign(LI=np.inf, surprise=np.nan)
    alarms = fb.Monitor().alarms
    _, first, _ = fb.plots.timeline(alarms, signals).axes
    assert np.isnan(first.lines[0].get_ydata()).tolist() == [False, True, False]
    assert len(fb.plots.timeline(alarms, signals.assign(rows=2, surprise=0.1)).axes) == 1


def report(tmp_path, monkeypatch, frame, **changes):
    short_streams(monkeypatch)
    frame.to_csv(tmp_path / "data.csv", index=False)
    values = QUICK | {"dataset": "data.csv", "target": "y", "group": "g", "client": "site"} | changes
    result = run_here(*(part for pair in values.items() for part in ("-p", *pair)), cwd=tmp_path)
    assert result.exit_code == 0, result.stderr
    check_fit_to_share(tmp_path / "reports")
    return {
        f"{path.parent.name[:2]}/{path.stem}": pd.read_csv(path) for path in tmp_path.glob("reports/tables/*/*.csv")
    }


@pytest.mark.slow
def test_the_subtraction_fails_on_a_whole_report(tmp_path, monkeypatch):
    frame = make_frame(904, groups=0).assign(
        g=[*np.resize(["F", "M", "M"], 900), *["Rare"] * 4],
        site=["Lone", *["small"] * 99, *["mid"] * 300, *["big"] * 504],
    )
    frame.loc[900:, "y"] = "c1"
    tables = report(tmp_path, monkeypatch, frame)

    for chapter in ("01", "02", "04", "07"):
        assert not left_over(tables[f"{chapter}/metrics"]).any(axis=None)
    groups, parts = tables["01/groups"], tables["01/split"].groupby("scope").sum(numeric_only=True)
    assert groups.set_index("group")["n"].to_dict() == {"M": 600, "F + 1 tiny group": 304}
    assert parts.loc["group"].equals(parts.loc["overall"])
    exposed = tables["08/membership"].groupby(["model", "epsilon", "seed", "scope"])["n"].sum().unstack()
    assert (exposed["pooled"] == 2 * exposed["each"]).all()  # everyone, and again by size
    assert not [name for name, rows in tables.items() if "Rare" in rows.to_csv()]

    local = tables["01/local_imbalance"].query("scenario == 'natural'").set_index("client")
    assert local.loc["rare client 1", ["rows", "QI"]].isna().all()
    assert local[["LI", "LDI", "FI", "LDI over groups"]].notna().sum(axis=1).to_dict() == (
        {"rare client 1": 0, "small": 0, "mid": 4, "big": 4}
    )
    median = tables["01/global_imbalance"].set_index("scenario")["LDI"]["natural"]
    assert median == pytest.approx(local["LDI"].mean())
    for name in ("04/imbalance", "04/what_each_client_did"):
        assert set(tables[name]["client"]) == {"mid", "big"}
    assert tables["04/imbalance"].groupby("method")["QI"].sum().tolist() == pytest.approx([1] * 3)
    for name in ("03/predicted", "03/measured"):
        assert set(tables[name]["client"]) == {"small", "mid", "big"}
    third = visible_text(tmp_path / "reports/03_pdfl_prediction.html")
    assert "share out the weighted F1" in third
    assert "under 5 training rows: rare client 1" in third
    assert "under natural (rare client 1 and small)" in visible_text(tmp_path / "reports/01_data_bias.html")


@pytest.mark.slow
def test_a_report_renders_when_every_client_is_withheld_and_one_group_is_left(tmp_path, monkeypatch):
    frame = make_frame(403, groups=0).assign(g=["F"] * 400 + ["Rare"] * 3, site=["Lone"] * 2 + ["big"] * 401)
    tables = report(tmp_path, monkeypatch, frame, scenarios="natural")
    assert "01/groups" not in tables
    assert "group" not in set(tables["02/metrics"]["scope"])
    assert tables["01/local_imbalance"]["LDI"].isna().all()


def planted_frame():
    """Every value that must stay out of reports has "Quux" in it."""
    frame = make_frame(604, groups=0).astype({"y": object, "x0": object})
    frame["g"] = np.resize(["F", "M", "M"], 604).astype(object)
    frame["site"] = ["small"] * 104 + ["big"] * 500
    frame["smokes"] = np.where(frame["site"] == "big", np.resize(["y", "n"], 604), np.resize(["Quux", "Quuxes"], 604))
    frame.loc[[50, 51], "x0"] = "refused, HIV+ Mr Quux"
    frame.loc[200, "y"] = "Quux <refused> & asked that nobody be told of it at all"
    frame.loc[300, "g"] = "ms Quux"
    frame.loc[400:402, "site"] = "Quux's home"
    return frame


def load_planted():
    with pytest.warns(DataWarning) as said:
        table = fb.load(planted_frame(), target="y", group="g", client="site")
    return table, [str(warning.message) for warning in said]


def drawn_texts(monkeypatch):
    """A list that gathers the text of every figure that a chapter shows, which is also that of its PDF file."""
    texts = []
    to_png = reporting.to_png

    def watched(figure):
        image = to_png(figure)
        texts.extend(text.get_text() for text in figure.findobj(Text))
        return image

    monkeypatch.setattr(reporting, "to_png", watched)
    return texts


def files_that_tell(paths):
    found = []
    for path in filter(lambda path: path.is_file(), paths):
        without_images = re.sub(rb"[A-Za-z0-9+/]{200,}", b"", path.read_bytes())
        if "quux" in path.name or b"quux" in without_images.lower():
            found.append(path.name)
    return found


def test_the_terminal_gets_the_cells_and_a_report_the_same_warnings_without():
    table, said = load_planted()
    assert said == table.account.warnings
    assert sum("Quux" in warning for warning in said) == 4
    assert "Quux" in table.summary()
    assert len(table.account.shared_warnings) == len(said)
    assert "Quux" not in " ".join(table.account.shared_warnings)


def test_a_rare_label_is_masked_as_a_word_and_until_the_table_is_mended():
    frame = make_frame(200, groups=0).assign(g=["F"] * 197 + ["Zed", "3", "other"])
    with pytest.warns(DataWarning):
        fb.load(frame, target="y", group="g")
    assert [masked(label) for label in ("3", "other", "Zed", "F")] == [*(f"rare group {n}" for n in (1, 2, 3)), "F"]
    assert masked("Zed, Zeds, 3 other groups and “3”") == "rare group 3, Zeds, 3 other groups and “rare group 1”"
    fb.load(frame.assign(g=["F", "Zed"] * 100), target="y", group="g")
    assert masked("Zed") == "Zed"


def test_a_chapter_that_takes_no_care_writes_no_rare_label_and_no_small_size(tmp_path, monkeypatch):
    for folder in ("tables", "figures"):
        (tmp_path / "out" / folder).mkdir(parents=True)
    monkeypatch.setenv(reporting.OUT_VARIABLE, str(tmp_path / "out"))
    monkeypatch.setattr("fbhelpers.report.repeating.loaded_files", ())  # other tests' modules
    monkeypatch.chdir(tmp_path)
    kernel = Kernel()
    kernel.show_chapters(monkeypatch)
    drawn = drawn_texts(monkeypatch)
    table, _ = load_planted()
    federation = fb.federate(table)
    metrics = fb.train(federation, rounds=1).metrics
    assert "ms Quux" in set(metrics["name"])

    chapter = fb.Chapter()
    chapter.answer()
    chapter.data(table)
    chapter.finding("Groups", f"The groups are {', '.join(table.groups.names)}. We count “{table.positive}”.")
    chapter.withheld({"natural": federation})
    chapter.table("metrics", metrics, f"Recall of “{table.positive}”.")
    chapter.table("classes", federation.counts(), "Rows by client and class.")
    sizes = pd.DataFrame({"rows": [0, 1, 4, 5], "seed": [1, 2, 3, 4]}, pd.Index(list("wxyz"), name="part"))
    chapter.table("sizes", sizes, "Sizes.", shown=sizes.set_index("rows", append=True))
    chapter.figure(fb.plots.holdings({"natural": federation}), "Each client's rows.")
    by_group = fb.summarise(metrics.assign(seed=0), "accuracy", by="name", scope="group")
    chapter.figure(fb.plots.dots(by_group.assign(n=3), "name", table.groups.names), "Accuracy by group.")

    assert "Quux" not in repr([[output.data.get("text/html") for output in kernel.outputs], drawn])
    assert {"rare class 1", "rare group 1", "rare client 1", "n < 5"} <= set(drawn)
    assert files_that_tell((tmp_path / "out").rglob("*")) == []
    assert (tmp_path / "out/tables/sizes.csv").read_text() == "part,rows,seed\nw,0,1\nx,,2\ny,,3\nz,5,4\n"
    assert re.search(r"y & \S*<\S*5 & 3", (tmp_path / "out/tables/sizes.tex").read_text())


@pytest.mark.slow
def test_no_planted_value_reaches_a_file_of_the_whole_workbook(tmp_path, monkeypatch):
    drawn = drawn_texts(monkeypatch)
    tables = report(tmp_path, monkeypatch, planted_frame())
    assert "rare class 1" in drawn
    assert "quux" not in " ".join(drawn).lower()
    assert files_that_tell(tmp_path.glob("reports/**/*")) == []
    for name, rows in tables.items():
        assert not rows.filter(["n", "rows", "train", "test"]).isin([1, 2, 3, 4]).any(axis=None), name
