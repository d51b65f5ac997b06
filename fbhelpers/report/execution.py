"""Executing one chapter with papermill, and making the result fit to share."""

import logging
import sys
import textwrap
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import papermill
import zmq
from jupyter_client.manager import AsyncKernelManager
from jupyter_client.provisioning import LocalProvisioner
from nbformat import NotebookNode
from papermill.translators import PythonTranslator
from traitlets import default

from fbhelpers.data.table import Table
from fbhelpers.folders import OUT_VARIABLE
from fbhelpers.own.importing import without_folder
from fbhelpers.report.kernels import Kernels, send
from fbhelpers.report.lab import OwnKernelOnly
from fbhelpers.running.parameters import WORKER_PARAMETERS
from fbhelpers.running.presets import with_import_paths


class OwnKernel(AsyncKernelManager):
    """Runs this environment's Python, whatever kernels are installed under the name python3."""

    @default("kernel_spec_manager")
    def _without_installed_kernels(self) -> OwnKernelOnly:
        return OwnKernelOnly()

    @default("transport_encryption")
    def _encrypted_where_possible(self) -> str:
        return "auto" if zmq.has("curve") else "disabled"


class _Provisioner(LocalProvisioner):
    """Has `start` make the kernel's process, from its arguments and environment."""

    start: Callable[[list[str], Mapping[str, str]], Any]
    process: Any

    async def launch_kernel(self, cmd: list[str], **settings: Any) -> Any:
        self.process = self.start(cmd[cmd.index("-f") :], settings["env"])
        return self.connection_info

    async def poll(self) -> int | None:
        return self.process.exitcode if self.process else 0

    async def wait(self) -> int | None:
        process = self.process
        self.process = None
        return process and (process.join() or process.exitcode)

    async def send_signal(self, signum: int) -> None:
        if self.process:
            send(self.process, signum)


class _Prefixed:
    """Standard error, with each line under a chapter's name."""

    def __init__(self, name: str) -> None:
        self._prefix = f"{name}: "

    def write(self, text: str) -> None:
        sys.stderr.write(textwrap.indent(text, self._prefix))

    def flush(self) -> None:
        sys.stderr.flush()


def execute(
    chapter: Path,
    values: Mapping[str, Any],
    out: Path,
    kernels: Kernels | None = None,
    tables: Mapping[str, Table] | None = None,
) -> NotebookNode:
    """Run the chapter. Its progress and warnings go to standard error, and its tables and figures into `out`.

    `tables` are for `fb.load` to find, each under its `request`.
    """

    def start(arguments: list[str], environment: Mapping[str, str]) -> Any:
        return (kernels or Kernels()).start(arguments, {**environment, OUT_VARIABLE: str(out.resolve())}, tables or {})

    class Manager(OwnKernel):
        def __init__(self, **settings: Any) -> None:
            super().__init__(**settings)
            self.provisioner = provisioner = _Provisioner(kernel_spec=self.kernel_spec, parent=self)
            provisioner.start = start

    # Papermill warns of every parameter that the parameters cell does not list. Unknown ones have been refused already.
    # Failures are raised. Both logs would also report the kernel that Ctrl-C ended, and the tasks that waited for it.
    for name in ("papermill", "asyncio"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    return papermill.execute_notebook(
        str(chapter).replace("{", "{{").replace("}", "}}"),  # papermill formats the path with the parameters
        None,
        parameters=dict(values),
        kernel_name="python3",
        language="python",
        kernel_manager_class=Manager,
        shutdown_kernel="immediate",  # a kernel that shuts itself down reports that as an error
        extra_arguments=["--log-level=CRITICAL", "--HistoryManager.enabled=False"],
        progress_bar=False,
        log_output=True,
        stderr_file=_Prefixed(chapter.stem),
    )


def _is_shareable(output: NotebookNode, hide_previews: bool) -> bool:
    kinds = output.get("data", {})
    is_preview = output.output_type == "execute_result" and "image/png" not in kinds
    is_widget = any("widget" in kind for kind in kinds)
    return not (is_widget or output.get("name") == "stderr" or (is_preview and hide_previews))


def _without_folders(value: Any) -> Any:
    return Path(value).name if isinstance(value, str) else [_without_folders(one) for one in value]


def make_shareable(notebook: NotebookNode, values: Mapping[str, Any]) -> NotebookNode:
    """Remove warnings, progress, widgets, papermill's record of the run, local folders and who did the work.

    In a notebook whose metadata asks for it, as the chapters' does, the values that end cells go too.
    """
    hide_previews = notebook.metadata.get("fbhelpers", {}).get("previews") == "hidden"
    shown = {
        name: _without_folders(value) if name == "dataset" else value
        for name, value in with_import_paths(values, without_folder).items()
        if name not in WORKER_PARAMETERS
    }
    for key in ("papermill", "widgets"):
        notebook.metadata.pop(key, None)
    for cell in notebook.cells:
        cell.metadata = {"tags": tags} if (tags := cell.metadata.get("tags")) else {}
        if "injected-parameters" in (tags or ()):
            cell.source = PythonTranslator.codify(shown, "Parameters")
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if _is_shareable(output, hide_previews)]
    return notebook
