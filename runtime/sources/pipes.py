"""stdin and named pipes."""

import io
import itertools
import os
import stat
import threading
import time
from collections.abc import Generator, Iterator
from pathlib import Path

from bpre.runtime.errors import FrameError, UsageError
from bpre.runtime.imaging.pictures import RawFrame
from bpre.runtime.sources.base import PATIENCE, Frame, RateCap, Reading, Source
from bpre.runtime.sources.waiting import GLANCE, StoppableReader

STDIN = "-"
LONGEST_PATH = 8192


class RawPipe(Source):
    """Packed RGB frames of one size, from stdin or a named pipe. A pipe that is not there is waited for."""

    def __init__(self, name: str, path: str, size: tuple[int, int], reading: Reading) -> None:
        super().__init__(name, reading)
        self.path, self.size = path, size
        self._numbers = itertools.count()
        self._cap = RateCap(reading.fps)
        self._last_frame = time.monotonic()
        self._is_down = False

    def frames(self, stop: threading.Event) -> Generator[Frame, None, None]:
        self._last_frame = time.monotonic()
        pipe, had_frames = None, False
        try:
            while not stop.is_set():
                older, pipe = pipe, None
                try:
                    pipe = _stdin(stop) if self.path == STDIN else StoppableReader.open(self.path, stop)
                except FileNotFoundError:
                    yield from self._wait_for_pipe(stop)
                    continue
                finally:
                    if older:  # only now, or a writer that starts in between would find no reader
                        older.close()
                self.reason_to_give_up = None
                ended, had_more = yield from self._read(pipe, stop, had_frames)
                had_frames |= had_more
                is_named_pipe = self.path != STDIN and stat.S_ISFIFO(os.fstat(pipe.fileno()).st_mode)
                if ended and not (self.reading.live and is_named_pipe):  # a camera's pipeline may be started again
                    return
        finally:
            if pipe:
                pipe.close()

    def _wait_for_pipe(self, stop: threading.Event) -> Iterator[Frame]:
        cause = "there is no such pipe"
        yield from self._go_down(cause)
        if not self.reading.live and time.monotonic() - self._last_frame > PATIENCE * self.reading.timeout:
            self.reason_to_give_up = cause
        stop.wait(GLANCE)

    def _read(
        self, pipe: StoppableReader, stop: threading.Event, is_again: bool
    ) -> Generator[Frame, None, tuple[bool, bool]]:
        """One writer's frames. Returns whether it ended, as against being replaced, and whether it gave any."""
        width, height = self.size
        data, filled, count = memoryview(bytearray(width * height * 3)), 0, 0
        while True:
            pipe.deadline = 0
            try:
                if not (length := pipe.readinto(data[filled:])):
                    break
            except TimeoutError:
                if self._is_replaced(pipe):
                    return False, bool(count)
                if self.reading.live:
                    yield from self._go_down(f"no frame came for {self.reading.timeout:g} s")
                continue
            if (filled := filled + length) == len(data):
                self.reconnects += is_again and not count
                filled, count, number, self._is_down = 0, count + 1, next(self._numbers), False
                if self._cap.admits(time.monotonic()):
                    yield Frame(self.name, number, time.time(), RawFrame(bytes(data), self.size), self.reading.live)
                self._last_frame = time.monotonic()
        if filled and not stop.is_set() and not self._is_down:
            self._is_down = True
            cause = f"the input ended {filled:,} bytes into a frame; is it {width}x{height} rgb24?"
            yield Frame(self.name, next(self._numbers), time.time(), FrameError(cause))
        return True, bool(count)

    def _is_replaced(self, pipe: StoppableReader) -> bool:
        try:
            return self.path != STDIN and not os.path.samestat(Path(self.path).stat(), os.fstat(pipe.fileno()))
        except OSError:  # it was removed, and its writer may yet go on
            return False

    def _go_down(self, cause: str) -> Iterator[Frame]:
        if not self._is_down and time.monotonic() - self._last_frame > self.reading.timeout:
            self._is_down = True
            yield Frame(self.name, next(self._numbers), time.time(), FrameError(cause))


def _stdin(stop: threading.Event) -> StoppableReader:
    return StoppableReader(os.dup(0), stop)


def stdin_paths(stop: threading.Event) -> Iterator[str]:
    """The paths that come on stdin, until it ends or `stop` is set."""
    with io.BufferedReader(_stdin(stop)) as pipe:
        while (line := pipe.readline(LONGEST_PATH)) and not stop.is_set():
            if b"\0" in line or len(line) == LONGEST_PATH:
                raise UsageError("stdin must hold one path on each line. For RGB frames, add --raw WIDTHxHEIGHT.")
            if line.strip():
                yield os.fsdecode(line.rstrip(b"\r\n")).removeprefix("\ufeff")
