"""From a lane's reports to the answers that count."""

from dataclasses import replace
from pathlib import Path

from bpre.cli.footage.corrections import Corrector
from bpre.cli.footage.labelled import Shot
from bpre.cli.footage.tracks import NONE, Outcomes, Track
from bpre.runtime.classes import class_key
from bpre.runtime.imaging.framing import Framing
from bpre.runtime.learning.learner import UNKNOWN
from bpre.runtime.pipeline.region import Region, example_id
from bpre.runtime.pipeline.reports import Report


class Scorer:
    """Keeps one lane's track, for one camera."""

    def __init__(self, track: Track, region: Region, outcomes: Outcomes, budget: int, by_events: bool) -> None:
        self.track, self.corrector = track, Corrector(region, budget)
        self._region, self._outcomes, self._by_events = region, outcomes, by_events
        self._examples = {each for example in region.learner.examples for each in (example.id, *example.merged)}
        self._can_teach_unknown = UNKNOWN in map(class_key, region.classes.names)
        self._held = NONE

    def begin_recording(self) -> None:
        self._held = NONE

    def add(self, report: Report, shot: Shot, label: str | None, time: float) -> None:
        track, number, result, prepared = self.track, self._outcomes.number, report.result, report.prepared
        answer = NONE
        if result and report.is_event:
            self._held = number(result.label)
        if not (result and prepared):
            track.unreadable.setdefault(shot.name, str(report.error))
        elif self._examples and self._examples & {example_id(prepared), Path(shot.name).stem}:  # an export's are ids
            track.taught += label is not None
        else:
            answer = self._held if self._by_events else number(result.label)
            answer = self._outcomes.unknown if answer == NONE else answer
            if earlier := self.corrector.earlier_answer(prepared):
                answer = number(earlier)
            self.corrector.tick(len(track.answers), time)
            is_wrong = label and number(label) not in (answer, number(result.label))
            if label and is_wrong and (class_key(label) != UNKNOWN or self._can_teach_unknown):
                self.corrector.notice(prepared, self._outcomes.names[answer], label, len(track.answers), time)
            if report.camera not in track.framings:
                track.framings[report.camera] = self._sized(report)
        track.answers.append(answer)
        track.held.append(self._held)
        track.zero_shot.append(number(result.zero_shot_label) if result else NONE)

    def _sized(self, report: Report) -> Framing:
        assert report.image is not None
        size = self._region.model.decode(report.image, [report.framing]).frame_size
        return replace(report.framing, frame_size=report.framing.frame_size or size)
