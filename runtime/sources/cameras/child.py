"""The process that holds one connection to a camera. It reads an `Order` on stdin, and writes messages on stdout."""

import errno
import os
import pickle
import resource
import signal
import sys
import threading
import time
import traceback
from collections.abc import Generator
from contextlib import closing, suppress
from pathlib import Path

from bpre.runtime.errors import BpreError
from bpre.runtime.imaging.ffmpeg import open_container, reason
from bpre.runtime.sources.cameras.address import Webcam
from bpre.runtime.sources.cameras.messages import Failed, Message, Order, Pause, RefusedError
from bpre.runtime.sources.cameras.place import split_url

MOST_MEMORY = 768 << 20  # FFmpeg keeps whatever a stream sends until its frame ends


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a session is ended politely
    with suppress(ValueError, OSError):  # there is a lower limit already
        resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY, MOST_MEMORY))
    order = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    out = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # no library can then print among the messages

    def send(message: Message) -> None:
        out.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
        out.flush()

    try:
        with closing(_read(order)) as messages:
            for message in messages:
                send(message)
        send(Failed("the stream ended"))
    except Exception as error:
        send(Failed(_cause(error, order), isinstance(error, RefusedError)))


def _die_with_parent() -> None:
    os.read(0, 1)  # nothing more is written, so this returns when the parent has gone, even by SIGKILL
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(0.2)
    os.kill(os.getpid(), signal.SIGKILL)


def _read(order: Order) -> Generator[Message, None, None]:
    """Only what this camera needs is imported, as every camera has such a process."""
    if isinstance(order.address, Webcam):
        from bpre.runtime.sources.cameras.webcam import read_webcam

        messages = read_webcam(order.address, order)
    elif not (place := split_url(url := order.address.url.reveal())):
        raise RefusedError("its address is not valid")
    elif place.scheme.startswith("http"):
        from bpre.runtime.sources.cameras.web import read_web

        messages = read_web(place, order)
    elif place.scheme.startswith("rtsp"):
        from bpre.runtime.sources.cameras.rtsp import read_rtsp

        messages = read_rtsp(place, order)
    elif place.scheme == "rtmps":
        from bpre.runtime.sources.cameras.loopback import read_rtmps

        messages = read_rtmps(place, url, order)
    else:
        messages = _through_ffmpeg(url, order)
    yield Pause()
    yield from messages


def _through_ffmpeg(url: str, order: Order) -> Generator[Message, None, None]:
    from bpre.runtime.sources.cameras.demux import QUICK_START, demux

    yield from demux(open_container(url, container_options=QUICK_START), order)


def _cause(error: Exception, order: Order) -> str:
    """What went wrong, without the error's own text, which may quote the address."""
    package, number = type(error).__module__.partition(".")[0], getattr(error, "errno", None)
    if isinstance(error, BpreError):
        return str(error)
    if isinstance(error, MemoryError):
        return f"reading it takes more than {MOST_MEMORY >> 20} MB"
    if isinstance(error, TimeoutError) and not number:
        return f"no picture came for {order.timeout:g} s"
    if package == "ssl":
        return f"TLS failed ({str(getattr(error, 'reason', None) or 'no reason given').lower().replace('_', ' ')})"
    if isinstance(error, EOFError | ConnectionResetError | BrokenPipeError) or number == errno.EIO:
        return "the connection broke"
    if package in ("http", "zlib"):
        return "its reply is not valid HTTP"
    if package == "av" or isinstance(error, OSError):
        return reason(error)
    if isinstance(error, UnicodeError):
        return "its host name is not valid"
    where = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {Path(where.filename).name}:{where.lineno}, which is a fault in bpre"
