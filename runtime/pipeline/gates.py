"""Which of a region's frames need the encoder. Each of the others gets the last answer again."""

import math
import zlib
from abc import ABC, abstractmethod
from collections import deque
from typing import NamedTuple

from PIL import Image, ImageChops

from bpre.runtime.imaging.blank import SAMPLES, blank_colour
from bpre.runtime.imaging.framing import view_of
from bpre.runtime.imaging.motion import Difference, Glimpse
from bpre.runtime.imaging.pictures import RawFrame
from bpre.runtime.learning.learner import Policy, Result
from bpre.runtime.pipeline.crops import Crop
from bpre.runtime.sources.base import Frame

# A still region is looked at now and then, so that a change too small to notice here is seen in the end.
LONGEST_STILL = 100  # frames, under `Stillness`
LONGEST_REST_FRAMES = 200  # under `ChangeGate`
LONGEST_REST_SECONDS = 60.0
MOST_PUT_OFF = 2  # changed frames in a row, so no answer changes later than that
LONGEST_PUT_OFF = 1.0  # seconds; a camera that is slower than this has each change looked at
REMEMBERED = 96  # encoded frames, by which the next is judged
LEAST_REMEMBERED = 16  # before any is put off: a new state learns most from its first frames
NEARER = 0.7  # a frame that is put off is this much nearer to one with the same answer than to any other
SURE = 2.0  # nats of lead. With less, a method that leans on the frame before may yet come round
LEAST_SCORE = 1e-30
CELL = 8  # pixels of the model's view; averaging over a cell takes the sensor's noise out


class Gate(ABC):
    """Ask it once about each frame that it applies to, in order, and tell it the answer to each that was encoded."""

    def __init__(self) -> None:
        self._skipped = 0  # frames since the last that it let through

    def applies_to(self, frame: Frame) -> bool:
        return True

    @abstractmethod
    def look_ahead(self, crop: Crop) -> None:
        """For any thread: work out now what will be asked of the crop."""

    def lets_through(self, frame: Frame, crop: Crop) -> bool:
        is_needed = self._needs(frame, crop)
        self._skipped = 0 if is_needed else self._skipped + 1
        return is_needed

    @abstractmethod
    def _needs(self, frame: Frame, crop: Crop) -> bool: ...

    @abstractmethod
    def answered(self, frame: Frame, crop: Crop, result: Result, policy: Policy) -> None: ...


class _Seen(NamedTuple):
    """The last frame that was encoded."""

    glimpse: Glimpse
    time: float
    is_settled: bool  # the same view again would get the same answer
    rest: float  # the share of the longest rest that may follow it
    was_blank: bool | None  # None if the region has so much in it that the frame cannot go blank unless it changes


class _Remembered(NamedTuple):
    sketch: bytes
    sure_label: str | None
    harmless_move: float  # its distance from the frame encoded before it, if that left the answer sure and the same


