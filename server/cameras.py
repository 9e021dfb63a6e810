"""A camera that is being served: whether it is up, and where its reports go."""

import math
import time
from collections.abc import Mapping

from bpre.runtime.errors import DeviceAwayError, FrameError
from bpre.runtime.imaging.framing import Framing
from bpre.runtime.imaging.pictures import ImageLike, read_image
from bpre.runtime.pipeline.lanes import Watched
from bpre.runtime.pipeline.pipeline import Pipeline
from bpre.runtime.pipeline.reports import Report
from bpre.runtime.sources.base import Source
from bpre.server.errors import ConflictError
from bpre.server.pictures import as_jpeg, check_posted
from bpre.server.regions import ServedRegion
from bpre.server.sources import PostedFrames, SourcePlan
from bpre.server.states import Sight

GRACE = 3.0  # seconds in which a damaged frame or a dropped connection may mend without the camera counting as down
LONGEST_DELAY = 60.0  # seconds from a frame to its answer; more means that the clock has been set
PICTURE_SIDE = 1280
WAITING = "no frame has come yet"


class ServedCamera:
    """`regions` is replaced and never changed, so any thread may read it."""

    def __init__(
        self, pipeline: Pipeline, plan: SourcePlan, source: Source, regions: Mapping[str, ServedRegion]
    ) -> None:
        self.name, self.plan, self.source, self.regions, self._pipeline = source.name, plan, source, regions, pipeline
        self._error = -math.inf, ""  # the last, and when
        self._posted: list[Report] = []  # those of the frame that was posted last

    @property
    def watched(self) -> Watched | None:
        return self._pipeline.cameras.get(self.name)

    @property
    def latest_image(self) -> ImageLike | None:
        return watched.latest[1] if (watched := self.watched) and watched.latest else None

    @property
    def frame_age(self) -> float:
        return time.monotonic() - watched.latest[0] if (watched := self.watched) and watched.latest else math.inf

    @property
    def device_trouble(self) -> str | None:
        """Why a remote encoder answers none of its frames, once that has lasted."""
        outage = (watched := self.watched) and watched.model.outage
        return outage.reason if outage and time.monotonic() - outage.since > GRACE else None

    def why_down(self) -> str | None:
        if self.device_trouble:
            return "Triton is away"
        age, timeout, trouble = self.frame_age - self.plan.period, self.plan.timeout, self.source.trouble
        if self.plan.is_steady and time.monotonic() - self._error[0] < self.frame_age:
            trouble = trouble or self._error[1]
        if trouble and age > GRACE:
            return trouble
        if timeout is None:  # silence is no fault, so what it showed before a restart still holds
            has_shown = age < math.inf or any(region.tracker.state.label for region in self.regions.values())
            return None if has_shown else WAITING
        if age == math.inf:
            return WAITING
        return f"no frame has come for {timeout:g} s" if age > timeout else None

    def take(self, report: Report) -> None:
        """For the pipeline's thread."""
        if isinstance(self.source, PostedFrames):
            self._posted.append(report)
        region = self.regions.get(report.region or "")
        if not (report.result and report.prepared):
            self._error = time.monotonic(), report.error or ""
        elif region and report.framing == region.region.framing:  # or it has been aimed anew since
            now, is_file = time.time(), self.plan.is_folder
            when = now if is_file and report.in_video_file else report.time
            delay = 0.0 if is_file or not 0 <= now - when <= LONGEST_DELAY else now - when
            region.see(Sight(report.result, report.prepared, when, time.monotonic() - delay))

    def post(self, image: bytes) -> list[Report]:
        """One caller at a time."""
        if not isinstance(self.source, PostedFrames):
            raise ConflictError(f"{self.name} has a source of its own. Post frames to a camera that has none.")
        check_posted(image)
        self._check_device()
        self._posted = taken = list[Report]()
        number = self.source.post(image, self._check_device)
        reports = [report for report in taken if report.frame == number]  # one that waited for Triton may come first
        if failed := next((report for report in reports if report.error), None):
            raise FrameError(failed.error)
        return reports

    def picture(self) -> bytes:
        """The whole of its last frame, no larger than a screen needs."""
        if (latest := self.latest_image) is None:
            raise ConflictError(f"{self.name} has had no frame yet.")
        image = read_image(latest, PICTURE_SIDE, Framing(fit="pad")).copy()
        image.thumbnail((PICTURE_SIDE, PICTURE_SIDE))
        return as_jpeg(image)

    def _check_device(self) -> None:
        if reason := self.device_trouble:
            raise DeviceAwayError(reason)
