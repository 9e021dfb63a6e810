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
from bpre.runtime.sources.base import Frame, Reading, Source
from bpre.runtime.sources.files import natural, shown, walk
from bpre.runtime.sources.ledger import Arrival, FileStatus, Ledger
from bpre.runtime.sources.local import video_or_error

log = logging.getLogger(__name__)

POLL = 0.25  # seconds between looks, or ten times what a look took if that is more
LARGEST_COPY = 64 << 20  # bytes
VIDEO_NOTES = 1.0  # seconds between writes of how far a video has been delivered
NEVER = math.inf
UPLOADING = (".part", ".partial", ".filepart", ".tmp", ".temp", ".crdownload", "~")  # until they are renamed


class WatchedFolder(Source):
    """The files that are there, then each that is added or overwritten, once it is whole. Each is answered once."""

    def __init__(self, name: str, folder: str, reading: Reading) -> None:
        super().__init__(name, reading)
        self.folder = folder
        self._ledger = Ledger()
        self._answered_until: tuple[int, str] | tuple[()] = ()
        self._numbers = itertools.count()
        self._lost = False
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
            # An image is copied, as it may be overwritten or moved before its turn comes.
            data = Path(path).read_bytes() if kind == "image" and status.size < LARGEST_COPY else None
            if not settled:
                read_image(path if data is None else data, 1)
            digest = _digest(path, status.size) if data is None else hashlib.sha256(data).digest()
            arrival = self._recognise(path, status, digest, files)
        except (OSError, FrameError) as error:
            if not settled:
                return self.reading.timeout
            data, digest = None, f"{path}: {error}".encode(errors="replace")  # reading it gives the error line
            arrival = None
        if _status(path) != status:
            return 0
        grown = arrival is not None and arrival.digest != digest
        arrival = self._ledger.place(arrival, path, status, digest)
        if grown and (kind == "video" or not arrival.next_frame):
            arrival.finished = arrival.queued = False
        if _order((path, status)) <= self._answered_until:
            self._ledger.note_delivery(arrival, 1, finished=True)
        if not (arrival.finished or arrival.queued):
            arrival.queued = True
            if kind == "video":
                yield from self._video(arrival, stop)
            else:
                note = partial(self._delivered, arrival, 0, True)
                image = path if data is None else data
                yield Frame(shown(path), next(self._numbers), status.modified / 1e9, image, on_delivered=note)
                stop.wait(1 / self.reading.fps if self.reading.fps else 0)
        return 0

    def _recognise(
        self, path: str, status: FileStatus, digest: bytes, files: Mapping[str, FileStatus]
    ) -> Arrival | None:
        """The arrival that this file is, though it has been renamed, touched or added to since."""
        if moved := self._ledger.moved(digest, status.modified, files):
            return moved
        before = self._ledger.at(path)
        if not before or self._ledger.is_gone(before) or before.status.size > status.size:
            return None
        its_start = digest if before.status.size == status.size else _digest(path, before.status.size)
        return before if its_start == before.digest else None

    def _video(self, arrival: Arrival, stop: threading.Event) -> Iterator[Frame]:
        """One that a restart cut short goes on where it was."""
        frames, first = video_or_error(arrival.path, shown(arrival.path), self.reading.fps, stop), arrival.next_frame
        wanted = (frame for frame in frames if frame.number >= first)
        for frame, following in itertools.pairwise(itertools.chain(wanted, [None])):
            assert frame
            yield replace(frame, on_delivered=partial(self._delivered, arrival, frame.number, following is None))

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
            if not self._lost:
                log.warning("%s Waiting for it to come back.", error)
            self._lost = True
            return {}
        self.reconnects += self._lost
        self._lost = False
        return files


def _order(file: tuple[str, FileStatus]) -> tuple[int, str]:
    """Where it comes in the order of arrival."""
    return file[1].changed, natural(file[0])


def _status(path: str) -> FileStatus | None:
    try:
        status = os.stat(path)  # noqa: PTH116 (three times as fast, for every file at every look)
    except OSError:  # moved away since it was listed
        return None
    return FileStatus(status.st_ctime_ns, status.st_mtime_ns, status.st_size) if stat.S_ISREG(status.st_mode) else None


def _digest(path: str, size: int) -> bytes:
    """Of the file's first `size` bytes."""
    digest = hashlib.sha256()
    with Path(path).open("rb") as file:
        while block := file.read(min(1 << 20, size - file.tell())):
            digest.update(block)
    return digest.digest()
