"""What every source gives, and the options that sources share."""

import hashlib
import math
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from dataclasses import dataclass
from pathlib import Path

from bpre.runtime.errors import FrameError, UsageError
from bpre.runtime.imaging.pictures import MAX_PIXELS, ImageLike

PATIENCE = 3  # timeouts that a run waits for its very first frame


@dataclass(frozen=True)
class Reading:
    """How sources are read. Each field is the `bpre run` option of the same name."""

    fps: float | None = None
    timeout: float = 10.0
    watch: bool = False
    raw: tuple[int, int] | None = None
    live: bool = False
    trust: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.fps is not None and not 1e-6 <= self.fps < math.inf:
            raise UsageError(f"fps must be a number above 0, not {self.fps}.")
        if not 0 < self.timeout <= 86400:
            raise UsageError(f"timeout must be above 0 and at most 86400 seconds, not {self.timeout}.")
        if self.raw and (min(self.raw) < 1 or math.prod(self.raw) > MAX_PIXELS):
            raise UsageError(f"A raw frame must have from 1 to {MAX_PIXELS:,} pixels.")


@dataclass(frozen=True)
class Frame:
    source: str  # the file, or the camera without its password
    number: int  # from 0; frames that are skipped or dropped use up their numbers
    time: float  # seconds into a video file; for anything else, Unix time
    image: ImageLike | FrameError
    live: bool = False  # a newer frame may take this one's place
    in_video_file: bool = False  # its number and time count from the start of that file
    on_delivered: Callable[[bool], None] | None = None  # told whether it had an answer, once its lines are delivered


class Source(ABC):
    """Frames that one state learns from. `name` is the same from run to run, and holds no secret."""

    is_camera = True  # all its frames show one view, whatever their size

    def __init__(self, name: str, reading: Reading) -> None:
        self.name = name
        self.reading = reading
        self.reconnects = self.dropped = 0
        self.waited = 0.0  # seconds for which it last stood in line, with a live frame
        self.trouble: str | None = None  # what has gone wrong since the last good frame, if the source knows
        self.reason_to_give_up: str | None = None  # why there is little point in waiting for a first frame

    @abstractmethod
    def frames(self, stop: threading.Event) -> Generator[Frame, None, None]:
        """Read until the end. A source that waits does so on `stop`."""

    def interrupt(self) -> None:  # noqa: B027 (a source that waits only on `stop` has nothing to do)
        """Called from another thread once `stop` is set. It makes a `frames` that is blocked in a read end at once."""

    def close(self) -> None:  # noqa: B027
        """Called once, after the last of its frames has been delivered."""

    @property
    def finite(self) -> bool:
        return False

    def count(self, stop: threading.Event) -> int | None:
        """About how many frames there will be. This may take a while, unless `stop` is set."""
        return None

    def reads(self, path: Path) -> bool:
        """Whether a file at `path` would be read as a frame."""
        return False

    def own_path(self, path: Path) -> Path:
        """This source's variant of a path that was given for several: state.bin becomes state.gate.bin."""
        return tagged_path(path, self.name)

    def former_path(self, path: Path) -> Path | None:
        """What `own_path` was in bpre 0.1, if that differs. It may hold a secret: rename the file, never show it."""
        return None


class RateCap:
    """Picks the frames that keep a stream at `fps` or below."""

    def __init__(self, fps: float | None) -> None:
        self.period = 1 / fps if fps else 0.0
        self.due = -math.inf

    def is_due(self, time: float) -> bool:
        return not self.due - 2 * self.period < time < self.due - 0.001  # any earlier, and the clock has started over

    def admits(self, time: float) -> bool:
        if not self.is_due(time):
            return False
        on_beat = abs(time - self.due) < self.period
        self.due = (self.due if on_beat else time) + self.period
        return True


def tagged_path(path: Path, name: str) -> Path:
    return path.with_name(f"{path.stem}.{name_tag(name)}{path.suffix}")


def name_tag(name: str) -> str:
    """Letters, digits, - and _ that stand for this name and no other."""
    tag = slug(name.split("://")[-1])
    return tag if tag == name else f"{tag}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def slug(text: str) -> str:
    """`text`, made fit for a file name."""
    return re.sub(r"[^A-Za-z0-9_-]+", "-", text).strip("-")[-60:]
