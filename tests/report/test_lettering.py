"""Labels in any script and of any length, and figures of many rows."""

import io
import warnings

import pandas as pd
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import font_manager, get_data_path
from PIL import Image

import fbhelpers as fb
from fbhelpers.report import lettering, style
from notebooks import Kernel

NAMES = ["北京", "とうきょう", "दिल्ली_F", "Москва"]


@pytest.fixture(autouse=True)
def only_matplotlib_s_fonts(monkeypatch):
    own = [font for font in font_manager.fontManager.ttflist if font.fname.startswith(get_data_path())]
    monkeypatch.setattr(font_manager.fontManager, "ttflist", own)
    monkeypatch.setattr(lettering, "_numbered", {})
    monkeypatch.setattr(lettering, "_fallbacks", [])
    lettering._has_font.cache_clear()
    yield
    lettering._has_font.cache_clear()


def summary(names, measure="recall"):
    return pd.DataFrame({"name": names, "measure": measure, "value": 0.5, "low": 0.4, "high": 0.6, "n": 50})


def drawn(figure):
    """The picture. A missing letter would warn."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return Image.open(io.BytesIO(style.to_png(figure)))


def ticks(figure):
    return [label.get_text() for label in figure.axes[0].get_yticklabels()]


def test_words_that_no_font_has_get_a_key(monkeypatch, tmp_path):
    figure = fb.plots.dots(summary(NAMES, "recall of “北京”"), "name")
    drawn(figure)
    assert ticks(figure) == ["[1]", "[2]", "[3]_F", "Москва"]
    assert figure.axes[0].get_title("left") == "Recall of “[1]”"
    key = "Key: [1] 北京; [2] とうきょう; [3] दिल्ली."
    assert key in figure._repr_html_()
    (kernel := Kernel()).show_chapters(monkeypatch)
    (tmp_path / "figures").mkdir()
    monkeypatch.setenv("FBHELPERS_CHAPTER_OUT", str(tmp_path))
    fb.Chapter().figure(figure, "Recall.")
    assert f"Recall. {key}" in kernel.outputs[-1].data["text/html"]
    assert (tmp_path / "figures/01_recall_key.txt").read_text().strip() == key
    assert lettering.key_text(fb.plots.dots(summary(["plain"]), "name")) == ""


def test_an_installed_font_with_the_letters_is_used(tmp_path, caplog):
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    for corner in ((0, 800), (800, 800)):
        pen.lineTo(corner)
    pen.closePath()
    glyph = pen.glyph()
    builder = FontBuilder(1000)
    builder.setupGlyphOrder([".notdef", "wedge"])
    builder.setupCharacterMap(dict.fromkeys(map(ord, "北京"), "wedge"))
    builder.setupGlyf({".notdef": glyph, "wedge": glyph})
    builder.setupHorizontalMetrics({".notdef": (900, 0), "wedge": (900, 0)})
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": "Wedges", "styleName": "Regular"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(tmp_path / "wedges.ttf")
    font_manager.fontManager.addfont(tmp_path / "wedges.ttf")
    figure = fb.plots.dots(summary(NAMES[:2], "recall of “北京”"), "name")
    drawn(figure)
    assert ticks(figure) == ["北京", "[1]"]
    assert caplog.text == ""


@given(st.lists(st.text("ab", min_size=1, max_size=4), min_size=2, max_size=6, unique=True))
def test_shortened_labels_stay_distinct(middles):
    labels = {
        lettering.plain(f"Department of Internal Medicine {middle} of the University Hospital") for middle in middles
    }
    assert len(labels) == len(middles)
    assert max(map(len, labels)) <= 40


@pytest.mark.parametrize(
    "draw", [fb.plots.dots, fb.plots.intervals, lambda rows, name: fb.plots.heat_map(rows.assign(epsilon=1.0), name)]
)
def test_200_rows_make_a_figure_that_fits_a_page_and_says_what_it_leaves_out(draw):
    figure = draw(summary([f"group {at}" for at in range(200)]), "name")
    assert drawn(figure).height < 2000
    assert ticks(figure) == [f"group {at}" for at in range(40)]
    assert figure.get_suptitle() == "Only the first 40 of 200 are drawn"
