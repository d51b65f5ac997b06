"""Programs and parameter files that follow a release's manual keep working."""

import ast
import inspect

import pytest
from manual import examples_of
from released import LATEST_RELEASE, ROOT, checked_out

import fbhelpers as fb
from fbhelpers.experiments.presets import read_parameter_file


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return checked_out(tmp_path_factory.mktemp("release"), "parameters", "docs", "README.md", "fbhelpers")


@pytest.mark.slow
@pytest.mark.xdist_group("examples")
def test_its_docs_examples_run(release, run_example):
    pages = examples_of(release)
    assert set(pages) == {"README.md", "extending.md", "python.md", "remedies.md"}
    for code in pages.values():
        run_example(code)


@pytest.mark.slow
@pytest.mark.xdist_group("examples")
def test_the_latest_release_s_examples_run(tmp_path, run_example):
    """Those that today's manual still has are run with it."""
    pages = examples_of(checked_out(tmp_path / "release", "docs", "README.md", release=LATEST_RELEASE))
    assert len(pages) == 5
    for code in set(pages.values()) - set(examples_of(ROOT).values()):
        run_example(code)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("default", {"seeds": [0, 1, 2, 3, 4], "rounds": 100}),
        ("smoke", {"learning_rate": 0.2, "crowds": [10, 40]}),
        ("thesis", {"clients": 10, "rounds": 500, "skews": [10, 1, 0.3]}),
        ("own-data", {"dataset": "visits.csv", "group": ["sex"]}),
    ],
)
def test_its_parameter_files_mean_the_same(release, name, expected):
    parameters = fb.Parameters.of(read_parameter_file(name, release / "parameters"))
    assert parameters.model_dump(include=set(expected)) == expected


def definitions(path):
    return {node.name: node for node in ast.parse(path.read_text()).body if hasattr(node, "name")}


def test_its_parameters_are_all_known(release):
    body = definitions(release / "fbhelpers/experiments/parameters.py")["Parameters"].body
    names = {node.target.id for node in body if isinstance(node, ast.AnnAssign)}
    assert len(names) > 60
    assert names <= set(fb.Parameters.model_fields)


def test_its_public_functions_take_the_same_arguments(release):
    imports = ast.walk(ast.parse((release / "fbhelpers/__init__.py").read_text()))
    checked = 0
    for node in (one for one in imports if isinstance(one, ast.ImportFrom) and one.module.startswith("fbhelpers")):
        found = definitions(release / f"{node.module.replace('.', '/')}.py")
        for name in (alias.name for alias in node.names):
            now = getattr(fb, name)
            if isinstance(old := found.get(name), ast.FunctionDef):
                arguments = list(inspect.signature(now).parameters)
                assert arguments[: len(old.args.args)] == [one.arg for one in old.args.args]
                assert {one.arg for one in old.args.kwonlyargs} <= set(arguments)
                checked += 1
    assert checked == 10
