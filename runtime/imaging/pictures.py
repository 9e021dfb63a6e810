"""Decoding an image, in any form that users have it, to upright RGB."""

import functools
import io
import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Protocol

from PIL import Image, ImageFile, UnidentifiedImageError

from bpre.runtime.errors import FrameError
from bpre.runtime.imaging.arrays import from_array
from bpre.runtime.imaging.blank import SAMPLES, Colour, blank_colour
from bpre.runtime.imaging.framing import WHOLE, Framing
from bpre.runtime.imaging.limits import MAX_PIXELS, check_pixels
from bpre.runtime.imaging.upright import JPEG_FORMATS, read_orientation, upright_rgb

EXACT_PIXELS = 2_500_000  # larger JPEGs are decoded at reduced size; the rest give open_clip's very pixels
HEADROOM = 1.5  # a reduced decode leaves the bicubic filter at least this much to shrink
MOTION_HEADROOM = 2.0
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF", "HEIF")

Box = tuple[float, float, float, float]  # left, top, right and bottom


class Picture(ABC):
    """A decoded frame, from which any number of regions can be read."""

    @property
    @abstractmethod
    def frame_size(self) -> tuple[int, int]:
        """The width and height of the whole, upright frame."""

    @functools.cached_property
    def blank(self) -> Colour | None:
        """The frame's colour, if it shows nothing else. No region is judged: one may well hold only bare asphalt."""
        return blank_colour(self.sample(SAMPLES))

    @abstractmethod
    def read(self, size: int, framing: Framing) -> Image.Image:
        """The region, in upright RGB. A large one may come back shrunk, to no less than a square of `size` needs."""

    @abstractmethod
    def sample(self, size: int) -> Image.Image:
        """A square of single pixels from all over the upright frame. It is quick, however large the frame."""

    @abstractmethod
    def average(self, size: int, framing: Framing) -> Image.Image:
        """A square of the region's mean colours, only for comparing with those of like frames."""


@dataclass(frozen=True)
class FullPicture(Picture):
    image: Image.Image  # upright RGB

    @property
    def frame_size(self) -> tuple[int, int]:
        return self.image.size

    def read(self, size: int, framing: Framing) -> Image.Image:
        return self.image.crop(framing.box(*self.image.size)) if framing.region else self.image

    def sample(self, size: int) -> Image.Image:
        return self.image.resize((size, size), Image.Resampling.NEAREST)

    def average(self, size: int, framing: Framing) -> Image.Image:
        return _average(self.image, size, framing.box(*self.image.size))


@dataclass(frozen=True)
class ReducedPicture(Picture):
    """A JPEG that was decoded at 1/2, 1/4 or 1/8. Regions land on the very grid that the full image would give them."""

    image: Image.Image  # upright RGB
    full_size: tuple[int, int]
    scale: float  # full pixels to one of `image`
    origin: tuple[float, float]  # where the frame begins in `image`, in full pixels

    @property
    def frame_size(self) -> tuple[int, int]:
        return self.full_size

    def read(self, size: int, framing: Framing) -> Image.Image:
        left, top, right, bottom = framing.box(*self.full_size)
        target = framing.scaled(right - left, bottom - top, size)
        return self.image.resize(target, Image.Resampling.BICUBIC, self._box(framing))

    def sample(self, size: int) -> Image.Image:
        return self.image.resize((size, size), Image.Resampling.NEAREST)

    def average(self, size: int, framing: Framing) -> Image.Image:
        return _average(self.image, size, self._box(framing))

    def _box(self, framing: Framing) -> Box:
        (left, top, right, bottom), (x, y), scale = framing.box(*self.full_size), self.origin, self.scale
        return (left + x) / scale, (top + y) / scale, (right + x) / scale, (bottom + y) / scale


def _average(image: Image.Image, size: int, box: Box) -> Image.Image:
    return image.resize((size, size), Image.Resampling.BOX, box, reducing_gap=1.0)


@dataclass(frozen=True)
class MotionJpeg:
    """A camera's JPEG frame. Like other video, it is decoded as small as will do."""

    data: bytes


@dataclass(frozen=True)
class RawFrame:
    """Packed RGB."""

    data: bytes
    size: tuple[int, int]


class Pixels(Protocol):
    """Any buffer, such as a NumPy array: uint8 with three or four channels last, or grey of any depth."""

    @property
    def shape(self) -> Any: ...


ImageLike = str | os.PathLike[str] | bytes | bytearray | Image.Image | Picture | MotionJpeg | RawFrame | Pixels


