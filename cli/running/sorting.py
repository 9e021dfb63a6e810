"""A run's files, copied or linked into a folder for each class. No file is ever changed, moved or overwritten."""

import errno
import hashlib
import logging
import os
import shutil
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from bpre.cli.running.folder_names import folder_names, safe_name
from bpre.runtime.errors import BpreError, UsageError
from bpre.runtime.learning.learner import UNKNOWN
from bpre.runtime.pipeline.reports import Report
from bpre.runtime.sources.base import Source, SourceFile
from bpre.runtime.sources.files import shown, walk
from bpre.runtime.sources.local import Files
from bpre.runtime.sources.watch import WatchedFolder
from bpre.runtime.storage import hash_file, sync_folder

log = logging.getLogger(__name__)

UNREADABLE = "unreadable files"  # a viewer may yet show a part of them, and the card will be wiped
LINKS = ("hard", "symbolic")
SHORTEST_VISIT = 0.999  # seconds of a video that put it in a class: one, less rounding


@dataclass
class _Votes:
    """The classes of one file. An animal may be in a tenth of a clip, so a majority would not do."""

    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    frames: Counter[str] = field(default_factory=Counter)
    chosen: set[str] = field(default_factory=set)
    time: float | None = None  # of the last frame

    def add(self, report: Report, is_last: bool) -> list[str]:
        """The classes that the file has earned with this frame."""
        before, self.time = self.time, report.time
        if report.result:
            self.frames[report.result.label] += 1
            self.seconds[report.result.label] += max(0.0, report.time - before) if before is not None else 0
        lasting = {label for label, seconds in self.seconds.items() if seconds >= SHORTEST_VISIT} - {UNKNOWN}
        if is_last and not lasting:
            return [max(self.frames, key=self.frames.__getitem__, default=UNREADABLE)]
        earned, self.chosen = lasting - self.chosen, lasting
        return sorted(earned)


class FileSorter:
    """Nothing is made before the first file. `link` is one of `LINKS`, or None to copy."""

    def __init__(self, target: Path, sources: Sequence[Source], classes: Sequence[str], link: str | None) -> None:
        _check(target, sources, link)
        self._target, self._link = target, link
        self._folders = {label: target / name for label, name in folder_names([UNKNOWN, UNREADABLE, *classes]).items()}
        self._votes = defaultdict[str, _Votes](_Votes)  # of each source's file in hand
        self._placed, self._known, self._left_out = Counter[str](), 0, 0
        self._earlier = defaultdict[str, list[Path]](list)  # what earlier runs left, by its name in lower case
        # A file that was unreadable may be read now, as with another --region.
        for folder in filter(Path.is_dir, set(self._folders.values()) - {self._folders[UNREADABLE]}):
            for path in map(Path, walk(os.fspath(folder), ordered=False)):
                self._earlier[path.name.casefold()].append(path)

    def add(self, report: Report) -> None:
        """When this returns, the file is on disk in each class that it has earned so far."""
        if not (file := report.file):
            return
        for label in self._votes[report.camera].add(report, file.ends):
            self._sort(file, self._folders[label])
        if file.ends:
            del self._votes[report.camera]

    def log_summary(self) -> None:
        placed = ", ".join(f"{name} {count:,}" for name, count in self._placed.most_common()) or "nothing"
        known = f" {self._known:,} were there already." if self._known else ""
        log.info("Sorted into %s: %s.%s", self._target, placed, known)
        if self._left_out:
            log.warning("%d could not be opened or read, and are not there.", self._left_out)

    def _sort(self, file: SourceFile, folder: Path) -> None:
        try:
            digest = _digest(file)
        except OSError as error:  # a bad spot on the card must not cost the files after it
            log.warning("Cannot sort %s: %s.", shown(file.path), error.strerror)
            self._left_out += 1
            return
        plain = folder / safe_name(Path(file.path).name)
        paths = [plain, *(plain.with_stem(f"{plain.stem}-{digest[:digits]}") for digits in (8, 32))]
        # A photo stays where an earlier run, or a person after it, has put it. A video may belong in several classes.
        earlier = (
            [] if file.is_video else [each for path in paths for each in self._earlier.get(path.name.casefold(), ())]
        )
        if any(self._holds(path, digest) for path in (*earlier, *paths)):
            self._known += 1
            return
        try:
            if not folder.is_dir():
                folder.mkdir(parents=True, exist_ok=True)
                sync_folder(self._target)
            self._place(file, next((path for path in paths if not os.path.lexists(path)), paths[-1]), digest)
            sync_folder(folder)
        except OSError as error:
            cannot_link = self._link and error.errno in (errno.EXDEV, errno.EPERM, errno.ENOTSUP, errno.ENOSYS)
            fix = "Make room or mend that, and run the same again: what is there is not sorted twice."
            if cannot_link:
                fix = "FAT takes no links, and a hard link cannot lead to another disk. Leave --link out, to copy."
            raise BpreError(f"Cannot put {shown(file.path)} into {folder}: {error.strerror}. {fix}") from error
        self._placed[folder.name] += 1

    def _holds(self, path: Path, digest: str) -> bool:
        """A symbolic link will not do for a copy, as it goes with the card."""
        with suppress(OSError):
            return path.is_file() and (self._link == "symbolic" or not path.is_symlink()) and hash_file(path) == digest
        return False

    def _place(self, file: SourceFile, path: Path, digest: str) -> None:
        """Each way fails if `path` exists."""
        if self._link == "hard":
            path.hardlink_to(Path(file.path).resolve())
        elif self._link:
            path.symlink_to(Path(file.path).resolve())
        else:
            _copy(file, path, self._target / f".{digest[:32]}.part")  # the next run clears away one that a kill left


def _check(target: Path, sources: Sequence[Source], link: str | None) -> None:
    if link not in (None, *LINKS):
        raise UsageError(f"--link takes {' or '.join(LINKS)}, not {link!r}.")
    for source in sources:
        if not isinstance(source, Files | WatchedFolder):
            raise UsageError(f"--sort is for files and folders, and {source.name} is neither. See --annotate.")
        if link and isinstance(source, WatchedFolder):
            raise UsageError("A camera may overwrite a watched file, and every link to it too. Leave --link out.")
        if source.reads(target):
            raise UsageError(f"{target} is inside a source, so its files would be read again. Sort to another place.")
    nearest = next(path for path in (target.absolute(), *target.absolute().parents) if os.path.lexists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise UsageError(f"Cannot sort into {target}, as {nearest} is no folder that you may write to. Name another.")


def _digest(file: SourceFile) -> str:
    if file.content is not None:
        return hashlib.sha256(file.content).hexdigest()
    if not Path(file.path).is_file():  # a pipe would wait for ever
        raise OSError(errno.ENOENT, "It has gone, or is not a plain file")
    return hash_file(Path(file.path))


def _copy(file: SourceFile, path: Path, scratch: Path) -> None:
    """`path` appears whole, with the file's time. The mode is not copied: a card's files all look like programs."""
    try:
        scratch.unlink(missing_ok=True)
        modified = Path(file.path).stat().st_mtime_ns if file.modified is None else file.modified
        if file.content is None:
            shutil.copyfile(file.path, scratch)
        else:
            scratch.write_bytes(file.content)
        with scratch.open("r+b") as written:
            os.fsync(written.fileno())
        path.touch(exist_ok=False)  # FAT has no other way to take a name only if it is free
        scratch.replace(path)
        os.utime(path, ns=(modified, modified))  # last, as some disks' drivers set it anew on renaming
    finally:
        scratch.unlink(missing_ok=True)
