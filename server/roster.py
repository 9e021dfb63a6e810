"""A site's cameras and regions. `apply` brings the pipeline into line with a plan, and touches only what differs."""

import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress

from bpre.runtime.classes import Classes
from bpre.runtime.errors import DeviceAwayError, FrameError
from bpre.runtime.pipeline.pipeline import Pipeline
from bpre.runtime.pipeline.workers import on_device
from bpre.runtime.sources.base import name_tag
from bpre.server.cameras import ServedCamera
from bpre.server.regions import ServedRegion, Services
from bpre.server.sitefile.faults import Faults, FaultyError
from bpre.server.sitefile.plan import CameraPlan, RegionPlan, SitePlan
from bpre.server.states import RegionKey

Prototypes = Mapping[RegionKey, tuple[Classes, memoryview]]


class Roster:
    """`cameras` is replaced and never changed, so any thread may read it. `prepare` and `apply` take one at a time."""

    def __init__(self, pipeline: Pipeline, services: Services, stopping: threading.Event) -> None:
        self.cameras: Mapping[str, ServedCamera] = {}
        self._pipeline, self._services, self._stopping = pipeline, services, stopping
        self._save_every: float | None = None
        self._is_new = True

    @property
    def regions(self) -> list[ServedRegion]:
        return [region for camera in self.cameras.values() for region in camera.regions.values()]

    def prepare(self, plan: SitePlan) -> Prototypes:
        """The slow part of a change, and the last that can refuse it: encoding its prompts. Frames flow meanwhile."""
        running = {region.key: (self.cameras[region.key.camera].plan, region.plan) for region in self.regions}
        prototypes, faults = {}, Faults()
        for name, camera in plan.cameras.items():
            for key, region in ((RegionKey(name, each), region) for each, region in camera.regions.items()):
                if running.get(key) != (camera.source, region):
                    with faults.at("cameras", name, "regions", key.region, "classes"):
                        prototypes[key] = self._encode(region.classes)
        if faults:
            raise FaultyError(faults)
        return prototypes

    def apply(self, plan: SitePlan, prototypes: Prototypes) -> None:
        self._save_every, self._is_new = plan.section.save_every, False
        on_device(lambda: self._services.model.encoder)  # it opens here, even for a site with no region
        for name in set(self.cameras) - set(plan.cameras):
            self._close_camera(name)
        for name, camera in plan.cameras.items():
            self._apply_camera(name, camera, prototypes)
        self.cameras = {name: self.cameras[name] for name in plan.cameras}

    def _encode(self, classes: Classes) -> tuple[Classes, memoryview]:
        def check() -> None:
            if self._stopping.is_set():
                raise CancelledError
            if in_turn:  # the device is busy, not stuck
                self._pipeline.heartbeat = time.monotonic()

        # At the start the image encoder is left shut, so that the two do not take their memory at once.
        in_turn = self._is_new or not self._services.model.backend.runs_on_any_thread
        classes = classes.with_extra_templates(self._services.model.bundle.text.extra_templates)
        run: Callable[..., memoryview] = on_device if in_turn else lambda function, *given: function(*given)
        return classes, run(self._services.model.prototypes, classes, check)

    def _apply_camera(self, name: str, plan: CameraPlan, prototypes: Prototypes) -> None:
        camera = self.cameras.get(name)
        if not camera or camera.plan != plan.source:
            return self._open_camera(name, plan, prototypes)
        for gone in set(camera.regions) - set(plan.regions):
            self._pipeline.remove_region(name, gone).result()
            self._services.board.interrupt(camera.regions[gone].tracker)
            camera.regions = {key: region for key, region in camera.regions.items() if key != gone}
        for key, wanted in plan.regions.items():
            region = camera.regions.get(key) or ServedRegion(RegionKey(name, key), self._services)
            region.set_hold(wanted.hold, plan.source.period)
            if region.key in prototypes:
                with region.editing:
                    self._replace_region(camera, region, wanted, prototypes)
        camera.regions = {key: camera.regions[key] for key in plan.regions}

    def _replace_region(
        self, camera: ServedCamera, region: ServedRegion, plan: RegionPlan, prototypes: Prototypes
    ) -> None:
        if camera.watched and region.key.region in camera.watched.lanes:
            self._pipeline.remove_region(*region.key).result()  # which saves what the new one resumes
        lane = region.rebuild(plan, *prototypes[region.key], self._save_every)
        camera.regions = {**camera.regions, lane.name: region}
        if (image := camera.latest_image) is not None and not camera.why_down():
            with suppress(FrameError, DeviceAwayError):
                region.look_again(image)
        self._pipeline.add_region(camera.name, lane).result()

    def _open_camera(self, name: str, plan: CameraPlan, prototypes: Prototypes) -> None:
        with ExitStack() as stack:
            before = self.cameras[name].regions if name in self.cameras else {}
            for region in before.values():
                stack.enter_context(region.editing)
            last = self._pipeline.cameras.get(name)
            stays_posted = last and not (plan.source.place or self.cameras[name].plan.place)
            self._close_camera(name)
            regions, lanes = {}, []
            for key, wanted in plan.regions.items():
                regions[key] = region = before.get(key) or ServedRegion(RegionKey(name, key), self._services)
                region.set_hold(wanted.hold, plan.source.period)
                lanes.append(region.rebuild(wanted, *prototypes[region.key], self._save_every))
        source = plan.source.open(name, self._services.data / f"{name_tag(name)}.ledger")
        self.cameras = {**self.cameras, name: ServedCamera(self._pipeline, plan.source, source, regions)}
        self._pipeline.add_camera(source, lanes).result()  # last, so that its first frame finds it
        if last and stays_posted:  # its next frame may be long in coming
            self._pipeline.cameras[name].latest = last.latest

    def _close_camera(self, name: str) -> None:
        if name in self._pipeline.cameras:
            self._pipeline.remove_camera(name).result()
            for region in self.cameras[name].regions.values():
                self._services.board.interrupt(region.tracker)
