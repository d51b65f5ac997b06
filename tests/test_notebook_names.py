"""A notebook uses documented names only, so a user's copy of it keeps working."""

import ast
import inspect
import pkgutil
import re
from importlib import import_module

import nbformat
import pytest
from manual import pages_of
from released import ROOT
from torch.nn import Linear

import fbhelpers as fb

NOTEBOOKS = sorted(ROOT.glob("notebooks/**/*.ipynb"))
ORDINARY = "builtins collections.abc copy itertools math pathlib numpy pandas seaborn scipy.stats"
ORDINARY += " matplotlib.axes matplotlib.axis matplotlib.figure pandas.api.typing pandas.core.strings.accessor"


def nodes_of(path):
    cells = [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    return list(ast.walk(ast.parse("\n".join(cells))))


def attributes_of(modules):
    """The names of all that these modules hold, and of all that their classes have."""
    names = set()
    for module in map(import_module, modules):
        names |= set(vars(module))
        for _, kind in inspect.getmembers(module, inspect.isclass):
            names |= {*dir(kind), *getattr(kind, "__dataclass_fields__", ())}
    return names


@pytest.fixture(scope="module")
def undocumented():
    """The package's names that no code span of the manual shows, less those that ordinary libraries have too."""
    package = [module.name for module in pkgutil.walk_packages(fb.__path__, "fbhelpers.") if "__" not in module.name]
    spans = re.findall(r"```.*?```|`[^`]+`", "\n".join(pages_of(ROOT).values()), re.DOTALL)
    documented = set(re.findall(r"\w+", " ".join(spans)))
    return attributes_of(package) - attributes_of(ORDINARY.split()) - set(dir(Linear(1, 1))) - documented


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_uses_documented_names_only(path, undocumented):
    nodes = nodes_of(path)
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    assert {name for name in modules if name.startswith("fbhelpers")} <= {"fbhelpers", "fbhelpers.explore"}
    used = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    used |= {alias.name for node in nodes if isinstance(node, ast.ImportFrom) for alias in node.names}
    assert sorted(used & undocumented) == []


def test_an_internal_name_would_be_found(undocumented):
    assert {"for_release", "make_specs"} <= undocumented
