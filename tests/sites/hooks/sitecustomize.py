"""Python runs this at the start of every process of a test that has this folder on its PYTHONPATH."""

import json
import os
import sys
from pathlib import Path

LOG = Path(os.environ["TEST_AUDIT"], f"{os.getpid()}.jsonl").open("a", buffering=1)  # noqa: SIM115
LOCAL = ("127.0.0.1", "localhost", "::1")


def audit(event, arguments):
    """Notes each address that is used. An outside address is never reached."""
    if event in ("socket.connect", "socket.sendto", "socket.bind") and isinstance(arguments[1], tuple):
        host, port = arguments[1][:2]
    elif event == "socket.getaddrinfo":
        host, port = arguments[:2]
    elif event in ("socket.gethostbyname", "socket.gethostbyaddr"):
        host, port = arguments[0], None
    else:
        return
    LOG.write(json.dumps({"event": event, "host": host, "port": port, "command": sys.orig_argv}) + "\n")
    if host not in LOCAL:
        raise OSError(f"The test allows no use of {host}")


sys.addaudithook(audit)

if os.environ.get("TEST_FIXED_NOISE") and "fbhelpers.cli.rehearsed" in sys.orig_argv:
    import numpy as np

    from fbhelpers.privacy import discrete

    def fixed_noise(exact, deviation):
        return exact + np.random.default_rng(len(exact)).normal(0, deviation, len(exact)).round().astype(np.int64)

    discrete.add_discrete_gaussian = fixed_noise

if "site" in sys.orig_argv:  # test_transport.py checks the real delay of a reply
    from fbhelpers.sites import exchanging

    exchanging.TICK = 0.2
