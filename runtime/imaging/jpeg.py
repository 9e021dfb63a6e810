"""Decoding a JPEG, and telling in the same pass whether all of it was there.

libjpeg paints grey where a scan's data runs out, and Pillow hides its warning. But libjpeg paints only once it meets a
marker; until then it waits for more. So it is fed each stretch of data without the marker that follows. If it then
still waits for data, some was lost. If it was done long before the stretch ended, it lost its place on the way.
"""

import math
import os
import re
import struct
from collections.abc import Iterator
from typing import Any

from PIL import Image

from bpre.runtime.errors import FrameError

MARKER = re.compile(rb"\xff[^\x00\xff]")
HUFFMAN_TABLES = 0xC4
PROGRESSIVE_FRAME = 0xC2
HUFFMAN_FRAMES = (0xC0, 0xC1, PROGRESSIVE_FRAME)
FIRST_RESTART = 0xD0
END_OF_IMAGE = 0xD9
START_OF_SCAN = 0xDA
RESTART_INTERVAL = 0xDD
LONE_MARKERS = (0x01, *range(FIRST_RESTART, END_OF_IMAGE))  # these have no length and no body
AC_TABLE = 0x10  # added to a Huffman table's number

READ_AHEAD = b"\xff\x00" * 8  # libjpeg reads 64 bits ahead. No Huffman code is all ones, so these make no picture
ZERO_RUN = bytes(32)
LEAST_SLACK = 12  # bytes; fewer spare ones cannot be told from reading ahead
SLACK_AFTER_ZEROS = 24  # nothing codes blocks in less room than zeros, so a hole leaves most of its length over
SLACK = 64  # bytes of junk that an encoder may leave before a marker
SLACK_AT_END = 256  # cameras leave more before the end marker
SLACK_SHARE = 0.05  # of a stretch, if that is more
MAX_CHECKED_INTERVALS = 400  # beyond this they are so small that it is enough to count them
MAX_BYTES_FOR_A_PIXEL = 16  # noise in four channels takes under half of this
MAX_SEGMENTS = 10_000

INCOMPLETE = "the image is damaged or incomplete: part of the JPEG's data is missing"
GARBLED = "the image is damaged or incomplete: part of the JPEG's data is overwritten or out of place"


def load_jpeg(image: Any) -> Image.Image:
    """The pixels of a JPEG that Pillow has opened, and perhaps drafted, but not loaded."""
    _, _, offset, arguments = image.tile[0]
    length = image.fp.seek(0, os.SEEK_END) - offset
    scale = image.decoderconfig[0] if image.decoderconfig else 1
    image.fp.seek(offset)
    data = image.fp.read(min(length, (64 << 20) + MAX_BYTES_FOR_A_PIXEL * image.width * image.height * scale**2))
    pixels = Image.new(image.mode, image.size, None)
    pixels.info = image.info.copy()
    decoder = Image._getdecoder(image.mode, "jpeg", arguments, image.decoderconfig)
    try:
        decoder.setimage(pixels.im, (0, 0, pixels.width, pixels.height))
        feeder = JpegFeeder(decoder, data)
        JpegChecker(feeder, data).check()
        feeder.finish()
    finally:
        decoder.cleanup()
    return pixels


