"""Standard streams that are closed, full or unread must not stop a run from saving or ending."""

import io
import os
import sys
from collections import deque
from concurrent.futures import Future, wait
from contextlib import suppress

from bpre.runtime.pipeline.workers import Workers

PATIENCE = 0.2  # seconds that a write waits, which keeps it in order with stdout
MOST_WAITING = 1000  # writes; later ones are dropped


class BackgroundStderr(io.TextIOBase):
    """Writes from a thread of its own, so that whoever logs is never held up for long, and never fails."""

    def __init__(self, encoding: str) -> None:
        self._encoding = encoding
        self._writer = Workers("stderr", 1)
        self._waiting = deque([self._writer.submit(self._write, b"")])

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return self._encoding

    def fileno(self) -> int:
        return 2

    def isatty(self) -> bool:
        return os.isatty(2)

    def write(self, text: str) -> int:
        data = text.encode(self._encoding, "backslashreplace")
        with suppress(IndexError):
            while self._waiting[0].done():
                self._waiting.popleft()
        if (behind := len(self._waiting)) < MOST_WAITING:
            self._waiting.append(written := self._writer.submit(self._write, data))
            wait([written], 0 if behind else PATIENCE)
        return len(text)

    def drain(self, seconds: float | None = None) -> None:
        """Wait until all that came before has been written."""
        done: Future[None] = self._writer.submit(self._write, b"")
        wait([done], seconds)

    @staticmethod
    def _write(data: bytes) -> None:
        with suppress(OSError):
            while data:
                data = data[os.write(2, data) :]


def guard_streams() -> BackgroundStderr:
    """A stream that was closed from the start gets a stand-in, or the next file to be opened would take its place."""
    if sys.stdout is None:
        reader, writer = os.pipe()
        os.close(reader)
        os.dup2(writer, 1)  # so it fails as a closed pipe does
        sys.stdout = open(1, "w", closefd=False)  # noqa: SIM115
    if sys.stderr is None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal cannot show must not end a run
    sys.stderr = guarded = BackgroundStderr(sys.stdout.encoding)
    return guarded


def drain_stderr() -> None:
    if isinstance(sys.stderr, BackgroundStderr):
        sys.stderr.drain()


def abandon_stdout() -> None:
    """Python flushes once more as it exits, which would fail or block again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
