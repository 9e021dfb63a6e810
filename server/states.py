"""A region's state: the label that holds, and how another takes its place."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

from bpre.runtime.learning.learner import UNKNOWN, Result
from bpre.runtime.model.model import Prepared
from bpre.runtime.pipeline.region import example_id
from bpre.server.pictures import picture_of

Cause = Literal["seen", "corrected", "edited"]


class RegionKey(NamedTuple):
    camera: str
    region: str


@dataclass(frozen=True)
class Sight:
    """One region of one frame, with its answer."""

    result: Result
    prepared: Prepared
    time: float  # Unix time
    taken: float  # the same by time.monotonic, which a clock that is being set does not move

    @cached_property
    def id(self) -> str:
        """It is also the id of the example that this would make."""
        return example_id(self.prepared)

    @cached_property
    def picture(self) -> bytes:
        return picture_of(self.prepared, self.id)

    @property
    def embedding(self) -> bytes:
        assert self.prepared.embeddings is not None
        return self.prepared.embeddings.tobytes()

    @property
    def label(self) -> str | None:
        """None for a view that shows nothing."""
        return None if self.result.blank and self.result.unknown else self.result.label


@dataclass(frozen=True)
class RegionState:
    held: str | None = None  # the class that held last, which a blank view hides and does not end
    previous: str | None = None
    score: float | None = None
    since: float | None = None
    blank_since: float | None = None

    @property
    def label(self) -> str | None:
        """None until there is an answer."""
        return self.held if self.blank_since is None else UNKNOWN

    def facts(self) -> dict[str, object]:
        blank = self.blank_since is not None
        return {
            "label": self.label,
            "score": None if blank else self.score,
            "since": self.blank_since if blank else self.since,
            "previous": self.held if blank else self.previous,
            "blank": blank,
        }


@dataclass(frozen=True)
class Change:
    key: RegionKey
    state: RegionState
    sight: Sight
    cause: Cause
    is_event: bool  # the class has changed, which it has not when the view goes blank or comes back


@dataclass(frozen=True)
class Event:
    """A change of a region's class."""

    id: int
    camera: str
    region: str
    label: str
    previous: str | None
    score: float
    since: float
    published: float
    cause: Cause
    frame: str


class Tracker:
    """A new label becomes the state once it has been every frame's answer for `hold` seconds.

    A hold may end between two frames, unless the last is more than `patience` seconds old: a camera that stalls on
    one odd frame has not shown that it lasts.
    """

    def __init__(self, key: RegionKey, state: RegionState) -> None:
        self.key, self.state = key, state
        self.hold, self.patience = 0.0, math.inf
        self._run: tuple[Sight, Sight] | None = None  # the first and the latest frame of a new label

    @property
    def deadline(self) -> float:
        """When `tick` will change the state, if no frame comes before."""
        if not self._run:
            return math.inf
        first, latest = self._run
        return first.taken + self.hold if first.taken + self.hold <= latest.taken + self.patience else math.inf

    @property
    def coming(self) -> str | None:
        """The label that is in its hold."""
        return (run[0].label or UNKNOWN) if (run := self._run) else None

    def see(self, sight: Sight) -> Change | None:
        if self._holds(sight):
            self._run, self.state = None, replace(self.state, score=_score(sight)) if sight.label else self.state
            return None
        first = self._run[0] if self._run and self._run[0].label == sight.label else sight
        self._run = first, sight
        if self.state.label is None or sight.taken - first.taken >= self.hold:  # a first answer has nothing to outlast
            return self._change(first, sight, "seen")
        return None

    def tick(self, now: float) -> Change | None:
        return self._change(*self._run, "seen") if self._run and now >= self.deadline else None

    def overrule(self, sight: Sight, cause: Cause) -> Change | None:
        """Take this answer with no hold."""
        return self.see(sight) if self._holds(sight) else self._change(sight, sight, cause)

    def set_labels(self, labels: Collection[str]) -> None:
        """A class that has been removed no longer holds."""
        self._run = None
        if self.state.held not in (None, UNKNOWN, *labels):
            self.state = RegionState(previous=self.state.held)

    def interrupt(self) -> None:
        """The camera is down or gone, so a new label has not lasted."""
        self._run = None

    def _holds(self, sight: Sight) -> bool:
        if self.state.blank_since is not None:
            return sight.label is None
        return sight.label is not None and sight.label == self.state.held

    def _change(self, first: Sight, latest: Sight, cause: Cause) -> Change:
        old, began = self.state, round(first.time, 3)
        last = old.held or old.previous  # which is not held if its class was removed
        if latest.label is None:
            self.state = replace(old, blank_since=began)
        elif latest.label == old.held:
            self.state = replace(old, score=_score(latest), blank_since=None)
        else:
            self.state = RegionState(latest.label, None if latest.label == last else last, _score(latest), began)
        self._run = None
        return Change(self.key, self.state, latest, cause, is_event=latest.label not in (None, last))


def _score(sight: Sight) -> float:
    return round(sight.result.score, 6)
