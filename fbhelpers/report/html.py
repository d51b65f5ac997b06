"""Executed notebooks as single HTML files that load nothing, and their index."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from operator import attrgetter
from typing import Any

import mistune
from jinja2 import Environment, PackageLoader
from markupsafe import Markup
from nbformat import NotebookNode
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from fbhelpers.report.answer import explanations
from fbhelpers.report.direction import isolated

_WARNINGS = ("Take care", "What ε means here")  # findings that the index must not leave to the small print


@dataclass(frozen=True)
class Entry:
    """One chapter in the index."""

    name: str
    title: str
    about: str = ""
    findings: list[tuple[str, str]] = field(default_factory=list)
    headline: dict[str, str] = field(default_factory=dict)  # text, image and alt
    setting: str = ""
    study: dict[str, str] = field(default_factory=dict)  # as `Chapter.provenance` recorded it

    @classmethod
    def of(cls, name: str, notebook: NotebookNode) -> "Entry":
        titles = (title for cell in _markdown(notebook) for title in re.findall(r"\A# (.+)", cell))
        record = recorded(notebook)
        fields = {key: record[key] for key in ("findings", "headline", "setting", "study") if key in record}
        return cls(name, next(titles, name), notebook.metadata.get("fbhelpers", {}).get("about", ""), **fields)

    @property
    def number(self) -> str:
        """The number that other chapters cite this one by, or "" if its name has none."""
        return str(int(self.name[:2])) if re.match(r"\d\d_", self.name) else ""

    @property
    def prefix(self) -> str:
        return self.number and f"{self.number}. "


def recorded(notebook: NotebookNode) -> dict[str, Any]:
    """Collect what the notebook's `Chapter` wrote into its outputs' metadata."""
    record: dict[str, Any] = {}
    for cell in notebook.cells:
        for output in cell.get("outputs", ()):
            record |= output.get("metadata", {})
    return record


def by_dataset(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    datasets: dict[str, list[Entry]] = {}
    for entry in sorted(entries, key=lambda entry: entry.name):
        name = entry.study.get("data", "not recorded").rsplit(", ", 1)[0]  # without the number of rows
        if entry.study or entry.headline:  # a chapter that does not apply may have read nothing
            datasets.setdefault(name, []).append(entry)
    return datasets


def disagreements(entries: Iterable[Entry]) -> dict[str, dict[str, list[str]]]:
    """For each fact in which these chapters differ: its values, each with the numbers of the chapters that have it."""
    facts: dict[str, dict[str, list[str]]] = {}
    for entry in entries:
        for fact, value in entry.study.items():
            facts.setdefault(fact, {}).setdefault(value, []).append(entry.number)
    differing = {fact: values for fact, values in facts.items() if len(values) > 1}
    fingerprints = differing.pop("fingerprint", None)
    if fingerprints and not differing.keys() & {"data", "target", "groups", "client column"}:
        differing["rows or columns of the data (fingerprint)"] = fingerprints
    return differing


def _markdown(notebook: NotebookNode) -> Iterable[str]:
    return (cell.source for cell in notebook.cells if cell.cell_type == "markdown")


def _anchor(heading: str) -> str:
    return "-".join(re.findall(r"\w+", heading.lower()))


class _Renderer(mistune.HTMLRenderer):
    def heading(self, text: str, level: int, **_: object) -> str:
        return f'<h{level} id="{_anchor(Markup(text).striptags())}">{text}</h{level}>\n'


@cache
def _templates() -> Environment:
    environment = Environment(loader=PackageLoader("fbhelpers.report"), autoescape=True, trim_blocks=True)
    formatter = HtmlFormatter(cssclass="source", style="friendly")
    markdown = mistune.create_markdown(renderer=_Renderer(escape=False), plugins=["table"])
    environment.filters |= {
        "anchor": _anchor,
        "isolated": lambda text: Markup(isolated(str(text))),
        "markdown": lambda source: Markup(markdown(source)),
        "python": lambda source: Markup(highlight(source, PythonLexer(), formatter)),
    }
    environment.globals["code_style"] = Markup("\n".join(formatter.get_token_style_defs(".source")))
    return environment


def chapter_page(name: str, notebook: NotebookNode, files: Sequence[str] = (), others: Sequence[Entry] = ()) -> str:
    """`files` are the paths of the chapter's tables and figures, and `others` are the chapters in the index."""
    entry = Entry.of(name, notebook)
    links = {
        "has_index": entry.number and bool(others),
        "before": max((other for other in others if other.name < name), key=attrgetter("name"), default=None),
        "after": min((other for other in others if other.name > name), key=attrgetter("name"), default=None),
        "files": {kind: [path for path in files if path.endswith(kind)] for kind in (".csv", ".pdf")},
    }
    sections = [heading for cell in _markdown(notebook) for heading in re.findall(r"^## (.+)$", cell, re.MULTILINE)]
    template = _templates().get_template("chapter.html")
    compact = notebook.metadata.get("fbhelpers", {}).get("print") == "compact"
    return template.render(entry=entry, cells=notebook.cells, sections=sections, compact=compact, **links)


def index_page(entries: Iterable[Entry], failures: Mapping[str, str]) -> str:
    """`failures` maps the chapters that failed in the latest run to the kind of error."""
    reports = {entry.name: entry for entry in entries}
    datasets = by_dataset(reports.values())
    said = [f"{entry.headline.get('text')} {entry.setting} {entry.findings}" for entry in reports.values()]
    return (
        _templates()
        .get_template("index.html")
        .render(
            names=sorted({*reports, *failures}),
            reports=reports,
            failures=failures,
            warnings=_WARNINGS,
            key=explanations(" ".join(["ε", *said])),
            datasets={name: [entry.number for entry in group] for name, group in datasets.items()},
            differing=[pair for group in datasets.values() for pair in disagreements(group).items()],
        )
    )
