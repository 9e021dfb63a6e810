"""The thread that ends holds, tells which cameras are up, and keeps the stores to their limits."""

import math
import threading
import time
from contextlib import suppress

from bpre.runtime.pipeline.workers import start_thread
from bpre.server.errors import StorageError
from bpre.server.outlets import Outlets
from bpre.server.regions import Services
from bpre.server.roster import Roster

LOOK_EVERY = 0.25  # seconds between looks at which cameras are up
TRIM_EVERY = 10.0  # seconds between trims, and between tries of a disk that was full


class Upkeep:
    def __init__(self, roster: Roster, services: Services, outlets: Outlets) -> None:
        self.heartbeat = time.monotonic()
        self.down: set[str] = set()
        self._roster, self._services, self._outlets, self._closing = roster, services, outlets, threading.Event()
        self.thread = start_thread("upkeep", self._run)

    def close(self) -> None:
        self._closing.set()
        self._services.board.wake()
        self.thread.join()
        self._services.board.flush()
        self._services.board.store()

    def _run(self) -> None:
        board, trimmed = self._services.board, -math.inf
        while not self._closing.is_set():
            board.wait(LOOK_EVERY)
            self._note_which_are_down()
            board.flush()
            self.heartbeat = time.monotonic()
            if self.heartbeat - trimmed > TRIM_EVERY:
                trimmed = self.heartbeat
                self._services.review.trim()
                with suppress(StorageError):  # it is reported when an event cannot be stored
                    self._services.history.trim()
                board.store()

    def _note_which_are_down(self) -> None:
        cameras = self._roster.cameras
        self.down = {name for name, camera in cameras.items() if camera.why_down()}
        for name, camera in cameras.items():
            self._outlets.show_availability(name, name not in self.down)
            for region in camera.regions.values() if name in self.down else ():
                self._services.board.interrupt(region.tracker)
