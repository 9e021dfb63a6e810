"""Labelled pictures with no times: a region's export from the page, or a folder of class folders."""

import hashlib
import os
import zipfile
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from bpre.cli.evaluation.layouts import list_images
from bpre.cli.footage.labelled import NO_CAMERA, Footage, Shot, Span
from bpre.runtime.errors import FrameError, UsageError
from bpre.runtime.sources.files import shown
from bpre.server.archive import DAMAGE, LARGEST_UNPACKED, Archive

MOST_PICTURES = 100_000


def read_export(path: Path) -> Footage:
    if path.stat().st_size > LARGEST_UNPACKED:
        raise UsageError(f"{path} is over {LARGEST_UNPACKED >> 20} MB, the limit for a zip file. Unpack it.")
    try:
        with zipfile.ZipFile(path) as listed:
            folders = {unquote(PurePosixPath(name.replace("\\", "/")).parent.name) for name in listed.namelist()}
    except DAMAGE:
        raise UsageError(f"{path} is not a zip file, or it is incomplete. Export it again.") from None
    archive, pictures, missing = Archive(path.read_bytes(), sorted(folders), MOST_PICTURES), [], {}
    for entry, name, label in archive:
        try:
            pictures.append((name, archive.read(entry), label))
        except FrameError as error:
            missing[name] = str(error)
    return Footage(_shuffled(pictures), missing, in_time_order=False, is_cropped=True)


def read_folders(path: Path) -> Footage:
    listing = list_images(path)
    pairs = zip(map(os.fspath, listing.files), listing.labels, strict=True)
    return Footage(_shuffled((shown(file), file, listing.names[label]) for file, label in pairs), {}, False)


def _shuffled(pictures: Iterable[tuple[str, str | bytes, str]]) -> dict[str, list[Shot]]:
    """They come class by class, and a method that leans on the frame before would get that for free."""
    shots = [Shot(name, content, (Span(label),), place=at) for at, (name, content, label) in enumerate(pictures)]
    return {NO_CAMERA: sorted(shots, key=lambda shot: hashlib.sha256(b"%d" % shot.place).digest())}
