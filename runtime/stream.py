"""Sources in, answers out: the loop behind `bpre run`."""

import logging
import os
from collections.abc import Generator, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from bpre.runtime.classifier import Classifier, Prepared, Result
from bpre.runtime.errors import BpreError, FrameError, UsageError
from bpre.runtime.imaging.framing import Framing
from bpre.runtime.imaging.pictures import ImageLike
from bpre.runtime.keeper import Keeper
from bpre.runtime.pipeline.changes import Events, Stillness, view_of
from bpre.runtime.sources.base import Frame, Reading, Source
from bpre.runtime.sources.choose import choose_sources
from bpre.runtime.sources.intake import Intake

log = logging.getLogger(__name__)

IDLE = 0.1  # seconds between looks at the stop flag and the checkpoints, while no frame comes
PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Routine:
    """What is done around each source's classifier. Each field is the `bpre run` option of the same name."""

    state: PathLike | None = None
    save_every: float = 60.0
    examples: PathLike | None = None
    events: int | None = None
    skip_still: float | None = None

    def __post_init__(self) -> None:
        if self.state is not None:
            path = Path(self.state).expanduser()
            if path.is_dir() or not path.parent.is_dir():
                raise UsageError(f"The state must be a file in a folder that exists, and {path} is not.")
        if not self.save_every >= 0:
            raise UsageError(f"The time between saves must be 0 seconds or more, not {self.save_every}.")
        if self.events is not None and self.events < 1:
            raise UsageError(f"A label must hold for at least 1 frame to be an event, not {self.events}.")
        if self.skip_still is not None and not 0 < self.skip_still < 100:
            raise UsageError(f"The stillness threshold is a percentage between 0 and 100, not {self.skip_still}.")


@dataclass(frozen=True)
class Report:
    """One frame's `result`, or the `error` that it gave instead."""

    source: str
    frame: int
    time: float
    camera: str  # the name of the source whose state answered
    result: Result | None = None
    error: str | None = None
    still: bool = False  # the encoder was skipped, and this is the last result again
    previous: str | None = None  # in an event, the label that held before
    image: ImageLike | None = field(default=None, repr=False, compare=False)  # for `read_image`
    pixels: bytes = field(default=b"", repr=False, compare=False)  # RGB, of the square that the model saw


@dataclass(frozen=True)
class Counts:
    answered: int
    still: int  # of those answered
    bad: int
    dropped: int
    reconnects: int


@dataclass
class _Lane:
    """All that one source has to itself."""

    classifier: Classifier
    stillness: Stillness | None
    events: Events | None
    last: Result | None = None
    answered: int = 0
    still: int = 0
    bad: int = 0


class Stream:
    """Iterate over it, once, for a `Report` on each frame.

    `sources` are what `bpre run` takes, read as `reading` says. The first is answered by `classifier`, and each other
    by a fork of it; `classifiers` has them by name. `framings` gives sources their own framing, by name.
    """

    def __init__(
        self,
        classifier: Classifier,
        sources: PathLike | Iterable[PathLike | Source],
        reading: Reading | None = None,
        routine: Routine | None = None,
        framings: Mapping[str, Framing] | None = None,
    ) -> None:
        self.routine = routine = routine or Routine()
        given = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
        self.sources = [source for source in given if isinstance(source, Source)]
        if (specs := [spec for spec in given if not isinstance(spec, Source)]) or not given:
            self.sources += choose_sources(specs, reading or Reading())
        self.classifiers = {each.name: classifier.fork() if n else classifier for n, each in enumerate(self.sources)}
        for name, framing in (framings or {}).items():
            self.classifiers[name].framing = framing
        self._lanes = {
            source: _Lane(
                self.classifiers[source.name],
                Stillness(routine.skip_still) if routine.skip_still else None,
                Events(routine.events) if routine.events else None,
            )
            for source in self.sources
        }
        self._intake = Intake[Prepared](self._prepare, partial(self._prepare, encode=not routine.skip_still))
        self.stopped = self._begun = False

    def stop(self) -> None:
        """End after the frame in hand, even if every source is stalled. Safe in signal handlers and other threads."""
        self.stopped = True

    def counts(self, source: Source) -> Counts:
        lane = self._lanes[source]
        return Counts(lane.answered, lane.still, lane.bad, self._intake.dropped[source], source.reconnects)

    def __iter__(self) -> Generator[Report, None, None]:
        if self._begun:
            raise UsageError("A Stream can be iterated once. Keep `iter(stream)` to go on later, or make a new one.")
        self._begun = True
        state, every, examples = self.routine.state, self.routine.save_every, self.routine.examples
        with ExitStack() as stack:
            stack.callback(self._intake.close)
            keepers = [
                stack.enter_context(Keeper(lane.classifier, self._state_path(source, state), every))
                for source, lane in self._lanes.items()
                if state is not None
            ]
            for lane in self._lanes.values():
                if examples is not None and not self.stopped:
                    lane.classifier.teach_folder(examples)
            for source, lane in self._lanes.items():
                self._intake.start(source, lane.classifier.notes.get(source.name))
            while not (self.stopped or self._intake.finished):
                if not (taken := self._intake.take(IDLE)):
                    self._check_hope()
                elif report := self._answer(*taken):
                    yield report
                for keeper in keepers:
                    keeper.tick()

    def _prepare(self, source: Source, image: ImageLike, encode: bool = False) -> Prepared:
        return self._lanes[source].classifier.prepare(image, encode=encode)

    def _state_path(self, source: Source, state: PathLike) -> Path:
        if len(self.sources) == 1:
            return Path(state)
        path = source.own_path(Path(state))
        if Path(state).is_file() and not path.exists():
            log.warning("%s starts afresh in %s. To go on from %s, copy it there first.", source.name, path, state)
        return path

    def _answer(self, source: Source, frame: Frame, prepared: Prepared | FrameError) -> Report | None:
        lane, where = self._lanes[source], (frame.source, frame.number, frame.time, source.name)
        if frame.bookmark:
            lane.classifier.notes[source.name] = frame.bookmark
        try:
            if isinstance(prepared, FrameError):
                raise prepared
            still = lane.stillness is not None and lane.stillness.is_still(view_of(prepared.pixels))
            result = lane.last if still and lane.last else lane.classifier.classify(prepared)
        except FrameError as error:
            lane.bad += 1
            if lane.stillness:
                lane.stillness.forget()
            return Report(*where, error=str(error))
        lane.last = result
        lane.answered += 1
        lane.still += still
        if lane.events and not lane.events.changes(result.label):
            return None
        previous = lane.events.previous if lane.events else None
        image = None if isinstance(frame.image, FrameError) else frame.image
        return Report(*where, result, still=still, previous=previous, image=image, pixels=prepared.pixels)

    def _check_hope(self) -> None:
        """A run that has ever had a frame waits for ever. One that has not most likely has a wrong address."""
        running = self._intake.running()
        if (
            running
            and all(source.reason_to_give_up for source in running)
            and not any(x.answered for x in self._lanes.values())
        ):
            causes = "; ".join(f"{source.name}: {source.reason_to_give_up}" for source in running)
            raise BpreError(f"No camera gave a frame ({causes}). Check the address, the password and the network.")
