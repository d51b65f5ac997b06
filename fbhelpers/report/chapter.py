"""`Chapter`: how a notebook shows its findings, figures and tables, so that they also make a report."""

import base64
import io
import os
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from html import escape
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
from IPython.display import DisplayHandle, display
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fbhelpers.data import summary
from fbhelpers.data.federation import Federation
from fbhelpers.data.table import Table
from fbhelpers.errors import DataWarning
from fbhelpers.folders import OUT_VARIABLE
from fbhelpers.metrics.seeds import summarise
from fbhelpers.own.hashing import version_of
from fbhelpers.report import lettering, phrases, tables
from fbhelpers.report.latex import latex
from fbhelpers.report.style import to_png, use_style
from fbhelpers.running.parameters import WORKER_PARAMETERS, SharedParameters
from fbhelpers.running.progress import interactive
from fbhelpers.running.runs import Runs
from fbhelpers.training.named_recipes import recipe_name
from fbhelpers.training.outcome import ALGORITHM_VERSION

_KEY = {  # under the answer, for the words that it uses
    "ε|DP": "ε is the budget of differential privacy (DP): the smaller, the more private.",
    "AUC": "AUC is how well a model ranks the rows: 0.5 by chance, 1 at best.",
    "[Rr]ecall": "Recall is the share of a class's rows that the model finds.",
    "[Cc]lear": "A difference is clear if its 95% interval excludes zero.",
}
_NOT_OF_THE_RECIPE = ("recipe", "rounds", "delta", "evaluate_every", "engine", "device")
_NOT_OF_THE_STUDY = ("dataset", *WORKER_PARAMETERS)
_LIBRARIES = ("fbhelpers", "numpy", "pandas", "numba", "dp-accounting", "torch", "opacus")


def _html(body: str, kind: str) -> dict[str, str]:
    # The two "ignore" classes keep JupyterLab from reading a label such as $a$ as maths.
    return {"text/html": f'<div class="{kind} tex2jax_ignore mathjax_ignore">{body}</div>'}


def _sentence(title: str, text: str) -> str:
    stop = "" if title.endswith("?") else "."
    kept_together = re.sub(r"ε [=≥] [\d.]+", r'<span class="together">\g<0></span>', escape(text))
    return f"<strong>{escape(title)}{stop}</strong> {kept_together}"


def _study(table: Table, training: Mapping[str, Any]) -> dict[str, str]:
    """What must be the same for two chapters to be of one study. A chapter leaves out what it does not use."""
    facts = {
        "data": f"{table.name}, {len(table):,} rows",
        "target": table.target,
        "positive class": table.positive,
        "groups": ", ".join(table.group) or "none",
        "client column": table.client or "none",
        "fingerprint": table.fingerprint[:8],
    }
    if "recipe" in training:
        own = [f"{name} = {value}" for name, value in training.items() if name not in _NOT_OF_THE_RECIPE]
        facts["recipe"] = ", ".join(
            [recipe_name(training["recipe"], table), *(one for one in own if one != "batch_size = auto")]
        )
    return facts | {name: str(training[name]) for name in ("rounds", "delta") if name in training}


