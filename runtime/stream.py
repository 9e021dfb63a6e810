"""`Stream`: sources in, reports out. It is the loop behind `bpre run`."""

import os
import queue
import re
import threading
from collections.abc import Callable, Generator, Iterable, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, closing
from pathlib import Path

from bpre.runtime.classifier import Classifier, PathLike
from bpre.runtime.errors import UsageError
from bpre.runtime.imaging.framing import Framing
from bpre.runtime.pipeline.example_folder import teach_folder
from bpre.runtime.pipeline.lanes import Lane
from bpre.runtime.pipeline.pipeline import Pipeline
from bpre.runtime.pipeline.reports import Counts, Report
from bpre.runtime.pipeline.saving import CheckpointSaver
from bpre.runtime.pipeline.workers import on_device
from bpre.runtime.routine import MAIN, Routine, example_folders, ledger_path, state_path
from bpre.runtime.sources.base import Reading, Source
from bpre.runtime.sources.choose import choose_sources
from bpre.runtime.sources.watch import WatchedFolder

Delivery = tuple[Report, Future[bool]]


class Stream:
    """Iterate over it, once, for a `Report` on each region of each frame. Any thread may steer it meanwhile.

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
        self.routine, self._reading = routine or Routine(), reading or Reading()
        given = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
        self.sources = [source for source in given if isinstance(source, Source)]
        if (specs := [spec for spec in given if not isinstance(spec, Source)]) or not given:
            self.sources += choose_sources(specs, self._reading)
        self.classifiers = {each.name: classifier.fork() if n else classifier for n, each in enumerate(self.sources)}
        for name, framing in (framings or {}).items():
            self.classifiers[name].framing = framing
        self._first, self._pipeline = classifier, Pipeline(classifier.model)
        self._steering = threading.RLock()  # a camera's files are opened and read before the pipeline is told of it
        self._opened = self._begun = False

    @property
    def stopped(self) -> bool:
        return self._pipeline.stopped

    def stop(self) -> None:
        """End after the frame in hand, even if every source is stalled. Safe in signal handlers and other threads."""
        self._pipeline.stop()

    def counts(self, source: Source) -> Counts:
        camera = self._pipeline.cameras.get(source.name)
        return camera.counts() if camera else Counts()

    def add_camera(
        self, source: PathLike | Source, regions: Classifier | Mapping[str, Classifier] | None = None
    ) -> str:
        """Returns its name. `regions` are forks of the stream's classifier, by name; by default, one plain fork."""
        (camera,) = [source] if isinstance(source, Source) else choose_sources([source], self._reading)
        if not isinstance(regions, Mapping):
            regions = {MAIN: regions or self._first.fork()}
        with self._steering:
            self._open()
            self._add_camera(camera, regions)
            self.sources = [*self.sources, camera]
            if MAIN in regions:
                self.classifiers = {**self.classifiers, camera.name: regions[MAIN]}
        return camera.name

    def remove_camera(self, name: str) -> None:
        """Its checkpoints are saved and stay, so it can come back."""
        with self._steering:
            self._open()
            self._pipeline.remove_camera(name).result()
            self.sources = [source for source in self.sources if source.name != name]
            self.classifiers = {key: each for key, each in self.classifiers.items() if key != name}

    def add_region(self, camera: str, name: str, classifier: Classifier) -> None:
        """Answer for another part of a camera's frames, with a fork that has its own classes and framing."""
        with self._steering, ExitStack() as undo:
            self._open()
            source = self._pipeline.camera(camera).source
            self._pipeline.check_region(camera, name, classifier.region)
            self._pipeline.add_region(camera, self._lane(source, name, classifier, undo)).result()
            undo.pop_all()

    def remove_region(self, camera: str, name: str) -> None:
        with self._steering:
            self._open()
            self._pipeline.remove_region(camera, name).result()

    def __iter__(self) -> Generator[Report, None, None]:
        """A report counts as delivered once it has been yielded. With `routine.events`, only events and errors are."""
        with closing(self._deliveries()) as deliveries:
            for report, receipt in deliveries:
                try:
                    if self.routine.shows(report):
                        yield report
                except BaseException:
                    self.stop()  # before the receipt lets it learn from a frame that nobody will see
                    raise
                finally:
                    receipt.set_result(True)

    def run(self, deliver: Callable[[Report], object]) -> None:
        """Call `deliver` with every report, events or not. If it raises, the run ends with that one undelivered."""
        with closing(self._deliveries()) as deliveries:
            for report, receipt in deliveries:
                deliver(report)
                receipt.set_result(True)

    def _deliveries(self) -> Generator[Delivery, None, None]:
        if self._begun:
            raise UsageError("A Stream can be iterated once. Keep `iter(stream)` to go on later, or make a new one.")
        self._begun = True
        mailbox: queue.SimpleQueue[Delivery | None] = queue.SimpleQueue()

        def post(report: Report) -> Future[bool]:
            mailbox.put((report, receipt := Future[bool]()))
            return receipt

        self._pipeline.subscribe(post)
        self._pipeline.ended.add_done_callback(lambda _: mailbox.put(None))
        try:
            with self._steering:
                self._open()
            self._pipeline.start()
            yield from iter(mailbox.get, None)
        finally:
            self._pipeline.close()
            self._pipeline.ended.result()

    def _open(self) -> None:
        """Resume and teach the first cameras, once."""
        if self._opened:
            return
        self._opened, examples = True, self.routine.examples
        try:
            names = [source.name for source in self.sources]
            folders = example_folders(Path(examples).expanduser(), names, self._first.names) if examples else {}
            for source in self.sources:
                regions = {MAIN: self.classifiers[source.name]}
                self._add_camera(source, regions, len(names) == 1, folders.get(source.name))
        except BaseException:
            self._pipeline.close()
            raise

    def _add_camera(
        self, source: Source, regions: Mapping[str, Classifier], alone: bool = False, examples: Path | None = None
    ) -> None:
        self._pipeline.check_camera(source.name, [each.region for each in regions.values()])
        with ExitStack() as undo:
            lanes = [self._lane(source, name, each, undo, alone, examples) for name, each in regions.items()]
            if self.routine.state is not None and isinstance(source, WatchedFolder):
                places = [place for lane in lanes if (place := lane.region.watched_until.get(source.name))]
                source.keep_ledger(ledger_path(Path(self.routine.state).expanduser(), source), *places[:1])
                undo.callback(source.close)
            self._pipeline.add_camera(source, lanes).result()
            undo.pop_all()

    def _lane(
        self,
        source: Source,
        name: str,
        classifier: Classifier,
        undo: ExitStack,
        alone: bool = False,
        examples: Path | None = None,
    ) -> Lane:
        """The classifier, resumed and taught. `undo` closes its checkpoint."""
        routine, region, saver = self.routine, classifier.region, None
        if not re.fullmatch(r"[\w-]{1,64}", name):
            raise UsageError(f"A region's name is made of letters, digits, - and _, and {name!r} is not.")
        if routine.state is not None:
            path = state_path(Path(routine.state).expanduser(), source, name, alone).resolve()
            saver = on_device(CheckpointSaver, region, path, routine.save_every)
            undo.callback(on_device, saver.close)
        if source.is_camera:
            region.camera = source.name
        if routine.examples is not None and not self.stopped:
            own = Path(routine.examples).expanduser() / (source.name if name == MAIN else f"{source.name}.{name}")
            if examples or (own.parent == Path(routine.examples).expanduser() and own.is_dir() and any(own.iterdir())):
                teach_folder(region, examples or own)
        return Lane(name, region, saver, routine.events or 1, routine.make_gate)
