"""Play footage through the pipeline of `bpre run`, with a lane for each wording or number of corrections."""

import math
import threading
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from bpre.cli import console
from bpre.cli.evaluation.asked import Asked
from bpre.cli.footage.cached import CachedModel
from bpre.cli.footage.candidates import Candidate
from bpre.cli.footage.labelled import Footage
from bpre.cli.footage.scorer import Scorer
from bpre.cli.footage.source import Reel
from bpre.cli.footage.starts import find_examples
from bpre.cli.footage.tracks import AnswerTrack, Outcomes, Timeline
from bpre.runtime.classifier import Classifier
from bpre.runtime.errors import BpreError
from bpre.runtime.model.bundle import Bundle
from bpre.runtime.pipeline.lanes import Lane
from bpre.runtime.pipeline.pipeline import Pipeline
from bpre.runtime.pipeline.region import Region
from bpre.runtime.pipeline.reports import Report
from bpre.runtime.pipeline.workers import on_device

# Told of each frame of the first lane: its place in the timeline, its report, its label and the answer that counts.
Observer = Callable[[int, Report, int, int], None]


class Player:
    """It keeps the last model open. Nothing that it does writes to a checkpoint."""

    def __init__(
        self, asked: Asked, footage: Footage, reels: Sequence[Reel], states: dict[str, Path], classes: tuple[str, ...]
    ) -> None:
        self.outcomes = Outcomes(classes, asked.background)
        self._asked, self._footage, self._reels, self._states = asked, footage, reels, states
        self._examples = find_examples(asked, list(footage.cameras), classes)
        self._models: dict[str, CachedModel] = {}

    def play(
        self, lanes: Sequence[tuple[Candidate, int]], observers: Sequence[Observer] = ()
    ) -> tuple[Timeline, list[AnswerTrack]]:
        """Each lane is a candidate and its budget of corrections. All share a model and an aim, and so each crop."""
        timeline, tracks = Timeline(), [AnswerTrack() for _ in lanes]
        with console.progress() as progress:
            total = sum(reel.count(threading.Event()) for reel in self._reels)
            task = progress.add_task("Playing", total=total)
            for reel in self._reels:
                regions, start = self._regions(reel.name, [candidate for candidate, _ in lanes]), len(timeline.truth)
                scorers = [
                    Scorer(track, region, self.outcomes, budget, self._asked.routine.events is not None)
                    for track, region, (_, budget) in zip(tracks, regions, lanes, strict=True)
                ]
                self._play_reel(reel, regions, scorers, timeline, [*observers, lambda *_: progress.advance(task)])
                timeline.cameras[reel.name] = slice(start, len(timeline.truth))
                for scorer in scorers:
                    scorer.track.corrected += scorer.corrector.made
        if not tracks[0].framings and tracks[0].unreadable:
            raise BpreError("No frame could be answered. {}: {}.".format(*next(iter(tracks[0].unreadable.items()))))
        return timeline, tracks

    def _play_reel(
        self, reel: Reel, regions: list[Region], scorers: list[Scorer], timeline: Timeline, observers: list[Observer]
    ) -> None:
        videos: dict[Scorer, str | None] = {}  # what each saw last; None for a photo

        def take(report: Report) -> None:
            shot = reel.shot_of(report)
            label, video = shot.label_at(report.time), shot.name if shot.is_video else None
            time = report.time if shot.is_video or shot.time is not None else math.nan
            for scorer in scorers if report.region is None else [scorers[int(report.region)]]:
                if is_new := videos.get(scorer, "") != video:
                    videos[scorer] = video
                    scorer.begin_recording()
                scorer.add(report, shot, label, time)
                if scorer is scorers[0]:
                    frame = timeline.add(self.outcomes.number(label), time, shot.place, is_new)
                    for observe in observers:
                        observe(frame, report, timeline.truth[frame], scorer.track.answers[frame])

        routine = self._asked.routine
        lanes = [
            Lane(str(number), region, None, routine.events or 1, routine.make_gate)
            for number, region in enumerate(regions)
        ]
        with closing(Pipeline(regions[0].model)) as pipeline:
            pipeline.subscribe(take)
            pipeline.add_camera(reel, lanes).result()
            pipeline.start()
            pipeline.ended.result()

    def _regions(self, camera: str, candidates: Sequence[Candidate]) -> list[Region]:
        """Fresh, resumed and taught."""
        asked, regions = self._asked, list[Region]()
        for candidate in candidates:
            classifier = Classifier(
                self._model(candidate.model),
                candidate.words.classes,
                method=asked.method,
                settings=asked.settings,
                background=asked.background,
                min_score=asked.min_score,
                # The rule is for whole frames: a region of bare asphalt is not blank.
                detect_blank=asked.detect_blank and not self._footage.is_cropped,
                freeze=asked.freeze,
                framing=candidate.aim.framings[camera],
            )
            if state := self._states.get(camera):
                classifier.load(state)
            if camera in self._examples and regions:
                on_device(classifier.region.set_examples, regions[0].learner.examples)
            elif camera in self._examples:
                classifier.teach_folder(self._examples[camera])
            regions.append(classifier.region)
        return regions

    def _model(self, name: str) -> CachedModel:
        if name not in self._models:
            asked, self._models = self._asked, {}
            bundle, views = Bundle.open(name), asked.views or 1
            self._models[name] = on_device(CachedModel, bundle, asked.device, asked.precision, views, asked.seed)
        return self._models[name]
