"""A region's frame that has an id, so that it can be shown and taught later."""

import threading
from collections import OrderedDict
from dataclasses import dataclass, field

from bpre.runtime.imaging.blank import Colour
from bpre.server.states import RegionKey, Sight

MOST_SHOWN = 2000  # frames, of about 20 KB each


@dataclass(frozen=True)
class KeptFrame:
    id: str
    picture: bytes = field(repr=False)
    time: float | None = None  # when the camera saw it, if that is known
    embedding: bytes | None = field(default=None, repr=False)  # None if it must be made from the picture
    blank: Colour | None = None

    @classmethod
    def of(cls, sight: Sight) -> "KeptFrame":
        return cls(sight.id, sight.picture, sight.time, sight.embedding, sight.prepared.blank)


class ShownFrames:
    """The latest that were given out, so that a correction can be for the very frame that its author saw."""

    def __init__(self) -> None:
        self._frames: OrderedDict[tuple[RegionKey, str], KeptFrame] = OrderedDict()
        self._lock = threading.Lock()

    def show(self, key: RegionKey, sight: Sight) -> KeptFrame:
        return self.keep(key, self.frame(key, sight.id) or KeptFrame.of(sight))

    def keep(self, key: RegionKey, frame: KeptFrame) -> KeptFrame:
        with self._lock:
            self._frames[key, frame.id] = frame
            self._frames.move_to_end((key, frame.id))
            if len(self._frames) > MOST_SHOWN:
                self._frames.popitem(last=False)
        return frame

    def frame(self, key: RegionKey, identity: str) -> KeptFrame | None:
        return self._frames.get((key, identity))
