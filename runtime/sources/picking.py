"""Which frames of a video are wanted. It is told from the packets, before they are decoded."""

import math
from collections.abc import Callable

from bpre.runtime.sources.base import RateCap

MOST_JITTER = 0.125  # seconds by which a key frame may be early or late, and still count as on time
MOST_DRIFT = 0.02  # of the rate, which may be given up to stay in step with the key frames

Seconds = Callable[[], float]


class Picker:
    """The first frame of each period, by the video's own clock."""

    is_exact = True  # no other frame may stand in for a wanted one
    may_wait = True  # a packet that is not wanted may stay undecoded for now

    def __init__(self, fps: float | None) -> None:
        self._cap = RateCap(fps)
        self.period = self._cap.period

    @property
    def is_resting(self) -> bool:
        """Whether a camera's packets are being passed over, so that a lack of pictures is no fault of theirs."""
        return False

    def wants(self, time: float | None, length: float, is_key: bool) -> bool:
        """Asked of each packet, with when it is shown and for how long. A no is final, and a yes is a perhaps."""
        return time is None or self._cap.is_due(time)

    def admits(self, time: float, is_newest: bool) -> bool:
        """Asked of each good frame. It `is_newest` if it is the latest packet that brought it out of the decoder."""
        return self._cap.admits(time)


class KeyFramePicker(Picker):
    """One frame for each period, and a key frame where one is near: the frames before it then need no decoding.

    The next key frame is expected as long after the last as that was after the one before. Without a `clock`, time
    passes as the packets say. While frames wait longer than that for their turn, as `waited` tells in seconds, key
    frames alone are wanted: most others would be dropped, and decoding them would slow the encoder further.
    """

    is_exact = False

    def __init__(self, fps: float, clock: Seconds | None = None, waited: Seconds = lambda: 0.0) -> None:
        super().__init__(fps)
        self._clock, self._waited, self._jitter = clock, waited, min(MOST_JITTER, self.period / 4)
        self._now = self._played = 0.0
        self._due = self._last_key = -math.inf
        self._key_gap = math.inf
        self._spare = self.period  # seconds that moving the beat may still lose
        self._is_owed = self.may_wait = False

    @property
    def is_resting(self) -> bool:
        return self.may_wait and not self._is_owed

    def wants(self, time: float | None, length: float, is_key: bool) -> bool:
        now = self._now = self._clock() if self._clock else self._played
        self._played += length
        if is_key:
            self._key_gap, self._last_key = now - self._last_key, now
            self._spare = min(self._spare + MOST_DRIFT * self._key_gap, self.period)
        gap = self._key_gap
        is_in_step = gap < math.inf and abs(math.remainder(gap, self.period)) < MOST_DRIFT * gap
        if is_key and now >= self._due - self._jitter:
            self._is_owed = True
            # Moving the beat loses time, so it is done only where it will then stay on the key frames. It goes a
            # little before this one, which may have been late.
            if is_in_step and 0 < (lost := min(now - self._jitter / 2 - self._due, self.period)) <= self._spare:
                self._due, self._spare = now - self._jitter / 2, self._spare - lost
        patience = self.period - 1.5 * self._jitter if is_in_step or gap < self.period else self.period / 2
        if self._waited() > max(gap, self.period):
            patience = math.inf
        # What the next wanted frame will need is decoded as it comes, so that the frame does not wait for it.
        self.may_wait = gap < math.inf and now - self._jitter < self._last_key + gap < self._due + patience
        self._is_owed |= now >= self._due - 0.001 and not self.may_wait
        return self._is_owed

    def admits(self, time: float, is_newest: bool) -> bool:
        if not (self._is_owed and is_newest):
            return False
        is_on_beat = self._now - self._due < self.period
        self._due, self._is_owed = (self._due if is_on_beat else self._now) + self.period, False
        return True


def camera_picker(fps: float | None, clock: Seconds | None = None, waited: Seconds = lambda: 0.0) -> Picker:
    return KeyFramePicker(fps, clock, waited) if fps else Picker(None)
