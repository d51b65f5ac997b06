"""The coordinator's report and a site's, run by papermill on studies that were held in one process."""

import re

import pandas as pd
import pytest
from consortium import ROLES, Consortium, coordinator_report, make_patients, site_report

import fbhelpers as fb
from fbhelpers.analyses.release.questions import Bands
from fbhelpers.sites.own_results import write_results
from notebooks import definitions


@pytest.mark.slow
def test_a_later_study_of_people(tmp_path):
    def visits(seed):
        return make_patients((4000, 3000, 2000), seed).assign(patient=lambda frame: frame.index // 2)

    roles = ROLES | {"person": "patient"}
    first = Consortium.of(visits(0), tmp_path, roles, budget=10, name="spring", epsilon=4)
    first.run()
    write_results(first.sites["south"], tmp_path)
    rows = visits(1)
    rows.loc[rows["site"] == "south", "weight"] *= 2.2
    later = Consortium.of(rows, tmp_path, roles, name="autumn", epsilon=2)
    figures = later.run()

    text = coordinator_report(figures, tmp_path)
    assert f"The accuracy is {figures.scores.loc['accuracy', 'value']:.0%} (" in text
    assert "At south, the share with weight" in text
    assert "ε = 2 and δ = 1e-05 for one person at one site, against the coordinator" in text
    assert [content for content in figures.sums["content"] if content not in text] == []

    text = site_report(later, "south", tmp_path)
    auc = (
        fb.sites.SiteResults.load(tmp_path / "south/results.json")
        .scores.query("metric == 'auc'")
        .set_index("arm")["value"]
    )
    assert f"from {auc['alone']:.3f} alone" in text
    assert f"AUC by {auc['personalised'] - auc['alone']:+z.3f} (".replace("-", "−") in text
    assert "At south, the share with weight" in text
    assert "Observed ÷ expected is" in text
    assert "predicted gain" not in text
    assert "Over 2 studies, this site has spent ε = 4.63 at δ = 1e-05 for one person. Its budget is ε = 10." in text


@pytest.mark.slow
def test_a_study_that_releases_only_the_model_and_has_a_sum_that_fails(tmp_path, monkeypatch):
    monkeypatch.setattr(Bands, "answer", lambda question, own: 1 / 0)
    consortium = Consortium.of(make_patients(), tmp_path, {"target": "ill", "client": "site"}, release=["model"])
    text = coordinator_report(consortium.run(), tmp_path)
    assert "The study gives no accuracy" in text
    assert "as a total" in text
    assert "Each site's count" not in text
    text = site_report(consortium, "west", tmp_path)
    assert "The study released no counts of the other sites" in text
    assert "so this site sent noise alone. The cause: ZeroDivisionError" in text


@pytest.mark.slow
def test_sites_of_one_row_and_of_one_class_under_much_noise(tmp_path):
    rows = make_patients((200, 40, 1))
    rows.loc[rows["site"] == "south", "ill"] = "yes"
    consortium = Consortium.of(rows, tmp_path, epsilon=0.01)
    text = coordinator_report(consortium.run(), tmp_path)
    assert "There are too few rows for ε = 0.01, so it may be no better than a guess" in text
    for name in ("south", "west"):
        assert re.search("Too few rows to tell.*test it on new rows", site_report(consortium, name, tmp_path))


def test_a_site_s_own_model_has_its_own_level_of_risk_and_is_not_scored_on_copies(tmp_path):
    rows = make_patients((3000, 3000, 1500))
    rows.loc[(rows["site"] == "west") & (rows.index % 2 == 0), "ill"] = "no"
    rows = pd.concat([rows, rows[rows["site"] == "south"]], ignore_index=True)
    consortium = Consortium.of(rows, tmp_path, epsilon=5)
    assert "gain" not in consortium.run().diagnosis
    found = {}
    for name in ("west", "south"):
        write_results(consortium.sites[name], tmp_path / name)
        found[name] = fb.sites.SiteResults.load(tmp_path / name / "results.json")

    west = rows[rows["site"] == "west"]
    risks = fb.Predictor.load(tmp_path / "west/personalised.json").probabilities(west)["yes"]
    assert risks.mean() == pytest.approx((west["ill"] == "yes").mean(), abs=0.01)
    assert found["west"].observed_expected.loc["federated", "high"] < 0.9
    assert set(found["west"].calibration["arm"]) == {"alone", "federated", "personalised"}
    assert found["west"].copies_note == ""
    assert "rows are copies" in found["south"].copies_note
    assert found["south"].scores["n"].max() < 0.4 * found["south"].rows["held-out"]


@pytest.mark.parametrize(
    ("cells", "doubted"), [([50, 650, 200, 100], False), ([50, 650, 222, 78], True), ([200, 500, 240, 60], True)]
)
def test_a_model_that_may_not_beat_the_commonest_class_is_said_to_be_one(cells, doubted, tmp_path):
    """78 rows won and 50 lost would be clear without the noise."""
    record = Consortium.of(make_patients(), tmp_path).run().record
    record["tallies"]["scores"]["counts"] = [cells]
    released = fb.sites.StudyResults(record)
    assert released.scores["value"].head(2).tolist() == pytest.approx([(cells[1] + cells[3]) / 1000, 0.7])
    assert released.beats_commonest != doubted
    assert any("commonest class" in caution for caution in released.cautions) == doubted


def test_a_clear_gap_is_named_although_noisier_shares_lie_further_apart():
    gap = definitions("sites/coordinator").gap
    rows = {"noisy": (0.0, 0, 1), "poor": (0.3, 0.25, 0.35), "good": (0.7, 0.65, 0.75), "wild": (1.0, 0.1, 1)}
    shares = pd.DataFrame.from_dict(rows, "index", columns=["value", "low", "high"])
    assert [name for name in rows if name in gap(shares, "recall")] == ["poor", "good"]
    assert "75 points" in gap(shares.loc[["poor", "wild"]], "recall")
