"""A source that fails costs one error line, and never another source's frames."""

import threading
import time
from collections.abc import Generator
from contextlib import closing

from bpre.runtime.errors import BpreError, FrameError, UsageError
from bpre.runtime.imaging.ffmpeg import reason
from bpre.runtime.sources.backoff import Backoff
from bpre.runtime.sources.base import Frame, Source


class SourceEndedError(FrameError):
    """The last that comes from a source which cannot go on."""

    def __init__(self, text: str, failure: Exception) -> None:
        super().__init__(text)
        self.failure = failure


def supervised(source: Source, stop: threading.Event) -> Generator[Frame, None, None]:
    """The source's frames. A camera that raises is read again; files would come twice, so they end there."""
    number, backoff = 0, Backoff()
    while not stop.is_set():
        try:
            with closing(source.frames(stop)) as frames:
                for frame in frames:
                    number = frame.number + 1
                    backoff.reset()
                    yield frame
            return
        except Exception as error:
            cause = str(error) if isinstance(error, BpreError) else reason(error)  # other texts may quote a password
            if isinstance(error, UsageError) or not source.is_camera:
                yield Frame(source.name, number, time.time(), SourceEndedError(cause, error))
                return
        source.reason_to_give_up = cause
        if not backoff.has_waited and not stop.is_set():
            yield Frame(source.name, number, time.time(), FrameError(cause))
        backoff.wait(stop)
