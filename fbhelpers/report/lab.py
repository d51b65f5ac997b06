"""`fbhelpers lab`: JupyterLab on the workbook, with this environment's own kernel."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jupyter_client.kernelspec import KernelSpec, KernelSpecManager

from fbhelpers.folders import workbook_folder
from fbhelpers.report.workbook import Workbook

OWN_COPY = "fbhelpers-workbook"


class OwnKernelOnly(KernelSpecManager):
    """Offers this environment's Python as python3, whatever kernels are installed under that name."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings | {"kernel_dirs": []})

    def get_kernel_spec(self, kernel_name: str) -> KernelSpec:
        """Its kernels start in the workbook's folder, so that a first cell can import the user's modules."""
        spec = super().get_kernel_spec(kernel_name)
        spec.argv.append("--IPKernelApp.exec_lines=__import__('fbhelpers.folders').folders.enter_workbook()")
        return spec


def _editable_workbook() -> Path:
    """JupyterLab saves as it goes, so the notebooks inside an installed package are copied out first."""
    workbook = Workbook.find()
    if workbook.folder == Path.cwd() or (workbook.folder / "pyproject.toml").is_file():
        return workbook.folder
    folder = Path.cwd() / OWN_COPY
    written, _ = Workbook(workbook_folder()).copy_to(folder)
    print(f"{'Copied the workbook to' if written else 'Using the workbook in'} {folder}", file=sys.stderr, flush=True)
    return folder


def start_lab(options: Sequence[str]) -> None:
    """Runs until JupyterLab is stopped. It listens on this machine only and keeps its token, unless told otherwise."""
    from jupyterlab.labapp import LabApp

    folder = _editable_workbook()
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    settings = {
        "ServerApp.root_dir": folder,
        "ServerApp.kernel_spec_manager_class": f"{__name__}.{OwnKernelOnly.__name__}",
        "LabApp.default_url": "/lab/tree/notebooks/explore.ipynb",
    }
    if not any(option.startswith(("--ip", "--ServerApp.ip")) for option in options):
        settings["ServerApp.ip"] = "127.0.0.1"
    LabApp.launch_instance([*(f"--{name}={value}" for name, value in settings.items()), *options])
