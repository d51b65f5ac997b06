"""Carry a study's messages over Flower's Fleet API.

The coordinator serves Flower's SuperLink from its own process, and each site calls it from its own. Neither starts
another program. A message is JSON, and no code that a coordinator might send is ever fetched or run.
"""

import os
from importlib import metadata

from fbhelpers.errors import InputError

FLOWER_VERSION = "1.42.0"
_INSTALL = "In the checkout, run: pip install '.[sites]'"


def _check_version() -> None:
    """Refuse any other release of Flower, since `fleet.py` depends on the internals of this one."""
    try:
        installed = metadata.version("flwr")
    except metadata.PackageNotFoundError:
        raise InputError(f"This takes Flower, which is the extra `sites`. {_INSTALL}. Or use --exchange.") from None
    if installed != FLOWER_VERSION:
        raise InputError(f"This takes Flower {FLOWER_VERSION} exactly, but {installed} is installed. {_INSTALL}")


def _replace_settings() -> None:
    """Drop the user's settings for Flower, which could turn on a database or tracing, and turn its telemetry off."""
    for name in list(os.environ):
        if name.startswith("FLWR_"):
            del os.environ[name]
    os.environ.update(FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1")


_check_version()
_replace_settings()
