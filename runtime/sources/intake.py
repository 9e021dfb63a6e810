"""One thread for each source, and the queue in which their frames take turns at the encoder."""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from typing import Generic, TypeVar

from bpre.runtime.cores import usable_cores
from bpre.runtime.errors import FrameError
from bpre.runtime.imaging.pictures import ImageLike
from bpre.runtime.sources.base import Frame, Source
from bpre.runtime.sources.prefetch import AHEAD

Ready = TypeVar("Ready")
Prepare = Callable[[Source, ImageLike], Ready]
MOST_WORKERS = 8


@dataclass(eq=False)
class _Waiting(Generic[Ready]):
    source: Source
    frame: Frame
    ready: Ready | FrameError | Future[Ready | FrameError] | None  # None for a live frame, until it is taken


class Intake(Generic[Ready]):
    """A file's frames are prepared a few ahead, and none is lost. Of a live source, only the newest frame waits.

    Files that nothing paces go to `in_bulk` instead of `prepare`, on every core at once, and come out in order. They do
    so from the first, as the two may round differently, and a resumed run must equal an unbroken one.
    """

    def __init__(self, prepare: Prepare[Ready], in_bulk: Prepare[Ready]) -> None:
        self.dropped: Counter[Source] = Counter()
        self._prepare, self._in_bulk = prepare, in_bulk
        self._workers = min(usable_cores(), MOST_WORKERS)
        self._pool = ThreadPoolExecutor(self._workers, "bpre-worker")
        self._changed = threading.Condition()
        self._queue: deque[_Waiting[Ready]] = deque()
        self._reading: dict[Source, threading.Thread] = {}
        self._failure: BaseException | None = None
        self._stop = threading.Event()

    def start(self, source: Source, bookmark: str | None) -> None:
        thread = threading.Thread(target=self._read, args=(source, bookmark), name="bpre-source", daemon=True)
        with self._changed:
            self._reading[source] = thread
        thread.start()

    def running(self) -> list[Source]:
        """The sources that have more to give."""
        with self._changed:
            return [*self._reading, *(waiting.source for waiting in self._queue)]

    def take(self, timeout: float) -> tuple[Source, Frame, Ready | FrameError] | None:
        """The frame whose turn it is, or None if none comes in time."""
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._failure or not self._reading, timeout)
            if not self._queue:
                if self._failure:
                    raise self._failure
                return None
            waiting = self._queue.popleft()
            self._changed.notify_all()
        source, frame, ready = waiting.source, waiting.frame, waiting.ready
        if ready is None:
            return source, frame, _ready(self._prepare, source, frame)
        return source, frame, ready.result() if isinstance(ready, Future) else ready

    @property
    def finished(self) -> bool:
        with self._changed:
            return not (self._reading or self._queue or self._failure)

    def close(self) -> None:
        """Give the threads a moment to leave their decoders. One that is stalled ends with its timeout."""
        self._stop.set()
        with self._changed:
            self._changed.notify_all()
            threads = list(self._reading.values())
            sources = list(self._reading)
        for source in sources:
            source.interrupt()
        deadline = time.monotonic() + 1
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _read(self, source: Source, bookmark: str | None) -> None:
        try:
            with closing(source.frames(self._stop, bookmark)) as frames:
                for frame in frames:
                    if self._workers > 1 and source.finite and not source.reading.fps:
                        self._put_in_bulk(source, frame)
                    else:
                        self._put(source, frame)
                    if self._stop.is_set():
                        return
        except BaseException as error:
            self._failure = error
        finally:
            with self._changed:
                del self._reading[source]
                self._changed.notify_all()

    def _wait_for_room(self, source: Source, waiting: int) -> None:
        with self._changed:
            self._changed.wait_for(
                lambda: sum(each.source is source for each in self._queue) <= waiting or self._stop.is_set()
            )

    def _put_in_bulk(self, source: Source, frame: Frame) -> None:
        with self._changed:
            self._wait_for_room(source, self._workers + 1)
            if not self._stop.is_set():
                self._queue.append(_Waiting(source, frame, self._pool.submit(_ready, self._in_bulk, source, frame)))
                self._changed.notify_all()

    def _put(self, source: Source, frame: Frame) -> None:
        replaceable = frame.live and not isinstance(frame.image, FrameError)
        ready = None if replaceable else _ready(self._prepare, source, frame)
        with self._changed:
            if replaceable:
                older = next((each for each in self._queue if each.source is source and each.ready is None), None)
                if older:
                    self.dropped[source] += 1
                    if all(each is older or each.source is not source for each in self._queue):
                        older.frame = frame  # it keeps its place in the line, or a fast camera would never be served
                        return
                    self._queue.remove(older)
            else:
                self._wait_for_room(source, AHEAD - 1)
            self._queue.append(_Waiting(source, frame, ready))
            self._changed.notify_all()


def _ready(prepare: Prepare[Ready], source: Source, frame: Frame) -> Ready | FrameError:
    try:
        return frame.image if isinstance(frame.image, FrameError) else prepare(source, frame.image)
    except FrameError as error:
        return FrameError(str(error))  # without its traceback, which holds on to the decoder's pixels
