"""The nested boxes that MP4, HEIF and AVIF files are made of."""

import os
import struct
from collections.abc import Iterator
from typing import IO

MAX_BOXES = 4096  # side by side; what bpre looks for comes long before

Span = tuple[int, int]  # where a box's content begins and ends


def boxes(file: IO[bytes], span: Span) -> Iterator[tuple[bytes, Span]]:
    """The name and content of each box in `span`, up to the first that makes no sense."""
    start, end = span
    for _ in range(MAX_BOXES):
        header = read_span(file, (start, end), 16)
        if len(header) < 8:
            return
        size, name = struct.unpack_from(">I4s", header)
        content = start + 8
        if size == 1:
            size, content = int.from_bytes(header[8:], "big"), start + 16
        stop = start + size if size else end
        if not content <= stop <= end:
            return
        yield name, (content, stop)
        start = stop


def find_boxes(file: IO[bytes], *path: bytes, inside: Span | None = None) -> Iterator[Span]:
    """The content of each box that is reached by these names."""
    for name, (start, end) in boxes(file, inside or (0, file.seek(0, os.SEEK_END))):
        if name == path[0]:
            content = start + 4 * (name == b"meta"), end  # its version comes before its boxes
            yield from find_boxes(file, *path[1:], inside=content) if path[1:] else [content]


def read_span(file: IO[bytes], span: Span, limit: int = 1 << 20) -> bytes:
    file.seek(span[0])
    return file.read(max(0, min(span[1] - span[0], limit)))