class JpegFeeder:
    """Hands libjpeg the file piece by piece, and sees from what it leaves what it is waiting for."""

    def __init__(self, decoder: Any, data: bytes) -> None:
        self.decoder = decoder
        self.data = memoryview(data)
        self.position = 0  # of the first byte that was not yet handed over
        self.left = b""  # handed over, but not yet taken
        self.done = False

    def feed_until(self, end: int) -> None:
        self._feed(self.data[self.position : end])
        self.position = end

    def is_full_at(self, end: int) -> bool:
        """Whether the blocks are all there by `end`.

        In search of a marker, libjpeg takes each byte as it comes, but for a last 0xFF. Inside a scan it takes five or
        more at once. So only then does it keep up at two places that are two bytes apart.
        """
        self.feed_until(end - 2)
        if len(self.left) > 1:
            return False
        self.feed_until(end)
        return len(self.left) <= 1

    def is_short_at(self, end: int) -> bool:
        """Whether blocks are missing although the stretch ends here."""
        self._feed(bytes(self.data[self.position : end]) + READ_AHEAD)
        self.position = end
        if not self.left:
            self._feed(b"\0")
        return bool(self.left)

    def finish(self) -> None:
        self._feed(bytes((0xFF, END_OF_IMAGE)))
        if not self.done:
            raise FrameError(INCOMPLETE)

    def _feed(self, piece: bytes | memoryview) -> None:
        if self.done:
            return
        piece = self.left + piece if self.left else piece
        taken, error = self.decoder.decode(piece)
        if error < 0:
            raise FrameError("the image is damaged: the JPEG cannot be decoded")
        self.done = taken < 0
        self.left = b"" if self.done else bytes(piece[taken:])


