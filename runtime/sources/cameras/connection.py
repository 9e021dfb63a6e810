"""Starting a camera's child process, listening to it, and ending it."""

import io
import os
import pickle
import subprocess
import sys
import threading
import time
from contextlib import suppress

from bpre.runtime.errors import FrameError
from bpre.runtime.sources.cameras.messages import Failed, Message, Order, Pause, RefusedError
from bpre.runtime.sources.waiting import StoppableReader

START = "import sys; sys.path[:] = sys.argv[1:]; from bpre.runtime.sources.cameras.child import main; main()"
LONGEST_START = 60.0  # seconds for Python to start, which are not the camera's fault
GRACE = 0.2  # seconds for the child to end its session
PIPE_SIZE = 1 << 20


class CameraConnection:
    """`receive` raises FrameError once the camera has failed or fallen silent, or `stop` is set."""

    def __init__(self, order: Order, stop: threading.Event) -> None:
        self._timeout, self._stop = order.timeout, stop
        self._pause = LONGEST_START
        ours, theirs = os.pipe()
        self._reader = StoppableReader(ours, stop)
        self._messages = io.BufferedReader(self._reader, 1 << 16)
        try:
            with suppress(ImportError, AttributeError, OSError):  # only Linux has it, and may refuse
                import fcntl

                fcntl.fcntl(ours, fcntl.F_SETPIPE_SZ, PIPE_SIZE)
            self._child = subprocess.Popen(
                [sys.executable, "-c", START, *map(str, sys.path)],
                stdin=subprocess.PIPE,  # the address goes here, as anyone can read a command line
                stdout=theirs,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C is for the parent
            )
        finally:
            os.close(theirs)
        with suppress(BrokenPipeError):  # `receive` reports that it has gone
            assert self._child.stdin
            self._child.stdin.write(pickle.dumps(order))
            self._child.stdin.flush()

    def receive(self, longer: float = 0.0) -> Message:
        """The next message that is no Pause or Failed. It may take `longer` than the timeout."""
        while True:
            self._reader.deadline, self._pause = time.monotonic() + self._pause + self._timeout + longer, 0.0
            try:
                message = pickle.load(self._messages)
            except TimeoutError:
                raise FrameError(f"no picture came for {self._timeout:g} s") from None
            except (EOFError, pickle.UnpicklingError):
                self._stop.wait(1)  # a service manager signals all our processes at once, so our own end may be near
                raise FrameError("the process that reads it was ended") from None
            if isinstance(message, Failed):
                raise (RefusedError if message.is_refusal else FrameError)(message.cause)
            if not isinstance(message, Pause):
                return message
            self._pause = message.seconds

    def close(self) -> None:
        self._child.terminate()
        self._messages.close()
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(GRACE)
        self._child.kill()
        with suppress(subprocess.TimeoutExpired):  # a driver may hold even a killed process
            self._child.wait(1)
        with suppress(BrokenPipeError):
            assert self._child.stdin
            self._child.stdin.close()
