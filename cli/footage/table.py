"""A table of labels: a row for each photo, or for each range of a video."""

import io
import itertools
import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from bpre.cli.footage import times
from bpre.cli.footage.labelled import NO_CAMERA, Footage, Shot, Span
from bpre.runtime.classes import class_key
from bpre.runtime.classes.cells import as_text
from bpre.runtime.classes.files import text_of
from bpre.runtime.classes.text import table_rows
from bpre.runtime.errors import UsageError
from bpre.runtime.imaging.ffmpeg import open_container, pyav
from bpre.runtime.sources.files import is_video, shown

HEADINGS = {  # each column's names, without spaces and signs. Of several in one table, the earliest here counts
    "file": ("file", "filename", "filepath", "path", "image", "imagename", "imagepath", "photo", "video", "source"),
    "label": ("truth", "truelabel", "label", "class", "classname", "category", "species", "state"),
    "camera": ("camera", "cameraname", "cameraid", "cam"),
    "time": ("time", "timestamp", "datetime", "datetimeoriginal"),
    "date": ("date",),
    "start": ("start", "starttime", "from", "begin"),
    "end": ("end", "endtime", "to", "until", "stop"),
    "error": ("error",),  # of `bpre run --output`
}
MOST_TITLE_ROWS = 20
WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")


@dataclass(frozen=True, slots=True)
class TableEntry:
    """One row, by its number in a spreadsheet."""

    row: int
    file: str = ""
    label: str = ""
    camera: str = ""
    time: str = ""
    date: str = ""
    start: str = ""
    end: str = ""
    error: str = ""


def read_table(path: Path, root: Path | None = None, video: Path | None = None) -> Footage:
    """Files are looked for from `root`, or beside the table. With `video`, every row is a range of that."""
    if path.suffix.lower() in WORKBOOKS:
        raise UsageError(f"{path} is a workbook. Save its sheet of labels as CSV, and give that.")
    with text_of(path, "table") as text:
        entries = list(_entries(table_rows(list(io.StringIO(text))), needs_files=not video))
        if not any(entry.label for entry in entries):
            raise ValueError("none of its rows has a label")
        root = root or path.parent
        found, missing = (_of_video(entries, root, video), {}) if video else _located(entries, root)
        if any(entry.camera for entry in found) and (bare := next((each for each in found if not each.camera), None)):
            raise ValueError(f"row {bare.row} has no camera, and others have; fill it in")
        cameras: dict[str, list[TableEntry]] = {}
        for entry in found:
            cameras.setdefault(class_key(entry.camera), []).append(entry)  # spelled in any way, as a label may be
        return Footage({own[0].camera or NO_CAMERA: _shots(own) for own in cameras.values()}, missing)


def _entries(rows: list[list[str]], needs_files: bool) -> Iterator[TableEntry]:
    rows = [list(map(_tidy, row)) for row in rows]
    top, columns = _heading(rows, needs_files)
    width = max(at for at, cell in enumerate(rows[top], 1) if cell)
    for number, row in enumerate(rows[top + 1 :], top + 2):
        cells = {name: row[at] for name, at in columns.items() if at < len(row)}
        if not any(cells.values()) or row == rows[top] or (row[0].startswith("# ") and not any(row[1:])):
            continue
        if len(row) > len(rows[top]) and any(row[width:]):
            raise ValueError(
                f"row {number} has more cells than the heading; put double quotes round a cell with a comma"
            )
        yield TableEntry(number, **cells)


def _heading(rows: list[list[str]], needs_files: bool) -> tuple[int, dict[str, int]]:
    """Its place among the rows, and the place of each column that it names."""
    for top, row in enumerate(rows[: MOST_TITLE_ROWS + 1]):
        titles = [re.sub(r"\(.*\)|\[.*\]|[\W_]", "", cell.lower()) for cell in row]
        named = {name: next((each for each in names if each in titles), None) for name, names in HEADINGS.items()}
        columns = {name: titles.index(title) for name, title in named.items() if title}
        if "label" not in columns or len(columns) < 2:
            continue
        if twice := next((title for title in named.values() if title and titles.count(title) > 1), None):
            raise ValueError(f"it has two columns called {twice}; rename one")
        if "file" in columns or (not needs_files and columns.keys() & {"start", "time"}):
            return top, columns
        if "start" in columns:
            raise ValueError("it does not name its video; give that first, as in bpre eval VIDEO --labels TABLE")
    wanted = "file,label" if needs_files else "start,end,label"
    raise ValueError(f"it has no heading that names its columns; make the first line {wanted}")


