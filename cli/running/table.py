"""A run's lines as a CSV file that opens rightly in a spreadsheet, and that `bpre eval` reads back."""

import csv
import io
import os
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from bpre.runtime.classes.cells import as_text
from bpre.runtime.errors import BpreError, UsageError
from bpre.runtime.pipeline.reports import Report
from bpre.runtime.sources.base import Source
from bpre.runtime.sources.files import shown

COLUMNS = ("file", "label", "camera", "time", "start", "frame", "score", "zero_shot_label", "error")
EVENT_COLUMNS = ("previous", "since")
# With three, a spreadsheet that expects the other decimal mark would read 0.912 as 912, and with two, 1.05 as a date.
DECIMALS = 4


class RunTable:
    """Nothing is made before the first row. The file is opened for each, so it may be moved away at any time."""

    def __init__(self, path: Path, sources: Sequence[Source], has_events: bool, decimal_comma: bool) -> None:
        self._path, self._folder = path, path.parent.resolve()
        self._columns = COLUMNS + EVENT_COLUMNS * has_events
        self._separator, self._decimal_mark = (";", ",") if decimal_comma else (",", ".")
        self._heading = "\ufeff".encode() + self._line(self._columns)  # the mark tells Excel that it is UTF-8
        self._cameras = {source.name for source in sources if source.is_camera}
        if path.suffix.lower() != ".csv" or (path.exists() and not path.is_file()):
            raise UsageError(f"--output takes a file that ends in .csv, and {path} is none. JSON lines go to stdout.")
        if not (self._folder.is_dir() and os.access(path if path.exists() else self._folder, os.W_OK)):
            raise UsageError(f"Cannot write {path}. Name a file in a folder that exists and that you may write to.")
        if path.exists() and path.stat().st_size:
            if all(source.finite for source in sources):  # files would get a second row, beside any corrected one
                raise UsageError(f"{path} exists, and bpre overwrites no table. Move it away, or give another name.")
            with path.open("rb") as file:
                self._check_heading(file, UsageError)

    def add(self, report: Report) -> None:
        """When this returns, the row is whole and outlasts a kill. When it raises, nothing of it is left."""
        cells = self._cells(report)
        row = self._line(cells.get(column, "") for column in self._columns)
        try:
            with self._path.open("a+b", buffering=0) as file:
                if size := file.seek(0, os.SEEK_END):
                    self._check_heading(file, BpreError)
                _append(file, size, (_missing_end(file) if size else self._heading) + row)
                if report.camera in self._cameras and report.file and report.file.ends:
                    os.fsync(file.fileno())  # a watched folder will not give this file again, even after a power cut
        except OSError as error:
            raise BpreError(
                f"Cannot write {self._path}: {error.strerror}. Its rows are whole. Make room, or write elsewhere."
            ) from error

    def _check_heading(self, file: BinaryIO, failure: type[BpreError]) -> None:
        file.seek(0)
        if file.read(len(self._heading)) != self._heading:
            raise failure(
                f"{self._path} is not a table as this run writes it, so it was left untouched. "
                "Move it away, or give another name."
            )

    def _cells(self, report: Report) -> dict[str, str]:
        cells = {"frame": str(report.frame), "error": as_text(report.error or "")}
        in_video = report.in_video_file
        when = self._number if in_video else _date
        cells["start" if in_video else "time"] = when(report.time)
        if in_video and report.file:  # so that it can be sorted in among the photos
            with suppress(OSError):
                cells["time"] = _date(Path(report.file.path).stat().st_mtime)
        if self._cameras:
            cells["camera"] = as_text(report.camera)
        if report.file:
            cells["file"] = self._relative(Path(report.file.path))
        elif report.source != report.camera:
            cells["file"] = as_text(report.source)
        if result := report.result:
            cells |= {"label": as_text(result.label), "zero_shot_label": as_text(result.zero_shot_label)}
            cells["score"] = self._number(result.score)
        if report.since is not None:
            cells |= {"previous": as_text(report.previous or ""), "since": when(report.since)}
        return cells

    def _relative(self, file: Path) -> str:
        """From the table's folder. Where a name would need a mark to stay text, ./ does that and keeps it a path."""
        file = file.parent.resolve() / file.name
        same_drive = file.anchor == self._folder.anchor
        path = shown((Path(os.path.relpath(file, self._folder)) if same_drive else file).as_posix())
        return path if as_text(path) == path else f"./{path}"

    def _number(self, value: float) -> str:
        return f"{value:.{DECIMALS}f}".replace(".", self._decimal_mark)

    def _line(self, cells: Iterable[str]) -> bytes:
        """All in quotes, as a spreadsheet may split at commas, semicolons and tabs alike."""
        csv.writer(text := io.StringIO(), delimiter=self._separator, quoting=csv.QUOTE_ALL).writerow(cells)
        return text.getvalue().encode(errors="backslashreplace")


def _date(seconds: float) -> str:
    """In whole seconds: Excel shows a date with a fraction as minutes alone, and saves it so."""
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def _missing_end(file: BinaryIO) -> bytes:
    """What closes a last row that a power cut has torn. An open quote would swallow the rows after it."""
    file.seek(-1, os.SEEK_END)
    if file.read(1) == b"\n":
        return b""
    file.seek(0)
    quotes = sum(block.count(b'"') for block in iter(partial(file.read, 1 << 20), b""))
    return b'"' * (quotes % 2) + b"\r\n"


def _append(file: BinaryIO, size: int, data: bytes) -> None:
    """All of `data` or none. A disk that fills up takes a part before it fails."""
    try:
        while data:
            data = data[file.write(data) :]
    except OSError:
        file.truncate(size)
        raise
