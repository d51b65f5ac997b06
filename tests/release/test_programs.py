"""Programs written against a release keep working. tests/report/test_chapters.py runs its notebooks in full."""

import ast
import importlib
import inspect
from pathlib import Path

import nbformat
import pytest
from manual import examples_of
from released import LATEST_RELEASE, ROOT, checked_out

import fbhelpers as fb
from fbhelpers.compat.paths import HOMES
from fbhelpers.running.presets import read_parameter_file
from notebooks import Kernel


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return checked_out(tmp_path_factory.mktemp("release"), "notebooks", "parameters", "docs", "README.md", "fbhelpers")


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
        ("default", {"epsilons": [None, 0.1, 0.2, 0.5, 1, 2, 10], "rounds": 100}),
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
            assert getattr(importlib.import_module(node.module), name) is now
            if isinstance(old := found.get(name), ast.FunctionDef):
                arguments = list(inspect.signature(now).parameters)
                assert arguments[: len(old.args.args)] == [one.arg for one in old.args.args]
                assert {one.arg for one in old.args.kwonlyargs} <= set(arguments)
                checked += 1
    assert checked == 10


def test_every_name_that_its_notebooks_use_is_there(release):
    """Also on branches that no run of them takes."""
    used = set()
    for path in (release / "notebooks").glob("*.ipynb"):
        tree = ast.parse("\n".join(cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"))
        imported = {}
        for node in (one for one in tree.body if isinstance(one, ast.Import | ast.ImportFrom)):
            exec(ast.unparse(node), imported)
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute) and inspect.ismodule(module := imported.get(ast.unparse(node.value))):
                assert hasattr(module, node.attr), (path.name, ast.unparse(node))
                used.add((module.__name__, node.attr))
    assert len(used) > 150


def test_every_mapped_module_was_released_and_imports(release):
    for old in HOMES:
        assert (release / "fbhelpers" / f"{old.replace('.', '/')}.py").exists()
        importlib.import_module(f"fbhelpers.{old}")
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("fbhelpers.analysis.never")


@pytest.mark.slow
def test_its_explorer_runs(release):
    kernel = Kernel()
    for cell in nbformat.read(release / "notebooks/explore.ipynb", 4).cells:
        if cell.cell_type == "code":
            kernel.run(cell.source)
    assert len(kernel.variables["dealing"].federation.clients) == 10
    assert not [name for name in ("data", "dealing", "training") if kernel.variables[name].error.value]


def test_the_package_itself_uses_no_old_path():
    for path in Path(fb.__file__).parent.rglob("*.py"):
        modules = {node.module for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)}
        assert not modules & {f"fbhelpers.{old}" for old in HOMES}, path
