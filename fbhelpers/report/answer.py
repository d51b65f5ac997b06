"""What a chapter has gathered so far, and the answer at its top."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from fbhelpers.data.rare_labels import masked
from fbhelpers.data.table import Table
from fbhelpers.provenance import Call
from fbhelpers.report.direction import isolated
from fbhelpers.report.provenance import distinct_tables, has_simulated_epsilon
from fbhelpers.usercode.naming import Named

_KEY = {  # under the answer, for the words that it uses
    "ε|DP": "ε is the budget of differential privacy (DP): the smaller, the more private.",
    "AUC": "AUC is how well a model ranks the rows: 0.5 by chance, 1 at best.",
    "[Rr]ecall": "Recall is the share of a class's rows that the model finds.",
    "iid": "Under iid all clients hold the same mix of rows; under non-iid-P, P% of the rows are skewed.",
    "RMSE": "RMSE is the root mean squared error, in the target's units.",
    "R²": "R² is the share of the target's variance that a model explains.",
    "[Cc]lear": "A difference is clear if its 95% interval excludes zero.",
}
_WITHIN_CLIENTS = "In a gain, the AUC compares rows of one client."
_ACROSS_CLIENTS = "The AUC here is pooled across clients, which often gives more than within one."
_SIMULATED = "The ε of a seeded run is simulated: it shows what that budget costs, and protects nobody in this report."


def explanations(text: str) -> list[str]:
    """Explain the terms that this text uses."""
    return [sentence for word, sentence in _KEY.items() if re.search(word, text)]


def escaped(text: str) -> str:
    """Write text as HTML, with rare labels under their aliases. All that a chapter says passes through here."""
    return isolated(masked(text))


def _unbroken(text: str) -> str:
    """Write text as HTML in which no line breaks inside "ε = 1"."""
    return re.sub(r"ε [=≥] [\d.]+", r'<span class="together">\g<0></span>', escaped(text))


def finding_html(title: str, text: str) -> str:
    stop = "" if title.endswith("?") else "."
    return f"<strong>{escaped(title)}{stop}</strong> {_unbroken(text)}"


@dataclass(frozen=True)
class ChapterState:
    """What a chapter has gathered so far. It is replaced and never changed, so that an earlier one can be restored."""

    findings: Mapping[str, str] = field(default_factory=dict)
    headline: Mapping[str, str] = field(default_factory=dict)
    setting: str = ""
    figures: int = 0
    calls: tuple[Call, ...] = ()
    described: tuple[Table, ...] = ()
    study: Mapping[str, str] = field(default_factory=dict)
    own_code: tuple[Named, ...] = ()

    @property
    def tables(self) -> list[Table]:
        """The tables that were trained on, or else those that the chapter described."""
        return distinct_tables([call.table for call in self.calls] or self.described)

    @property
    def answer_html(self) -> str:
        body = ""
        if self.setting:
            body += f'<p class="about">Setting: {escaped(self.setting)}.</p>'
        if self.headline:
            body += f'<p class="lead"><strong>{_unbroken(self.headline["text"])}</strong></p>'
        items = "".join(f"<li>{finding_html(*finding)}</li>" for finding in self.findings.items())
        if not body and not items:
            return "<p>The findings appear here as the cells below run.</p>"
        body += f"<ul>{items}</ul>"
        key = explanations(body)
        if "AUC" in body and "all sites together" not in body and any(table.client for table in self.tables):
            is_within = any(call.function == "compare" for call in self.calls)
            key.append(_WITHIN_CLIENTS if is_within else _ACROSS_CLIENTS)
        if has_simulated_epsilon(self.calls):
            key.append(_SIMULATED)
        return f'{body}<p class="about">{" ".join(key)}</p>'
