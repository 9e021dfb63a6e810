"""A folder that a camera uploads to. It is polled, which also works on network drives."""

import dataclasses
import itertools
import json
import logging
import os
import threading
import time
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import NamedTuple

from bpre.runtime.errors import BpreError, FrameError
from bpre.runtime.imaging.pictures import read_image
from bpre.runtime.sources.base import Frame, Reading, Source
from bpre.runtime.sources.files import is_image, is_video, natural, shown, walk
from bpre.runtime.sources.local import video_or_error

log = logging.getLogger(__name__)

POLL = 0.25  # seconds between looks, or ten times what a look took if that is more
LARGEST_COPY = 64 << 20  # bytes


class Version(NamedTuple):
    """One content of a file."""

    changed: int  # ctime, which a copy cannot set back
    path: str
    modified: int
    size: int

    def place(self) -> tuple[int, str]:
        """Where it comes in the order of arrival."""
        return self.changed, natural(self.path)


class WatchedFolder(Source):
    """The files that are there, then each that is added or overwritten, once it is whole."""

    def __init__(self, name: str, folder: str, reading: Reading) -> None:
        super().__init__(name, reading)
        self.folder = folder
        self._numbers = itertools.count()
        self._lost = False

    def reads(self, path: Path) -> bool:
        return path.resolve().is_relative_to(self.folder)

    def frames(self, stop: threading.Event, bookmark: str | None = None) -> Generator[Frame, None, None]:
        found, answered = self._look(), tuple(json.loads(bookmark or "[]"))
        done = {path: version for path, version in found.items() if version.place() <= answered}
        waiting: dict[Version, float] = {}  # and when it was first seen
        pause = POLL
        while not stop.wait(pause):
            now = time.monotonic()
            found = self._look()
            pause = max(POLL, 10 * (time.monotonic() - now))
            if not found:  # perhaps a drive that is not mounted, whose files will be back
                continue
            done = {path: version for path, version in done.items() if path in found}
            # A change of owner or mode moves the ctime alone, and is no new frame.
            new = [version for path, version in found.items() if path not in done or done[path][2:] != version[2:]]
            waiting = {version: waiting.get(version, now) for version in new}
            for version in sorted(new, key=Version.place):
                quiet = max(now - waiting[version], time.time() - version.changed / 1e9)
                for frame in self._read(version, settled=quiet > self.reading.timeout):
                    done[version.path] = version
                    yield frame
                    if self.reading.fps and is_image(version.path):
                        stop.wait(1 / self.reading.fps)

    def _read(self, version: Version, settled: bool) -> Iterator[Frame]:
        """A file's frames, or none if it may still be on its way."""
        path, name, bookmark = version.path, shown(version.path), json.dumps(version.place())
        if is_video(path):
            frames = itertools.chain(video_or_error(path, name, self.reading.fps) if settled else (), [None])
            for frame, following in itertools.pairwise(frames):
                if frame:  # a video that is cut short by a restart is read again
                    yield frame if following else dataclasses.replace(frame, bookmark=bookmark)
            return
        image: str | bytes = path
        if not settled:
            try:
                if version.size < LARGEST_COPY:  # the file may be overwritten before its turn comes
                    image = Path(path).read_bytes()
                read_image(image, 1)
                if _version(path) != version:
                    return
            except (OSError, FrameError):
                return
        yield Frame(name, next(self._numbers), version.modified / 1e9, image, bookmark=bookmark)

    def _look(self) -> dict[str, Version]:
        try:
            files = walk(self.folder, ordered=False)
            versions = {path: _version(path) for path in files if is_image(path) or is_video(path)}
        except BpreError as error:
            if not self._lost:
                log.warning("%s Waiting for it to come back.", error)
            self._lost = True
            return {}
        self.reconnects += self._lost
        self._lost = False
        return {path: version for path, version in versions.items() if version}


def _version(path: str) -> Version | None:
    try:
        status = os.stat(path)  # noqa: PTH116 (three times as fast, for every file at every look)
    except OSError:  # moved away since it was listed
        return None
    return Version(status.st_ctime_ns, path, status.st_mtime_ns, status.st_size)
