"""What a pipeline tells of its frames and cameras."""

from dataclasses import dataclass, field

from bpre.runtime.imaging.framing import WHOLE, Framing
from bpre.runtime.imaging.pictures import ImageLike
from bpre.runtime.learning.learner import Result


@dataclass(frozen=True)
class Report:
    """One region's `result` for one frame, or the `error` that came instead."""

    source: str
    frame: int
    time: float
    camera: str  # the name of the source
    result: Result | None = None
    error: str | None = None
    region: str | None = None  # None for an error that concerns the whole frame or camera
    still: bool = False  # the encoder was skipped, and this is the last result again
    is_event: bool = False  # with this frame, a new label has held for long enough
    previous: str | None = None  # in an event, the label that held before
    framing: Framing = field(default=WHOLE, repr=False, compare=False)
    image: ImageLike | None = field(default=None, repr=False, compare=False)  # the whole frame
    pixels: bytes = field(default=b"", repr=False, compare=False)  # RGB, of the square that the model saw


@dataclass(frozen=True)
class Counts:
    """Of one camera, over all its regions."""

    answered: int = 0
    still: int = 0  # of those answered
    blank: int = 0  # of those answered
    bad: int = 0
    dropped: int = 0
    reconnects: int = 0
