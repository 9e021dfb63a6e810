"""How large an image may be."""

from bpre.runtime.errors import FrameError

MAX_PIXELS = 210_000_000  # a little over the largest phone cameras


def check_pixels(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise FrameError(f"the image is {width}x{height}; bpre reads from 1 to {MAX_PIXELS:,} pixels")
