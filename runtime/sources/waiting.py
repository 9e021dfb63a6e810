"""Reading a pipe in a way that can be stopped."""

import io
import math
import os
import select
import threading
import time
from typing import Any

GLANCE = 0.05  # seconds between looks at the stop flag, while nothing comes


class StoppableReader(io.RawIOBase):
    """Once `stop` is set it is at its end. A read that waits until `deadline` raises TimeoutError."""

    def __init__(self, descriptor: int, stop: threading.Event) -> None:
        """The descriptor becomes this reader's to close."""
        self.deadline = math.inf  # by time.monotonic
        self._descriptor, self._stop = descriptor, stop
        self._poll = select.poll()
        self._poll.register(descriptor, select.POLLIN)

    @classmethod
    def open(cls, path: str, stop: threading.Event) -> "StoppableReader":
        return cls(os.open(path, os.O_RDONLY | os.O_NONBLOCK), stop)  # a named pipe would block until it has a writer

    def fileno(self) -> int:
        return self._descriptor

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._stop.is_set():
            if self._poll.poll(1000 * GLANCE):
                try:
                    return os.readv(self._descriptor, [buffer])
                except BlockingIOError:  # another reader was first, or a new writer has come
                    continue
            if time.monotonic() > self.deadline:
                raise TimeoutError
        return 0

    def close(self) -> None:
        if not self.closed:
            super().close()
            os.close(self._descriptor)
