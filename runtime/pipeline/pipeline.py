"""The loop that takes each camera's frames in turn, answers them, and delivers the reports."""

import atexit
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack
from typing import Any, NamedTuple, TypeVar

from bpre.runtime.errors import BpreError, FrameError, UsageError
from bpre.runtime.model.model import Model
from bpre.runtime.pipeline.crops import Crop
from bpre.runtime.pipeline.lanes import Crops, Job, Lane, Watched
from bpre.runtime.pipeline.read_ahead import ReadAhead
from bpre.runtime.pipeline.region import Region
from bpre.runtime.pipeline.reports import Report
from bpre.runtime.pipeline.saving import Saver
from bpre.runtime.pipeline.supervision import SourceEndedError
from bpre.runtime.pipeline.workers import THREAD_PREFIX, command, on_device, start_thread
from bpre.runtime.sources.base import Frame, Source

Value = TypeVar("Value")
IDLE = 0.1  # seconds between looks at the stop flag and the checkpoints, while nothing else happens

# Called on the pipeline's thread, so it must not block. It may return a future, which says whether the report was
# delivered: no other frame is answered until then, though commands and saves go on.
Subscriber = Callable[[Report], Future[bool] | None]


class _Turn(NamedTuple):
    camera: Watched
    frame: Frame
    jobs: Sequence[Job] | FrameError


