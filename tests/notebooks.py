"""Running `fbhelpers run` with the notebooks' cells executed in this process, which saves starting a kernel for each.

All else is real: the checks, papermill's injected cell, `Chapter`, the HTML and the index. Figures are drawn small,
without a layout, and their PDF files stay empty. tests/report/test_chapters.py runs real kernels.
"""

import ast
import sys
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import pytest
from matplotlib.figure import Figure
from nbformat.v4 import new_output
from papermill.iorw import load_notebook_node
from papermill.parameterize import parameterize_notebook
from released import ROOT
from typer.testing import CliRunner

from fbhelpers import provenance
from fbhelpers.analyses.drift import experiments, simulator
from fbhelpers.analyses.drift.simulator import Drift
from fbhelpers.cli import app
from fbhelpers.report import chapter as reporting
from fbhelpers.report import runner, style
from fbhelpers.usercode.importing import loaded_files

_DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef)


class Kernel:
    """Keeps variables and a history of cells, as IPython does."""

    def __init__(self):
        self.variables = {"In": [""], "__name__": "__main__"}
        self.outputs = []
        self.values = []  # that cells ended in

    def display(self, data, raw=False, metadata=None):
        self.outputs.append(new_output("display_data", data=data, metadata=metadata or {}))
        return self.outputs[-1]

    def run(self, source):
        """The cell's outputs, the last of which is its value, if it has one."""
        self.variables["In"].append(source)
        self.outputs = []
        tree = ast.parse(source)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        exec(compile(tree, "<cell>", "exec"), self.variables)
        if last and (value := eval(compile(ast.Expression(last.value), "<cell>", "eval"), self.variables)) is not None:
            self.values.append(value)
            self.outputs.append(new_output("execute_result", data={"text/plain": repr(value)}, execution_count=1))
        return self.outputs

    def show_chapters(self, patch):
        kernel = self

        class Handle:
            def display(self, data, raw, metadata):
                self.output = kernel.display(data, raw, metadata)

            def update(self, data, raw, metadata):
                self.output.update(new_output("display_data", data=data, metadata=metadata))

        patch.setattr(provenance, "listeners", [])
        patch.setattr(reporting, "display", self.display)
        patch.setattr(reporting, "DisplayHandle", Handle)


def definitions(chapter, **variables):
    """The imports and the functions that a notebook defines, with these values for the variables that they read."""
    notebook = load_notebook_node(str(ROOT / f"notebooks/{chapter}.ipynb"))
    for cell in notebook.cells:
        if cell.cell_type == "code":
            kept = [node for node in ast.parse(cell.source).body if isinstance(node, _DEFINITIONS)]
            exec(compile(ast.Module(kept, []), chapter, "exec"), variables)
    return SimpleNamespace(**variables)


def quick_figures(patch):
    save = Figure.savefig

    def savefig(figure, file, **options):
        if isinstance(file, Path):
            file.touch()
        elif options.get("format") != "pdf":
            figure.set_layout_engine(None)
            save(figure, file, **options)

    patch.setattr(Figure, "savefig", savefig)
    patch.setattr(style, "_DPI", 20)


def short_streams(patch):
    """Streams of 8 to 12 rounds in place of 50 to 100, for runs that only show that chapter 5 copes with some data."""
    patch.setattr(Drift.__init__, "__defaults__", (*Drift.__init__.__defaults__[:-1], 5))
    patch.setattr(experiments, "HORIZON", 4)
    patch.setattr(experiments, "QUIET_ROUNDS", 8)
    patch.setattr(simulator, "CLIENTS", 3)


def run_here(*arguments, cwd, store=None):
    """The command's result, with each chapter's `Kernel` in `.kernels`."""
    kernels = {}

    def execute(chapter, values, out, lock):
        notebook = load_notebook_node(str(chapter))
        if values:
            notebook = parameterize_notebook(notebook, dict(values), kernel_name="python3", language="python")
        notebook.metadata.papermill["parameters"] = dict(values)
        loaded_files.clear()  # as in a new process
        kernels[chapter.stem] = kernel = Kernel()
        with pytest.MonkeyPatch.context() as patch:
            kernel.show_chapters(patch)
            quick_figures(patch)
            patch.setenv(reporting.OUT_VARIABLE, str(out.resolve()))
            patch.setattr(sys, "path", sys.path.copy())
            for cell in notebook.cells:
                if cell.cell_type == "code":
                    try:
                        cell.outputs = kernel.run(cell.source)
                    except SystemExit:  # from `chapter.require`
                        cell.outputs = [
                            *kernel.outputs,
                            new_output("error", ename="SystemExit", evalue="0", traceback=[]),
                        ]
                        break
        return notebook

    def reraise(name, error):
        raise error

    with pytest.MonkeyPatch.context() as patch, chdir(cwd):
        if store:
            patch.setenv("FBHELPERS_CACHE", str(store))
        patch.setattr(runner, "execute", execute)
        patch.setattr(runner, "_report_failure", reraise)
        result = CliRunner().invoke(app, ["run", *map(str, arguments), "--jobs", "1"], catch_exceptions=False)
    result.kernels = kernels
    return result
