"""An image encoder that outlasts the server's restarts, and is never used before it has been proved again."""

import logging
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from typing import NamedTuple

from bpre.runtime.backends.tensor import Tensor
from bpre.runtime.backends.triton.backend import RemoteGraph
from bpre.runtime.errors import BpreError, DeviceAwayError

log = logging.getLogger(__name__)

LOOK_EVERY = 1.0  # seconds


class Outage(NamedTuple):
    reason: str
    since: float  # by time.monotonic


class WatchedGraph:
    """`open_proven` gives a graph that has just passed the probes, or raises.

    From a failure until that succeeds, there is an `outage`, and a run fails at once. A thread of its own looks for
    both, so a still scene neither hides an outage nor prolongs it.
    """

    def __init__(self, open_proven: Callable[[], RemoteGraph]) -> None:
        self.outage: Outage | None = None
        self._open_proven, self._graph, self._lock = open_proven, open_proven(), threading.Lock()
        threading.Thread(target=_watch, args=[weakref.ref(self)], name="bpre-triton", daemon=True).start()

    def bind(self, tensors: Mapping[str, Tensor]) -> Callable[[], None]:
        def run() -> None:
            if outage := self.outage:
                raise DeviceAwayError(outage.reason)
            graph = self._graph
            try:
                graph.bind(tensors)()
            except DeviceAwayError as error:
                self._note_failure(graph, error)
                raise

        return run

    def look(self) -> None:
        try:
            if not self.outage:
                return self._graph.check()
            graph = self._open_proven()
        except BpreError as error:
            return self._note_failure(self._graph, error)
        with self._lock:
            self._graph, self.outage = graph, None
        log.info("Triton is back, and has passed the probes.")

    def _note_failure(self, graph: RemoteGraph, error: BpreError) -> None:
        with self._lock:
            if graph is not self._graph or graph.backend.is_stopping():  # it is old news, or no fault of the server's
                return
            before, reason = self.outage, str(error)
            self.outage = Outage(reason, before.since if before else time.monotonic())
        if not before or before.reason != reason:
            log.warning("%s Trying again.", reason)


def _watch(reference: "weakref.ref[WatchedGraph]") -> None:
    """It ends once nobody else holds the graph."""
    while True:
        time.sleep(LOOK_EVERY)
        if not (graph := reference()):
            return
        graph.look()
        del graph
