"""The user's labels in figures: any script, any length, and never read as maths.

A letter that the usual font lacks is drawn in another installed one. Words that no font has, and labels that are
shortened, get a number, which is the same in every figure and which `key_text` explains.
"""

import logging
import re
from functools import cache
from typing import Any

from matplotlib import font_manager
from matplotlib.text import Text

from fbhelpers.data.rare_labels import masked, masked_label
from fbhelpers.report.direction import without_controls

_LONGEST_LABEL = 40
_KEPT_AT_EACH_END = 15
_BEYOND_ASCII = re.compile(r"[^\x00-\x7f“”]+(?: [^\x00-\x7f“”]+)*")
_numbered: dict[str, str] = {}  # the marker for each text
_fallbacks: list[str] = []  # the families that have been needed


def _is_news(record: logging.LogRecord) -> bool:
    """Ignore warnings about fallback fonts without bold."""
    return not any(f"for {family}, now using" in record.getMessage() for family in _fallbacks)


logging.getLogger(font_manager.__name__).addFilter(_is_news)


@cache
def _letters(path: Any) -> frozenset[int]:
    try:
        return frozenset(font_manager.get_font(path).get_charmap())
    except (OSError, RuntimeError):  # removed since matplotlib listed it
        return frozenset()


@cache
def _has_font(word: str, usual: Any) -> bool:
    """Whether one installed family has all the letters that the usual font lacks. It is then among the fallbacks."""
    lacking = set(map(ord, word)) - _letters(usual)
    if not lacking:
        return True
    # Matplotlib's Last Resort has a box for every letter.
    fonts = (font for font in font_manager.fontManager.ttflist if not font.name.startswith("Last Resort"))
    for font in sorted(fonts, key=lambda one: (one.name not in _fallbacks, "Sans" not in one.name, one.name)):
        if font.style == "normal" and lacking <= _letters(font.fname):
            _fallbacks.extend({font.name} - set(_fallbacks))
            return True
    return False


def _marker(text: str) -> str:
    return _numbered.setdefault(text, f"[{len(_numbered) + 1}]")


def _is_drawable(word: str) -> bool:
    return word.isascii() or _has_font(word, font_manager.findfont(font_manager.FontProperties()))


def _drawable(text: str) -> str:
    return _BEYOND_ASCII.sub(
        lambda run: run[0] if _is_drawable(run[0]) else _marker(run[0]), without_controls(text)
    ).replace("$", r"\$")


def verbatim(text: str) -> str:
    """Text that matplotlib can draw, and does not read as maths. Rare labels go by their aliases."""
    return _drawable(masked(text))


def plain(label: object) -> str:
    """A label that matplotlib shows as it is: not as maths, not hidden by a leading underscore, and not too long."""
    text = " ".join(str(masked_label(label)).split())
    if len(text) > _LONGEST_LABEL:
        ends = f"{text[:_KEPT_AT_EACH_END]}…{text[-_KEPT_AT_EACH_END:]}"
        text = f"{ends} {_marker(text)}" if _is_drawable(text) else _marker(text)
    return _drawable(" " + text if text.startswith("_") else text)


def mask_rare_labels(figure: Any) -> None:
    """Give rare labels their aliases in a figure that was drawn without `plain`, as a user's own may be."""
    for ax in figure.axes:
        for axis in (ax.xaxis, ax.yaxis):  # these texts are written anew at every drawing
            labels = [tick.get_text() for tick in axis.get_ticklabels()]
            if any(_is_rare_name(label) for label in labels):
                axis.set_ticks(axis.get_ticklocs(), list(map(masked, labels)))
    for text in figure.findobj(Text):
        if _is_rare_name(text.get_text()):
            text.set_text(masked(text.get_text()))


def _is_rare_name(text: str) -> bool:
    """A bare number in a figure is a value on a scale, even if a rare label reads the same."""
    return masked(text) != text and not re.fullmatch(r"[-+−\d.,]+", text)


def use_fonts(figure: Any) -> None:
    """Let the figure's texts fall back on the fonts that labels have needed."""
    for text in figure.findobj(Text) if _fallbacks else ():
        if not text.get_text().isascii():
            text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *_fallbacks])))


def key_text(figure: Any) -> str:
    """What the numbers in the figure's labels stand for. Empty if it has none."""
    drawn = " ".join(text.get_text() for text in figure.findobj(Text)) if _numbered else ""
    entries = [f"{marker} {text}" for text, marker in _numbered.items() if marker in drawn]
    return f"Key: {'; '.join(entries)}." if entries else ""
