"""What a pipeline tells of its frames and cameras."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from bpre.runtime.imaging.framing import WHOLE, Framing
from bpre.runtime.imaging.pictures import ImageLike
from bpre.runtime.learning.learner import Result
from bpre.runtime.model.model import Prepared
from bpre.runtime.sources.base import SourceFile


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
    since: float | None = None  # in an event, the time of the first frame that had the new label
    in_video_file: bool = False  # `time` counts from the start of that file, and is no Unix time
    file: SourceFile | None = field(default=None, repr=False, compare=False)
    framing: Framing = field(default=WHOLE, repr=False, compare=False)
    image: ImageLike | None = field(default=None, repr=False, compare=False)  # the whole frame
    prepared: Prepared | None = field(default=None, repr=False, compare=False)  # the region, as the model last took it

    @property
    def pixels(self) -> bytes:
        """RGB, of the square that the model saw."""
        return self.prepared.pixels if self.prepared else b""

    def as_line(self) -> dict[str, object]:
        """The keys of a JSON line."""
        line: dict[str, object] = {"source": self.source, "frame": self.frame, "time": round(self.time, 3)}
        if self.camera not in (self.source, "files"):
            line["camera"] = self.camera
        if not (result := self.result):
            return line | {"error": self.error}
        line |= {
            "label": result.label,
            "score": round(result.score, 6),
            "top": [{"label": label, "score": round(score, 6)} for label, score in result.top],
            "zero_shot_label": result.zero_shot_label,
            "reward": round(result.reward, 6),
        }
        return line | {mark: True for mark, is_set in (("still", self.still), ("blank", result.blank)) if is_set}


@dataclass(frozen=True)
class Counts:
    """Of one camera, over all its regions."""

    answered: int = 0
    still: int = 0  # of those answered
    blank: int = 0  # of those answered
    bad: int = 0
    dropped: int = 0
    reconnects: int = 0


class StageTimes:
    """How often each stage of the work has run, and for how many seconds in all."""

    def __init__(self) -> None:
        self.totals = dict.fromkeys(("decode", "encode", "step"), (0, 0.0))

    @contextmanager
    def timing(self, stage: str, runs: int = 1) -> Iterator[None]:
        """With no `runs`, this is more of one that has been counted."""
        began = time.perf_counter()
        yield
        before, seconds = self.totals[stage]
        self.totals[stage] = before + runs, seconds + time.perf_counter() - began
