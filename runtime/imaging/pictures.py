"""Decoding an image, in any form that users have it, to upright RGB."""

import functools
import io
import math
import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from PIL import ExifTags, Image, UnidentifiedImageError

from bpre.runtime.errors import FrameError
from bpre.runtime.imaging.framing import WHOLE, Framing

MAX_PIXELS = 210_000_000  # a little over the largest phone cameras
EXACT_PIXELS = 2_500_000  # larger JPEGs are decoded at reduced size; the rest give open_clip's very pixels
HEADROOM, MOTION_HEADROOM = 1.5, 2.0  # a reduced decode leaves the bicubic filter at least this much to shrink
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF", "HEIF")
UPRIGHT = {  # by EXIF orientation; from 5 on, width and height trade places
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Picture(ABC):
    """A decoded frame, from which any number of regions can be read."""

    @property
    @abstractmethod
    def frame_size(self) -> tuple[int, int]:
        """The width and height of the whole, upright frame."""

    @abstractmethod
    def read(self, size: int, framing: Framing) -> Image.Image:
        """The region, in upright RGB. A large one may come back shrunk, to no less than a square of `size` needs."""


@dataclass(frozen=True)
class FullPicture(Picture):
    image: Image.Image  # upright RGB

    @property
    def frame_size(self) -> tuple[int, int]:
        return self.image.size

    def read(self, size: int, framing: Framing) -> Image.Image:
        return self.image.crop(framing.box(*self.image.size)) if framing.region else self.image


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
        (left, top, right, bottom), (x, y), scale = framing.box(*self.full_size), self.origin, self.scale
        box = (left + x) / scale, (top + y) / scale, (right + x) / scale, (bottom + y) / scale
        return self.image.resize(framing.scaled(right - left, bottom - top, size), Image.Resampling.BICUBIC, box)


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
    """Any buffer of uint8 (height, width, 3), such as a NumPy array."""

    @property
    def shape(self) -> Any: ...


ImageLike = str | os.PathLike[str] | bytes | bytearray | Image.Image | Picture | MotionJpeg | RawFrame | Pixels


def check_pixels(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise FrameError(f"the image is {width}x{height}; bpre reads from 1 to {MAX_PIXELS:,} pixels")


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
        return FullPicture(_upright_rgb(image if isinstance(image, Image.Image) else _from_buffer(image, bgr)))


def read_image(
    image: ImageLike, size: int, framing: Framing = WHOLE, *, bgr: bool = False, headroom: float = HEADROOM
) -> Image.Image:
    """One region of `image`, as `Picture.read` gives it."""
    with frame_errors():
        return decode_image(image, size, [framing], bgr=bgr, headroom=headroom).read(size, framing)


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
    for category in (
        UserWarning,
        Image.DecompressionBombWarning,
    ):  # about damaged metadata, and what we check ourselves
        warnings.filterwarnings("ignore", category=category, module=r"PIL\.")
    if Image.MAX_IMAGE_PIXELS:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
    return [name for name in FORMATS if name in Image.OPEN]


def _decode_file(
    source: str | os.PathLike[str] | bytes | bytearray,
    size: int,
    framings: Sequence[Framing],
    exact_pixels: int,
    headroom: float,
) -> Picture:
    with io.BytesIO(source) if isinstance(source, bytes | bytearray) else Path(source).open("rb") as file:
        try:
            image = Image.open(file, formats=_formats())
        except UnidentifiedImageError as error:
            if not file.seek(0, os.SEEK_END):
                raise FrameError("the file is empty") from error
            raise FrameError(f"the file is damaged, or is none of {', '.join(_formats())}") from error
        check_pixels(*image.size)
        image.decodermaxblock = 1 << 22  # few, long calls into the decoder, which run without the GIL
        if image.format in ("JPEG", "MPO") and image.width * image.height > exact_pixels:
            return _decode_reduced(image, size, framings, headroom)
        return FullPicture(_upright_rgb(image))


def _decode_reduced(image: Image.Image, size: int, framings: Sequence[Framing], headroom: float) -> Picture:
    """Decode a JPEG as small as the neediest of the regions allows."""
    orientation, stored = _orientation(image), image.size
    width, height = stored[::-1] if orientation >= 5 else stored
    spare = 8.0  # libjpeg reduces no further
    for framing in framings:
        with suppress(FrameError):  # a region that does not fit fails alone, when it is read
            left, top, right, bottom = framing.box(width, height)
            across, down = framing.scaled(right - left, bottom - top, size)
            spare = min(spare, (right - left) / across / headroom, (bottom - top) / down / headroom)
    if spare < 2:
        return FullPicture(_upright_rgb(image))
    drafted = image.draft(None, (max(1, int(stored[0] / spare)), max(1, int(stored[1] / spare))))
    scale = stored[0] / drafted[1][2] if drafted else 1
    small = _upright_rgb(image)
    # The last stored row and column are partial, and turning the image may have brought them to the front.
    x = small.width * scale - width if orientation in (2, 3, 6, 7) else 0
    y = small.height * scale - height if orientation in (3, 4, 7, 8) else 0
    return ReducedPicture(small, (width, height), scale, (x, y))


def _from_buffer(pixels: Any, bgr: bool) -> Image.Image:
    try:
        view = memoryview(pixels)
    except (TypeError, ValueError) as error:
        raise FrameError(
            f"a {type(pixels).__name__} is no image; pass a path, a file's bytes, a Pillow image or a uint8 array"
        ) from error
    shape = view.shape or ()
    if view.format.lstrip("<>=@") != "B" or len(shape) != 3 or shape[2] != 3:
        kind = getattr(pixels, "dtype", view.format)
        raise FrameError(f"an array must be uint8 of shape (height, width, 3), and this one is {kind} of shape {shape}")
    check_pixels(shape[1], shape[0])
    data = view.cast("B") if view.c_contiguous else view.tobytes()
    return Image.frombytes("RGB", (shape[1], shape[0]), data, "raw", "BGR" if bgr else "RGB")


def _orientation(image: Image.Image) -> int:
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # damaged metadata is no reason to refuse good pixels
        return 1
    return orientation if orientation in UPRIGHT else 1


def _upright_rgb(image: Image.Image) -> Image.Image:
    check_pixels(*image.size)
    image.load()  # first, as the TIFF decoder turns the image itself and then drops the tag
    orientation, rgb = _orientation(image), _rgb(image)
    if orientation != 1:
        rgb = rgb.transpose(UPRIGHT[orientation])
        rgb.info = {}  # so that it is not turned a second time
    return rgb


def _rgb(image: Image.Image) -> Image.Image:
    """The colours that a viewer would show, on white where the image is transparent."""
    if image.mode.startswith(("I", "F")):
        image = _eight_bits(image)
    elif image.mode == "CMYK" and image.info.get("icc_profile"):
        image = _apply_profile(image)
    if image.has_transparency_data:
        colours, image = image.convert("RGBA"), Image.new("RGB", image.size, "white")
        image.paste(colours, mask=colours)
    return image if image.mode == "RGB" else image.convert("RGB")


def _eight_bits(image: Image.Image) -> Image.Image:
    """Scale deep greyscale, which a plain conversion clips to white. Cameras keep 10 or 12 bits in 16-bit files."""
    deep = image if image.mode == "F" else image.convert("I").convert("F")
    low, high = (float(value) for value in deep.getextrema())  # type: ignore[arg-type]
    if not math.isfinite(high - low):
        raise FrameError("the image holds values that are not finite")
    whites = (1, 255, 1023, 4095, 65535) if image.mode == "F" else (255, 1023, 4095, 65535)
    black, white = min(low, 0), next((white for white in whites if high <= white and low >= 0), high)
    gain = 255 / (white - black or 1)
    grey = deep.point(lambda value: value * gain + (0.5 - black * gain)).convert("L")
    grey.info = {}
    return grey


def _apply_profile(image: Image.Image) -> Image.Image:
    from PIL import ImageCms

    try:
        profile = io.BytesIO(image.info["icc_profile"])
        return ImageCms.profileToProfile(image, profile, ImageCms.createProfile("sRGB"), outputMode="RGB") or image
    except ImageCms.PyCMSError:  # editors leave the RGB profile in when they convert
        return image
