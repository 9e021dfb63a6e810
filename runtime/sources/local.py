"""Images, videos and folders of them, read once from first to last."""

import itertools
import logging
import os
import threading
import time
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from bpre.runtime.errors import BpreError, FrameError
from bpre.runtime.imaging.kinds import file_kind
from bpre.runtime.imaging.pictures import image_header
from bpre.runtime.imaging.tags import time_taken
from bpre.runtime.sources.base import Frame, Reading, Source, SourceFile
from bpre.runtime.sources.files import shown, walk
from bpre.runtime.sources.pipes import STDIN, stdin_paths
from bpre.runtime.sources.urls import hide_secrets
from bpre.runtime.sources.video import count_frames, video_file

log = logging.getLogger(__name__)


class Files(Source):
    """Images, videos and folders of them, one after the other. "-" stands for the paths that come on stdin."""

    is_camera = False
    as_camera = False  # a video's key frames may stand in for wanted frames that are near them

    def __init__(self, paths: Sequence[str], reading: Reading) -> None:
        super().__init__("files", reading)
        self.paths = paths

    @property
    def finite(self) -> bool:
        return STDIN not in self.paths

    def reads(self, path: Path) -> bool:
        path = path.resolve()
        return any(path.is_relative_to(os.path.realpath(given)) for given in self.paths)

    def count(self, stop: threading.Event) -> int | None:
        if not self.finite:
            return None
        try:
            files = itertools.takewhile(lambda _: not stop.is_set(), self._files(Counter(), stop))
            return sum(count_frames(path, self.reading.fps) if kind == "video" else 1 for path, kind in files)
        except BpreError:  # reading will come to the same error, and report it
            return None

    def frames(self, stop: threading.Event) -> Generator[Frame, None, None]:
        numbers, others = itertools.count(), Counter[str]()
        for path, kind in self._files(others, stop):
            # Only a line of stdin can name something that is not there, and it may well be a camera's address.
            file = SourceFile(path) if os.path.lexists(path) else None
            name = shown(path if file else hide_secrets(path))
            if kind == "video":
                yield from video_or_error(path, name, self.reading.fps, stop, self.as_camera)
                continue
            try:
                modified = Path(path).stat().st_mtime
            except OSError:
                modified = time.time()
            yield Frame(name, next(numbers), exif_time(path) or modified, path, file=file)
            if self.reading.fps:
                stop.wait(1 / self.reading.fps)
        if others:
            kinds = ", ".join(f"{count} {shown(kind) or 'with no suffix'}" for kind, count in others.most_common(5))
            log.info("Left out the files that are not images or videos: %s.", kinds)

    def _files(self, others: Counter[str], stop: threading.Event) -> Iterator[tuple[str, str | None]]:
        """Each with its kind. One that is named outright is tried, whatever it seems to be."""
        for given in self.paths:
            for path in stdin_paths(stop) if given == STDIN else [given]:
                if not os.path.isdir(path):  # noqa: PTH112 (unlike Path, it is False for a name that is too long)
                    yield path, file_kind(path)
                    continue
                for file in walk(path):
                    if kind := file_kind(file):
                        yield file, kind
                    else:
                        others[Path(file).suffix.lower()] += 1


class ImageList(Source):
    """Exactly one frame for each path, numbered by its place in the list."""

    is_camera = False

    def __init__(self, paths: Sequence[Path]) -> None:
        super().__init__("images", Reading())
        self._paths = paths

    @property
    def finite(self) -> bool:
        return True

    def frames(self, stop: threading.Event) -> Generator[Frame, None, None]:
        return (Frame(self.name, number, 0.0, path) for number, path in enumerate(self._paths))


def exif_time(image: str | bytes) -> float | None:
    """When a photo was taken, from its path or its content."""
    with suppress(OSError, ValueError, FrameError):  # decoding it will say what is wrong
        if isinstance(image, bytes):
            return time_taken(image_header(image))
        if Path(image).is_file():  # what is read from a pipe would be lost
            with Path(image).open("rb") as file:
                return time_taken(image_header(file))
    return None


def video_or_error(
    path: str, name: str, fps: float | None, stop: threading.Event, as_camera: bool = False
) -> Iterator[Frame]:
    """Each frame says whether it is the file's last. A pipe is no file, and its frames do not wait for the next."""
    frames = _decoded(path, name, fps, stop, as_camera)
    if not os.path.isfile(path):  # noqa: PTH113 (unlike Path, it is False for a name that is too long)
        yield from frames
        return
    for frame, following in itertools.pairwise(itertools.chain(frames, [None])):
        assert frame
        if not stop.is_set():  # or the frames have ended before the file has
            yield replace(frame, file=SourceFile(path, is_video=True, ends=following is None))


def _decoded(path: str, name: str, fps: float | None, stop: threading.Event, as_camera: bool) -> Iterator[Frame]:
    """A video among images costs one error line where PyAV is not installed, and not the whole run."""
    try:
        yield from video_file(path, name, fps, stop, as_camera)
    except BpreError as error:
        yield Frame(name, 0, 0.0, FrameError(str(error)), in_video_file=True)
