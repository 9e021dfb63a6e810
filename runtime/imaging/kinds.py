"""Whether a file is an image or a video. Its first bytes decide, and its name only where they say nothing."""

import os
import re
import stat
from contextlib import suppress
from typing import IO, Literal

from bpre.runtime.imaging.boxes import find_boxes, read_span

IMAGE_SUFFIXES = frozenset({
    ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".tif", ".tiff", ".bmp", ".gif",
    ".heic", ".heif", ".hif", ".avif", ".jp2", ".j2k", ".ppm", ".pgm", ".pbm", ".pnm",
})  # fmt: skip
VIDEO_SUFFIXES = frozenset({
    ".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts",
    ".3gp", ".ogv", ".dav", ".mjpg", ".mjpeg", ".h264", ".264", ".h265", ".265", ".hevc", ".y4m", ".vob", ".mxf",
})  # fmt: skip
PREVIEW_SUFFIXES = frozenset({".thm", ".lrv", ".lrf"})  # small copies that cameras write beside a video
RAW_SUFFIXES = frozenset({
    ".3fr", ".arw", ".cr2", ".dcr", ".dng", ".erf", ".fff", ".gpr", ".iiq", ".k25", ".kdc", ".mef", ".mos", ".nef",
    ".nrw", ".pef", ".raw", ".rwl", ".sr2", ".srf", ".srw",
})  # fmt: skip
AUDIO_SUFFIXES = frozenset({".m4a", ".m4b", ".mka", ".weba", ".wma"})  # of formats that can hold video too
TYPESCRIPT_SUFFIXES = (".ts", ".mts")
MOTION_JPEG_SUFFIXES = (".mjpg", ".mjpeg")

HEAD_BYTES = 4096
MOTION_JPEG_BYTES = 2 << 20  # how far to look for more frames after a first JPEG
MOTION_JPEG_FRAMES = 3  # two may be a photo and its depth map


def _any_of(*patterns: bytes) -> re.Pattern[bytes]:
    return re.compile(b"|".join(patterns), re.DOTALL)


JPEG = b"\xff\xd8\xff"
JPEG_FRAME_HEADER = _any_of(rb"\xff[\xc0-\xc2]\x00[\x0b\x11]\x08.{4}[\x01\x03]")
TIFF = _any_of(rb"II[*+]\x00", rb"MM\x00[*+]")
IMAGES = _any_of(
    rb"\x89PNG\r\n\x1a\n",
    rb"RIFF.{4}WEBP",
    rb"GIF8[79]a",
    rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\x00\x00\x00",
    rb"\x00\x00\x00\x0cjP  ",  # JPEG 2000
    rb"\xff\x4f\xff\x51",  # its bare code stream
    rb"P[1-6]\s+(?:#[^\n]*\n\s*)*\d+\s+\d+\s",  # PNM
)
VIDEOS = _any_of(
    rb"RIFF.{4}AVI ",
    rb"FLV\x01",
    rb"YUV4MPEG2 ",
    rb"DKIF",  # IVF
    rb"DHAV|DAHUA|IMKH",  # Dahua's and Hikvision's recorders
    rb"\x06\x0e\x2b\x34\x02\x05\x01\x01",  # MXF
    rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11",  # ASF
    rb"\x00\x00\x01[\xb0\xb3\xba]",  # MPEG-1, 2 and 4
    rb"\x00{2,3}\x01[\x27\x47\x67][\x42\x4d\x58\x64\x6e\x7a\xf4]",  # H.264 that begins with its settings
    rb"\x00{2,3}\x01(?:\x09.\x00\x00|\x06[\x00-\x06].+\x00\x00\x01)",  # with a delimiter, or with a message
    rb"\x00{2,3}\x01[\x40\x42\x46\x4e]\x01",  # H.265
    rb"(?:\x47[^\x20-\x3f].{186}){5}|(?:.{4}\x47[^\x20-\x3f].{186}){5}",  # MPEG-TS, without and with times
    rb"OggS.{24}\x80theora|OggS.{24}fishead\x00.*\x80theora",
    rb"\s*--[^\n]+\n(?:[^\n]+\n){0,8}?(?i:content-type: ?image/jpe?g).{0,400}?\n\xff\xd8\xff",  # a saved HTTP stream
)
OTHERS = _any_of(
    rb"ID3[\x02-\x04]|fLaC|RIFF.{4}WAVE|FORM.{4}AIF|#!AMR|OggS.{24}(?:\x01vorbis|OpusHead|\x7fFLAC)(?!.*\x80theora)",
    rb"II\*\x00.{4}CR|IIR[OS]|MMOR|IIU\x00|FUJIFILMCCD|.{4}ftypcrx ",  # camera RAW
    rb"%PDF-|PK\x03\x04",
    rb"\x00\x05\x16\x07",  # what macOS leaves beside a file on a foreign disk
)
MATROSKA = b"\x1a\x45\xdf\xa3"
MATROSKA_TRACK = re.compile(rb"\x86[\x81-\xa0]([AV])_[A-Z]")  # a codec's name begins with its kind
BOXES = _any_of(rb".{4}ftyp", rb"\x00.{3}(?:moov|mdat|wide|free|styp)")
IMAGE_BRANDS = _any_of(rb"avi[fs]|hei[cxms]|m[is]f1")
NOT_TEXT = re.compile(rb"[\x00-\x08\x0e-\x1a]")