def _tidy(cell: str) -> str:
    """An apostrophe in front tells a spreadsheet that the rest is text."""
    cell = cell.strip().strip("\u200b\u200e\u200f\ufeff")
    is_marked = cell.startswith("'") and (not cell.endswith("'") or as_text(cell[1:]) == cell)
    return cell[1:] if is_marked else cell


def _of_video(entries: list[TableEntry], root: Path, video: Path) -> list[TableEntry]:
    """A table of several videos gives the rows of this one. Its name is enough, unless another has that too."""
    if len(files := {entry.file for entry in entries if entry.file}) > 1:
        paths = {file: root / file.replace("\\", "/") for file in files}
        named = {file for file, path in paths.items() if path.name == video.name}
        own = named if len(named) == 1 else {file for file in named if paths[file].resolve() == video.resolve()}
        if not own:
            raise ValueError(f"it names other files, and not {video if named else video.name}")
        entries = [entry for entry in entries if entry.file in own]
    return [replace(entry, file=os.fspath(video), start=entry.start or entry.time, time="") for entry in entries]


def _located(entries: list[TableEntry], root: Path) -> tuple[list[TableEntry], dict[str, str]]:
    found, missing = [], {}
    for entry in entries:
        if not entry.file:
            raise ValueError(f"row {entry.row} names no file; fill it in, or delete the row")
        paths = [os.fspath(root / text) for text in (entry.file, entry.file.replace("\\", "/"))]
        if path := next(filter(os.path.isfile, paths), None):
            found.append(replace(entry, file=path))
        else:
            missing[shown(paths[0])] = f"there is no such file (row {entry.row})"
    if not found:
        raise ValueError(f"none of its files is there, such as {next(iter(missing))}; give their folder with --images")
    return found, missing


def _shots(entries: list[TableEntry]) -> list[Shot]:
    """One camera's, by their times, and otherwise in the order of the rows."""
    by_file: dict[str, list[TableEntry]] = {}
    for entry in entries:
        by_file.setdefault(entry.file, []).append(entry)
    shots, stamps = {}, {}
    for file, (first, *others) in by_file.items():
        if is_video(file):
            if others and not any(each.start for each in (first, *others)):  # so its times are places in the video
                first, *others = (replace(each, start=each.time, time="") for each in (first, *others))
            shots[first.row] = Shot(shown(file), file, _spans([first, *others], _duration(file)), is_video=True)
        elif other := next((each for each in others if class_key(each.label) != class_key(first.label)), None):
            raise ValueError(f"rows {first.row} and {other.row} give {shown(file)} different labels; keep one")
        else:
            shots[first.row] = Shot(shown(file), file, (Span(first.label),) if first.label else ())
        has_date = re.search(r"\d[-/.]\d+[-/.]\d", first.time)
        stamps[first.row] = first.time if has_date else f"{first.date} {first.time}".strip()
    if not any(stamps.values()):
        return list(shots.values())
    moments = times.moments(stamps)
    return [replace(shots[row], time=moments[row]) for row in sorted(shots, key=moments.__getitem__)]


def _spans(entries: list[TableEntry], duration: float) -> tuple[Span, ...]:
    """A range with no end lasts until the next one starts. One that is given twice counts once."""
    entries = [entry for entry in entries if entry.label or not entry.error]  # damage is no change of the scene
    starts = {entry.row: times.seconds_into(entry.start or "0", entry.row) for entry in entries}
    labelled = {starts[entry.row] for entry in entries if entry.label}
    distinct = {(starts[entry.row], entry.end, class_key(entry.label)): entry for entry in entries}.values()
    entries = [entry for entry in distinct if entry.label or starts[entry.row] not in labelled]
    entries.sort(key=lambda entry: starts[entry.row])
    spans = []
    for entry, following in itertools.zip_longest(entries, entries[1:]):
        start, limit = starts[entry.row], starts[following.row] if following else math.inf
        end = times.seconds_into(entry.end, entry.row) if entry.end else limit
        if start > duration:
            raise ValueError(
                f"row {entry.row} starts at {entry.start}, and the video is only {duration:g} seconds long; count from "
                "its start, and mind that a spreadsheet takes 1:30 for an hour and a half: write 0:01:30"
            )
        if following and entry.label and (end > limit or start == limit):
            raise ValueError(
                f"the ranges in rows {entry.row} and {following.row} overlap; end one where the next starts"
            )
        if entry.label and end <= start:
            raise ValueError(f"row {entry.row} must end after it starts")
        if entry.label:
            spans.append(Span(entry.label, start, end))
    return tuple(spans)


def _duration(video: str) -> float:
    """Infinite if the file does not say. One that cannot be opened is reported when it is played."""
    av = pyav()
    try:
        with open_container(f"file:{video}") as container:
            return container.duration / av.time_base if container.duration else math.inf
    except (av.FFmpegError, OSError):
        return math.inf