class Pipeline:
    """Any thread may give commands, and gets their futures. They run between two answers, wholly or not at all.

    It runs until it is stopped, or has cameras and all have ended or been given up. An `endless` one gives up none,
    and is for sources that never end. A lane that it takes in, it saves and closes.
    """

    def __init__(self, model: Model, endless: bool = False) -> None:
        self.cameras: Mapping[str, Watched] = {}  # replaced and never changed, so any thread may read it
        self.ended: Future[None] = Future()  # once all is saved and closed; it holds any failure
        self.stopped = False
        self.heartbeat = time.monotonic()  # when its thread and the device's were last seen at work
        self._model, self._endless, self._ahead = model, endless, ReadAhead[Crops]()
        self._subscribers: list[Subscriber] = []
        self._failure: Exception | None = None
        self._closing = self._over = self._has_answered = False
        self._once = threading.Lock()

    def submit(self, action: Callable[..., Value], *arguments: Any) -> Future[Value]:
        """Queue any other command, such as a method of a `Region`."""
        return command(action)(*arguments)

    @command
    def add_camera(self, source: Source, lanes: Sequence[Lane]) -> None:
        self.check_camera(source.name, [lane.region for lane in lanes])
        camera = Watched(self._model, source, {lane.name: lane for lane in lanes})
        before, self.cameras = self.cameras, {**self.cameras, source.name: camera}  # before its first frame can come
        try:
            self._ahead.add(source, camera.prepare)
        except BaseException:
            self.cameras = before
            raise
        if not before:  # a program that just ends still saves, and leaves no thread in a decoder
            atexit.register(self.close)

    @command
    def remove_camera(self, name: str) -> None:
        """If one of its checkpoints cannot be saved, the camera stays."""
        camera = self.camera(name)
        for saver in _savers([camera]):
            saver.save()
        self.cameras = {key: other for key, other in self.cameras.items() if other is not camera}
        self._ahead.remove(camera.source)
        _close([camera])

    @command
    def add_region(self, camera_name: str, lane: Lane) -> None:
        self.check_region(camera_name, lane.name, lane.region)
        camera = self.camera(camera_name)
        camera.lanes = {**camera.lanes, lane.name: lane}

    @command
    def remove_region(self, camera_name: str, name: str) -> None:
        """If its checkpoint cannot be saved, the region stays."""
        camera = self.camera(camera_name)
        if name not in camera.lanes:
            raise UsageError(f"{camera_name} has no region {name!r}. It has: {', '.join(camera.lanes) or 'none'}.")
        if saver := camera.lanes[name].saver:
            saver.save()
            saver.close()
        camera.lanes = {key: lane for key, lane in camera.lanes.items() if key != name}

    def camera(self, name: str) -> Watched:
        self._check_running()
        if name not in self.cameras:
            raise UsageError(f"There is no camera {name!r}. There are: {', '.join(self.cameras) or 'none'}.")
        return self.cameras[name]

    def check_camera(self, name: str, regions: Sequence[Region]) -> None:
        """Raise if `add_camera` would."""
        self._check_running()
        if name in self.cameras:
            raise UsageError(f"There is already a camera {name}. Remove it first, or give this one another name.")
        self._check_unused(regions)

    def check_region(self, camera_name: str, name: str, region: Region) -> None:
        """Raise if `add_region` would."""
        if name in self.camera(camera_name).lanes:
            raise UsageError(f"{camera_name} already has a region {name!r}.")
        self._check_unused([region])

    def subscribe(self, subscriber: Subscriber) -> None:
        self._subscribers = [*self._subscribers, subscriber]

    def start(self) -> None:
        if self._once.acquire(blocking=False):
            start_thread("pipeline", self._run)

    def stop(self) -> None:
        """End after the frame in hand, even if every source is stalled. Safe in signal handlers."""
        self.stopped = True

    def close(self) -> None:
        """Stop, wait for no more deliveries, and return once all is saved and closed."""
        self._closing = True
        if self._once.acquire(blocking=False):
            self._run()
        if not threading.current_thread().name.startswith(THREAD_PREFIX):
            wait([self.ended])  # but our own threads get here when they collect a stream that was dropped

    def _check_running(self) -> None:
        if self._over:
            raise UsageError("This stream has ended. Make a new one.")

    def _check_unused(self, regions: Sequence[Region]) -> None:
        if any(region.model is not self._model for region in regions):
            raise UsageError("All regions share one model. Make this classifier with `fork()` from one that runs here.")
        every = [*regions, *(lane.region for camera in self.cameras.values() for lane in camera.lanes.values())]
        if len(set(every)) < len(every):
            raise UsageError("That classifier already answers for a region. Give this one a `fork()` of it.")

    def _run(self) -> None:
        try:
            with ExitStack() as stack:
                stack.callback(self._ahead.close)
                stack.callback(on_device, self._finish)
                self._loop()
            if self._failure:
                raise self._failure
        except BaseException as error:
            self.ended.set_exception(error)
        else:
            self.ended.set_result(None)
        atexit.unregister(self.close)

    def _loop(self) -> None:
        turns: list[_Turn] = []
        while not (self.stopped or self._closing):
            if not turns:
                turns = self._gather()
                self._encode_together(_to_encode(turns))
            if turns:
                self._take_turn(*turns.pop(0))
            elif on_device(self._has_run_out):
                return
            self._save_if_due()
            self.heartbeat = time.monotonic()

    def _gather(self) -> list[_Turn]:
        """The frame whose turn it is. For a GPU, also those that are ready with it, up to a batch."""
        taken = self._ahead.take(IDLE)
        turns: list[_Turn] = []
        passed_over: set[Source] = set()  # whether their next frames need the encoder depends on these ones' answers
        while taken:
            if turn := self._plan(*taken):
                turns.append(turn)
                if turn.camera.is_gated(turn.frame) or turn.frame.live:
                    passed_over.add(turn.camera.source)
            has_room = max(len(_to_encode(turns)), len(turns)) < self._model.batch_size
            taken = self._ahead.take_ready(passed_over) if has_room else None
        return turns

    def _encode_together(self, crops: Sequence[Crop]) -> None:
        if len(crops) > 1 and self._model.batch_size > 1:
            encoded = on_device(self._model.encode_together, [crop.prepared for crop in crops])
            for crop, prepared in zip(crops, encoded, strict=True):
                crop.prepared = prepared

    def _plan(self, source: Source, frame: Frame, crops: Crops | FrameError) -> _Turn | None:
        camera = self.cameras.get(source.name)
        if not camera or camera.source is not source:
            return None
        return _Turn(camera, frame, crops if isinstance(crops, FrameError) else camera.jobs(frame, crops))

    def _take_turn(self, camera: Watched, frame: Frame, jobs: Sequence[Job] | FrameError) -> None:
        if self.cameras.get(camera.source.name) is not camera:
            return
        if isinstance(jobs, SourceEndedError):
            self._failure = self._failure or jobs.failure
            if not set(self._ahead.running()) - {camera.source}:  # the run ends with that failure, so it needs no line
                return
        if isinstance(jobs, FrameError):
            delivered, answered = self._deliver(camera.failed(frame, jobs)), False
        else:
            assert not isinstance(frame.image, FrameError)
            camera.latest = time.monotonic(), frame.image
            delivered, answered = False, True  # a frame that no region answers is not done
            for job in jobs:
                if report := on_device(camera.answer, frame, job):
                    self._has_answered |= report.result is not None
                    if not (delivered := self._deliver(report)):
                        break
        if delivered and frame.on_delivered:
            frame.on_delivered(answered)

    def _deliver(self, report: Report) -> bool:
        if self._closing:
            return False
        receipts = [receipt for subscriber in self._subscribers if (receipt := subscriber(report))]
        saved = False
        while wait(receipts, IDLE).not_done:
            if self._closing:
                return False
            if self.stopped and not saved:  # whoever is being waited for may never come back
                on_device(self._try_to_save_all)
                saved = True
            self._save_if_due()
        return all(receipt.result() for receipt in receipts)

    def _save_if_due(self) -> None:
        """One at a time, with frames in between: many regions that began together fall due together."""
        if any(saver.is_due() for saver in _savers(self.cameras.values())):
            on_device(self._save_one)

    def _save_one(self) -> None:
        if due := [saver for saver in _savers(self.cameras.values()) if saver.is_due()]:
            min(due, key=lambda saver: saver.pace.looked).tick()

    def _try_to_save_all(self) -> None:
        for saver in _savers(self.cameras.values()):
            saver.try_to_save()

    def _has_run_out(self) -> bool:
        """A run that has ever had a frame waits for ever. One that has not most likely has a wrong address."""
        if self._endless:
            return False
        running = self._ahead.running()
        if running and not self._has_answered and all(source.reason_to_give_up for source in running):
            causes = "; ".join(f"{source.name}: {source.reason_to_give_up}" for source in running)
            raise BpreError(f"No camera gave a frame ({causes}). Check the address, the password and the network.")
        self._over = bool(self.cameras) and not running
        return self._over

    def _finish(self) -> None:
        self._over = True
        _close(self.cameras.values())


def _to_encode(turns: Iterable[_Turn]) -> list[Crop]:
    jobs = (job for turn in turns if not isinstance(turn.jobs, FrameError) for job in turn.jobs)
    return [job.crop for job in jobs if job.is_admitted and job.crop.cut()]


def _savers(cameras: Iterable[Watched]) -> list[Saver]:
    return [lane.saver for camera in cameras for lane in camera.lanes.values() if lane.saver]


def _close(cameras: Iterable[Watched]) -> None:
    """Everything is closed even if something fails."""
    with ExitStack() as stack:
        for camera in cameras:
            stack.callback(camera.source.close)
            for saver in _savers([camera]):
                stack.callback(saver.close)
            camera.lanes = {}