Finding = Literal["image", "video", "other", "unknown"]


def file_kind(path: str) -> Literal["image", "video"] | None:
    """None for what bpre does not classify: text, sound, sidecars and camera RAW.

    A file that is empty, unreadable or of no known format is what its suffix says, so that it gets its error line.
    """
    suffix = os.path.splitext(path)[1].lower()  # noqa: PTH122 (a Path costs as much as reading the file's head)
    if suffix in PREVIEW_SUFFIXES:
        return None
    finding: Finding = "unknown"
    with suppress(OSError, ValueError):
        mode = os.stat(path).st_mode  # noqa: PTH116
        if stat.S_ISDIR(mode):
            return None
        if stat.S_ISREG(mode):  # a pipe or a device would lose what is read from it
            with open(path, "rb", opener=_open_without_waiting) as file:
                finding = _by_content(file, suffix)
    if finding == "image" or (finding == "unknown" and suffix in IMAGE_SUFFIXES):
        return "image"
    if finding == "video" or (finding == "unknown" and suffix in VIDEO_SUFFIXES):
        return "video"
    return None


def _open_without_waiting(path: str, flags: int) -> int:
    """A pipe may have taken the file's place since it was looked at."""
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))


def _by_content(file: IO[bytes], suffix: str) -> Finding:
    head = file.read(HEAD_BYTES) or b""
    if head.startswith(JPEG):
        return "video" if suffix in MOTION_JPEG_SUFFIXES or _has_more_frames(file, head) else "image"
    if IMAGES.match(head):
        return "image"
    if OTHERS.match(head):
        return "other"
    if TIFF.match(head):  # most camera RAW is a TIFF inside
        return "other" if suffix in RAW_SUFFIXES else "image"
    if BOXES.match(head):
        return _by_boxes(file, head, suffix)
    if head.startswith(MATROSKA):
        tracks = set(MATROSKA_TRACK.findall(head))
        return "other" if tracks == {b"A"} or (not tracks and suffix in AUDIO_SUFFIXES) else "video"
    is_text = bool(head) and not NOT_TEXT.search(head)
    if VIDEOS.match(head) and (not is_text or head.startswith(b"YUV4MPEG2")):
        return "other" if suffix in AUDIO_SUFFIXES else "video"
    return "other" if is_text and suffix in TYPESCRIPT_SUFFIXES else "unknown"


def _has_more_frames(file: IO[bytes], head: bytes) -> bool:
    """Whether this is many JPEGs in a row. Photos have EXIF, which spares reading on, and frames seldom do."""
    frame_header = JPEG_FRAME_HEADER.search(head)
    if not frame_header or b"Exif\0\0" in head or b"MPF\0" in head:
        return False
    return (head + file.read(MOTION_JPEG_BYTES)).count(frame_header[0]) >= MOTION_JPEG_FRAMES


def _by_boxes(file: IO[bytes], head: bytes, suffix: str) -> Finding:
    if head[4:8] == b"ftyp" and IMAGE_BRANDS.search(head[8 : int.from_bytes(head[:4], "big")]):
        return "image"
    tracks = {read_span(file, span, 12)[8:] for span in find_boxes(file, b"moov", b"trak", b"mdia", b"hdlr")}
    if tracks:
        return "video" if b"vide" in tracks else "other"
    return "other" if suffix in AUDIO_SUFFIXES else "video"  # a recording that was never finished lists no tracks
