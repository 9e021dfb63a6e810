"""The images and videos in folders, in the order that a person would list them."""

import functools
import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path

from bpre.runtime.errors import BpreError, UsageError
from bpre.runtime.imaging.kinds import file_kind

log = logging.getLogger(__name__)

# What archivers, Windows and network drives leave among the pictures. Names that start with a dot are junk too.
JUNK = frozenset(
    {"__MACOSX", "__pycache__", "@eaDir", "#recycle", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
)
_NUMBER = re.compile(r"[0-9]+")


def natural(name: str) -> str:
    """A sort key that puts frame2 before frame10, whatever their case."""
    return _NUMBER.sub(lambda number: number[0].zfill(24), name.casefold()) + "\0" + name


def is_image(path: str) -> bool:
    return file_kind(path) == "image"


def is_video(path: str) -> bool:
    return file_kind(path) == "video"


def shown(path: str) -> str:
    """A path as valid Unicode, whatever bytes its name is made of."""
    return os.fsencode(path).decode(errors="backslashreplace")


def walk(folder: str, *, ordered: bool = True, above: tuple[str, ...] = ()) -> Iterator[str]:
    """The files in `folder` and below, without junk. Links are followed, but never round in a circle."""
    real = os.path.realpath(folder)
    if real in above:
        return
    for entry in _entries(folder, ordered):
        try:
            if entry.is_dir():
                yield from walk(entry.path, ordered=ordered, above=(*above, real))
            elif entry.is_file() or entry.is_symlink():
                yield entry.path
        except (OSError, BpreError) as error:
            _warn_once(f"Skipped {shown(entry.path)}: {getattr(error.__cause__ or error, 'strerror', error)}.")


@functools.lru_cache(maxsize=1024)
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def image_files(folder: str | os.PathLike[str]) -> Iterator[Path]:
    """The images in `folder` and below, in natural order, without hidden and junk files."""
    return map(Path, filter(is_image, walk(os.fspath(folder))))


def class_folders(folder: str | os.PathLike[str]) -> dict[str, list[Path]]:
    """The images of each class, from a folder that has one folder for each. Folders with no images are left out."""
    found = {entry.name: list(image_files(entry)) for entry in _entries(os.fspath(folder)) if entry.is_dir()}
    if not found:
        raise UsageError(f"{folder} has no class folders. Lay it out as {folder}/CLASS NAME/photo.jpg.")
    return {name: files for name, files in found.items() if files}


def _entries(folder: str, ordered: bool = True) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            kept = [entry for entry in entries if not entry.name.startswith(".") and entry.name not in JUNK]
    except (FileNotFoundError, NotADirectoryError) as error:
        raise UsageError(f"There is no folder {folder}.") from error
    except OSError as error:
        raise BpreError(f"Cannot read the folder {folder}: {error.strerror}.") from error
    return sorted(kept, key=lambda entry: natural(entry.name)) if ordered else kept
