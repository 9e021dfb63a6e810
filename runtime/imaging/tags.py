"""What a file says about its crop, colours and time, where Pillow does not pass it on."""

import operator
import re
import struct
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from typing import IO

from PIL import ExifTags, Image

from bpre.runtime.imaging.boxes import boxes, find_boxes, read_span

MAX_PNG_CHUNKS = 64
TIME_TAGS = (  # each date with its fraction of a second and its offset from UTC. Editors rewrite the last
    (ExifTags.Base.DateTimeOriginal, ExifTags.Base.SubsecTimeOriginal, ExifTags.Base.OffsetTimeOriginal),
    (ExifTags.Base.DateTimeDigitized, ExifTags.Base.SubsecTimeDigitized, ExifTags.Base.OffsetTimeDigitized),
    (ExifTags.Base.DateTime, ExifTags.Base.SubsecTime, ExifTags.Base.OffsetTime),
)
# EXIF asks for 2024:05:01 21:30:00, and some cameras write ISO 8601 or slashes.
DATE = re.compile(r"(\d{4})\D(\d\d?)\D(\d\d?)[ T:](\d\d?):(\d\d):(\d\d)(?:\.(\d+))?(Z|[+-][\d:]+)?", re.ASCII)
OFFSET = re.compile(r"Z|([+-])(0\d|1[0-4]):?([0-5]\d)", re.ASCII)
YEARS = range(1990, 2100)  # a clock that was never set often counts from 1970 or 1980


@dataclass(frozen=True)
class ImageTags:
    crop: tuple[int, int, int, int] | None = None  # left, top, right and bottom, before the image is turned
    colour_codes: tuple[int, int] | None = None  # the primaries and the transfer curve, by their numbers in H.273


def read_tags(image: Image.Image) -> ImageTags:
    """Call this before the image is loaded, while it still has its file."""
    file = getattr(image, "fp", None)
    # Damaged metadata, or a file that its owner has closed, is no reason to refuse good pixels.
    with suppress(struct.error, LookupError, ValueError, ZeroDivisionError):
        if codes := image.info.get("nclx_profile"):  # HEIF, which libheif has cropped
            return ImageTags(colour_codes=(codes["color_primaries"], codes["transfer_characteristics"]))
        if file and image.format == "AVIF":
            return _avif_tags(file, image.size)
        if file and image.format == "PNG":
            return _png_tags(file)
    return ImageTags()


def time_taken(image: Image.Image) -> float | None:
    """The Unix time in its EXIF data, if that can be true. With no offset from UTC, it is in this machine's zone."""
    try:
        exif = Image.Image.getexif(image)  # a PNG's own method would decode all its pixels to look behind them
        tags = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
    except Exception:  # on damaged metadata, Pillow raises nearly every type there is
        return None
    times = (_unix_time(*(_text(tags.get(tag, "")) for tag in group)) for group in TIME_TAGS)
    return next(filter(None, times), None)


def _text(value: object) -> str:
    return (value.decode("latin-1") if isinstance(value, bytes) else str(value)).partition("\0")[0].strip()


def _unix_time(date: str, fraction: str, offset: str) -> float | None:
    if not (parts := DATE.fullmatch(date)) or int(parts[1]) not in YEARS:
        return None
    year, month, day, hour, minute, second = map(int, parts.groups()[:6])
    try:
        whole = datetime(year, month, day, hour, minute, second, tzinfo=_zone(parts[8] or offset)).timestamp()
    except ValueError:
        return None
    fraction = parts[7] or fraction
    return whole + (float(f"0.{fraction}") if fraction.isdecimal() else 0)


def _zone(offset: str) -> timezone | None:
    if not (parts := OFFSET.fullmatch(offset)):
        return None
    sign, hours, minutes = parts.groups("0")
    return timezone(timedelta(hours=int(sign + hours), minutes=int(sign + minutes)))


def _png_tags(file: IO[bytes]) -> ImageTags:
    start = 8
    for _ in range(MAX_PNG_CHUNKS):
        length, name, primaries, transfer = struct.unpack(">I4sBB", read_span(file, (start, start + 10)))
        if name == b"cICP":
            return ImageTags(colour_codes=(primaries, transfer))
        if name == b"IDAT":
            break
        start += length + 12
    return ImageTags()


def _avif_tags(file: IO[bytes], size: tuple[int, int]) -> ImageTags:
    properties = [box for span in find_boxes(file, b"meta", b"iprp", b"ipco") for box in boxes(file, span)]
    crop = codes = None
    for number in _primary_properties(file):
        name, span = properties[number - 1]
        body = read_span(file, span, 32)
        if name == b"clap":
            crop = _clean_aperture(body, *size)
        elif name == b"colr" and body.startswith(b"nclx"):
            codes = struct.unpack_from(">HH", body, 4)
    return ImageTags(crop, codes)


def _primary_properties(file: IO[bytes]) -> list[int]:
    """The numbers of the main picture's properties. Thumbnails, tiles and gain maps have their own."""
    primary = int.from_bytes(read_span(file, next(find_boxes(file, b"meta", b"pitm"), (0, 0)), 8)[4:], "big")
    table = read_span(file, next(find_boxes(file, b"meta", b"iprp", b"ipma"), (0, 0)))
    item_format = struct.Struct(">IB" if table[0] else ">HB")
    code, width, mask = ("H", 2, 0x7FFF) if table[3] & 1 else ("B", 1, 0x7F)  # the top bit marks a property as needed
    start = 8
    while start < len(table):
        item, count = item_format.unpack_from(table, start)
        start += item_format.size
        if item == primary:
            return [number & mask for number in struct.unpack_from(f">{count}{code}", table, start) if number & mask]
        start += count * width
    return []


def _clean_aperture(body: bytes, width: int, height: int) -> tuple[int, int, int, int] | None:
    """The box holds four fractions: the crop's size, and how far its centre lies from the picture's."""
    across, down, x, y = (operator.truediv(*struct.unpack_from(">iI", body, at)) for at in (0, 8, 16, 24))
    left, top = round((width - across) / 2 + x), round((height - down) / 2 + y)
    right, bottom = left + round(across), top + round(down)
    return (left, top, right, bottom) if 0 <= left < right <= width and 0 <= top < bottom <= height else None
