"""Footage with its labels, wherever they came from."""

import bisect
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

NO_CAMERA = "camera"  # the name of the only camera, where the labels name none
ROUNDING = 0.0005  # seconds by which a frame's time may fall short of the start of its range


class Span(NamedTuple):
    """Seconds of a video, from `start` to just before `end`."""

    label: str
    start: float = 0.0
    end: float = math.inf


@dataclass(frozen=True, slots=True)
class Shot:
    """A photo or a video. What no span covers is played, and not scored."""

    name: str
    content: str | bytes  # its path, or a picture from an export
    spans: tuple[Span, ...]  # in order
    is_video: bool = False
    time: float | None = None  # seconds on any clock
    place: int = 0  # where there is no time order, what comes nearest to it

    def label_at(self, seconds: float) -> str | None:
        seconds = seconds + ROUNDING if self.is_video else 0.0
        begun = bisect.bisect_right(self.spans, seconds, key=lambda span: span.start)
        return self.spans[begun - 1].label if begun and seconds < self.spans[begun - 1].end else None


@dataclass(frozen=True)
class Footage:
    cameras: dict[str, list[Shot]]  # each in the order to be played
    missing: dict[str, str]  # each file that is left out already, and why
    in_time_order: bool = True
    is_cropped: bool = False  # its pictures show a region, and not the whole frame

    def shots(self) -> Iterator[Shot]:
        return (shot for shots in self.cameras.values() for shot in shots)

    def labels(self) -> list[str]:
        """Each spelling once, in the order in which they come."""
        return list(dict.fromkeys(span.label for shot in self.shots() for span in shot.spans))
