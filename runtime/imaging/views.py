"""The paper's multi-view mode: the plain view and seeded random crops, which the device cuts from one upload."""

import math
import random
import struct
import zlib

from PIL import Image

from bpre.runtime.errors import UsageError

MAX_VIEWS = 128
AREAS, ASPECTS = (0.08, 1.0), (3 / 4, 4 / 3)  # torchvision's RandomResizedCrop

Box = tuple[int, int, int, int]  # left, right, top, bottom


def check_views(views: int) -> None:
    if not 1 <= views <= MAX_VIEWS:
        raise UsageError(f"The number of views must be from 1 to {MAX_VIEWS}, not {views}.")


def pack(image: Image.Image, plain: Image.Image, views: int, seed: int) -> bytes:
    """The whole image as a square, the plain view below it, and then the boxes: the input of `models/views.py`."""
    size = plain.width
    canvas = Image.new("RGB", (2 * size, 3 * size))
    canvas.paste(image.resize((2 * size, 2 * size), Image.Resampling.BICUBIC))
    canvas.paste(plain, (0, 2 * size))
    # Seeded by content, so that an image gets the same crops after a restart, in any order and on any thread.
    generator = random.Random(f"{seed} {zlib.crc32(plain.tobytes())}")
    crops = [_random_box(generator, image.width / image.height, 2 * size) for _ in range(views - 1)]
    boxes = [(0, size, 2 * size, 3 * size), *crops]
    return canvas.tobytes() + b"".join(struct.pack(">HxHxHxHx", *box).ljust(3 * size, b"\0") for box in boxes)


def _random_box(generator: random.Random, aspect: float, side: int) -> Box:
    """A crop of an image with this aspect ratio, in the pixels of the square that the image was stretched to."""
    for _ in range(10):
        area, shape = generator.uniform(*AREAS), math.exp(generator.uniform(*map(math.log, ASPECTS))) / aspect
        if max(area * shape, area / shape) <= 1:
            break
    else:  # a long, thin image: the largest crop of that shape
        area = min(shape, 1 / shape)
    width, height = (max(1, round(side * math.sqrt(share))) for share in (area * shape, area / shape))
    left, top = generator.randint(0, side - width), generator.randint(0, side - height)
    mirrored = generator.random() < 0.5
    return (left + width, left, top, top + height) if mirrored else (left, left + width, top, top + height)
