"""A site's sources, none of which ever ends: cameras, files played over and over, and posted frames."""

import itertools
import os
import queue
import threading
import time
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from bpre.runtime.errors import UsageError
from bpre.runtime.sources.base import Frame, Reading, Source
from bpre.runtime.sources.cameras.address import Address, Webcam, is_address
from bpre.runtime.sources.cameras.camera import Camera
from bpre.runtime.sources.choose import choose_sources
from bpre.runtime.sources.local import Files
from bpre.runtime.sources.pipes import STDIN
from bpre.runtime.sources.urls import hide_secrets
from bpre.runtime.sources.waiting import GLANCE
from bpre.runtime.sources.watch import WatchedFolder
from bpre.server.errors import ConflictError
from bpre.server.sitefile.schema import CameraSection

FPS = 2.0


@dataclass(frozen=True)
class SourcePlan:
    """Equal plans give the same frames, so a camera whose plan stays is not reopened."""

    typed: str | None = field(repr=False)
    place: Address | Webcam | Path | None  # None for posted frames
    is_folder: bool
    reading: Reading
    timeout: float | None  # after which it is down; None is never

    @classmethod
    def of(
        cls, camera: CameraSection, trust: tuple[str, ...], folder: Path, variables: Mapping[str, str]
    ) -> "SourcePlan":
        place = None if camera.source is None else _place(camera.source.strip(), folder, variables)
        is_folder = isinstance(place, Path) and os.path.isdir(place)  # noqa: PTH112 (Path raises for a long name)
        is_steady = place is not None and not is_folder
        width, _, height = (camera.raw or "").lower().partition("x")
        reading = Reading(
            fps=camera.fps or (FPS if is_steady else None),
            timeout=(not is_folder and camera.timeout) or Reading.timeout,  # a folder's is how long uploads may take
            raw=(int(width), int(height)) if camera.raw else None,
            live=bool(camera.raw),
            trust=trust,
        )
        plan = cls(camera.source, place, is_folder, reading, reading.timeout if is_steady else camera.timeout)
        if is_steady and isinstance(place, Path):
            plan.open("check")
        elif camera.raw:
            raise UsageError("`raw` is for a named pipe. Leave it out.")
        return plan

    @property
    def is_steady(self) -> bool:
        """Whether frames come all the time, as against when something happens."""
        return self.place is not None and not self.is_folder

    @property
    def period(self) -> float:
        """The seconds from one frame to the next, or 0 if there is no telling."""
        return 1 / self.reading.fps if self.is_steady and self.reading.fps else 0.0

    @property
    def shown(self) -> str | None:
        return self.place.shown if isinstance(self.place, Address) else self.typed

    def open(self, name: str, ledger: Path | None = None) -> Source:
        """Nothing is read yet. `ledger` is where a folder notes the files that have been answered."""
        if self.place is None:
            return PostedFrames(name, self.reading)
        if not isinstance(self.place, Path):
            return Camera(name, self.place, self.reading)
        if self.is_folder:
            folder = WatchedFolder(name, str(self.place.resolve()), self.reading)
            if ledger:
                folder.keep_ledger(ledger)
            return folder
        return Looped(name, *choose_sources([self.place], self.reading))


def _place(text: str, folder: Path, variables: Mapping[str, str]) -> Address | Webcam | Path:
    if is_address(text):
        return Address.parse(text, variables)
    if webcam := Webcam.parse(text):
        return webcam
    path = Path(STDIN) if text == STDIN else folder / os.path.expanduser(text)  # noqa: PTH111
    if hide_secrets(text) != text and not os.path.lexists(path):
        raise UsageError("There is no such file. A camera's address begins with its scheme, such as rtsp://.")
    return path


class Looped(Source):
    """Files or a pipe in a camera's place: read again whenever they end, and a video at its own speed."""

    def __init__(self, name: str, inner: Source) -> None:
        super().__init__(name, inner.reading)
        self._inner, self._numbers = inner, itertools.count()
        if isinstance(inner, Files):
            inner.as_camera = True

    def frames(self, stop: threading.Event) -> Generator[Frame, None, None]:
        while not stop.is_set():
            try:
                yield from self._play(stop)
            except UsageError as error:  # it would end the source, and a site's may not end
                self.trouble = str(error)
            stop.wait(1 / (self.reading.fps or FPS))

    def _play(self, stop: threading.Event) -> Generator[Frame, None, None]:
        began = time.monotonic()
        with closing(self._inner.frames(stop)) as frames:
            for frame in frames:
                if frame.in_video_file:
                    began = began if frame.number else time.monotonic()
                    stop.wait(began + frame.time - time.monotonic())
                self.trouble = None
                yield replace(frame, number=next(self._numbers), time=time.time(), live=True, in_video_file=False)


class PostedFrames(Source):
    """Each frame that `post` is given, in order and with none dropped."""

    def __init__(self, name: str, reading: Reading) -> None:
        super().__init__(name, reading)
        self._posted: queue.SimpleQueue[Frame | None] = queue.SimpleQueue()
        self._numbers, self._closed = itertools.count(), threading.Event()

    def post(self, image: bytes, check: Callable[[], None]) -> int:
        """Returns the frame's number, once its reports have been delivered. `check` may raise to end the wait."""
        done, number = threading.Event(), next(self._numbers)
        self._posted.put(Frame(self.name, number, time.time(), image, on_delivered=lambda _: done.set()))
        while not done.wait(GLANCE):
            check()
            if self._closed.is_set():
                raise ConflictError(f"{self.name} was changed or stopped meanwhile. Post the frame again.")
        return number

    def frames(self, stop: threading.Event) -> Generator[Frame, None, None]:
        yield from iter(self._posted.get, None)

    def interrupt(self) -> None:
        self._posted.put(None)

    def close(self) -> None:
        self._closed.set()
