"""A result always comes from the code as it is in this process, whether it is trained here, by a worker or stored."""

import functools
import importlib
import pickle
import shutil
import sys
import warnings
from functools import partial

import numpy as np
import pytest
from released import ROOT
from samples import make_table

import fbhelpers as fb
from fbhelpers.experiments.workers import Workers
from fbhelpers.usercode.hashing import version_of

TABLE = make_table(300)
SMALL = {"clients": 2, "rounds": 2, "hidden": [2], "learning_rate": 0.5, "progress": False, "details": True}
PLAIN = "K = 1.0\ndef rule(u): return u.mean() * K"


def weights(rule, scenario="iid", seeds=(0,), jobs=1, **settings):
    runs = fb.sweep(TABLE, [scenario], [None], seeds, fusion=rule, jobs=jobs, **SMALL, **settings)
    return np.stack([outcome.weights for outcome in runs.outcomes])


def scaled(updates, by):
    return updates.mean() * by


def expected(factor, **settings):
    return weights(partial(scaled, by=factor), **settings)


def source_of(body, factor=1.0):
    """A module with a rule that scales the mean by `factor()`. FACTOR in the body is the number to be edited."""
    start = "import functools, importlib, os, sys\nimport numpy as np, pandas as pd\nimport fbhelpers as fb\n"
    start += "import stale_helpers\ndef rule(u): return u.mean() * factor()\n"
    return start + body.replace("FACTOR", str(factor))


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    """Writes a module of the user's, and imports or reloads it unless `load` is false."""
    folder = tmp_path / "code"
    folder.mkdir()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # an edit within the same second would go unnoticed
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    written = set()

    def write(name, source, load=True):
        written.add(name)
        (folder / f"{name}.py").write_text(source)
        importlib.invalidate_caches()
        if not load:
            return None
        if name in sys.modules:
            return importlib.reload(sys.modules[name])
        return importlib.import_module(name)

    yield write
    for name in written:
        sys.modules.pop(name, None)


@pytest.fixture
def edit(write_module, tmp_path, monkeypatch):
    """Sets the factor in all places that a rule could take it from, and returns the reloaded rule."""
    monkeypatch.chdir(tmp_path)

    def edited(body, factor):
        monkeypatch.setenv("STALE_SCALE", str(factor))
        (tmp_path / "factor.txt").write_text(str(factor))
        write_module("stale_helpers", f"import os\nK = {factor}\ndef get(): return K\ndef other(): return os.getpid()")
        return write_module("stale_rules", source_of(body, factor)).rule

    return edited


