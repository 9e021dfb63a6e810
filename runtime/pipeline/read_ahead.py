"""Reading and preparing frames before their turn: one thread for each source, and one queue for them all."""

import atexit
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

from bpre.runtime.cores import usable_cores
from bpre.runtime.errors import FrameError
from bpre.runtime.pipeline.supervision import supervised
from bpre.runtime.pipeline.workers import Workers, start_thread
from bpre.runtime.sources.base import Frame, Source
from bpre.runtime.sources.local import ImageList

Ready = TypeVar("Ready")
Prepare = Callable[[Frame, bool], Ready]  # a good frame, and whether many are being prepared side by side
Taken = tuple[Source, Frame, Ready | FrameError]

MOST_WORKERS = 8
SPARE_FRAMES = 2  # that a source may have waiting, beyond one for each worker
LONGEST_GOODBYE = 10.0  # seconds for a reader to end; only one that waits on a dead disk or name server takes long


@dataclass(eq=False)
class _Reader(Generic[Ready]):
    source: Source
    prepare: Prepare[Ready]
    stop: threading.Event = field(default_factory=threading.Event)
    ended: bool = False


@dataclass(eq=False)
class _Waiting(Generic[Ready]):
    reader: _Reader[Ready]
    frame: Frame
    ready: Future[Ready | FrameError] | None  # None for a live frame, which is prepared only if it is taken
    since: float = field(default_factory=time.monotonic)

    def is_ready(self) -> bool:
        return not self.ready or self.ready.done()

    def taken(self) -> Taken[Ready]:
        ready = self.ready.result() if self.ready else _ready(self.reader.prepare, self.frame, False)
        return self.reader.source, self.frame, ready


class ReadAhead(Generic[Ready]):
    """A file's frames are prepared a few ahead, and all come out, in order. Of a live source, only the newest waits.

    Files that nothing paces are prepared side by side from the very first, as the encoder may then round differently,
    and a resumed run must equal an unbroken one.
    """

    def __init__(self) -> None:
        self._width = min(usable_cores(), MOST_WORKERS)
        self._workers = Workers("worker", self._width)
        self._changed = threading.Condition()
        self._queue: deque[_Waiting[Ready]] = deque()
        self._readers: dict[Source, _Reader[Ready]] = {}
        self._threads: list[threading.Thread] = []

    def add(self, source: Source, prepare: Prepare[Ready]) -> None:
        reader = _Reader(source, prepare)
        with self._changed:
            thread = start_thread("source", lambda: self._read(reader))
            self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
            self._readers[source] = reader

    def remove(self, source: Source) -> None:
        """Its waiting frames go too. Its thread ends in its own time."""
        with self._changed:
            reader = self._readers.pop(source)
            reader.stop.set()
            for waiting in self._waiting_from(reader):
                self._queue.remove(waiting)
                if waiting.ready:
                    waiting.ready.cancel()
            self._changed.notify_all()
        source.interrupt()

    def running(self) -> list[Source]:
        """The sources that have more to give."""
        with self._changed:
            return [source for source, each in self._readers.items() if not each.ended or self._waiting_from(each)]

    def take(self, timeout: float | None) -> Taken[Ready] | None:
        """The frame whose turn it is. None if none comes in time, or every source has ended."""
        with self._changed:
            self._changed.wait_for(lambda: self._queue or (self._readers and not self.running()), timeout)
            if not self._queue:
                return None
            waiting = self._queue[0]
            self._leave(waiting)
        return waiting.taken()

    def take_ready(self, passed_over: Collection[Source]) -> Taken[Ready] | None:
        """The next frame of any other source that has one with no wait for a worker."""
        with self._changed:
            firsts = {waiting.reader: waiting for waiting in reversed(self._queue)}.values()
            ready = [each for each in firsts if each.reader.source not in passed_over and each.is_ready()]
            if not ready:
                return None
            waiting = min(ready, key=self._queue.index)
            self._leave(waiting)
        return waiting.taken()

    def close(self) -> None:
        """Return when no thread is left inside a decoder or an encoder."""
        for source in list(self._readers):
            self.remove(source)
        for thread in self._threads:
            thread.join(LONGEST_GOODBYE)
        self._workers.close()

    def _leave(self, waiting: _Waiting[Ready]) -> None:
        self._queue.remove(waiting)
        if not waiting.ready:
            waiting.reader.source.waited = time.monotonic() - waiting.since
        self._changed.notify_all()

    def _waiting_from(self, reader: _Reader[Ready]) -> list[_Waiting[Ready]]:
        return [waiting for waiting in self._queue if waiting.reader is reader]

    def _read(self, reader: _Reader[Ready]) -> None:
        try:
            with closing(supervised(reader.source, reader.stop)) as frames:
                for frame in frames:
                    with self._changed:
                        replaceable = frame.live and not isinstance(frame.image, FrameError)
                        (self._put_newest if replaceable else self._put_in_line)(reader, frame)
                        self._changed.notify_all()
                    if reader.stop.is_set():
                        return
        finally:
            with self._changed:
                reader.ended = True
                self._changed.notify_all()

    def _put_in_line(self, reader: _Reader[Ready], frame: Frame) -> None:
        source, most = reader.source, self._width + SPARE_FRAMES
        self._changed.wait_for(lambda: len(self._waiting_from(reader)) < most or reader.stop.is_set())
        if not reader.stop.is_set():
            side_by_side = self._width > 1 and source.finite and not source.reading.fps
            ready = self._workers.submit(_ready, reader.prepare, frame, side_by_side)
            self._queue.append(_Waiting(reader, frame, ready))

    def _put_newest(self, reader: _Reader[Ready], frame: Frame) -> None:
        its_own = self._waiting_from(reader)
        if older := next((waiting for waiting in its_own if not waiting.ready), None):
            reader.source.dropped += 1
            if len(its_own) == 1:
                older.frame = frame  # it keeps its place in the line, or a fast camera would never be served
                return
            self._queue.remove(older)
        if not reader.stop.is_set():
            self._queue.append(_Waiting(reader, frame, None))


def read_images(
    files: Iterable[Path], prepare: Callable[[Path, bool], Ready]
) -> Generator[tuple[Path, Ready | FrameError], None, None]:
    """Each file with what `prepare` made of it, or the FrameError that it raised, in order."""
    files, ahead = list(files), ReadAhead[Ready]()
    atexit.register(ahead.close)  # for a loop that an error leaves unfinished
    try:
        ahead.add(ImageList(files), lambda frame, side_by_side: prepare(files[frame.number], side_by_side))
        while taken := ahead.take(None):
            yield files[taken[1].number], taken[2]
    finally:
        ahead.close()
        atexit.unregister(ahead.close)


def _ready(prepare: Prepare[Ready], frame: Frame, side_by_side: bool) -> Ready | FrameError:
    try:
        return frame.image if isinstance(frame.image, FrameError) else prepare(frame, side_by_side)
    except FrameError as error:
        return FrameError(str(error))  # without its traceback, which holds on to the decoder's pixels
