"""Every region's state. Changes are stored, and then published, in order and off the pipeline's thread."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Collection

from bpre.server.errors import StorageError
from bpre.server.states import Cause, Change, RegionKey, RegionState, Sight, Tracker
from bpre.server.stores.history import History

log = logging.getLogger(__name__)

MOST_WAITING = 256  # changes, should the disk hang or stay full; the oldest go first


class Board:
    """Any thread may show it a sight. `publish` is called with each new state and its picture, even on a full disk."""

    def __init__(self, history: History, publish: Callable[[RegionKey, RegionState, bytes | None], None]) -> None:
        self._history, self._publish = history, publish
        self.listeners: list[Callable[[Change], None]] = []
        self.is_stored = True  # False while changes wait for room on the disk
        self._trackers: dict[RegionKey, Tracker] = {}
        self._fresh: deque[Change] = deque(maxlen=MOST_WAITING)
        self._unstored: deque[Change] = deque(maxlen=MOST_WAITING)
        self._lock, self._flushing, self._woken = threading.Lock(), threading.RLock(), threading.Event()

    def tracker(self, key: RegionKey) -> Tracker:
        """A region goes on from the state that it had last, even before a restart."""
        if key not in self._trackers:
            tracker = Tracker(key, self._history.state(key))
            with self._lock:
                self._trackers[key] = tracker
        return self._trackers[key]

    def set_labels(self, tracker: Tracker, labels: Collection[str]) -> None:
        """Publish a region's state as it is under these classes."""
        with self._flushing:
            self.flush()
            with self._lock:
                tracker.set_labels(labels)
            self._publish(tracker.key, tracker.state, None)

    def see(self, tracker: Tracker, sight: Sight, overrule: Cause | None = None) -> None:
        """It never waits for the disk."""
        with self._lock:
            deadline = tracker.deadline
            if change := tracker.overrule(sight, overrule) if overrule else tracker.see(sight):
                self._fresh.append(change)
            if change or tracker.deadline < deadline:
                self.wake()

    def interrupt(self, tracker: Tracker) -> None:
        with self._lock:
            tracker.interrupt()

    def wake(self) -> None:
        self._woken.set()

    def wait(self, longest: float) -> None:
        """Until there may be something to flush."""
        with self._lock:
            deadline = min((tracker.deadline for tracker in self._trackers.values()), default=math.inf)
        self._woken.wait(min(longest, deadline - time.monotonic()))
        self._woken.clear()

    def flush(self) -> None:
        """End the holds that are over. Returns once every change so far is published."""
        with self._flushing:
            with self._lock:
                now = time.monotonic()
                changes = [*self._fresh, *filter(None, (tracker.tick(now) for tracker in self._trackers.values()))]
                self._fresh.clear()
            for change in changes:
                self._unstored.append(change)
                self.store()
                self._publish(change.key, change.state, change.sight.picture)
                for listener in self.listeners:
                    listener(change)

    def store(self) -> None:
        """What the disk refuses waits for the next change, or the next call."""
        with self._flushing:
            try:
                while self._unstored:
                    change = self._unstored[0]
                    self._history.record(change, change.sight.picture)
                    self._unstored.popleft()
            except StorageError as error:
                if self.is_stored:
                    log.warning("%s Events wait until they can be stored; states go on.", error)
            self.is_stored = not self._unstored
