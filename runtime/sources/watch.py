"""A folder that a camera uploads to. It is polled, which also works on network drives."""

import hashlib
import itertools
import json
import logging
import math
import os
import stat
import threading
import time
from collections.abc import Generator, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from bpre.runtime.errors import BpreError, FrameError
from bpre.runtime.imaging.kinds import file_kind
from bpre.runtime.imaging.pictures import read_image
from bpre.runtime.sources.base import Frame, Reading, Source, SourceFile
from bpre.runtime.sources.files import natural, shown, walk
from bpre.runtime.sources.ledger import Arrival, FileStatus, Ledger
from bpre.runtime.sources.local import exif_time, video_or_error
from bpre.runtime.storage import hash_file

log = logging.getLogger(__name__)

POLL = 0.25  # seconds between looks, or ten times what a look took if that is more
LARGEST_COPY = 64 << 20  # bytes
VIDEO_NOTES = 1.0  # seconds between writes of how far a video has been delivered
NEVER = math.inf
UPLOADING = (".part", ".partial", ".filepart", ".tmp", ".temp", ".crdownload", "~")  # until they are renamed


class WatchedFolder(Source):
    """The files that are there, then each that is added or overwritten, once it is whole. Each is answered once.

    Unless it `uses_exif_time`, a photo's time is its file's, which does not depend on a camera's clock.
    """

    def __init__(self, name: str, folder: str, reading: Reading, *, uses_exif_time: bool = False) -> None:
        super().__init__(name, reading)
        self.folder, self._uses_exif_time = folder, uses_exif_time
        self._ledger = Ledger()
        self._answered_until: tuple[int, str] | tuple[()] = ()
        self._numbers = itertools.count()
        self._written = 0.0

    def keep_ledger(self, path: Path, answered_until: str | None = None) -> None:
        """Go on from the ledger at `path`. `answered_until` is the one mark in time that checkpoint format 1 kept."""
        self._ledger, self._answered_until = Ledger(path), tuple(json.loads(answered_until or "[]"))

    def reads(self, path: Path) -> bool:
        return path.resolve().is_relative_to(self.folder)

    def close(self) -> None:
        self._ledger.close()

    def frames(self, stop: threading.Event) -> Generator[Frame, None, None]:
        waiting: dict[tuple[str, FileStatus], float] = {}  # and since when
        put_off: dict[tuple[str, FileStatus], float] = {}  # until they have been quiet for so long
        pause = 0.0
        while not stop.wait(pause):
            now = time.monotonic()
            files = self._look()
            self._ledger.note_files(files)
            new = [(path, status) for path, status in files.items() if self._is_new(path, status)]
            waiting = {file: waiting.get(file, now) for file in new}
            put_off = {file: until for file, until in put_off.items() if file in waiting}
            pause = max(POLL, 10 * (time.monotonic() - now))
            for file in sorted(set(new) - {file for file in put_off if put_off[file] == NEVER}, key=_order):
                if stop.is_set():
                    return
                quiet = max(now - waiting[file], time.time() - file[1].changed / 1e9)
                if quiet >= put_off.get(file, 0):
                    put_off[file] = yield from self._read(*file, files, quiet > self.reading.timeout, stop)
            self._ledger.write()

    def _is_new(self, path: str, status: FileStatus) -> bool:
        arrival = self._ledger.at(path)
        return not (arrival and arrival.status == status and (arrival.finished or arrival.queued))

    def _read(
        self, path: str, status: FileStatus, files: Mapping[str, FileStatus], settled: bool, stop: threading.Event
    ) -> Generator[Frame, None, float]:
        """A file's frames, unless it has had them or may still be on its way. Returns how long to leave it be."""
        if not (kind := file_kind(path)):
            return NEVER
        if kind == "video" and not settled:
            return self.reading.timeout
        try:
            image, digest = _contents(path, kind, status.size)
            if not settled:
                read_image(image, 1)
            known = self._recognise(path, status, digest, files)
        except (OSError, FrameError) as error:
            if not settled:
                return self.reading.timeout
            # It is passed on all the same, as reading it gives the error line.
            image, digest, known = path, f"{path}: {error}".encode(errors="replace"), None
        if _status(path) == status and (arrival := self._enter(known, path, status, digest, kind)):
            yield from self._video(arrival, stop) if kind == "video" else self._image(arrival, image, stop)
        return 0

    def _enter(self, known: Arrival | None, path: str, status: FileStatus, digest: bytes, kind: str) -> Arrival | None:
        """Put a file in the ledger. Returns its arrival, now queued, if it has frames that are still to be answered."""
        grown = known is not None and known.digest != digest
        arrival = self._ledger.place(known, path, status, digest)
        if grown and (kind == "video" or not arrival.next_frame):
            arrival.finished = arrival.queued = False
        if _order((path, status)) <= self._answered_until:
            self._ledger.note_delivery(arrival, 1, finished=True)
        if arrival.finished or arrival.queued:
            return None
        arrival.queued = True
        return arrival

    def _recognise(
        self, path: str, status: FileStatus, digest: bytes, files: Mapping[str, FileStatus]
    ) -> Arrival | None:
        """The arrival that this file is, though it has been renamed, touched or added to since."""
        if moved := self._ledger.moved(digest, status.modified, files):
            return moved
        before = self._ledger.at(path)
        if not before or self._ledger.is_gone(before) or before.status.size > status.size:
            return None
        size = before.status.size
        its_start = digest if size == status.size else bytes.fromhex(hash_file(Path(path), size))
        return before if its_start == before.digest else None

    def _image(self, arrival: Arrival, image: bytes | str, stop: threading.Event) -> Iterator[Frame]:
        note, modified = partial(self._delivered, arrival, 0, True), arrival.status.modified
        file = SourceFile(arrival.path, content=image if isinstance(image, bytes) else None, modified=modified)
        when = (self._uses_exif_time and exif_time(image)) or modified / 1e9
        yield Frame(shown(arrival.path), next(self._numbers), when, image, on_delivered=note, file=file)
        stop.wait(1 / self.reading.fps if self.reading.fps else 0)

    def _video(self, arrival: Arrival, stop: threading.Event) -> Iterator[Frame]:
        """One that a restart cut short goes on where it was."""
        first = arrival.next_frame
        for frame in video_or_error(arrival.path, shown(arrival.path), self.reading.fps, stop):
            if frame.number >= first:
                is_last = not frame.file or frame.file.ends  # with no file, it has gone, and this is its error
                yield replace(frame, on_delivered=partial(self._delivered, arrival, frame.number, is_last))

    def _delivered(self, arrival: Arrival, number: int, last: bool, answered: bool) -> None:
        self._ledger.note_delivery(arrival, number + 1 if answered else 0, finished=last)
        if last or time.monotonic() > self._written + VIDEO_NOTES:
            self._ledger.write()
            self._written = time.monotonic()

    def _look(self) -> dict[str, FileStatus]:
        try:
            paths = walk(self.folder, ordered=False)
            files = {
                path: status for path in paths if not path.lower().endswith(UPLOADING) and (status := _status(path))
            }
        except BpreError as error:
            if not self.trouble:
                log.warning("%s Waiting for it to come back.", error)
            self.trouble = str(error)
            return {}
        self.reconnects += bool(self.trouble)
        self.trouble = None
        return files


def _contents(path: str, kind: str, size: int) -> tuple[bytes | str, bytes]:
    """What to read its frames from, and its digest. An image is copied, as it may change or go before its turn."""
    if kind == "image" and size < LARGEST_COPY:
        data = Path(path).read_bytes()
        return data, hashlib.sha256(data).digest()
    return path, bytes.fromhex(hash_file(Path(path), size))


def _order(file: tuple[str, FileStatus]) -> tuple[int, str]:
    """Where it comes in the order of arrival."""
    return file[1].changed, natural(file[0])


def _status(path: str) -> FileStatus | None:
    try:
        status = os.stat(path)  # noqa: PTH116 (three times as fast, for every file at every look)
    except OSError:  # moved away since it was listed
        return None
    return FileStatus(status.st_ctime_ns, status.st_mtime_ns, status.st_size) if stat.S_ISREG(status.st_mode) else None