FOLLOWED = {
    "inherited version": """
class Base(fb.Fusion):
    version = 1
class Rule(Base):
    def fuse(self, u): return u.mean() * FACTOR
rule = Rule()""",
    "setting named version": """
class Rule(fb.Fusion):
    def __init__(self, version=1): self.version = version
    def fuse(self, u): return u.mean() * FACTOR
rule = Rule()""",
    "class setting named version": """
class Rule(fb.Fusion):
    version = 1
    def fuse(self, u): return u.mean() * FACTOR * self.version
rule = Rule()""",
    "version copied by wraps": """
def inner(u): return u.mean()
inner.version = 1
@functools.wraps(inner)
def rule(u): return inner(u) * FACTOR""",
    "function as a setting beside a version": """
class Rule(fb.Fusion):
    version = 1
    def __init__(self, factor): self.factor = factor
    def fuse(self, u): return u.mean() * self.factor()
rule = Rule(lambda: FACTOR)""",
    "singledispatch": """
@functools.singledispatch
def scale(x): return 0
@scale.register
def _(x: int): return FACTOR
def factor(): return scale(1)""",
    "singledispatchmethod": """
class Scale:
    @functools.singledispatchmethod
    def of(self, x): return 0
    @of.register
    def _(self, x: int): return FACTOR
    @of.register
    def _(self, x: str): return 0
def factor(): return Scale().of(1)""",
    "special method that is no plain function": """
class Factor:
    __call__ = staticmethod(lambda: FACTOR)
factor = Factor()""",
    "property setter": """
class Box:
    value = property(lambda self: self.kept, lambda self, x: setattr(self, "kept", x * FACTOR))
def factor():
    box = Box()
    box.value = 1
    return box.value""",
    "cached_property": """
class Box:
    @functools.cached_property
    def value(self): return FACTOR
def factor(): return Box().value""",
    "defaultdict": """
import collections
TABLE = collections.defaultdict(lambda: FACTOR)
def factor(): return TABLE["any"]""",
    "decorator of a library": """
import contextlib
@contextlib.contextmanager
def scope(by): yield by * FACTOR
def factor():
    with scope(1) as found: return found""",
    "metadata of a field": """
import dataclasses
@dataclasses.dataclass
class Box:
    value: int = dataclasses.field(default=0, metadata={"factor": FACTOR})
def factor(): return dataclasses.fields(Box)[0].metadata["factor"]""",
    "constant with a special name": "class Box:\n    __scale__ = FACTOR\ndef factor(): return Box.__scale__",
    "pattern": "import re\nNUMBER = re.compile('FACTOR')\ndef factor(): return float(NUMBER.search('1.0 2.0')[0])",
    "vectorize": "scale = np.vectorize(lambda x: x * FACTOR, otypes=[float])\ndef factor(): return float(scale(1))",
    "lru_cache": "@functools.lru_cache\ndef factor(n=1): return factor(0) if n else FACTOR",
    "partial": "factor = functools.partial(max, 0, FACTOR)",
    "shared closure": """
def make():
    value = 0
    def put(x):
        nonlocal value
        value = x
    return put, lambda: value
put, get = make()
def factor():
    put(FACTOR)
    return get()""",
    "helper module": "def factor(): return stale_helpers.get()",
    "helper module in a closure": "factor = (lambda module: lambda: module.K)(stale_helpers)",
    "environment at import": "K = float(os.environ['STALE_SCALE'])\ndef factor(): return K",
    "library imported inside": "def factor():\n    from math import fabs\n    return fabs(FACTOR)",
    "frame": "FRAME = pd.DataFrame({'k': [FACTOR]}, index=['a'])\ndef factor(): return float(FRAME.loc['a', 'k'])",
    "kinds of class": """
import abc, dataclasses, enum, typing
T = typing.TypeVar("T")
class Mode(enum.Enum):
    ON = FACTOR
    def _get(self): return self.value
class Pair(typing.NamedTuple):
    mode: Mode
    by: int = 1
class Base(abc.ABC, typing.Generic[T]):
    def get(self): return 1
@dataclasses.dataclass(frozen=True)
class Box(Base[int]):
    pairs: list = dataclasses.field(default_factory=list)
    def get(self): return super().get() * self.pairs[0].mode._get() * Pair(Mode.ON).by
@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    box: Box
KEPT = Slotted(Box([Pair(Mode.ON)]))
def factor(): return dataclasses.replace(KEPT).box.get() * len(Box().pairs + [0])""",
}
if hasattr(functools.singledispatchmethod(len), "_method_cache"):  # the first releases of 3.13 hold weak references
    del FOLLOWED["singledispatchmethod"]
READS_OUTSIDE = {
    "os.environ": "def factor(): return float(os.environ['STALE_SCALE'])",
    "getenv": "from os import getenv\ndef factor(): return float(getenv('STALE_SCALE'))",
    "os imported inside": "def factor():\n    import os\n    return float(os.getenv('STALE_SCALE'))",
    "open": "def factor():\n    with open('factor.txt') as file: return float(file.read())",
    "Path": "import pathlib\nFILE = pathlib.Path('factor.txt')\ndef factor(): return float(FILE.read_text())",
    "np.loadtxt": "def factor(): return float(np.loadtxt('factor.txt'))",
    "loadtxt imported inside": "def factor():\n    import numpy\n    return float(numpy.loadtxt('factor.txt'))",
    "read_csv": "from pandas import read_csv as get\ndef factor(): return float(get('factor.txt').columns[0])",
    "getattr on a library": "def factor(): return float(getattr(np, 'loadtxt')('factor.txt'))",
}
STAYS_HERE = {
    "frompyfunc": "scale = np.frompyfunc(lambda x: x * FACTOR, 1, 1)\ndef factor(): return scale(1)",
    "globals": "def helper(): return FACTOR\ndef factor(): return globals()['helper']()",
    "__globals__": "K = FACTOR\ndef factor(): return rule.__globals__['K']",
    "eval": "K = FACTOR\ndef factor(): return eval('K')",
    "sys.modules": "K = FACTOR\ndef factor(): return sys.modules[__name__].K",
    "importlib": "def factor(): return importlib.import_module('stale_helpers').K",
    "import inside": "def factor():\n    from stale_helpers import K\n    return K",
    "getattr on a module": "def factor(): return getattr(stale_helpers, 'K')",
    "query": "K = FACTOR\ndef factor(): return len(pd.DataFrame({'x': [1, 2]}).query('x <= @K'))",
}

