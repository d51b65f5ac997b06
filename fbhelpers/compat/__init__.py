"""The import paths of version 0.1, which the notebooks that users copied from it rely on.

Each old module is a view of the modules in `paths.HOMES`, searched in order. The other modules here adapt the calls
whose arguments have changed, and hold the grids that the chapters now show. Nothing else imports them.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from fbhelpers.compat.paths import HOMES, RENAMED

_PACKAGE = "fbhelpers."


class _ReleasedModules:
    """A finder and loader for the import system."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not name.startswith(_PACKAGE):
            return None
        old = name.removeprefix(_PACKAGE)
        is_package = any(one.startswith(f"{old}.") for one in HOMES)
        return ModuleSpec(name, self, is_package=is_package) if is_package or old in HOMES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__.removeprefix(_PACKAGE)
        homes = [import_module(_PACKAGE + home) for home in HOMES.get(old, "").split()]
        for home in reversed(homes):
            vars(module).update({name: value for name, value in vars(home).items() if not name.startswith("_")})
        vars(module).update({name: getattr(module, new) for name, new in RENAMED.get(old, {}).items()})


def install() -> None:
    sys.meta_path.append(_ReleasedModules())  # last, so that a module that exists always wins