class ChangeGate(Gate):
    """It skips a frame that differs from the last encoded one by noise alone.

    While things move and the answer is sure, it also puts off a frame or two that look like remembered frames with
    that answer, and not like those with another or a doubtful one.
    """

    def __init__(self) -> None:
        super().__init__()
        self._seen: _Seen | None = None
        self._difference: Difference | None = None  # between that and the frame that was last asked about
        self._remembered: deque[_Remembered] = deque(maxlen=REMEMBERED)
        self._put_off = 0

    def applies_to(self, frame: Frame) -> bool:
        """Those that follow on from the one before. A photo in a folder, or one that is posted, stands alone."""
        return frame.live or frame.in_video_file or isinstance(frame.image, RawFrame)

    def look_ahead(self, crop: Crop) -> None:
        crop.glimpse()

    def _needs(self, frame: Frame, crop: Crop) -> bool:
        seen, glimpse = self._seen, crop.glimpse()
        self._difference = glimpse.compare(seen.glimpse) if seen and glimpse else None
        if not (seen and glimpse and self._difference) or frame.time < seen.time:
            return True
        if max(self._skipped / LONGEST_REST_FRAMES, (frame.time - seen.time) / LONGEST_REST_SECONDS) >= seen.rest:
            return True
        if seen.was_blank is not None and seen.was_blank != crop.is_blank:
            return True
        if seen.is_settled and not self._difference.is_change:
            return False
        self._put_off += 1
        was_still = self._skipped >= self._put_off  # the first sign of life after a rest is always worth a look
        is_soon = self._put_off <= MOST_PUT_OFF and frame.time - seen.time < LONGEST_PUT_OFF
        return was_still or not is_soon or not self._is_familiar(glimpse)

    def answered(self, frame: Frame, crop: Crop, result: Result, policy: Policy) -> None:
        difference, glimpse = self._difference, crop.glimpse()
        self._seen, self._difference, self._put_off = None, None, 0
        if not glimpse:
            return
        is_sure, is_repeat = _lead(result, policy) >= SURE, difference is not None and not difference.is_change
        # Regions that began together must not all wake together. Pixels pick the rest, so that a run repeats exactly.
        rest = 1 - zlib.crc32(glimpse.sketch) / 2**33
        self._seen = _Seen(glimpse, frame.time, is_sure or is_repeat, rest, _blankness(crop))
        label = result.label if is_sure and not result.blank else None
        is_harmless = label is not None and bool(self._remembered) and label == self._remembered[-1].sure_label
        move = difference.size if difference and is_harmless else 0.0
        self._remembered.append(_Remembered(glimpse.sketch, label, move))

    def _is_familiar(self, glimpse: Glimpse) -> bool:
        remembered = self._remembered
        if len(remembered) < LEAST_REMEMBERED or (label := remembered[-1].sure_label) is None:
            return False
        pairs = list(zip(remembered, glimpse.distances([each.sketch for each in remembered]), strict=True))
        to_like = min(distance for each, distance in pairs if each.sure_label == label)
        to_unlike = min((distance for each, distance in pairs if each.sure_label != label), default=math.inf)
        return to_like < NEARER * to_unlike and to_like <= max(each.harmless_move for each in remembered)


class Stillness(Gate):
    """A frame is still if no cell's colour is `percent` of full scale away from the last frame that was not."""

    def __init__(self, percent: float) -> None:
        super().__init__()
        self._threshold = percent / 100 * 255
        self._reference: Image.Image | None = None
        self._was_blank = False

    def look_ahead(self, crop: Crop) -> None:
        crop.cut()

    def _needs(self, frame: Frame, crop: Crop) -> bool:
        # A dark view may go blank, or come back, by less than it takes to end its stillness.
        if not self._reference or self._was_blank != crop.is_blank or self._skipped >= LONGEST_STILL:
            return True
        return max(ImageChops.difference(_cells(crop), self._reference).tobytes()) >= self._threshold

    def answered(self, frame: Frame, crop: Crop, result: Result, policy: Policy) -> None:
        self._reference, self._was_blank = _cells(crop), crop.is_blank


def _blankness(crop: Crop) -> bool | None:
    """A dark region stays as it is when the lens is covered. Others need not pay for asking at every frame."""
    if crop.is_blank:
        return True
    samples = view_of(crop.prepared.pixels).resize((SAMPLES, SAMPLES), Image.Resampling.NEAREST)
    return False if blank_colour(samples) else None


def _cells(crop: Crop) -> Image.Image:
    return view_of(crop.prepared.pixels).reduce(CELL)


def _lead(result: Result, policy: Policy) -> float:
    """The nats by which the scores would have to move for another class to win, or the best to cross the floor."""
    best, second = (max(score, LEAST_SCORE) for _, score in (*result.top, ("", 0.0))[:2])
    return min(math.log(best / second), abs(_log_odds(result.score) - _log_odds(policy.min_score)))


def _log_odds(score: float) -> float:
    return math.log(max(score, LEAST_SCORE) / max(1 - score, LEAST_SCORE))
