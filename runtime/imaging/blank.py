"""Telling a blank view (black, white, no signal, a covered lens) from a scene that is merely plain.

A blank view may have noise, shading and a burnt-in clock, but no edge. In doubt, a view counts as a scene.
"""

import colorsys
from collections.abc import Sequence

from PIL import Image, ImageChops, ImageFilter, ImageOps, ImageStat

Colour = tuple[int, int, int]

CELLS = 16  # across and down the frame
SPLIT = 4  # a cell is this many patches wide, and a patch this many samples
SAMPLES = CELLS * SPLIT * SPLIT  # across and down the frame
CLOCK_ROWS = 3  # of cells at the top and at the bottom, where cameras write the time
WIDEST_CLOCK = 12  # cells; an edge that is longer is a horizon
FAINTEST_EDGE = 2  # levels of 255; JPEG's rounding makes steps as large
PLAIN_EDGE = 16  # levels of 255; so large a step is never put down to noise
NOISE_MARGIN = 4.5  # noise alone bends the cells by up to this many times the patches' roughness


def blank_colour(samples: Image.Image) -> Colour | None:
    """From a square of `SAMPLES` single pixels across: the frame's colour if it is blank, and otherwise None."""
    patches = samples.reduce(SPLIT)
    middle = (0, CLOCK_ROWS * SPLIT, patches.width, patches.height - CLOCK_ROWS * SPLIT)
    grey = patches.convert("L")
    cells = memoryview(grey.convert("F").reduce(SPLIT).tobytes()).cast("f").tolist()
    rows = [cells[start : start + CELLS] for start in range(0, len(cells), CELLS)]
    inner = rows[CLOCK_ROWS:-CLOCK_ROWS]
    sharpest = max(max(_bends(line)) for line in (*inner, *zip(*inner, strict=True)))
    if sharpest > PLAIN_EDGE:
        return None
    # Averaging at least halves a sensor's noise. What it leaves beyond that is texture, such as a dim brick wall's.
    centre = ImageOps.crop(samples, samples.width * 3 // 8).convert("L")
    noise = min(_roughness(grey.crop(middle)), _roughness(centre) / 2)
    edge = max(FAINTEST_EDGE, NOISE_MARGIN * noise)
    if sharpest > edge or _has_horizon(rows, edge):
        return None
    colour: Colour = patches.crop(middle).resize((1, 1), Image.Resampling.BOX).getpixel((0, 0))  # type: ignore[assignment]
    return None if sharpest and _is_water_or_sky(colour) else colour  # only a machine draws a perfectly even colour


def _bends(line: Sequence[float]) -> list[float]:
    """How far each cell is out of line with its two neighbours. Smooth shading hardly counts."""
    return [abs(before + after - 2 * cell) for before, cell, after in zip(line, line[1:], line[2:], strict=False)]


def _roughness(grey: Image.Image) -> float:
    """How far a pixel is from its neighbours, on average."""
    return ImageStat.Stat(ImageChops.difference(grey, grey.filter(ImageFilter.BoxBlur(1)))).mean[0]


def _has_horizon(rows: Sequence[Sequence[float]], edge: float) -> bool:
    """One so high or low that it could pass for a clock, or one so soft that only top and bottom differ, as in fog."""
    columns = [_bends(column) for column in zip(*rows, strict=True)]
    longest = max(sum(bend > edge for bend in row) for row in zip(*columns, strict=True))
    return longest > WIDEST_CLOCK or abs(sum(rows[CLOCK_ROWS]) - sum(rows[-1 - CLOCK_ROWS])) / CELLS > PLAIN_EDGE


def _is_water_or_sky(colour: Colour) -> bool:
    """These can be as even as a lens cap. Their green to blue is softer than that of a screen with no signal."""
    hue, saturation, brightness = colorsys.rgb_to_hsv(*(level / 255 for level in colour))
    is_tinted = max(colour) - min(colour) > FAINTEST_EDGE
    return is_tinted and 120 <= 360 * hue <= 250 and saturation <= 0.8 and 0.15 <= brightness <= 0.95