def decode_image(
    image: ImageLike, size: int, framings: Sequence[Framing], *, bgr: bool = False, headroom: float = HEADROOM
) -> Picture:
    """Decode once for all of `framings`, each of which is to become a square of `size`.

    `bgr` declares the channel order of a buffer. Files and Pillow images know their own.
    `headroom` is how many times larger than that square a region must stay when a large JPEG is decoded small.
    """
    with frame_errors():
        if isinstance(image, Picture):
            return image
        if isinstance(image, RawFrame):
            return FullPicture(Image.frombytes("RGB", image.size, image.data))
        if isinstance(image, MotionJpeg):
            return _decode_file(image.data, size, framings, 0, MOTION_HEADROOM)
        if isinstance(image, str | os.PathLike | bytes | bytearray):
            return _decode_file(image, size, framings, EXACT_PIXELS, headroom)
        pixels = image if isinstance(image, Image.Image) else from_array(image, bgr)
        return FullPicture(upright_rgb(pixels, EXACT_PIXELS))


def read_image(
    image: ImageLike, size: int, framing: Framing = WHOLE, *, bgr: bool = False, headroom: float = HEADROOM
) -> Image.Image:
    """One region of `image`, as `Picture.read` gives it."""
    with frame_errors():
        return decode_image(image, size, [framing], bgr=bgr, headroom=headroom).read(size, framing)


def image_header(file: bytes | BinaryIO) -> Image.Image:
    """An image file's size and metadata. No pixel is decoded."""
    with frame_errors():
        return _open(io.BytesIO(file) if isinstance(file, bytes) else file)


@contextmanager
def frame_errors() -> Iterator[None]:
    """Whatever goes wrong with one image costs that image alone."""
    try:
        yield
    except FrameError:
        raise
    except Image.DecompressionBombError as error:
        raise FrameError(f"the image has more than {MAX_PIXELS:,} pixels, which is the limit") from error
    except MemoryError as error:
        raise FrameError("there is not enough memory to decode the image") from error
    except Exception as error:  # on damaged data, decoders raise nearly every type there is
        raise FrameError(getattr(error, "strerror", None) or f"the image is damaged or incomplete: {error}") from error


@functools.cache
def _formats() -> list[str]:
    """Set Pillow up, once. Formats that are not photographs stay shut: some of them start other programs."""
    import pillow_heif

    pillow_heif.register_heif_opener(thumbnails=False)
    Image.init()
    # Its warnings are about damaged metadata, and about what we check ourselves.
    for category in (UserWarning, Image.DecompressionBombWarning):
        warnings.filterwarnings("ignore", category=category, module=r"PIL\.")
    if Image.MAX_IMAGE_PIXELS:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
    return [name for name in FORMATS if name in Image.OPEN]


def _open(file: BinaryIO) -> ImageFile.ImageFile:
    try:
        return Image.open(file, formats=_formats())
    except UnidentifiedImageError as error:
        if not file.seek(0, os.SEEK_END):
            raise FrameError("the file is empty") from error
        raise FrameError(f"the file is damaged, or is none of {', '.join(_formats())}") from error


def _decode_file(
    source: str | os.PathLike[str] | bytes | bytearray,
    size: int,
    framings: Sequence[Framing],
    exact_pixels: int,
    headroom: float,
) -> Picture:
    with io.BytesIO(source) if isinstance(source, bytes | bytearray) else Path(source).open("rb") as file:
        image = _open(file)
        check_pixels(*image.size)
        image.decodermaxblock = 1 << 22  # few, long calls into the decoder, which run without the GIL
        if image.format in JPEG_FORMATS and image.width * image.height > exact_pixels:
            return _decode_reduced(image, size, framings, headroom)
        return FullPicture(upright_rgb(image, exact_pixels))


def _decode_reduced(image: Image.Image, size: int, framings: Sequence[Framing], headroom: float) -> Picture:
    """Decode a JPEG as small as the neediest of the regions allows."""
    orientation, stored = read_orientation(image), image.size
    width, height = stored[::-1] if orientation >= 5 else stored
    spare = 8.0  # libjpeg reduces no further
    for framing in framings:
        with suppress(FrameError):  # a region that does not fit fails alone, when it is read
            left, top, right, bottom = framing.box(width, height)
            across, down = framing.scaled(right - left, bottom - top, size)
            spare = min(spare, (right - left) / across / headroom, (bottom - top) / down / headroom)
    if spare < 2:
        return FullPicture(upright_rgb(image, 0))
    drafted = image.draft(None, (max(1, int(stored[0] / spare)), max(1, int(stored[1] / spare))))
    scale = stored[0] / drafted[1][2] if drafted else 1
    small = upright_rgb(image, 0)
    # The last stored row and column are partial, and turning the image may have brought them to the front.
    x = small.width * scale - width if orientation in (2, 3, 6, 7) else 0
    y = small.height * scale - height if orientation in (3, 4, 7, 8) else 0
    return ReducedPicture(small, (width, height), scale, (x, y))
