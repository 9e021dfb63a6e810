"""From a lane's reports to the answers that count."""

from dataclasses import replace
from pathlib import Path

from bpre.cli.footage.corrections import Corrector
from bpre.cli.footage.labelled import Shot
from bpre.cli.footage.tracks import NONE, AnswerTrack, Outcomes
from bpre.runtime.classes import class_key
from bpre.runtime.imaging.framing import Framing
from bpre.runtime.learning.learner import Result
from bpre.runtime.model.model import Prepared
from bpre.runtime.pipeline.region import Region, example_id
from bpre.runtime.pipeline.reports import Report


class Scorer:
    """Keeps one lane's track, for one camera."""

    def __init__(self, track: AnswerTrack, region: Region, outcomes: Outcomes, budget: int, by_events: bool) -> None:
        self.track, self.corrector = track, Corrector(region, budget)
        self._region, self._outcomes, self._by_events = region, outcomes, by_events
        self._examples = {each for example in region.learner.examples for each in (example.id, *example.merged)}
        self._classes = set(map(class_key, region.classes.names))
        self._held = NONE

    def begin_recording(self) -> None:
        self._held = NONE

    def add(self, report: Report, shot: Shot, label: str | None, time: float) -> None:
        track, number, result, prepared = self.track, self._outcomes.number, report.result, report.prepared
        answer = NONE
        if result and report.is_event:
            self._held = number(result.label)
        if not (result and prepared):
            where = f"at {report.time:.1f} seconds, " if shot.is_video else ""
            track.unreadable.setdefault(shot.name, f"{where}{report.error}")
        elif self._is_example(prepared, shot):
            track.taught += label is not None
        else:
            answer = self._answer(result, prepared)
            self.corrector.tick(len(track.answers), time)
            # An answer that only waits to become an event needs no correction.
            if label and self._can_teach(label) and number(label) not in (answer, number(result.label)):
                self.corrector.notice(prepared, self._outcomes.names[answer], label, len(track.answers), time)
            if report.camera not in track.framings:
                track.framings[report.camera] = self._sized(report)
        track.answers.append(answer)
        track.held.append(self._held)
        track.zero_shot.append(number(result.zero_shot_label) if result else NONE)

    def _answer(self, result: Result, prepared: Prepared) -> int:
        if earlier := self.corrector.earlier_answer(prepared):
            return self._outcomes.number(earlier)
        if not self._by_events:
            return self._outcomes.number(result.label)
        return self._outcomes.unknown if self._held == NONE else self._held

    def _is_example(self, prepared: Prepared, shot: Shot) -> bool:
        """An export's pictures are named by their ids."""
        return bool(self._examples and self._examples & {example_id(prepared), Path(shot.name).stem})

    def _can_teach(self, label: str) -> bool:
        """The label unknown is seldom a class."""
        return class_key(label) in self._classes

    def _sized(self, report: Report) -> Framing:
        assert report.image is not None
        size = self._region.model.decode(report.image, [report.framing]).frame_size
        return replace(report.framing, frame_size=report.framing.frame_size or size)
