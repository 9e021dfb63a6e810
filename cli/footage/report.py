"""One page with the figures, a timeline of truth and answer, and the worst frames."""

import heapq
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bpre.cli.evaluation.page import class_colour, render_page, thumbnail
from bpre.cli.footage import summary
from bpre.cli.footage.tracks import NONE, AnswerTrack, Timeline
from bpre.runtime.imaging.framing import view_of
from bpre.runtime.pipeline.reports import Report

WORST = 24
COLUMNS = 1000  # of a timeline, however many frames it has
UNKNOWN_COLOUR = "#98a2b3"


class Mistake(NamedTuple):
    score: float
    frame: int
    source: str
    truth: str
    answer: str
    pixels: bytes


class WorstFrames:
    """The surest mistakes. A row of the same mistake gives only one, as its frames are near twins."""

    def __init__(self, names: Sequence[str], counted: np.ndarray | None) -> None:
        self._names, self._counted = names, counted
        self._kept: list[Mistake] = []
        self._row: object = None
        self._surest: Mistake | None = None  # of that row

    def observe(self, frame: int, report: Report, truth: int, answer: int) -> None:
        if not report.result or NONE in (truth, answer) or not (self._counted is None or self._counted[frame]):
            return
        if (row := (report.camera, truth, answer)) != self._row:
            self._kept, self._row, self._surest = self.mistakes() if self._surest else self._kept, row, None
        score = dict(report.result.top).get(self._names[answer], 0.0)
        if truth != answer and (not self._surest or score > self._surest.score):
            source = "/".join(Path(report.source).parts[-2:])
            source += "" if isinstance(report.image, str | bytes) else f" at {_clock(report.time)}"
            self._surest = Mistake(score, frame, source, self._names[truth], self._names[answer], report.pixels)

    def mistakes(self) -> list[Mistake]:
        return heapq.nlargest(WORST, [*self._kept, *filter(None, [self._surest])])


class Bar(NamedTuple):
    start: int
    width: int
    value: int


@dataclass(frozen=True)
class Strip:
    """One camera's frames from left to right, in columns."""

    camera: str
    frames: int
    length: str  # of time, if that is known
    columns: int
    truth: list[Bar]  # the commonest outcome of each column
    answers: list[Bar]
    wrong: list[Bar]  # where any frame is
    unscored: list[Bar]


def strips(timeline: Timeline, track: AnswerTrack, counted: np.ndarray) -> list[Strip]:
    every_truth, every_answer, found = np.asarray(timeline.truth), np.asarray(track.answers), []
    for camera, frames in timeline.cameras.items():
        truth, answers, time = every_truth[frames], every_answer[frames], np.asarray(timeline.time)[frames]
        if not (columns := min(COLUMNS, len(truth))):
            continue
        is_one_recording = sum(frames.start <= start < frames.stop for start in timeline.recordings) == 1
        length = _clock(time[-1] - time[0]) if is_one_recording and time[-1] > time[0] else ""
        wrong = [
            NONE + part.any()
            for part in np.array_split((truth != answers) & (truth != NONE) & (answers != NONE), columns)
        ]
        unscored = [-int(part.any()) for part in np.array_split(counted[frames], columns)]
        rows = [_commonest(truth, columns), _commonest(answers, columns), wrong, unscored]
        found.append(Strip(camera, len(truth), length, columns, *map(_bars, rows)))
    return found


def render(
    title: str, verdict: summary.Verdict, names: Sequence[str], strips: list[Strip], worst: WorstFrames
) -> bytes:
    drawn = sorted({bar.value for strip in strips for bar in (*strip.truth, *strip.answers)})
    return render_page(
        Path(__file__).with_name("report.html"),
        title=title,
        left_out=verdict.unreadable.items(),
        verdict=verdict,
        found=verdict.findings,
        headline=summary.headline(verdict),
        sheets=list(summary.sheets(verdict)),
        strips=strips,
        names=names,
        colours={each: UNKNOWN_COLOUR if each == len(names) - 1 else class_colour(each) for each in drawn},
        mistakes=[(mistake, thumbnail(view_of(mistake.pixels))) for mistake in worst.mistakes()],
    )


def _commonest(outcomes: np.ndarray, columns: int) -> list[int]:
    return [int(np.bincount(part - NONE).argmax()) + NONE for part in np.array_split(outcomes, columns)]


def _bars(values: Sequence[int]) -> list[Bar]:
    """Equal neighbours as one. NONE is not drawn."""
    bars, start = [], 0
    for value, same in itertools.groupby(values):
        bars.append(Bar(start, len(list(same)), int(value)))
        start += bars[-1].width
    return [bar for bar in bars if bar.value != NONE]


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=int(seconds)))
