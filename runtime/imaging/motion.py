"""Telling whether a region has changed from one frame to another, far sooner than it could be cut out."""

from array import array
from collections.abc import Sequence
from typing import NamedTuple

from PIL import Image, ImageChops

from bpre.runtime.imaging.framing import Framing
from bpre.runtime.imaging.pictures import Picture

SAMPLES = 112  # across and down a region: one for every two of the model's pixels
STEP = 4  # each level's cells are this many of the last one's wide
# For each level, how far a cell may move with no change in the scene: so many levels of 255, and so many times a
# sample's mean noise. They lie just above what H.264 makes of a sensor's noise, which is most at a key frame.
TOLERANCES = ((8, 6.0), (4, 2.0), (2, 0.5))
MOST_NOISE = 5.0  # levels of 255, on average; more than that is something happening everywhere


class Difference(NamedTuple):
    is_change: bool  # more than noise
    size: float  # the mean over the region, in levels of 255


class Glimpse(NamedTuple):
    """A region's mean colours in fine cells, which show a small thing, and in coarse ones, which show a faint one."""

    levels: tuple[Image.Image, ...]

    @classmethod
    def of(cls, picture: Picture, framing: Framing) -> "Glimpse":
        levels = [picture.average(SAMPLES, framing)]
        while len(levels) < len(TOLERANCES):
            levels.append(levels[-1].reduce(STEP))
        return cls(tuple(levels))

    def compare(self, other: "Glimpse") -> Difference:
        gaps = [ImageChops.difference(ours, theirs) for ours, theirs in zip(self.levels, other.levels, strict=True)]
        noise = min(_mean(gaps[0]), MOST_NOISE)
        limits = (least + times * noise for least, times in TOLERANCES)
        return Difference(any(_largest(gap) > limit for gap, limit in zip(gaps, limits, strict=True)), _mean(gaps[1]))

    @property
    def sketch(self) -> bytes:
        """As much as `distances` needs, which is little enough to keep for many frames."""
        return self.levels[1].tobytes()

    def distances(self, sketches: Sequence[bytes]) -> list[float]:
        """The `size` of its difference from each."""
        cell = self.levels[1]
        size = cell.width, cell.height * len(sketches)  # one below the other, as Pillow's calls cost more than its sums
        strips = (Image.frombytes(cell.mode, size, data) for data in (self.sketch * len(sketches), b"".join(sketches)))
        return _means(ImageChops.difference(*strips), cell.size)


def _mean(image: Image.Image) -> float:
    return _means(image, image.size)[0]


def _means(image: Image.Image, part: tuple[int, int]) -> list[float]:
    return array("f", image.convert("F").reduce(part).tobytes()).tolist()


def _largest(image: Image.Image) -> int:
    return max(high for _, high in image.getextrema())  # type: ignore[misc]
