"""Which class counts as positive when the user names none."""

import re
from collections.abc import Sequence

import numpy as np

_YES = re.compile("1|true|yes|y|positive|pos|checked|present|detected|reactive|ja|oui|s[ií]")
_NO = re.compile("0|false|no|n|negative|neg|unchecked|absent|(not|un) ?detected|non.?reactive|nein|nee|non")
_NO_ANSWER = re.compile(
    r"-\d+|[789]|(\d)\1+|9+[678]|invalid|unknown|unk|missing|refused|indeterminate|inconclusive|equivocal|pending|void"
    r"|not (known|done|tested|applicable|recorded)|n/?a|don.?t know|unsure"
)


def _affirms(word: str, other: str) -> bool:
    """Return whether two classes are a yes and a no, or a word and its negation, in this order."""
    is_negation = re.fullmatch(rf"(no|not|non)[ _-]?{re.escape(word)}", other)
    return bool(is_negation or (_YES.fullmatch(word) and _NO.fullmatch(other)))


def usual_positive(names: Sequence[str], counts: np.ndarray) -> str:
    """Choose the "yes" of a yes and a no, and otherwise the rarest class.

    A class such as "invalid" or −9 stands for a missing answer, and is passed over.
    """
    words = [name.casefold() for name in names]
    answers = [index for index, word in enumerate(words) if not _NO_ANSWER.fullmatch(word)]
    yes = [index for index in answers if _YES.fullmatch(words[index])]
    if len(names) == 2 and len(yes) == 1 and "2" not in names:  # of the codes 1 and 2, either may mean yes
        return names[yes[0]]
    if len(answers) == 2:
        for index, other in (answers, answers[::-1]):
            if _affirms(words[index], words[other]):
                return names[index]
    are_codes = all(word.lstrip("-").isdigit() for word in words)
    candidates = list(range(len(names)))
    if len(answers) == 2 or (len(answers) > 2 and not are_codes):
        candidates = answers
    return names[min(reversed(candidates), key=lambda index: counts[index])]
