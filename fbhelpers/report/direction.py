"""Keep a name that is written from right to left, or that has controls of direction, from reordering its sentence."""

import html
import re

_CONTROLS = re.compile("[\u202a-\u202e\u2066-\u2069]")  # embeddings, overrides and isolates
_LETTER = "[\u0590-\u08ff\u200f\ufb1d-\ufdff\ufe70-\ufefc]"
_RIGHT_TO_LEFT = re.compile(rf"{_LETTER}(?:[ \d\u200c\u200d-]*{_LETTER})*")


def without_controls(text: str) -> str:
    return _CONTROLS.sub("", text)


def isolated(text: str) -> str:
    """Write text as HTML in which each run of right-to-left words keeps its place."""
    return _RIGHT_TO_LEFT.sub(r"<bdi>\g<0></bdi>", html.escape(without_controls(text)))
