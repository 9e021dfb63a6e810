"""An array of pixels, such as NumPy's or OpenCV's, as a Pillow image."""

from typing import Any

from PIL import Image

from bpre.runtime.errors import FrameError
from bpre.runtime.imaging.limits import check_pixels

# For each type of a buffer, Pillow's mode, and its raw modes for little and big ends.
GREY_MODES = {
    "B": ("L", "L", "L"),
    "H": ("I", "I;16", "I;16B"),
    "h": ("I", "I;16S", "I;16BS"),
    "i": ("I", "I;32S", "I;32BS"),
    "f": ("F", "F;32F", "F;32BF"),
    "d": ("F", "F;64F", "F;64BF"),
}


def from_array(pixels: Any, bgr: bool) -> Image.Image:
    try:
        view = memoryview(pixels)
    except (TypeError, ValueError) as error:
        raise FrameError(
            f"a {type(pixels).__name__} is no image; pass a path, a file's bytes, a Pillow image or a uint8 array"
        ) from error
    shape, code = view.shape or (), view.format.lstrip("<>=@")
    if len(shape) >= 2 and shape[2:] in ((), (1,)) and code in GREY_MODES:
        mode, little, big = GREY_MODES[code]
        raw_mode = big if view.format.startswith(">") else little
    elif shape[2:] in ((3,), (4,)) and code == "B":
        mode = "RGBA"[: shape[2]]
        raw_mode = "BGRA"[: shape[2]] if bgr else mode
    else:
        raise FrameError(
            "an array must be uint8 of shape (height, width, 3) or (height, width, 4), or grey of shape "
            f"(height, width), and this one is {getattr(pixels, 'dtype', view.format)} of shape {shape}"
        )
    check_pixels(shape[1], shape[0])
    data = view.cast("B") if view.c_contiguous and view.format == "B" else view.tobytes()
    image = Image.frombytes(mode, (shape[1], shape[0]), data, "raw", raw_mode)
    if mode == "RGBA" and not image.getbbox():  # no alpha but padding, as screen grabs and GStreamer's BGRx have it
        return image.convert("RGB")
    return image
