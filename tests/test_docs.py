import re

import pytest
from manual import examples_of, pages_of
from released import ROOT

import fbhelpers as fb

PAGES = pages_of(ROOT)
EXAMPLES = examples_of(ROOT)


@pytest.mark.slow
@pytest.mark.xdist_group("examples")
@pytest.mark.parametrize("page", EXAMPLES)
def test_the_examples_run_and_print(page, run_example):
    run_example(EXAMPLES[page])


def test_links_lead_somewhere():
    links = [path.parent / target for path, text in PAGES.items() for target in re.findall(r"\]\(([^)#:]+)[)#]", text)]
    assert links
    assert [link for link in links if not link.exists()] == []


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
