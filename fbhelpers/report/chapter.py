"""`Chapter`: how a notebook shows its findings, figures and tables, so that they also make a report."""

import base64
import io
import os
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from IPython.display import DisplayHandle, display
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fbhelpers import provenance
from fbhelpers.analyses.statistics.analysis import Findings
from fbhelpers.data import summary
from fbhelpers.data.federation import Federation
from fbhelpers.data.rare_labels import masked
from fbhelpers.data.table import Table
from fbhelpers.errors import DataWarning
from fbhelpers.experiments.parameters import SharedParameters
from fbhelpers.experiments.progress import interactive
from fbhelpers.experiments.runs import Runs
from fbhelpers.folders import OUT_VARIABLE, enter_workbook
from fbhelpers.metrics.seeds import summarise
from fbhelpers.provenance import Call
from fbhelpers.report import kernel, lettering, phrases, tables
from fbhelpers.report.answer import ChapterState, escaped, finding_html
from fbhelpers.report.findings import figures_of
from fbhelpers.report.latex import latex
from fbhelpers.report.provenance import facts_of, name_and_size, with_call
from fbhelpers.report.repeating import CODE, copy_own_code
from fbhelpers.report.style import EMPTY, to_png, use_style
from fbhelpers.training.named_recipes import recipe_name

_NOT_OF_THE_RECIPE = ("recipe", "rounds", "delta", "evaluate_every", "engine", "device")
SHARED = "fbhelpers"  # in the metadata of every output that a report may have


def _html(body: str, kind: str) -> dict[str, str]:
    # The two "ignore" classes keep JupyterLab from reading a label such as $a$ as maths.
    return {"text/html": f'<div class="{kind} tex2jax_ignore mathjax_ignore">{body}</div>'}


def _show(body: str, kind: str) -> None:
    display(_html(body, kind), raw=True, metadata={SHARED: True})


def _pass_over(caption: str) -> None:
    _show(f'<p class="about">Not shown, since it does not apply here: {escaped(caption)}</p>', "prose")


def _table_html(frame: pd.DataFrame, caption: str, folded: bool, whole: bool) -> str:
    body = f'<div class="scroll" tabindex="0">{tables.to_html(frame, whole)}</div>'
    if folded:
        return f'<details><summary class="caption">{escaped(caption)}</summary>{body}</details>'
    return f'<p class="caption">{escaped(caption)}</p>{body}'


def provenance_output(frame: pd.DataFrame) -> tuple[dict[str, str], dict[str, bool]]:
    """Return the data and the metadata of the output that shows a provenance table."""
    body = _table_html(frame, "The data, settings and code that made this report.", folded=True, whole=True)
    return _html(body, "table"), {SHARED: True, "provenance_table": True}


def _study(table: Table, training: Mapping[str, Any]) -> dict[str, str]:
    """What must be the same for two chapters to be of one study. A chapter leaves out what it does not use."""
    facts = {
        "data": name_and_size(table),
        "target": table.target or "none",
        "positive class": "none" if table.continuous else masked(table.positive),
        "groups": ", ".join(table.group) or "none",
        "client column": table.client or "none",
        "fingerprint": table.fingerprint[:8],
    }
    if "recipe" in training:
        changes = [f"{name} = {value}" for name, value in training.items() if name not in _NOT_OF_THE_RECIPE]
        changes = [change for change in changes if change != "batch_size = auto"]
        facts["recipe"] = ", ".join([recipe_name(training["recipe"], table), *changes])
    return facts | {name: str(training[name]) for name in ("rounds", "delta") if name in training}


