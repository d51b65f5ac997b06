"""Running the command, and what must hold for every report."""

import os
import re
import subprocess
import sys
import tempfile
from html import unescape
from pathlib import Path

import nbformat
from samples import DATA

import fbhelpers

LOCAL_PATHS = [str(Path(fbhelpers.__file__).parent.parent), sys.prefix, str(DATA), tempfile.gettempdir() + "/"]


def command(*arguments, cwd, **environment):
    return subprocess.run(
        [sys.executable, "-m", "fbhelpers", *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {"FBHELPERS_CACHE": str(Path(cwd) / "store"), "FBHELPERS_DATA": str(DATA)} | environment,
        capture_output=True,
        text=True,
    )


def visible_text(path):
    """What a reader sees, with the code folded."""
    page = re.sub(r'<style.*?</style>|<div class="source">.*?</div>', "", path.read_text(), flags=re.DOTALL)
    return " ".join(unescape(re.sub(r"<[^>]+>", " ", re.sub(r"</?span[^>]*>", "", page))).split())


def check_fit_to_share(out):
    assert len(list(out.glob("*.html"))) > 1
    check_pages(out)


def check_pages(out):
    pages = list(out.glob("*.html"))
    assert pages
    for path in pages:
        page = path.read_text()
        assert not re.search(r"<script|<iframe|@import|url\(|https?://", page)
        assert all(
            re.match(r'src="data:image/png[^"]+" alt="[^"]{15,}"', tag) for tag in re.findall(r"<img ([^>]*)>", page)
        )
        assert not re.search(r"Warning|cells trained|Traceback|\bnan\b|<NA>|np\.float|\binf\b", visible_text(path))
    for path in [*pages, *out.glob("*.ipynb"), *out.glob("tables/*/*.csv")]:
        text = re.sub(r"[A-Za-z0-9+/]{200,}", "", path.read_text())
        assert not [local for local in LOCAL_PATHS if local in text], path
    for path in out.glob("*.ipynb"):
        notebook = nbformat.read(path, 4)
        nbformat.validate(notebook)
        assert {output.output_type for cell in notebook.cells for output in cell.get("outputs", ())} == {"display_data"}
