"""stdin and named pipes."""

import itertools
import os
import threading
import time
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import BinaryIO

from bpre.runtime.errors import FrameError, UsageError
from bpre.runtime.imaging.pictures import RawFrame
from bpre.runtime.sources.base import Frame, RateCap, Reading, Source

STDIN = "-"
LONGEST_PATH = 8192


class RawPipe(Source):
    """Packed RGB frames of one size, from stdin or a named pipe."""

    def __init__(self, name: str, path: str, size: tuple[int, int], reading: Reading) -> None:
        super().__init__(name, reading)
        self.path, self.size = path, size

    def frames(self, stop: threading.Event) -> Generator[Frame, None, None]:
        (width, height), cap, numbers = self.size, RateCap(self.reading.fps), itertools.count()
        length = width * height * 3
        while not stop.is_set():
            with _stdin() if self.path == STDIN else Path(self.path).open("rb") as pipe:
                while data := pipe.read(length):
                    number = next(numbers)
                    if len(data) < length:
                        cause = f"the input ended {len(data):,} bytes into a frame; is it {width}x{height} rgb24?"
                        yield Frame(self.name, number, time.time(), FrameError(cause))
                    elif cap.admits(time.monotonic()):
                        yield Frame(self.name, number, time.time(), RawFrame(data, self.size), self.reading.live)
            if self.path == STDIN or not self.reading.live or not Path(self.path).is_fifo():
                return
            self.reconnects += 1  # a camera's pipeline may be started again


def _stdin() -> BinaryIO:
    """A reader of our own: Python cannot exit cleanly while a thread waits in `sys.stdin`."""
    return open(0, "rb", closefd=False)


def stdin_paths() -> Iterator[str]:
    with _stdin() as pipe:
        while line := pipe.readline(LONGEST_PATH):
            if b"\0" in line or len(line) == LONGEST_PATH:
                raise UsageError("stdin must hold one path on each line. For RGB frames, add --raw WIDTHxHEIGHT.")
            if line.strip():
                yield os.fsdecode(line.rstrip(b"\r\n")).removeprefix("\ufeff")