class Chapter:
    """Shows a notebook's findings, figures and tables so that `fbhelpers run` can also make a report of them.

    Make one at the top, and call `answer()` where the findings should gather. Then use `figure`, `table` and
    `finding`. Text given to it is shown as text, never as HTML or maths. A report has only figures and what these
    methods show: previews and printed text stay in JupyterLab or the terminal. If you run a cell again, the chapter
    forgets what that cell and all later ones found. Relative paths start at the workbook's folder.

    An analysis that does not apply gives a table without rows. Such a table, and a figure of it, are passed over with
    a note. A finding without text is left out.
    """

    def __init__(self) -> None:
        enter_workbook()
        use_style()
        folder = os.environ.get(OUT_VARIABLE)
        self.out = Path(folder) if folder else None
        if self.out is not None:
            warnings.filterwarnings("ignore", category=DataWarning)  # `fbhelpers run` has said these once
        self._state = ChapterState()
        self._before_cells: dict[str, ChapterState] = {}
        self._answer: DisplayHandle | None = None
        self._record = DisplayHandle()
        self._record.display(_html("", "study"), raw=True, metadata={SHARED: True})
        provenance.listeners[:] = [self._note_call]
        kernel.attach(self._start_cell)
        self._keep_code()

    def _start_cell(self, cell_id: str) -> None:
        """Go back to the state before this cell, if it has run before."""
        self._keep_code()
        if cell_id in self._before_cells:
            while next(reversed(self._before_cells)) != cell_id:
                self._before_cells.popitem()
            self._state = self._before_cells[cell_id]
            self._update()
        self._before_cells[cell_id] = self._state

    def _note_call(self, call: Call) -> None:
        self._update(calls=with_call(self._state.calls, call))
        self._keep_code()

    def _keep_code(self) -> None:
        if self.out is not None:
            copy_own_code(self.out / CODE)

    def _facts(self) -> dict[str, str]:
        return facts_of(self._state.tables, self._state.calls, self._state.own_code)

    def _update(self, **changes: Any) -> None:
        """Change the state, and refresh the answer and the record that the report is made from."""
        self._state = state = replace(self._state, **changes)
        if self._answer is not None:
            self._answer.update(_html(state.answer_html, "answer"), raw=True, metadata={SHARED: True})
        if interactive():
            return
        record = {
            SHARED: True,
            "findings": list(state.findings.items()),
            "headline": state.headline,
            "setting": state.setting,
            "study": state.study,
            "data": list(dict.fromkeys(map(name_and_size, state.tables))),
            "provenance": list(self._facts().items()),
        }
        self._record.update(_html("", "study"), raw=True, metadata=record)

    def answer(self) -> None:
        """Show the findings here. The list fills in as later cells make them."""
        self._answer = DisplayHandle()
        self._answer.display(_html(self._state.answer_html, "answer"), raw=True, metadata={SHARED: True})

    def require(self, condition: object, reason: str) -> None:
        """End the chapter here unless the condition holds. The report then gives the reason as its finding."""
        if not condition:
            self.finding("This chapter does not apply", reason)
            warnings.filterwarnings("ignore", "To exit: use")  # IPython's advice to someone at a prompt
            raise SystemExit(0)  # papermill takes this for success

    def finding(self, title: str, text: str, here: bool = True) -> None:
        """State a result in the answer at the top, in the index of the reports, and here."""
        if not text:
            return
        if here:
            self.result(title, text)
        self._update(findings={**self._state.findings, masked(title): masked(text)})

    def result(self, title: str, text: str) -> None:
        """State a result here only: one that a reader with five minutes can do without."""
        if text:
            _show(f"<p>{finding_html(title, text)}</p>", "finding")

    def headline(self, text: str, card: Axes | Figure) -> None:
        """Open the answer with a sentence or two, and give the index a small figure, such as one on `fb.plots.card`."""
        if not text:
            return
        lettering.mask_rare_labels(card.figure)
        image = base64.b64encode(to_png(card.figure)).decode()
        key = lettering.key_text(card.figure)
        self._update(headline={"text": masked(text), "image": image, "alt": card.figure.get_suptitle(), "key": key})

    def setting(self, about: Runs | str) -> None:
        """Say above the answer whose data and which model it is about: those of these runs, or in your own words."""
        self._update(setting=masked(about if isinstance(about, str) else phrases.study_setting(about)))

    def say(self, text: str) -> None:
        """Show a paragraph."""
        if text:
            _show(f"<p>{escaped(text)}</p>", "prose")

    def notes(self, lines: Sequence[str], warning: bool = False) -> None:
        """Show a list, if there are any lines."""
        if lines:
            items = "".join(f"<li>{escaped(line)}</li>" for line in lines)
            _show(f"<ul>{items}</ul>", "take-care" if warning else "prose")

    def figure(self, figure: Figure, caption: str) -> None:
        """Show a figure. The caption is also its alt text. Under `fbhelpers run`, it is also saved as a PDF."""
        if figure.get_label() == EMPTY:
            _pass_over(caption)
            return
        lettering.mask_rare_labels(figure)
        caption = masked(caption)
        number = self._state.figures + 1
        self._state = replace(self._state, figures=number)
        image = to_png(figure)
        key = lettering.key_text(figure)
        if self.out is not None:
            name = "_".join([f"{number:02}", *re.findall(r"[a-z0-9]+", caption.lower().replace("'", ""))[:5]])
            figure.set_layout_engine(None)  # drawing the picture has settled the layout
            pdf = io.BytesIO()  # on a full disk, matplotlib's own writer would fail with another error
            figure.savefig(pdf, format="pdf", metadata={"CreationDate": None, "Creator": None, "Producer": None})
            (self.out / "figures" / f"{name}.pdf").write_bytes(pdf.getvalue())
            if key:
                (self.out / "figures" / f"{name}_key.txt").write_text(f"{key}\n", encoding="utf-8")
        caption = phrases.sentences(caption, key)
        metadata = {"image/png": {"alt": caption, "width": round(figure.get_figwidth() * 96)}}
        display({"image/png": base64.b64encode(image).decode()}, raw=True, metadata=metadata)
        _show(f"<p><strong>Figure {number}.</strong> {escaped(caption)}</p>", "caption")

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
        if frame.empty:
            _pass_over(caption)
            return
        self.export(name, frame)
        shown = tables.shareable(frame if shown is None else shown, tables.UNDER_FIVE)
        caption = masked(caption)
        if self.out is not None and not shown.empty and name != "provenance":
            with warnings.catch_warnings(action="ignore"):  # of letters that need LuaLaTeX
                (self.out / "tables" / f"{name}.tex").write_text(latex(shown, caption=caption), encoding="utf-8")
        _show(_table_html(shown, caption, folded, whole), "table")

    def analysis(self, name: str, found: Findings, pooled: Findings | None = None) -> None:
        """Show what an analysis found: its cautions, figures, tables and methods, beside any exact `pooled` results."""
        self.notes(found.cautions, warning=True)
        if found.table.empty:
            return
        results = {"under DP": found, "pooled": pooled} if pooled else {"observed": found}
        for figure, caption in figures_of(results):
            self.figure(figure, caption)
        self.table(
            name,
            found.table,
            f"{found.title}.",
            found.printed,
            folded=found.kind in ("survival", "validate"),
            whole=True,
        )
        if pooled:
            caption = f"{found.title}, from the pooled rows without DP."
            self.table(f"{name}_pooled", pooled.table, caption, pooled.printed, folded=True, whole=True)
        for detail, frame in found.details.items():
            self.export(f"{name}_{detail}", frame)
        self.result("Methods, for a paper", found.methods)

    def export(self, name: str, frame: pd.DataFrame) -> None:
        """Under `fbhelpers run`, write tables/<chapter>/<name>.csv, if the table has rows."""
        if self.out is not None and not frame.empty:
            tables.write_csv(tables.shareable(frame), self.out / "tables" / f"{name}.csv")

    def file(self, name: str) -> Path:
        """Where a file that the chapter makes goes: beside its tables, or outside `fbhelpers run` into results/."""
        folder = Path("results") if self.out is None else self.out / "tables"
        folder.mkdir(exist_ok=True)
        return folder / name

    def data(self, table: Table) -> None:
        """Say what the data is, with any warnings from reading it."""
        study = self._state.study or _study(table, training={})  # in case the chapter ends before `provenance`
        self._update(study=study, described=(*self._state.described, table))
        self.say(summary.headline(table))
        self.notes(table.account.shared_warnings, warning=True)

    def withheld(self, federations: Mapping[str, Federation]) -> None:
        """Say which clients of these federations, by scenario, are left out of figures and tables; if any are."""
        self.say(phrases.withheld(federations))

    def runs(self, runs: Runs) -> None:
        """Say how these runs trained. The answer gets their setting, and whatever makes their scores or ε doubtful."""
        self.setting(runs)
        self.say(phrases.training(runs))
        self.finding("Take care", phrases.caveats(runs))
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
        self.finding("What ε means here", phrases.guarantee(study))

    def provenance(
        self,
        parameters: SharedParameters | None = None,
        table: Table | None = None,
        training: Mapping[str, Any] | None = None,
    ) -> None:
        """Show here the data, the settings of every run that was made, and the versions. Otherwise they end the report.

        Given `parameters` and the study's `table`, the index can also say whether chapters are of one study.
        `training` is the part of `parameters.training` that the chapter uses, if not all.
        """
        if parameters is not None and table is not None:
            study = _study(table, parameters.training if training is None else training)
            self._update(study=study, own_code=tuple(parameters.own_code), described=(*self._state.described, table))
        data, metadata = provenance_output(pd.DataFrame(self._facts().items(), columns=["item", "value"]))
        display(data, raw=True, metadata=metadata)
