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


def usual_positive(names: Sequence[str], counts: np.ndarray) -> str:
    """The yes beside a no, and else the rarest. A class such as "invalid" or −9 is no answer, and is passed over."""
    words = [name.casefold() for name in names]
    answers = [at for at, word in enumerate(words) if not _NO_ANSWER.fullmatch(word)]
    yes = [at for at in answers if _YES.fullmatch(words[at])]
    if len(names) == 2 and len(yes) == 1 and "2" not in names:
        return names[yes[0]]
    if len(answers) == 2:
        for one, other in (answers, answers[::-1]):
            is_denied = re.fullmatch(rf"(no|not|non)[ _-]?{re.escape(words[one])}", words[other])
            if is_denied or (_NO.fullmatch(words[other]) and one in yes):
                return names[one]
    are_codes = all(word.lstrip("-").isdigit() for word in words)
    candidates = answers if len(answers) == 2 or (len(answers) > 2 and not are_codes) else range(len(names))
    return names[min(reversed(candidates), key=lambda at: counts[at])]
