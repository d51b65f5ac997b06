"""Executing one chapter with papermill, in this environment's Python."""

import gc
import logging
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakSet

import papermill
import zmq
from jupyter_client.manager import AsyncKernelManager
from nbformat import NotebookNode
from traitlets import default

from fbhelpers.folders import OUT_VARIABLE, SHARED_VARIABLE
from fbhelpers.report.lab import OwnKernelOnly

_managers: WeakSet[AsyncKernelManager] = WeakSet()


class OwnKernel(AsyncKernelManager):
    """Runs this environment's Python, whatever kernels are installed under the name python3."""

    @default("kernel_spec_manager")
    def _without_installed_kernels(self) -> OwnKernelOnly:
        return OwnKernelOnly()

    @default("transport_encryption")
    def _encrypted_where_possible(self) -> str:
        return "auto" if zmq.has("curve") else "disabled"


def kill_kernels() -> None:
    """End the chapters that other threads are executing. A kernel's workers end with it."""
    for manager in list(_managers):
        process = getattr(manager.provisioner, "process", None)
        if process is not None and process.poll() is None:
            with suppress(ProcessLookupError):
                process.kill()


def execute(
    chapter: Path, values: Mapping[str, Any], out: Path, cwd: Path | None = None, lock: Path | None = None
) -> NotebookNode:
    """Run the chapter. Its progress and warnings go to standard error, and its tables and figures into `out`.

    Chapters that run at the same time are given one `lock`, by which they take turns at starting workers.
    """
    variables = {OUT_VARIABLE: str(out.resolve())}
    if lock is not None:
        variables |= {SHARED_VARIABLE: str(lock.resolve()), "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

    class Manager(OwnKernel):
        def __init__(self, **settings: Any) -> None:
            super().__init__(**settings)
            assert self.kernel_spec
            for name, value in variables.items():
                self.kernel_spec.env[name] = value.replace("$", "$$")  # Jupyter expands variables
            _managers.add(self)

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
        extra_arguments=[
            "--log-level=CRITICAL",
            "--HistoryManager.enabled=False",
            f"--IPKernelApp.exec_lines=__import__('gc').set_threshold({gc.get_threshold()[0]})",  # as in this process
        ],
        resources={"metadata": {"path": cwd}},  # papermill's own `cwd` would change that of every thread
        progress_bar=False,
        log_output=True,
        stdout_file=sys.stderr,
        stderr_file=sys.stderr,
    )
