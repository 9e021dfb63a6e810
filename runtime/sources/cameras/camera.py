"""Webcams and network streams: they stall, drop out and come back, and the run goes on."""

import itertools
import logging
import math
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from bpre.runtime.errors import FrameError
from bpre.runtime.imaging.ffmpeg import pyav, reason
from bpre.runtime.imaging.pictures import ImageLike, MotionJpeg, read_image
from bpre.runtime.sources.backoff import Backoff
from bpre.runtime.sources.base import PATIENCE, Frame, RateCap, Reading, Source, tagged_path
from bpre.runtime.sources.cameras.address import Address, Secret, Webcam
from bpre.runtime.sources.cameras.connection import CameraConnection
from bpre.runtime.sources.cameras.messages import Coded, Finished, Opened, Order, RefusedError, Still
from bpre.runtime.sources.cameras.trust import Certificates
from bpre.runtime.sources.decoder import Decoder
from bpre.runtime.sources.hardware import open_hardware
from bpre.runtime.sources.picking import Picker, camera_picker
from bpre.runtime.sources.tracks import Track
from bpre.runtime.sources.video import decode, recording, recording_threads

log = logging.getLogger(__name__)

LONGEST_WEBCAM_PAUSE = 2.0  # seconds between tries; looking for one troubles no network
CHECK_EVERY = 1.0  # seconds between trial decodes of a stream of JPEGs
LONGEST_KEY_FRAME_WAIT = 8  # timeouts
MOST_LAG = 0.5  # seconds that the decoder may be behind before it skips to a key frame
USELESS = "it sends nothing that can be decoded"


