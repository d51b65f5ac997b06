"""Carrying a study's messages on Flower's deployment runtime.

Flower's SuperLink and SuperNodes run as they are, in its `process` isolation, where the app is run by a process of the
operator's own. That process is fbhelpers. So no code travels, and none that a coordinator might send is ever run.
"""

import os
from importlib.util import find_spec

from fbhelpers.errors import InputError

# Flower reads these when it is imported, here and in the processes that are started from here.
os.environ.update(
    FLWR_TELEMETRY_ENABLED="0",
    FLWR_TRACING_ENABLED="0",
    FLWR_DISABLE_UPDATE_CHECK="1",
    FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION="1",
)
if find_spec("flwr") is None:
    raise InputError("This takes Flower, which is the extra `sites`. In the checkout: pip install '.[sites]'")