class Chapter:
    """Shows a notebook's findings, figures and tables so that `fbhelpers run` can also make a report of them.

    Make one at the top, and call `answer()` where the findings should gather. Then use `figure`, `table` and
    `finding`, and end with `provenance`. Text given to it is shown as text, never as HTML or maths. A value that ends a
    cell is a preview: you see it in JupyterLab, and unless it is a figure it stays out of the shared report.
    """

    def __init__(self) -> None:
        use_style()
        self._findings: dict[str, str] = {}
        self._answer: DisplayHandle | None = None
        self._headline: dict[str, str] = {}
        self._setting = ""
        self._figures = 0
        self.out = Path(folder) if (folder := os.environ.get(OUT_VARIABLE)) else None
        if self.out is not None:
            warnings.filterwarnings("ignore", category=DataWarning)  # `fbhelpers run` has said these once

    def answer(self) -> None:
        """Show the findings here. The list fills in as later cells make them."""
        self._answer = DisplayHandle()
        self._answer.display(_html("<p>The findings appear here as the cells below run.</p>", "answer"), raw=True)

    def finding(self, title: str, text: str, here: bool = True) -> None:
        """State a result in the answer at the top, in the index of the reports, and here."""
        self._findings[title] = text
        if here:
            self.result(title, text)
        self._update_answer()

    def result(self, title: str, text: str) -> None:
        """State a result here only: one that a reader with five minutes can do without."""
        display(_html(f"<p>{_sentence(title, text)}</p>", "finding"), raw=True)

    def headline(self, text: str, card: Axes) -> None:
        """The chapter in a sentence or two, which opens the answer, and a small figure's axes for the index."""
        image = base64.b64encode(to_png(card.figure)).decode()
        self._headline = {"text": text, "image": image, "alt": card.figure.get_suptitle()}
        self._headline["key"] = lettering.key_text(card.figure)
        self._update_answer()

    def setting(self, about: Runs | str) -> None:
        """Say above the answer whose data and which model it is about: those of these runs, or in your own words."""
        self._setting = about if isinstance(about, str) else phrases.study_setting(about)
        self._update_answer()

    def _update_answer(self) -> None:
        if self._answer is not None:
            lead = f'<p class="lead"><strong>{escape(self._headline["text"])}</strong></p>' if self._headline else ""
            about = f'<p class="about">Setting: {escape(self._setting)}.</p>' if self._setting else ""
            items = "".join(f"<li>{_sentence(*finding)}</li>" for finding in self._findings.items())
            metadata = {"findings": list(self._findings.items()), "headline": self._headline, "setting": self._setting}
            body = f"{about}{lead}<ul>{items}</ul>"
            key = " ".join(text for word, text in _KEY.items() if re.search(word, body))
            self._answer.update(_html(f'{body}<p class="about">{key}</p>', "answer"), raw=True, metadata=metadata)

    def say(self, text: str) -> None:
        """Show a paragraph."""
        if text:
            display(_html(f"<p>{escape(text)}</p>", "prose"), raw=True)

    def notes(self, lines: Sequence[str], warning: bool = False) -> None:
        """Show a list, if there are any lines."""
        if lines:
            items = "".join(f"<li>{escape(line)}</li>" for line in lines)
            display(_html(f"<ul>{items}</ul>", "take-care" if warning else "prose"), raw=True)

    def figure(self, figure: Figure, caption: str) -> None:
        """Show a figure. The caption is also its alt text. Under `fbhelpers run`, it is also saved as a PDF."""
        self._figures += 1
        image = to_png(figure)
        key = lettering.key_text(figure)
        if self.out is not None:
            name = "_".join([f"{self._figures:02}", *re.findall(r"[a-z0-9]+", caption.lower().replace("'", ""))[:5]])
            figure.set_layout_engine(None)  # drawing the picture has settled the layout
            pdf = io.BytesIO()  # on a full disk, matplotlib's own writer would fail with another error
            figure.savefig(pdf, format="pdf", metadata={"CreationDate": None, "Creator": None, "Producer": None})
            (self.out / "figures" / f"{name}.pdf").write_bytes(pdf.getvalue())
            if key:
                (self.out / "figures" / f"{name}_key.txt").write_text(f"{key}\n", encoding="utf-8")
        caption = phrases.sentences(caption, key)
        metadata = {"image/png": {"alt": caption, "width": round(figure.get_figwidth() * 96)}}
        display({"image/png": base64.b64encode(image).decode()}, raw=True, metadata=metadata)
        display(_html(f"<p><strong>Figure {self._figures}.</strong> {escape(caption)}</p>", "caption"), raw=True)

    def browse(self, draw: Callable[..., tuple[Figure, str]], **choices: Iterable[Any]) -> None:
        """A figure with a menu for each keyword of `draw`, which returns it with its caption.

        In batch there is nobody to choose, so it is the figure of the first choices.
        """
        if interactive():
            from fbhelpers.report.widgets import Browser

            display(Browser(draw, choices))
        else:
            self.figure(*draw(**{name: next(iter(options)) for name, options in choices.items()}))

    def table(
        self,
        name: str,
        frame: pd.DataFrame,
        caption: str,
        shown: pd.DataFrame | None = None,
        folded: bool = False,
        whole: bool = False,
    ) -> None:
        """Show a table, or the more readable `shown` in its place, and export it, as CSV and as LaTeX.

        A `folded` one opens on a click. A long one is cut short, unless it is wanted `whole`.
        """
        self.export(name, frame)
        shown = frame if shown is None else shown
        if self.out is not None and not shown.empty and name != "provenance":
            with warnings.catch_warnings(action="ignore"):  # of letters that need LuaLaTeX
                (self.out / "tables" / f"{name}.tex").write_text(latex(shown, caption=caption), encoding="utf-8")
        grid = tables.to_html(shown, whole)
        body = f'<div class="scroll" tabindex="0">{grid}</div>'
        if folded:
            display(
                _html(f'<details><summary class="caption">{escape(caption)}</summary>{body}</details>', "table"),
                raw=True,
            )
        else:
            display(_html(f'<p class="caption">{escape(caption)}</p>{body}', "table"), raw=True)

    def export(self, name: str, frame: pd.DataFrame) -> None:
        """Under `fbhelpers run`, write tables/<chapter>/<name>.csv."""
        if self.out is not None:
            tables.write_csv(frame, self.out / "tables" / f"{name}.csv")

    def file(self, name: str) -> Path:
        """Where a file that the chapter makes goes: beside its tables, or outside `fbhelpers run` into results/."""
        folder = Path("results") if self.out is None else self.out / "tables"
        folder.mkdir(exist_ok=True)
        return folder / name

    def data(self, table: Table) -> None:
        """Say what the data is, with any warnings from reading it."""
        self.say(summary.headline(table))
        self.notes(table.account.warnings, warning=True)

    def withheld(self, federations: Mapping[str, Federation]) -> None:
        """Say which clients of these federations, by scenario, are left out of figures and tables; if any are."""
        self.say(phrases.withheld(federations))

    def runs(self, runs: Runs) -> None:
        """Say how these runs trained. The answer gets their setting, and whatever makes their scores or ε doubtful."""
        self.setting(runs)
        self.say(phrases.training(runs))
        if warning := phrases.caveats(runs):
            self.finding("Take care", warning)
        self.guarantee(runs)

    def measures(self, runs: Runs) -> None:
        """Show the `measures` that the sweep was given, if any, in a table with a column for each ε."""
        for one in runs.measures:
            summary = summarise(runs.metrics, one.name, scope="overall")
            rows = tables.varying(summary, "epsilon") or ["scenario"]
            void = summary.get("guarantee", pd.Series("", summary.index)).map({"void": " (ε void)"}).fillna("")
            shown = tables.wide(summary, rows, "epsilon", tables.plus_minus(summary) + void)
            caption = (
                f"{one.label} on the test rows, ± half a 95% interval over seeds. {one.better.capitalize()} is better."
            )
            self.table(f"measure_{re.sub(r'[^A-Za-z0-9.]+', '_', one.name)}", summary, caption, shown)

    def guarantee(self, study: Runs) -> None:
        """Say so in the answer if these runs' ε is void, or is not that of a record."""
        if text := phrases.guarantee(study):
            self.finding("What ε means here", text)

    def provenance(self, parameters: SharedParameters, table: Table, training: Mapping[str, Any] | None = None) -> None:
        """Record the data, parameters and versions, which also head the report and let the index compare chapters.

        `training` is the part of `parameters.training` that the chapter uses, if not all.
        """
        study = _study(table, parameters.training if training is None else training)
        display(_html("", "study"), raw=True, metadata={"study": study})
        chosen = {name: value for name, value in parameters if value is not None and name not in _NOT_OF_THE_STUDY}
        facts = {
            "data": f"{table.name}, {len(table):,} rows" + (f". {table.credit}" if table.credit else ""),
            "data fingerprint": f"sha256 {table.fingerprint[:16]}",
            "parameters": "; ".join(f"{name} = {value}" for name, value in chosen.items()),
            "versions": ", ".join(f"{name} {version(name)}" for name in _LIBRARIES),
            "algorithm version": f"v{ALGORITHM_VERSION}",
        }
        if own := parameters.own_code:
            facts["own code"] = "; ".join(f"{one} = {version_of(one) or 'not hashed'}" for one in own)
        frame = pd.Series(facts, name="value").rename_axis("item").to_frame()
        self.table("provenance", frame, "The data, parameters and versions that made this report.", folded=True)