class Camera(Source):
    """An address that turns out to be a file is read once if `image_once` or `video_once` says so for its kind."""

    def __init__(
        self,
        name: str,
        address: Address | Webcam,
        reading: Reading,
        *,
        image_once: bool = False,
        video_once: bool = False,
        former_name: Secret | None = None,
    ) -> None:
        super().__init__(name, reading)
        pyav()
        self.address = address
        self._trust = Certificates.parse(reading.trust)
        self._image_once, self._video_once, self._former_name = image_once, video_once, former_name
        self._numbers = itertools.count()
        self._cap = RateCap(reading.fps)  # for pictures, as the next is for video
        self._picker = camera_picker(reading.fps, lambda: self._arrived, lambda: self.waited)
        self._arrived = 0.0  # the latest packet; by this clock a busy decoder does not make key frames seem late
        self._last_frame: float | None = None
        self._was_down = False
        self._key_frame_wait = 1  # timeouts
        self._useless_since: float | None = None
        self._checked, self._good = -math.inf, b""  # when a picture last proved good, and which

    def former_path(self, path: Path) -> Path | None:
        former = self._former_name.reveal() if self._former_name else self.name
        return tagged_path(path, former) if former != self.name else None

    def frames(self, stop: threading.Event) -> Generator[Frame, None, None]:
        began, period = time.monotonic(), 1 / (self.reading.fps or 1)
        backoff = Backoff(LONGEST_WEBCAM_PAUSE) if isinstance(self.address, Webcam) else Backoff()
        while not stop.is_set():
            opened, is_new = time.monotonic(), self._last_frame is None  # what was a stream once stays one
            once = self._image_once and is_new, self._video_once and is_new
            order = Order(self.address, self._trust, self.reading.timeout, period, *once)
            self._useless_since, self._checked = None, -math.inf
            try:
                with closing(CameraConnection(order, stop)) as connection:
                    is_done = yield from self._read(connection, order, stop)
                if is_done:
                    return
                stop.wait(opened + backoff.first - time.monotonic())
                continue
            except (FrameError, OSError, pyav().FFmpegError) as error:
                trouble, refused = reason(error), isinstance(error, RefusedError)
            if stop.is_set():
                return
            if trouble != self.trouble:
                log.warning("%s: %s. Trying again.", self.name, trouble)
            yield from self._deliver(FrameError(trouble))
            self.trouble, self._was_down = trouble, True
            if self._last_frame is None:
                is_late = time.monotonic() - began > PATIENCE * self.reading.timeout
                self.reason_to_give_up = trouble if refused or is_late else None
            elif self._last_frame > opened:
                backoff.reset()
            backoff.wait(stop)

    def _read(self, connection: CameraConnection, order: Order, stop: threading.Event) -> Generator[Frame, None, bool]:
        """One connection's frames, until a file ends. Returns whether that was the end of this source."""
        stills = 0
        while isinstance(message := connection.receive(), Still):
            stills += 1
            if order.image_once and not message.in_motion:
                yield from self._deliver(message.data, was_asked_for=True)
            else:
                yield from self._deliver(self._checked_image(message), message.was_asked_for)
                self._check_use(self.reading.timeout)
        if not isinstance(message, Opened):
            return order.image_once and stills == 1
        track, packets = message.track, _coded(connection, message.burst)
        # Each further thread would hold a live frame back.
        threads = recording_threads(self.reading.fps) if message.is_recording else 1
        decoder = Decoder(track, threads, open_hardware(track))
        if message.is_recording:
            decoded = decode(decoder, _packets(packets, track), Picker(self.reading.fps), live=False)
            yield from itertools.takewhile(lambda _: not stop.is_set(), recording(decoded, self.name))
            return True
        before, packets = self._last_frame, self._in_time(packets, message.burst)
        for _, _, image in decode(decoder, _packets(packets, track), self._picker, live=True):
            yield from self._deliver(image, was_asked_for=True)
        if self._last_frame == before:
            raise FrameError(USELESS)
        return False

    def _checked_image(self, still: Still) -> ImageLike | FrameError:
        """A picture is decoded only if it is wanted, so one is tried now and then, and whenever it looks unusual."""
        image, now = MotionJpeg(still.data), time.monotonic()
        is_due = now - self._checked > min(CHECK_EVERY, self.reading.timeout / 4)
        if self.trouble or is_due or not (still.in_motion and _look_alike(still.data, self._good)):
            try:
                read_image(image, 16)
            except FrameError as error:
                self._useless_since = self._useless_since or now
                return FrameError(str(error))
            self._checked, self._good = now, still.data
        return image if still.in_motion else still.data

    def _in_time(self, packets: Iterator[Coded], burst: float) -> Iterator[Coded]:
        """Watches that packets lead to pictures, and leaves some out if the decoder cannot keep up."""
        keys, last_key, is_skipping = 0, -math.inf, False
        for packet in packets:
            keys += packet.is_key
            excess = time.monotonic() - packet.arrived - MOST_LAG - burst
            if packet.is_key:  # one that is late is still the best there is, unless the next has come too
                is_skipping, last_key = excess > packet.arrived - last_key, packet.arrived
            elif keys > 1 and excess > 0:  # some streams have no key frames to skip to
                is_skipping = True
            if is_skipping:
                next(self._numbers)
                continue
            if self._useless_since is None or (packet.is_key and keys == 1):  # the wait for that one is over
                self._useless_since = time.monotonic()
            self._arrived = packet.arrived
            yield packet
            if self._picker.is_resting and not self.trouble:
                self._useless_since = None  # it is by choice that nothing is decoded
            try:
                self._check_use(burst + self.reading.timeout * (1 if keys else self._key_frame_wait))
            except FrameError:
                if not keys:  # they may be further apart than the timeout
                    self._key_frame_wait = min(2 * self._key_frame_wait, LONGEST_KEY_FRAME_WAIT)
                raise

    def _check_use(self, seconds: float) -> None:
        if self._useless_since and time.monotonic() - self._useless_since > seconds:
            raise FrameError(USELESS)

    def _deliver(self, image: ImageLike | FrameError | None, was_asked_for: bool = False) -> Iterator[Frame]:
        """Of all the errors between two good frames, the first is given. None is a frame that is not wanted."""
        if isinstance(image, FrameError):
            if not self.trouble:
                self.trouble = str(image)
                yield Frame(self.name, next(self._numbers), time.time(), image, live=True)
            return
        if self._was_down:
            log.info("%s: connected.", self.name)
            self.reconnects += self._last_frame is not None
        self.trouble = self.reason_to_give_up = self._useless_since = None
        self._was_down, self._last_frame = False, time.monotonic()
        number = next(self._numbers)
        if image is not None and (self._cap.admits(self._last_frame) or was_asked_for):
            yield Frame(self.name, number, time.time(), image, live=True)


def _look_alike(first: bytes, second: bytes) -> bool:
    """In length, in having a scan, and in having an end marker."""
    marks = {(b"\xff\xda" in data, data.endswith(b"\xff\xd9")) for data in (first, second)}
    return len(marks) == 1 and math.isclose(len(first), len(second), rel_tol=0.1)


def _coded(connection: CameraConnection, burst: float) -> Iterator[Coded]:
    while not isinstance(message := connection.receive(burst), Finished):
        assert isinstance(message, Coded)
        yield message


def _packets(messages: Iterator[Coded], track: Track) -> Iterator[Any]:
    """FFmpeg's packets, and at the end None, which empties the decoder."""
    av = pyav()
    try:
        for message in messages:
            packet = av.Packet(len(message.data))  # its own buffer has the padding that decoders read into
            packet.update(message.data)
            packet.pts, packet.is_keyframe, packet.is_corrupt = message.pts, message.is_key, message.is_corrupt
            if message.is_hidden and message.pts is not None:
                track.hidden.add(message.pts)
            yield packet
    except FrameError:
        yield None
        raise
    yield None
