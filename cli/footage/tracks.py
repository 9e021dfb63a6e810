"""What was true of each frame, and what was answered. It takes a few bytes a frame, so hours of video fit."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

from bpre.runtime.classes import class_key
from bpre.runtime.imaging.framing import Framing
from bpre.runtime.learning.learner import UNKNOWN

NONE = -1  # in place of an outcome: the frame has no label, or no answer


class Outcomes:
    """The answers that a run can give, by number. A background class is not one: it gives unknown, the last."""

    def __init__(self, classes: Sequence[str], background: Sequence[str]) -> None:
        ignored = {UNKNOWN, *map(class_key, background)}
        self.names = [*(name for name in classes if class_key(name) not in ignored), UNKNOWN]
        self.unknown = len(self.names) - 1
        numbers = {class_key(name): number for number, name in enumerate(self.names)}
        self.number = cache(lambda label: NONE if label is None else numbers.get(class_key(label), self.unknown))


@dataclass
class Timeline:
    """Each array has an item for every frame, camera after camera."""

    truth: "array[int]" = field(default_factory=lambda: array("h"))
    time: "array[float]" = field(default_factory=lambda: array("d"))  # NaN where there is none
    place: "array[int]" = field(default_factory=lambda: array("i"))  # see `Shot.place`
    cameras: dict[str, slice] = field(default_factory=dict)
    recordings: list[int] = field(default_factory=list)  # the first frame of each video, and of each row of photos

    def add(self, truth: int, time: float, place: int, begins_recording: bool) -> int:
        """Returns the frame's number."""
        frame = len(self.truth)
        self.truth.append(truth)
        self.time.append(time)
        self.place.append(place)
        if begins_recording:
            self.recordings.append(frame)
        return frame


@dataclass
class AnswerTrack:
    """One candidate's answers to the frames of a timeline."""

    answers: "array[int]" = field(default_factory=lambda: array("h"))  # NONE for a frame that is left out
    held: "array[int]" = field(default_factory=lambda: array("h"))  # the label of the last event
    zero_shot: "array[int]" = field(default_factory=lambda: array("h"))
    corrected: list[tuple[int, int]] = field(default_factory=list)  # see `Corrector.made`
    taught: int = 0  # frames that are left out, as they are examples too
    unreadable: dict[str, str] = field(default_factory=dict)
    framings: dict[str, Framing] = field(default_factory=dict)  # by camera, with the fit and frame size filled in