class JpegChecker:
    """Walks the file's segments to its last scan. What follows that, be it an end marker or not, is never read."""

    def __init__(self, feeder: JpegFeeder, data: bytes) -> None:
        self.feeder = feeder
        self.data = data
        self.position = 0
        self.progressive = False
        self.size = (0, 0)
        self.names: list[int] = []  # of the components
        self.sampling: dict[int, tuple[int, int]] = {}  # for each component, its blocks across and down in one unit
        self.missing_bits: dict[int, list[int | None]] = {}  # for each component and coefficient; None before any scan
        self.restart_interval = 0
        self.flat_tables: set[int] = set()  # those in which zeros code a block much like the one before

    def check(self) -> None:
        for marker, body in self._segments():
            if marker in HUFFMAN_FRAMES:
                self._read_frame(marker, body)
            elif marker == HUFFMAN_TABLES:
                self._read_tables(body)
            elif marker == RESTART_INTERVAL:
                self.restart_interval = int.from_bytes(body, "big")
            elif marker == START_OF_SCAN and not self.sampling:
                # Arithmetic and lossless coding, which no camera sends, and where libjpeg cannot wait for data.
                self.feeder.feed_until(len(self.data))
                return
            elif marker == START_OF_SCAN:
                self._check_scan(body)
                if self._is_complete():
                    return
        raise FrameError(INCOMPLETE)

    def _is_complete(self) -> bool:
        return all(bits == [0] * 64 for bits in self.missing_bits.values())

    def _segments(self) -> Iterator[tuple[int, bytes]]:
        for _ in range(MAX_SEGMENTS):
            found = MARKER.search(self.data, self.position)
            if not found or found[0][1] == END_OF_IMAGE:
                return
            self.position = start = found.end()
            if found[0][1] not in LONE_MARKERS:
                self.position += int.from_bytes(self.data[start : start + 2], "big")
                if self.position > len(self.data):
                    return
                yield found[0][1], self.data[start + 2 : self.position]

    def _read_frame(self, marker: int, body: bytes) -> None:
        height, width, count = struct.unpack_from(">xHHB", body)
        self.progressive = marker == PROGRESSIVE_FRAME
        self.size = width, height
        self.names = list(body[6 : 6 + 3 * count : 3])
        self.sampling = {index: divmod(body[7 + 3 * index], 16) for index in range(count)}
        self.missing_bits = {index: [None] * 64 for index in range(count)}

    def _read_tables(self, body: bytes) -> None:
        start = 0
        while start + 17 < len(body):
            table, first_symbol = body[start], body[start + 17]
            if first_symbol <= (0 if table & AC_TABLE else 1):  # the end of the block, or a step in DC of at most 1
                self.flat_tables.add(table)
            else:
                self.flat_tables.discard(table)
            start += 17 + sum(body[start + 1 : start + 17])

    def _check_scan(self, header: bytes) -> None:
        count = header[0]
        # By place where a scan has them all, as some cameras give their components one and the same name.
        whole = count == len(self.sampling)
        components = list(self.sampling) if whole else [self.names.index(name) for name in header[1 : 2 * count : 2]]
        first, last, bits = header[-3:] if self.progressive else (0, 63, 0)
        self._count_bits(components, first, last, bits)
        # A run of zeros is most often a hole. Only a flat picture with tables of its own has one, or a refining scan.
        tables = {pair >> 4 for pair in header[2:-3:2] if first == 0}
        tables |= {AC_TABLE | pair & 15 for pair in header[2:-3:2] if last > 0}
        may_be_zeros = bits >> 4 > 0 or tables <= self.flat_tables
        intervals = math.ceil(self._units(components) / self.restart_interval) if self.restart_interval else 1

        start = self.position
        markers = MARKER.finditer(self.data, start)
        for number in range(intervals - 1):
            found = next(markers, None)
            if not found or found[0][1] != FIRST_RESTART + number % 8:
                raise FrameError(INCOMPLETE)
            if intervals <= MAX_CHECKED_INTERVALS or self.data.find(ZERO_RUN, start, found.start()) >= 0:
                self._check_stretch(start, found.start(), may_be_zeros, is_last=False)
            start = found.end()
        found = next(markers, None)
        self.position = found.start() if found else len(self.data)
        self._check_stretch(start, self.position, may_be_zeros, is_last=self._is_complete())

    def _count_bits(self, components: list[int], first: int, last: int, bits: int) -> None:
        """Each scan must take up its coefficients where the one before left them."""
        before, after = divmod(bits, 16)
        for component in components:
            missing = self.missing_bits[component]
            if set(missing[first : last + 1]) != {before or None}:
                raise FrameError(INCOMPLETE)
            missing[first : last + 1] = [after] * (last + 1 - first)

    def _units(self, components: list[int]) -> int:
        """How many minimum coded units a scan of these components has."""
        most_across, most_down = map(max, zip(*self.sampling.values(), strict=True))
        across, down = self.sampling[components[0]] if len(components) == 1 else (1, 1)
        return math.ceil(self.size[0] * across / (8 * most_across)) * math.ceil(self.size[1] * down / (8 * most_down))

    def _check_stretch(self, start: int, marker: int, may_be_zeros: bool, *, is_last: bool) -> None:
        """The coded blocks between two markers."""
        end = self._without_run(b"\xff", start, marker)  # any number of these may stand before a marker
        tail = self._without_run(ZERO_RUN, start, end)
        slack = max(SLACK_AT_END if is_last else SLACK, int(SLACK_SHARE * (tail - start)))
        if (zeros := self.data.find(ZERO_RUN, start, tail)) >= 0:
            if self.feeder.is_full_at(zeros + LEAST_SLACK):
                return
            if not may_be_zeros:
                raise FrameError(GARBLED)
            slack = SLACK_AFTER_ZEROS
        may_have_trailer = is_last and self.data[marker : marker + 2] != bytes((0xFF, END_OF_IMAGE))
        if (
            not may_have_trailer
            and self._has_spare(start, tail, slack)
            and len(set(self.data[tail - slack : tail])) > 1
        ):
            raise FrameError(GARBLED)
        if tail < end:
            if self.feeder.is_full_at(tail + LEAST_SLACK):  # the zeros only pad the file
                return
            if not may_be_zeros or self._has_spare(start, end, LEAST_SLACK):
                raise FrameError(INCOMPLETE)
        if self.feeder.is_short_at(end):
            raise FrameError(INCOMPLETE)

    def _has_spare(self, start: int, end: int, slack: int) -> bool:
        return end - slack > max(self.feeder.position, start) + 2 and self.feeder.is_full_at(end - slack)

    def _without_run(self, run: bytes, start: int, end: int) -> int:
        if not self.data.endswith(run, start, end):
            return end
        return start + len(self.data[start:end].rstrip(run[:1]))
