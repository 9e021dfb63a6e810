"""Webcams and network streams: they stall, drop out and come back, and the run goes on."""

import errno
import itertools
import logging
import threading
import time
from collections.abc import Generator, Iterator
from typing import Any

from bpre.runtime.errors import FrameError
from bpre.runtime.imaging.ffmpeg import open_container, pyav, reason
from bpre.runtime.imaging.pictures import MotionJpeg, Picture
from bpre.runtime.sources.base import Frame, RateCap, Reading, Source
from bpre.runtime.sources.urls import is_url
from bpre.runtime.sources.video import decode, recording, video_stream

log = logging.getLogger(__name__)

FIRST_PAUSE, LONGEST_PAUSE = 0.5, 30.0  # seconds between tries, doubling
PATIENCE = 3  # timeouts that a run waits for its very first frame
OPTIONS = {
    "rtsp_transport": "tcp",  # UDP loses packets whenever the device is busy
    "allowed_media_types": "video",
    "analyzeduration": "500000",  # microseconds; with the next option, a slow camera is open after its first frame
    "fpsprobesize": "0",
}


class Camera(Source):
    """`address` is a URL or a V4L2 device. A URL that turns out to be a file is read once, like a file."""

    def __init__(self, name: str, address: str, reading: Reading) -> None:
        super().__init__(name, reading)
        pyav()
        self._address = address
        self._numbers = itertools.count()
        self._cap = RateCap(reading.fps)
        self._last_frame: float | None = None
        self._trouble: str | None = None

    def frames(self, stop: threading.Event) -> Generator[Frame, None, None]:
        av, timeout = pyav(), self.reading.timeout
        began, pause = time.monotonic(), FIRST_PAUSE
        while not stop.is_set():
            opened, refused = time.monotonic(), False
            try:
                with self._open() as container:
                    is_file = yield from self._read(container, stop)
                if is_file and not self.reading.live:
                    return
                if is_file:
                    pause = FIRST_PAUSE
                    stop.wait(opened + 1 / (self.reading.fps or 1) - time.monotonic())
                    continue
                trouble = "the stream ended"
            except av.ExitError:
                trouble = f"nothing came for {timeout:g} s"
            except (av.FFmpegError, FrameError) as error:
                broke = isinstance(error, EOFError) or getattr(error, "errno", None) == errno.EIO
                trouble = "the connection broke" if broke else reason(error)
                refused = isinstance(error, av.HTTPUnauthorizedError | av.HTTPForbiddenError) or (
                    isinstance(error, av.HTTPNotFoundError) and self._address.startswith("http")
                )  # an RTSP server says "not found" until its camera has joined
            if stop.is_set():
                return
            if self._last_frame is None:
                self.reason_to_give_up = trouble if refused or time.monotonic() - began > PATIENCE * timeout else None
            elif self._last_frame > opened:
                pause = FIRST_PAUSE
            if trouble != self._trouble:
                log.warning("%s: %s. Trying again.", self.name, trouble)
            self._trouble = trouble
            stop.wait(pause)
            pause = min(2 * pause, LONGEST_PAUSE)

    def _open(self) -> Any:
        kind = None if is_url(self._address) else "v4l2"
        # These name their streams up front. Probing waits for eight frames, which may outlast the timeout.
        options = OPTIONS | {"probesize": "32"} if kind or self._address.startswith("rtsp") else OPTIONS
        return open_container(self._address, format=kind, container_options=options, timeout=self.reading.timeout)

    def _read(self, container: Any, stop: threading.Event) -> Generator[Frame, None, bool]:
        """One connection's frames. Returns whether they came from a file."""
        stream, kind = video_stream(container), container.format.name
        packets = self._packets(container, stream, stop)
        # What was a stream once stays one, whatever a camera serves while it restarts.
        may_be_file = self._address.startswith("http") and (self._last_frame is None or self.reading.live)
        if may_be_file and kind.endswith(("_pipe", "image2")):
            first = list(itertools.islice((packet for packet in packets if packet.size), 2))
            if len(first) == 1:  # a snapshot
                yield from self._deliver(bytes(first[0]))
                return True
            packets = itertools.chain(first, packets)
        elif may_be_file and kind != "mpjpeg" and not self.reading.live and _has_end(container):
            yield from recording(container, self.name, self.reading.fps)
            return True
        if stream.codec_context.name == "mjpeg":  # each frame stands alone, so only those that are wanted are decoded
            for packet in packets:
                if packet.size:
                    yield from self._deliver(MotionJpeg(bytes(packet)))
        else:
            for _, _, image in decode(stream, packets, midway=True):
                yield from self._deliver(image)
        return False

    def _packets(self, container: Any, stream: Any, stop: threading.Event) -> Iterator[Any]:
        last = time.monotonic()
        for packet in container.demux():
            if stop.is_set():
                return
            if packet.stream is stream:
                yield packet
                last = time.monotonic()
            elif time.monotonic() - last > self.reading.timeout:
                raise FrameError(f"sound but no picture came for {self.reading.timeout:g} s")

    def _deliver(self, image: bytes | MotionJpeg | Picture | FrameError) -> Iterator[Frame]:
        if self._trouble:
            log.info("%s: connected.", self.name)
            self.reconnects += self._last_frame is not None
        self._trouble, self.reason_to_give_up, self._last_frame = None, None, time.monotonic()
        number = next(self._numbers)
        if isinstance(image, FrameError) or self._cap.admits(self._last_frame):
            yield Frame(self.name, number, time.time(), image, live=True)


def _has_end(container: Any) -> bool:
    return bool(container.duration) or 0 < (container.size or 0) < 2e9  # some cameras claim an enormous length
