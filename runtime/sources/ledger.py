"""Which of a watched folder's files have been delivered. It is kept in SQLite, apart from the checkpoint."""

import logging
import os
import sqlite3
import threading
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from bpre.runtime.errors import BpreError
from bpre.runtime.storage import PRIVATE

log = logging.getLogger(__name__)

FORMAT = 1
FEWEST_GONE = 1000  # files that are remembered after they have left, however small the folder
SCHEMA = f"""
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS arrivals (
        number INTEGER PRIMARY KEY, path BLOB, changed INTEGER, modified INTEGER, size INTEGER, digest BLOB,
        next_frame INTEGER, finished INTEGER
    );
    CREATE TABLE IF NOT EXISTS folder (id INTEGER PRIMARY KEY, most_files INTEGER);
    PRAGMA user_version = {FORMAT};
"""


class FileStatus(NamedTuple):
    """While this stays the same, so does a file's content."""

    changed: int  # ctime, which a copy cannot set back
    modified: int
    size: int


@dataclass(eq=False)
class Arrival:
    """One file that came, whatever it has been called since."""

    number: int
    path: str
    status: FileStatus
    digest: bytes
    next_frame: int = 0  # the frames before it have had their answers
    finished: bool = False  # its last line has been delivered
    queued: bool = False  # in this run


class Ledger:
    """With no `path`, it lasts for this run. Its methods may be called from several threads.

    Files that have left are remembered for a while, as they may have been renamed, or be on a share that is away.
    As many are kept as the folder has ever held at once, so the ledger's size follows the folder's.
    """

    def __init__(self, path: Path | None = None) -> None:
        self._path, self._lock = path, threading.RLock()
        self._by_path: dict[str, Arrival] = {}
        self._by_content: defaultdict[tuple[bytes, int], list[Arrival]] = defaultdict(list)
        self._gone: dict[Arrival, None] = {}  # longest gone first
        self._unwritten: dict[int, Arrival | None] = {}  # by number; None for one to delete
        self._last_number = self._most_files = 0
        self._failing = False
        self._database = self._load(path) if path else None

    def at(self, path: str) -> Arrival | None:
        """The last arrival that was seen at `path`."""
        return self._by_path.get(path)

    def is_gone(self, arrival: Arrival) -> bool:
        return arrival in self._gone

    def moved(self, digest: bytes, modified: int, files: Mapping[str, FileStatus]) -> Arrival | None:
        """An arrival with this content and time that is no longer where, or as, it was among `files`."""
        with self._lock:
            twins = self._by_content.get((digest, modified), ())
            return next((each for each in twins if files.get(each.path) != each.status), None)

    def place(self, arrival: Arrival | None, path: str, status: FileStatus, digest: bytes) -> Arrival:
        """Note that an arrival, or with None a new one, is now at `path`."""
        with self._lock:
            if arrival:
                self._unlist(arrival)
                arrival.path, arrival.status, arrival.digest = path, status, digest
            else:
                self._last_number += 1
                arrival = Arrival(self._last_number, path, status, digest)
            self._list(arrival)
            if arrival.finished or arrival.next_frame:
                self._unwritten[arrival.number] = arrival
            return arrival

    def note_delivery(self, arrival: Arrival, next_frame: int, finished: bool) -> None:
        with self._lock:
            arrival.next_frame, arrival.finished = max(next_frame, arrival.next_frame), finished
            self._unwritten[arrival.number] = arrival

    def note_files(self, files: Mapping[str, FileStatus]) -> None:
        """These are in the folder now. Of the others, those that left longest ago are forgotten."""
        with self._lock:
            self._most_files = max(self._most_files, len(files))
            for path, arrival in self._by_path.items():
                if path not in files:
                    self._gone.setdefault(arrival)
                elif files[path] == arrival.status:
                    self._gone.pop(arrival, None)
            for arrival in list(self._gone)[: -max(self._most_files, FEWEST_GONE)]:
                self._unlist(arrival)
                self._unwritten[arrival.number] = None

    def write(self) -> None:
        """A failure is reported once, and what was not written waits for the next call."""
        with self._lock:
            try:
                if self._database and self._unwritten:
                    self._write(self._database)
                self._unwritten, self._failing = {}, False
            except sqlite3.Error as error:
                if not self._failing:
                    log.warning("Cannot write %s (%s), so a restart now would repeat files.", self._path, error)
                self._failing = True

    def close(self) -> None:
        with self._lock:
            self.write()
            if self._database:
                self._database.close()
            self._database = None

    def _list(self, arrival: Arrival) -> None:
        if replaced := self._by_path.get(arrival.path):
            self._gone.setdefault(replaced)
        self._by_path[arrival.path] = arrival
        self._by_content[arrival.digest, arrival.status.modified].append(arrival)

    def _unlist(self, arrival: Arrival) -> None:
        self._gone.pop(arrival, None)
        if self._by_path.get(arrival.path) is arrival:
            del self._by_path[arrival.path]
        self._by_content[content := (arrival.digest, arrival.status.modified)].remove(arrival)
        if not self._by_content[content]:
            del self._by_content[content]

    def _write(self, database: sqlite3.Connection) -> None:
        with database:
            database.execute("REPLACE INTO folder VALUES (0, ?)", [self._most_files])
            for number, each in self._unwritten.items():
                if each:
                    row = number, os.fsencode(each.path), *each.status, each.digest, each.next_frame, each.finished
                    database.execute("REPLACE INTO arrivals VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
                else:
                    database.execute("DELETE FROM arrivals WHERE number = ?", [number])

    def _load(self, path: Path) -> sqlite3.Connection:
        try:
            path.touch(PRIVATE)
            database = sqlite3.connect(path, check_same_thread=False)
            if database.execute("PRAGMA user_version").fetchone()[0] > FORMAT:
                raise BpreError(f"{path} is a ledger from a newer bpre. Upgrade bpre.")
            database.executescript(SCHEMA)
            self._most_files = database.execute("SELECT coalesce(max(most_files), 0) FROM folder").fetchone()[0]
            rows = database.execute("SELECT * FROM arrivals ORDER BY changed, number")
            for number, name, changed, modified, size, digest, next_frame, finished in rows:
                status = FileStatus(changed, modified, size)
                self._list(Arrival(number, os.fsdecode(name), status, digest, next_frame, bool(finished)))
                self._last_number = max(self._last_number, number)
        except (OSError, sqlite3.Error) as error:
            raise BpreError(
                f"Cannot use {path}, which says what has been answered ({error}). "
                "If it is damaged, restore it, or delete it to have all the folder's files answered again."
            ) from error
        return database
