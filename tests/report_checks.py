"""Running the command, and what must hold for every report."""

import os
import re
import subprocess
import sys
import tempfile
import zipfile
from html import unescape
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
from released import ROOT
from samples import DATA
from scipy.optimize import linear_sum_assignment

import fbhelpers
from fbhelpers.report.html import Entry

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
        assert not re.search(r"Warning|runs trained|Traceback|\bnan\b|<NA>|np\.float|\binf\b", visible_text(path))
    for path in [*pages, *out.glob("*.ipynb"), *out.glob("tables/*/*.csv")]:
        text = re.sub(r"[A-Za-z0-9+/]{200,}", "", path.read_text())
        assert not [local for local in LOCAL_PATHS if local in text], path
    for path in out.glob("*.ipynb"):
        notebook = nbformat.read(path, 4)
        nbformat.validate(notebook)
        assert {output.output_type for cell in notebook.cells for output in cell.get("outputs", ())} == {"display_data"}


def _differing(then, now):
    """Another processor rounds differently, which can change the answer for a row or two. Small sizes are withheld."""
    withheld = np.isin(then, [1, 2, 3, 4]) & np.isnan(now)
    return ~np.isclose(now, then, atol=0.01, rtol=0.02, equal_nan=True) & ~withheld


def _at_the_ends(rows):
    sizes = rows.groupby("kind")["size"]
    return rows[rows["size"].eq(sizes.transform("min")) | rows["size"].eq(sizes.transform("max"))]


def check_frozen_tables(reports, chapter):
    """The numbers in a smoke run's CSV files are those of release 4478b6d. A short table's rows may be in any order."""
    frozen = list(zipfile.Path(ROOT / "tests/formats/smoke-tables.zip", f"{chapter}/").iterdir())
    assert frozen
    for path in frozen:
        with path.open() as file:
            frozen_table = pd.read_csv(file).rename(columns={"comparison": "method"})
        table = pd.read_csv(reports / "tables" / chapter / path.name)
        if "method" in table and "method" in frozen_table:
            # SMOTE chooses among equally near neighbours, and that release chose differently on different processors.
            table, frozen_table = (rows[~rows["method"].str.match("smote|hybrid")] for rows in (table, frozen_table))
        if path.name == "by_size.csv":  # that release had two sizes between the smallest and the largest
            table, frozen_table = _at_the_ends(table), _at_the_ends(frozen_table)
        then = frozen_table.select_dtypes("number").drop(columns="leaning", errors="ignore")
        now = table[then.columns].to_numpy(float)
        then = then.to_numpy(float)
        assert len(then) == len(now), path.name
        if len(now) <= 500:
            now = now[linear_sum_assignment(_differing(then[:, None], now[None]).sum(axis=-1))[1]]
        differs = _differing(then, now)
        assert differs.sum() <= 0.01 * differs.size, path.name


def headline(reports, chapter):
    return Entry.of(chapter, nbformat.read(reports / f"{chapter}.ipynb", 4)).headline["text"]
