"""What has changed in front of a camera: in its pixels, and in its label."""

import math

from PIL import Image, ImageChops

CELL = 8  # pixels of the model's view; averaging over a cell takes the sensor's noise out
LONGEST_STILL = 100  # frames, so that a change too small to notice here is still seen in the end


class Stillness:
    """A frame is still if no cell's colour is `percent` of full scale away from the last frame that was not."""

    def __init__(self, percent: float) -> None:
        self._threshold = percent / 100 * 255
        self._reference: Image.Image | None = None
        self._skipped = 0

    def is_still(self, view: Image.Image) -> bool:
        cells = view.reduce(CELL)
        change = max(ImageChops.difference(cells, self._reference).tobytes()) if self._reference else math.inf
        if change < self._threshold and self._skipped < LONGEST_STILL:
            self._skipped += 1
            return True
        self._reference, self._skipped = cells, 0
        return False

    def forget(self) -> None:
        self._reference = None


class Events:
    """The label that holds: another takes its place once it has been the answer for `hold` frames in a row."""

    def __init__(self, hold: int) -> None:
        self.label: str | None = None
        self.previous: str | None = None
        self._hold = hold
        self._latest: str | None = None
        self._run = 0

    def changes(self, label: str | None) -> bool:
        """None is a frame that says nothing of the scene. It breaks a row, and the label that holds stays."""
        self._run = self._run + 1 if label == self._latest else 1
        self._latest = label
        if label in (None, self.label) or self._run < self._hold:
            return False
        self.previous, self.label = self.label, label
        return True


def view_of(pixels: bytes) -> Image.Image:
    """The square that the model sees, from `Prepared.pixels`."""
    size = math.isqrt(len(pixels) // 3)
    return Image.frombytes("RGB", (size, size), pixels)
