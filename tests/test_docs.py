import re
from pathlib import Path

import pytest

import fbhelpers as fb
from fbhelpers.experiments.parameters import Parameters

ROOT = Path(__file__).parent.parent
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
EXAMPLES = {
    path.name: code for path, text in PAGES.items() if (code := re.findall(r"```python\n(.*?)```", text, re.DOTALL))
}


@pytest.mark.parametrize("page", EXAMPLES)
def test_the_examples_run_and_print(page, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(EXAMPLES[page]), {})
    assert capsys.readouterr().out


def test_links_lead_somewhere():
    links = [path.parent / target for path, text in PAGES.items() for target in re.findall(r"\]\(([^)#:]+)[)#]", text)]
    assert links
    assert [link for link in links if not link.exists()] == []


def test_every_parameter_and_function_is_documented():
    text = "\n".join(PAGES.values())
    assert [name for name in Parameters.model_fields if f"`{name}`" not in text] == []
    assert [name for name in fb.__all__ if name[0] != "_" and f"fb.{name}" not in text] == []
