"""The pause before a camera that has failed is tried again."""

import math
import threading

FIRST_PAUSE = 0.5  # seconds
LONGEST_PAUSE = 30.0


class Backoff:
    """Each pause is twice the last, until `reset`. `longest` is for a camera that may be tried more often."""

    def __init__(self, longest: float = math.inf) -> None:
        self.first, self._longest = FIRST_PAUSE, min(longest, LONGEST_PAUSE)
        self._last = 0.0

    @property
    def has_waited(self) -> bool:
        return self._last > 0

    def wait(self, stop: threading.Event) -> None:
        self._last = min(2 * self._last, self._longest) or self.first
        stop.wait(self._last)

    def reset(self) -> None:
        self._last = 0.0