CHANGED_BY_PICKLING = {
    "getstate": """
class Box:
    def __init__(self): self.value = FACTOR
    def __getstate__(self): return {"value": 0}
BOX = Box()
def factor(): return BOX.value""",
    "registry of subclasses": """
KINDS = []
class Base:
    def __init_subclass__(cls): KINDS.append(cls)
class Kind(Base): value = FACTOR
def factor(): return Kind.value * len(KINDS)""",
}


@pytest.mark.filterwarnings("error:The runs of")
@pytest.mark.parametrize("case", FOLLOWED)
def test_an_edit_is_trained_again_and_unchanged_code_is_not(case, edit, monkeypatch):
    wanted = [expected(1.0), expected(2.0)]
    assert np.array_equal(weights(edit(FOLLOWED[case], 1.0)), wanted[0])
    assert np.array_equal(weights(edit(FOLLOWED[case], 2.0)), wanted[1])
    monkeypatch.setattr(Workers, "run", None)
    assert np.array_equal(weights(edit(FOLLOWED[case], 1.0)), wanted[0])


@pytest.mark.parametrize("case", READS_OUTSIDE | STAYS_HERE)
def test_what_the_hash_cannot_follow_is_not_stored(case, edit, store_folder):
    body = (READS_OUTSIDE | STAYS_HERE)[case]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = [weights(edit(body, factor)) for factor in (1.0, 2.0)]
    stored = list(store_folder.iterdir())
    assert np.array_equal(found, [expected(1.0), expected(2.0)])
    assert not stored
    assert "are not stored" in str(caught[0].message)


def test_a_cached_helper_follows_a_changed_variable(edit):
    rule = edit("K = FACTOR\n@functools.cache\ndef factor(): return K", 1.0)
    weights(rule)
    rule.__globals__["K"] = 2.0
    assert np.array_equal(weights(rule), expected(2.0))


def test_a_model_s_cached_helper_follows_a_changed_variable(write_module):
    source = """
import functools, torch
WIDTH = 2
@functools.cache
def width(): return WIDTH
def network(inputs, classes):
    return torch.nn.Sequential(torch.nn.Linear(inputs, width()), torch.nn.Linear(width(), classes))
"""
    module = write_module("stale_models", source)
    weights("fedavg", model=module.network)
    module.WIDTH = 3
    inputs, classes = TABLE.n_features, len(TABLE.classes.names)
    assert weights("fedavg", model=module.network).size == (inputs + 1) * 3 + (3 + 1) * classes


def test_numba_code_is_stored_unless_variables_are_compiled_into_it(edit):
    def version(body, factor):
        return version_of(edit(f"import numba\nK = FACTOR\n@numba.njit\ndef factor(): return {body}", factor))

    assert version("np.abs(FACTOR)", 1.0) == version("np.abs(FACTOR)", 1.0) != version("np.abs(FACTOR)", 2.0)
    assert version("K", 1.0) is None


def test_a_scenario_from_an_earlier_sweep_is_hashed_again(write_module):
    module = write_module("stale_deals", "CUT = 0\ndef deal(rows, clients, rng): return rows['x0'] > CUT")
    scenario = fb.sweep(TABLE, [module.deal], [None], jobs=1, **SMALL).specs[0].scenario
    module.CUT = 1
    wanted = weights("fedavg", lambda rows, clients, rng: rows["x0"] > 1)
    assert np.array_equal(weights("fedavg", scenario), wanted)


def test_an_entry_that_was_stored_under_the_hash_of_other_code_is_not_served(write_module, store_folder):
    """The entries have the keys of K = 2, and were trained by workers that imported K = 1."""
    wanted = expected(2.0, seeds=[0, 1])
    shutil.copytree(ROOT / "tests/formats/store-1-wrong-code", store_folder, dirs_exist_ok=True)
    rule = write_module("stale_rules", PLAIN.replace("1.0", "2.0")).rule
    assert np.array_equal(weights(rule, seeds=[0, 1]), wanted)


class Mean:
    def mean(self):
        return 1


def fuse(rule):
    return getattr(rule, "fuse", rule)(Mean())


@pytest.mark.parametrize("case", FOLLOWED | READS_OUTSIDE)
def test_the_copy_for_workers_needs_none_of_the_user_s_modules(case, edit, monkeypatch):
    from fbhelpers.usercode.sending import bundle_user_code

    function, tasks = bundle_user_code(fuse, {"task": edit((FOLLOWED | READS_OUTSIDE)[case], 2.0)})
    packed = pickle.dumps(function)
    for name in ("stale_rules", "stale_helpers"):
        monkeypatch.setitem(sys.modules, name, None)
    assert pickle.loads(packed)(tasks["task"]) == 2


