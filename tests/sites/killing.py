"""Run a study in which every party is killed by SIGKILL in every step: `python killing.py PICKLED_CARRIER`.

Each life of a party is a fork of this process, which saves the imports. Where in a step a party dies goes round its
writes to disk and its sending, so that each such point is tried in several steps.
"""

import os
import pickle
import signal
import sys
import traceback
from pathlib import Path

from transports import PATIENCE

import fbhelpers.sites.flower.supernode  # noqa: F401
from fbhelpers.sites import exchanging, keys
from fbhelpers.sites.conducting import Conductor
from fbhelpers.sites.records import sole_use

CARRIER = pickle.loads(Path(sys.argv[1]).read_bytes())
CONSORTIUM = CARRIER.consortium
NOTES = Path(sys.argv[1]).parent / "notes"
PARTIES = ["coordinator", *CONSORTIUM.study.names]
POINTS = 6


class Fate:
    """It counts the points that this process passes in a step, and kills it at one of them, once for each step."""

    def __init__(self, party):
        self.party = party
        self.step = None
        replace = os.replace

        def replacing(*paths):
            self.point()
            replace(*paths)
            self.point()

        os.replace = replacing

    def begin(self, step):
        self.point(is_last=True)
        self.step = step
        self.left = (PARTIES.index(self.party) + (step if isinstance(step, int) else 0)) % POINTS

    def point(self, is_last=False):
        if self.step is None:
            return
        self.left -= 1
        note = NOTES / f"killed {self.party} {self.step}"
        if (self.left < 0 or is_last) and not note.exists():
            note.touch()
            os.kill(os.getpid(), signal.SIGKILL)


def coordinate(fate):
    with sole_use(keys.coordinator_folder(CONSORTIUM.home)), CARRIER.coordinator() as exchange:

        def fated(message, sites):
            fate.begin(message["step"])
            for reply in exchange(message, sites):
                fate.point()
                yield reply

        conductor = Conductor(CONSORTIUM.study, CONSORTIUM.home, print)
        conductor.conduct(fated)
        exchange = exchanging.Waiting(exchange.post, 3, print)  # a site that has ended sends no second receipt
        while not all((NOTES / f"ended {site}").exists() for site in PARTIES[1:]):
            conductor.deliver(fated)


def take_part(fate):
    with sole_use(keys.site_folder(CONSORTIUM.home, fate.party)):
        site = CONSORTIUM.start(fate.party)
        answer = type(site).__call__

        def fated(self, message):
            fate.begin(message["step"])
            reply = answer(self, message)
            with (NOTES / f"replies {fate.party}").open("ab") as file:
                file.write(pickle.dumps((message["step"], reply)))
            return reply

        type(site).__call__ = fated
        if CARRIER.folder or not site.ended:
            CARRIER.take_part(site)


def start(party):
    process = os.fork()
    if process:
        return process
    signal.alarm(PATIENCE)
    try:
        fate = Fate(party)
        (coordinate if party == "coordinator" else take_part)(fate)
        fate.point(is_last=True)
        (NOTES / f"ended {party}").touch()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


NOTES.mkdir()
CONSORTIUM.start("north")
if not CARRIER.folder:
    with CARRIER.coordinator():  # Flower imports and builds much on its first start
        pass
living = {start(party): party for party in PARTIES}
while living:
    process, status = os.wait()
    party = living.pop(process)
    if status == signal.SIGKILL:
        living[start(party)] = party
    elif status:
        for process in living:
            os.kill(process, signal.SIGKILL)
        sys.exit(f"{party} ended with status {status}")
