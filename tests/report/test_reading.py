"""What a reader sees in a figure or a browser, with awkward names and sizes."""

import shutil

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from playwright.sync_api import sync_playwright
from samples import make_frame

import fbhelpers as fb
from fbhelpers.report.answer import escaped
from notebooks import run_here

needs_browser = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")


def estimates(margins, **keys):
    values = np.linspace(0, 0.05, len(margins))
    return pd.DataFrame({"measure": "gain", **keys, "value": values, "low": values - margins, "high": values + margins})


def test_one_wide_interval_does_not_shrink_the_others():
    rows = estimates([0.02, 0.03, 0.02, 0.01, 0.9], party=list("abcde"))
    low, high = fb.plots.intervals(rows, "party", mark=0).axes[0].get_xlim()
    assert -0.05 < low < -0.02
    assert 0.05 < high < 0.1
    alike = fb.plots.intervals(estimates([0.5, 0.9], party=list("ab")), "party").axes[0].get_xlim()
    assert alike[0] < -0.85 < 0.95 < alike[1]


def test_an_arrow_ends_just_the_intervals_that_leave_the_axis_whatever_its_limits_become():
    (ax,) = fb.plots.intervals(estimates([0.02, 0.03, 0.02, 0.01, 0.9], party=list("abcde")), "party").axes

    def arrows():
        return sorted(tuple(point) for marks in ax.collections[-2:] for point in marks.get_offsets().tolist())

    assert arrows() == [(0, 4), (1, 4)]
    ax.set_xlim(-1, 0.5)
    assert arrows() == [(1, 4)]
    ax.set_xlim(-1, 1)
    assert arrows() == []


def test_an_epsilon_keeps_its_colour():
    def colours(figure):
        return {line.get_label(): to_hex(line.get_color()) for line in figure.axes[0].lines}

    first = colours(fb.plots.intervals(estimates([0.1] * 3, epsilon=[0.1, 1, np.inf], row="x"), "row", "epsilon"))
    second = colours(fb.plots.against(estimates([0.1] * 2, epsilon=[np.inf, 0.1], size=1.0), "size", "epsilon"))
    assert len(set(first.values())) == 3
    assert second.items() < first.items()


@needs_browser
@pytest.mark.parametrize("names", [("a\u202eb", "c"), ("مستشفى دبي", "مشفى حلب"), ("רמב", "הדסה")])
def test_a_name_does_not_reorder_its_sentence(names):
    first, second = names
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_content(f"<p>{escaped(f'Join: {first}, {second} (0.12 to 0.34).')}</p>")
        lefts = page.evaluate(
            """marks => marks.map(mark => {
                const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), range = new Range();
                while (!texts.nextNode().data.includes(mark));
                const at = texts.currentNode.data.indexOf(mark);
                range.setStart(texts.currentNode, at), range.setEnd(texts.currentNode, at + 1);
                return range.getBoundingClientRect().left;
            })""",
            [first[-1], second[-1], "0.12", "0.34"],
        )
    assert lefts == sorted(lefts)


@needs_browser
@pytest.mark.slow
def test_with_long_names_the_verdicts_fit_a_laptop_stand_beside_the_names_on_a_phone_and_print_on_two_pages(tmp_path):
    names = [f"Universitätsklinikum Schleswig-Holstein, Campus number {number}" for number in range(8)]
    make_frame(1600).assign(site=np.resize(names, 1600)).to_csv(tmp_path / "v.csv", index=False)
    flags = ["-p", "dataset", "v.csv", "-p", "target", "y", "-p", "client", "site", "-p", "group", "g"]
    assert run_here("0", *flags, "-p", "epsilons", "1,10", "-p", "repeats", 1, cwd=tmp_path).exit_code == 0
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto((tmp_path / "reports/00_decision.html").as_uri())
        page.add_style_tag(content='body { font-family: "DejaVu Sans"; }')
        verdicts = page.locator(".scroll").first
        page.set_viewport_size({"width": 1280, "height": 800})
        assert verdicts.evaluate("box => box.scrollWidth <= box.clientWidth")
        page.set_viewport_size({"width": 360, "height": 800})
        assert verdicts.locator("th").nth(1).inner_text() == "verdict"
        assert verdicts.locator("td").nth(1).evaluate("cell => cell.getBoundingClientRect().right") <= 360
        assert page.pdf(format="A4").count(b"/Type /Page\n") == 2
