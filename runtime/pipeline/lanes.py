"""A camera in a pipeline, and for each of its regions the lane in which frames become reports."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from bpre.runtime.errors import FrameError
from bpre.runtime.imaging.framing import Framing
from bpre.runtime.imaging.pictures import ImageLike
from bpre.runtime.learning.learner import Result
from bpre.runtime.model.model import Model, Prepared
from bpre.runtime.pipeline.crops import Crop
from bpre.runtime.pipeline.events import Events
from bpre.runtime.pipeline.gates import ChangeGate, Gate
from bpre.runtime.pipeline.region import Region
from bpre.runtime.pipeline.reports import Counts, Report, StageTimes
from bpre.runtime.pipeline.saving import Saver
from bpre.runtime.sources.base import Frame, Source

log = logging.getLogger(__name__)

BUSY = 3  # frames in a row that needed the encoder, after which the next are likely to

Crops = Mapping[Framing, Crop]


class _LastEncoded(NamedTuple):
    result: Result
    prepared: Prepared
    situation: object  # in which it holds


class Lane:
    """`hold` is the frames for which a label must last to be an event. With no `make_gate`, every frame is encoded.

    Reports have their frames' embeddings only `with_embeddings`, as on a GPU that is one more copy.
    """

    def __init__(
        self,
        name: str,
        region: Region,
        saver: Saver | None = None,
        hold: int = 1,
        make_gate: Callable[[], Gate] | None = ChangeGate,
        with_embeddings: bool = False,
    ) -> None:
        self.name, self.region, self.saver = name, region, saver
        self._make_gate, self._gate = make_gate, make_gate and make_gate()
        self._hold, self._events = hold, Events(hold)
        self._with_embeddings = with_embeddings
        self._video: str | None = None
        self._last: _LastEncoded | None = None
        self._encoded_in_a_row = 0

    def gate_for(self, frame: Frame) -> Gate | None:
        return gate if (gate := self._gate) and gate.applies_to(frame) else None

    @property
    def is_busy(self) -> bool:
        """Whether the next frames are likely to need the encoder. It is a guess, which changes no answer."""
        return self._encoded_in_a_row >= BUSY

    def admits(self, frame: Frame, crop: Crop) -> bool:
        """Whether the frame needs the encoder. Ask once, and if it has a gate, after the one before has its answer."""
        if not (gate := self.gate_for(frame)) or not self._holds() or self._begins_anew(frame):
            return True
        try:
            return gate.lets_through(frame, crop)
        except FrameError:  # answering will report it
            return True

    def answer(self, camera: str, frame: Frame, crop: Crop, is_admitted: bool, stage_times: StageTimes) -> Report:
        """For the device's thread."""
        report = partial(_report, frame, camera, region=self.name)
        if self._begins_anew(frame):
            self._events, self._video, self._last = Events(self._hold), _video_of(frame), None
        last = None if is_admitted else self._holds()  # an edit may have come since
        try:
            result, prepared, _ = self._last = last or self._encode(frame, crop, stage_times)
        except FrameError as error:
            self._last = None
            return report(error=str(error))
        self._encoded_in_a_row = 0 if last else self._encoded_in_a_row + 1
        is_event = self._events.changes(None if result.blank and result.unknown else result.label, frame.time)
        event = {"is_event": True, "previous": self._events.previous, "since": self._events.since} if is_event else {}
        seen = {"framing": self.region.framing, "image": frame.image, "prepared": prepared}
        return report(result, still=bool(last), **event, **seen)

    def _begins_anew(self, frame: Frame) -> bool:
        """What held in one recording says nothing of the next."""
        return _video_of(frame) != self._video or (frame.in_video_file and frame.number == 0)

    def _situation(self) -> object:
        return self.region.learner.revision, self.region.framing

    def _holds(self) -> _LastEncoded | None:
        """The last answer, unless an edit has put it in doubt."""
        return self._last if self._last and self._last.situation == self._situation() else None

    def _encode(self, frame: Frame, crop: Crop, stage_times: StageTimes) -> _LastEncoded:
        prepared, learner = crop.prepared, self.region.learner
        with stage_times.timing("encode"):
            embeddings = self.region.model.embed(prepared)
        with stage_times.timing("step"):
            result = learner.classify(blank=prepared.blank)
        if self._make_gate and not self._holds():  # what swayed the old answers is no guide to the new
            self._gate = self._make_gate()
        if gate := self.gate_for(frame):
            gate.answered(frame, crop, result, learner.policy)
        if self._with_embeddings:
            prepared = replace(prepared, embeddings=embeddings.read())
        return _LastEncoded(result, prepared, self._situation())