@pytest.mark.parametrize("case", STAYS_HERE | CHANGED_BY_PICKLING)
def test_code_that_cannot_be_copied_runs_in_this_process(case, edit, write_module):
    body = (STAYS_HERE | CHANGED_BY_PICKLING)[case]
    rule = edit(body, 2.0)
    write_module("stale_helpers", "K = 1.0", load=False)
    write_module("stale_rules", source_of(body, 1.0), load=False)
    with pytest.warns(UserWarning, match="runs in this process"):
        assert dict(Workers(2).run(fuse, {"first": rule, "second": rule})) == {"first": 2, "second": 2}


def test_a_worker_refuses_another_version_of_an_installed_rule(tmp_path, monkeypatch):
    from fbhelpers.usercode.sending import bundle_user_code

    installed = tmp_path / "site-packages"
    installed.mkdir()
    monkeypatch.syspath_prepend(installed)
    (installed / "stale_installed.py").write_text(PLAIN)
    rule = importlib.import_module("stale_installed").rule
    monkeypatch.setitem(sys.modules, "stale_installed", sys.modules.pop("stale_installed"))
    assert version_of(rule) is None
    rule.version = 1
    assert version_of(rule).startswith("version 1")
    packed = pickle.dumps(bundle_user_code(fuse, {"task": rule})[0])
    rule.version = 2
    with pytest.raises(fb.InputError, match="A worker has version 2 of rule, and this process has 1"):
        pickle.loads(packed)("task")


STUDY = """
import stale_helpers
K = FACTOR
def rule(u): return u.mean() * K
def deal(rows, clients, rng): return rows["x0"] > stale_helpers.K / 4
"""


@pytest.fixture(params=["processes", "dask"])
def workers(request, write_module, tmp_path):
    """Keywords that choose the workers. They can import the modules that `write_module` writes."""
    if request.param == "processes":
        yield {"jobs": None}
        return
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **local) as cluster:
        yield {"scheduler": cluster.scheduler_address}


@pytest.mark.slow
@pytest.mark.filterwarnings("error:Your code cannot be sent")
@pytest.mark.parametrize("reloaded", [False, True], ids=["edited", "reloaded"])
def test_workers_run_the_code_that_was_hashed(reloaded, workers, write_module, monkeypatch):
    def write(factor, load):
        write_module("stale_helpers", f"K = {factor}", load)
        return write_module("stale_rules", STUDY.replace("FACTOR", str(factor)), load)

    wanted = expected(2.0, scenario=lambda rows, clients, rng: rows["x0"] > 0.5, seeds=[0, 1])
    if reloaded:
        module = write(1.0, load=True)
        weights(module.rule, module.deal, [0, 1], **workers)
        write(2.0, load=True)
    else:
        module = write(2.0, load=True)
        write(1.0, load=False)
    assert np.array_equal(weights(module.rule, module.deal, [0, 1], **workers), wanted)
    monkeypatch.setattr(Workers, "run", None)
    assert np.array_equal(weights(module.rule, module.deal, [0, 1]), wanted)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The runs of", "error:Your code cannot be sent")
def test_local_workers_have_the_environment_of_this_moment(edit):
    found = [weights(edit(READS_OUTSIDE["os.environ"], factor), seeds=[0, 1], jobs=2) for factor in (1.0, 2.0)]
    assert np.array_equal(found, [expected(1.0, seeds=[0, 1]), expected(2.0, seeds=[0, 1])])


def test_a_copy_of_a_model_builds_what_the_original_does(write_module):
    import torch

    from fbhelpers.usercode.sending import bundle_user_code

    source = """
import torch
from torch import nn
WIDTH = 3
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(2, WIDTH), nn.LayerNorm(WIDTH), nn.Tanh())
    @torch.no_grad()
    def forward(self, rows): return torch.nn.functional.relu(self.layers(rows)) * WIDTH
"""
    model = write_module("stale_models", source).Net()
    rows = torch.eye(2)
    wanted = model(rows)
    assert version_of(model).startswith("hash ")
    packed = pickle.dumps(bundle_user_code(model, {"task": rows})[0])
    write_module("stale_models", source.replace("WIDTH = 3", "WIDTH = 5"))
    assert torch.equal(pickle.loads(packed)("task"), wanted)
