"""Greyscale of more than eight bits, which a plain conversion clips to white."""

import math

from PIL import Image, ImageFilter

from bpre.runtime.errors import FrameError

WHITES = (255, 1023, 4095, 65535)  # cameras keep 10 or 12 bits in 16-bit files
NARROW = 0.1  # of the range from black to white; a band of less is a sensor's raw counts
OUTLIERS = 0.01  # the share of pixels, at each end, that may be dead without widening the band
BLANK_PAPER = 0.9  # of white
SAMPLE_SIDE = 128


def eight_bits(image: Image.Image, white: float | None = None) -> Image.Image:
    """Scale from black to white, or stretch a narrow band as a thermal camera's own viewer does."""
    deep = image if image.mode == "F" else image.convert("I").convert("F")
    sample = deep.resize((min(deep.width, SAMPLE_SIDE), min(deep.height, SAMPLE_SIDE)), Image.Resampling.NEAREST)
    values = _finite_values(sample)
    if not values:
        raise FrameError("the image holds values that are not finite")
    low, high = (float(value) for value in deep.getextrema())  # type: ignore[arg-type]
    if not math.isfinite(high - low):  # dead pixels, in floats
        low, high = values[0], values[-1]
    whites = (1, *WHITES) if image.mode == "F" else WHITES
    black = min(low, 0)
    white = white or next((white for white in whites if high <= white and low >= 0), high)
    if _is_narrow(values, black, white, in_degrees=image.mode == "F" and white > 1):
        # The median takes dead pixels out of the band, and leaves a small warm body in it.
        smooth = _finite_values(sample.filter(ImageFilter.MedianFilter(3)).crop(_without_border(sample))) or values
        black, white = (smooth[0], smooth[-1]) if smooth[0] < smooth[-1] else (black, white)
    gain = 255 / (white - black or 1)
    grey = deep.point(lambda value: value * gain + (0.5 - black * gain)).convert("L")
    grey.info = {}
    return grey


def _finite_values(image: Image.Image) -> list[float]:
    return sorted(filter(math.isfinite, memoryview(image.tobytes()).cast("f")))


def _without_border(image: Image.Image) -> tuple[int, int, int, int]:
    """Some sensors keep a row of telemetry there."""
    border = 2 if min(image.size) > 16 else 0
    return border, border, image.width - border, image.height - border


def _is_narrow(values: list[float], black: float, white: float, *, in_degrees: bool) -> bool:
    dropped = int(OUTLIERS * len(values))
    band = values[dropped : len(values) - dropped]
    width = band[-1] - band[0]
    if not 0 < width < NARROW * (white - black):
        return False
    is_dark_photo = band[0] - black < width / 2 and not in_degrees
    is_blank_paper = white in (1, 65535) and band[-1] > BLANK_PAPER * white
    had_eight_bits = len(set(band)) <= 2 + 256 * width / (white - black)  # so stretching would show nothing new
    return not (is_dark_photo or is_blank_paper or had_eight_bits)