class Job(NamedTuple):
    """One lane's part of one frame."""

    lane: Lane
    crop: Crop
    is_admitted: bool  # to the encoder


@dataclass(eq=False)
class Watched:
    """A source with its lanes. `lanes` is replaced and never changed, so other threads may read it."""

    model: Model
    source: Source
    lanes: Mapping[str, Lane]
    tally: Counter[str] = field(default_factory=Counter)
    stage_times: StageTimes = field(default_factory=StageTimes)
    frame_size: tuple[int, int] | None = None
    latest: tuple[float, ImageLike] | None = None  # the last good frame, and when its turn came, by time.monotonic

    def is_gated(self, frame: Frame) -> bool:
        return any(lane.gate_for(frame) for lane in self.lanes.values())

    def prepare(self, frame: Frame, side_by_side: bool) -> Crops:
        """For any thread. It decodes once, and does for each region what is sure or likely to be needed."""
        assert not isinstance(frame.image, FrameError)
        lanes = [(lane, lane.gate_for(frame), lane.region.framing) for lane in self.lanes.values()]
        framings = list({framing for _, _, framing in lanes})
        with self.stage_times.timing("decode"):
            picture = self.model.decode(frame.image, framings)
            crops = {framing: Crop(self.model, picture, framing) for framing in framings}
            for _, gate, framing in lanes:
                with suppress(FrameError):  # it comes again when that region is answered
                    if gate:
                        gate.look_ahead(crops[framing])
            for lane, gate, framing in lanes:
                prepared = crops[framing].cut() if lane.is_busy or not gate else None
                if prepared and prepared.embeddings is None and side_by_side and not gate:
                    crops[framing].prepared = self.model.encode_ahead(prepared)
        return crops

    def jobs(self, frame: Frame, crops: Crops) -> list[Job]:
        """For the pipeline's thread, which cuts the regions that need the encoder, and so spares the device's."""
        jobs = []
        for lane in self.lanes.values():
            crop = crops.get(lane.region.framing) or self._crop_late(frame, lane.region.framing)
            jobs.append(Job(lane, crop, lane.admits(frame, crop)))
        for job in jobs:  # afterwards, as regions with the same framing share a crop, and a gate may need it whole
            if job.is_admitted:
                with self.stage_times.timing("decode", runs=0):
                    job.crop.cut()
        return jobs

    def answer(self, frame: Frame, job: Job) -> Report | None:
        """For the device's thread. None if the lane has been removed since the frame came."""
        lane, crop, is_admitted = job
        if self.lanes.get(lane.name) is not lane:
            return None
        if crop.framing != lane.region.framing:
            crop = self._crop_late(frame, lane.region.framing)
        self._pin(lane.region, crop)
        report = lane.answer(self.source.name, frame, crop, is_admitted, self.stage_times)
        result = report.result
        self.tally.update(
            answered=bool(result), still=report.still, bad=not result, blank=bool(result and result.blank)
        )
        return report

    def failed(self, frame: Frame, error: FrameError) -> Report:
        self.tally["bad"] += 1
        return _report(frame, self.source.name, error=str(error))

    def counts(self) -> Counts:
        tally = {name: int(self.tally[name]) for name in ("answered", "still", "blank", "bad")}
        return Counts(**tally, dropped=self.source.dropped, reconnects=self.source.reconnects)

    def _pin(self, region: Region, crop: Crop) -> None:
        """A camera's region in pixels stays on what it first showed, whatever size the frames come in later."""
        framing = region.framing
        if not (self.source.is_camera and framing.in_pixels and crop.frame_size):
            return
        with suppress(FrameError):
            framing.box(*crop.frame_size)
            if not framing.frame_size:
                region.framing = replace(framing, frame_size=crop.frame_size)
            elif crop.frame_size not in (framing.frame_size, self.frame_size):
                log.warning(
                    "%s now sends %dx%d. Regions in pixels are scaled to it.", self.source.name, *crop.frame_size
                )
            self.frame_size = crop.frame_size

    def _crop_late(self, frame: Frame, framing: Framing) -> Crop:
        """For a region that was added or aimed anew while the frame waited."""
        assert not isinstance(frame.image, FrameError)
        try:
            return Crop(self.model, self.model.decode(frame.image, [framing]), framing)
        except FrameError as error:
            return Crop(self.model, error, framing)


def _report(frame: Frame, camera: str, result: Result | None = None, **more: Any) -> Report:
    place = frame.source, frame.number, frame.time, camera
    return Report(*place, result, in_video_file=frame.in_video_file, file=frame.file, **more)


def _video_of(frame: Frame) -> str | None:
    return frame.source if frame.in_video_file else None
