"""From wide and HDR colour to sRGB, which is what CLIP has seen."""

import functools
import io
import itertools
import math
import struct
from collections.abc import Callable
from typing import Any

from PIL import Image, ImageChops

# Red, green and blue in XYZ under D50, as an ICC profile states them. The keys are the numbers of H.273.
SRGB = ((0.43607, 0.22249, 0.01392), (0.38515, 0.71687, 0.09708), (0.14307, 0.06061, 0.71410))
WIDE_PRIMARIES = {
    9: ((0.67348, 0.27904, -0.00194), (0.16566, 0.67534, 0.02998), (0.12505, 0.04561, 0.79684)),  # BT.2020
    11: ((0.48616, 0.22668, -0.00081), (0.32385, 0.71033, 0.04323), (0.15419, 0.06299, 0.78247)),  # DCI-P3
    12: ((0.51512, 0.24120, -0.00105), (0.29198, 0.69225, 0.04189), (0.15710, 0.06657, 0.78407)),  # Display P3
}
D50 = (0.9642, 1.0, 0.8249)
UNKNOWN_CURVE = 2
LINEAR = 8
WHITE_NITS = 203  # a sheet of paper in an HDR picture, by BT.2408
KNEE = 0.8  # of white; brighter light is pressed into the range that is left
VIDEO_GAMMA = 2.4  # ordinary video is made for such a screen (BT.1886), and HDR video should come out like it
SAME_COLOUR = 3  # levels of 255; the many sRGB profiles differ by this much


def _srgb(signal: float) -> float:
    return signal / 12.92 if signal <= 0.04045 else ((signal + 0.055) / 1.055) ** 2.4


def _pq(signal: float) -> float:
    root = signal ** (1 / 78.84375)
    return _standard_range(10_000 * (max(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578))


def _hlg(signal: float) -> float:
    scene = signal**2 / 3 if signal <= 0.5 else (math.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return _standard_range(1000 * scene**1.2)


def _standard_range(nits: float) -> float:
    light = nits / WHITE_NITS
    return light if light <= KNEE else 1 - (1 - KNEE) * math.exp((KNEE - light) / (1 - KNEE))


# From a signal to light, by the numbers of H.273. Viewers show the other curves as they show sRGB.
CURVES: dict[int, Callable[[float], float]] = {LINEAR: float, 16: _pq, 18: _hlg}


def coded_profile(primaries: int, transfer: int, *, video: bool = False) -> bytes | None:
    """An ICC profile for colours that are given by H.273's numbers, or None if they are shown as they are."""
    if video and transfer == LINEAR:  # in a video it is a wrong tag, which players pass over
        transfer = UNKNOWN_CURVE
    if primaries not in WIDE_PRIMARIES and transfer not in CURVES:
        return None
    return _matrix_profile(WIDE_PRIMARIES.get(primaries, SRGB), transfer, video)


def to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """An RGB or CMYK image through its profile. It comes back as it is if that is sRGB, or cannot be used."""
    transform = _transform(profile, image.mode) if profile and image.mode in ("RGB", "CMYK") else None
    return transform.point(image) if transform else image


@functools.lru_cache(maxsize=16)
def _transform(profile: bytes, mode: str) -> Any:
    from PIL import ImageCms

    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:  # editors leave the RGB profile in when they convert to CMYK
        return None
    if mode == "RGB":
        colours = Image.frombytes(
            "RGB", (64, 1), bytes(itertools.chain(*itertools.product(range(48, 256, 64), repeat=3)))
        )
        if max(ImageChops.difference(colours, transform.point(colours)).tobytes()) <= SAME_COLOUR:
            return None
    return transform


@functools.lru_cache(maxsize=16)
def _matrix_profile(primaries: tuple[tuple[float, ...], ...], transfer: int, video: bool) -> bytes:
    """The smallest profile that ICC.1 allows: a header, a table of tags, three primaries and their curve."""

    def fixed_point(values: tuple[float, ...]) -> bytes:
        return struct.pack(">3i", *(round(value * 65536) for value in values))

    def curve(signal: float) -> float:
        if transfer not in CURVES:
            return _srgb(signal)
        light = CURVES[transfer](signal)
        return _srgb(light ** (1 / VIDEO_GAMMA)) if video else light

    samples = struct.pack(">4s4xI256H", b"curv", 256, *(round(65535 * curve(level / 255)) for level in range(256)))
    points = zip((b"rXYZ", b"gXYZ", b"bXYZ", b"wtpt"), (*primaries, D50), strict=True)
    tags = {name: b"XYZ \0\0\0\0" + fixed_point(point) for name, point in points}
    tags |= dict.fromkeys((b"rTRC", b"gTRC", b"bTRC"), samples)
    table, end = struct.pack(">I", len(tags)), 128 + 4 + 12 * len(tags)
    for name, content in tags.items():
        table += struct.pack(">4sII", name, end, len(content))
        end += len(content)
    header = struct.pack(">I4xI12s12x4s28x12s48x", end, 0x02400000, b"mntrRGB XYZ ", b"acsp", fixed_point(D50))
    return header + table + b"".join(tags.values())
