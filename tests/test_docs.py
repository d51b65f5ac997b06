import re

import pytest
from manual import anchors_of, examples_of, links_of, pages_of
from released import ROOT

import fbhelpers as fb

PAGES = pages_of(ROOT)
EXAMPLES = examples_of(ROOT)
LINKS = [link for path, text in PAGES.items() for link in links_of(path, text)]


@pytest.mark.slow
@pytest.mark.xdist_group("examples")
@pytest.mark.parametrize("page", EXAMPLES)
def test_the_examples_run_and_print(page, run_example):
    run_example(EXAMPLES[page])


def test_links_lead_to_files():
    assert LINKS
    assert [file for file, _ in LINKS if not file.exists()] == []


def test_anchors_lead_to_exactly_one_heading():
    anchored = [(file, anchor) for file, anchor in LINKS if anchor]
    assert anchored
    assert [(file.name, anchor) for file, anchor in anchored if anchors_of(file.read_text()).count(anchor) != 1] == []


def test_the_readme_links_to_every_page():
    readme = ROOT / "README.md"
    linked = {file for file, _ in links_of(readme, PAGES[readme])}
    assert [page.name for page in PAGES if page != readme and page.resolve() not in linked] == []


def test_the_files_that_the_pages_name_exist():
    named = {
        name for text in PAGES.values() for name in re.findall(r"\b(?:fbhelpers|tests|benchmarks)/[\w/.-]*\w", text)
    }
    assert len(named) > 3
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_every_parameter_function_and_measure_is_documented():
    text = "\n".join(PAGES.values())
    assert [
        name for name in [*fb.Parameters.model_fields, *fb.available_measures().index] if f"`{name}`" not in text
    ] == []
    assert [name for name in fb.__all__ if name[0] != "_" and f"fb.{name}" not in text] == []
