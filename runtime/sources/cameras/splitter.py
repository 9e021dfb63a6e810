"""Finds the pictures in a stream of bytes by their own structure.

Cameras get boundaries, line ends, lengths and types wrong in every way, so all that is between pictures is ignored.
"""

import re
from collections.abc import Generator, Iterator

from bpre.runtime.errors import FrameError

LARGEST_PICTURE = 64 << 20
PICTURE_START = re.compile(rb"\xff\xd8\xff|\x89PNG\r\n\x1a\n|RIFF....WEBPVP8|GIF8[79]a|BM....\0\0\0\0", re.DOTALL)
LONGEST_START = 15
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd8-\xfe]")  # any but the restart markers, which are part of a scan
_NEXT_PART = re.compile(rb"\r?\n?--[ -~]{0,200}(?:\r?\n[ -~]{0,200}){0,20}\Z")
Steps = Generator[None, None, int]  # yields while it needs more bytes, and returns where the picture ends


class Splitter:
    """A picture is given as soon as its last byte has come, and one that was cut short when the next begins."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._steps: Steps | None = None

    @property
    def has_begun(self) -> bool:
        return self._steps is not None

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        data = self._data
        data += chunk
        while True:
            if not self._steps:
                if not (start := PICTURE_START.search(data)):
                    del data[:-LONGEST_START]
                    return
                del data[: start.start()]
                self._steps = {0xFF: _jpeg, 0x89: _png, ord("G"): _gif}.get(data[0], _counted)(data)
            try:
                next(self._steps)
            except StopIteration as done:
                picture, self._steps = bytes(data[: done.value]), None
                del data[: done.value]
                yield picture if picture.endswith(b"\xff\xd9") else _trimmed(picture)
                continue
            if len(data) > LARGEST_PICTURE:
                raise FrameError(f"it sent a picture of more than {LARGEST_PICTURE >> 20} MB")
            return

    def rest(self) -> bytes:
        """The picture that has begun, if any."""
        return _trimmed(bytes(self._data)) if self._steps else b""


def _trimmed(picture: bytes) -> bytes:
    """A JPEG that has no end marker, without the next part's headers."""
    part = _NEXT_PART.search(picture, max(0, len(picture) - 1024)) if picture.startswith(b"\xff") else None
    return picture[: part.start()] if part else picture


def _jpeg(data: bytearray) -> Steps:
    at = 2
    while True:
        while not (marker := _MARKER.search(data, at)):
            at = max(at, len(data) - 1)
            yield
        at = marker.start()
        if data[at + 1] == 0xD9:
            return at + 2
        if data[at + 1] == 0xD8:
            return at
        while len(data) < at + 4:
            yield
        at += 2 + int.from_bytes(data[at + 2 : at + 4], "big")  # a segment may hold a thumbnail, markers and all


def _png(data: bytearray) -> Steps:
    at, ends = 8, re.compile(rb"IEND\xaeB`\x82|(?=\x89PNG\r\n\x1a\n)")
    while not (end := ends.search(data, at)):
        at = max(at, len(data) - 7)
        yield
    return end.end()


def _gif(data: bytearray) -> Steps:
    def byte(at: int) -> Steps:
        while len(data) <= at:
            yield
        return data[at]

    def palette(flags: int) -> int:
        return 3 * (2 << (flags & 7)) if flags & 0x80 else 0

    at = 13 + palette((yield from byte(10)))
    while (kind := (yield from byte(at))) in b",!":  # an image or an extension, and then its blocks
        at += 11 + palette((yield from byte(at + 9))) if kind == ord(",") else 2
        while length := (yield from byte(at)):
            at += 1 + length
        at += 1
    return at + 1


def _counted(data: bytearray) -> Steps:
    """WebP and BMP begin with their length."""
    length = int.from_bytes(data[4:8], "little") + 8 if data[0] == ord("R") else int.from_bytes(data[2:6], "little")
    while len(data) < length:
        yield
    return max(length, 2)
