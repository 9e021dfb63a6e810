"""The figures of one candidate, in percent. Their names are the keys of the JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bpre.cli.evaluation.metrics import accuracy, mean_class_recall
from bpre.cli.footage.changes import Changes, count_changes
from bpre.cli.footage.tracks import NONE, AnswerTrack, Timeline
from bpre.runtime.errors import BpreError


@dataclass(frozen=True)
class CameraMarks:
    """Of one camera's frames."""

    frames: int
    mean_class_recall: float
    accuracy: float


@dataclass(frozen=True)
class ClassMarks:
    frames: int
    recall: float
    taken_for: str | None  # its commonest wrong answer


@dataclass(frozen=True)
class Corrected:
    most: int  # corrections for each camera
    made: int  # in all
    mean_class_recall: float
    repeating: float  # the same, for a camera that is blind and gives the last correction for every answer


@dataclass(frozen=True)
class Findings:
    frames: int
    mean_class_recall: float
    accuracy: float
    zero_shot_mean_class_recall: float
    zero_shot_accuracy: float
    commonest_class: str
    commonest_mean_class_recall: float
    commonest_accuracy: float
    by_class: dict[str, ClassMarks]
    by_camera: dict[str, CameraMarks]
    changes: Changes | None  # None if the pictures are in no order
    corrections: list[Corrected]


def usable_frames(truth: np.ndarray, answers: Sequence[np.ndarray]) -> np.ndarray:
    """Those that have a label, and all these answers."""
    usable = truth != NONE
    for own in answers:
        usable &= own != NONE
    if not usable.any():
        raise BpreError("No frame is left to score: each has no label, cannot be read, or is one of the examples.")
    return usable


def find(
    names: Sequence[str],
    timeline: Timeline,
    tracks: Mapping[int, AnswerTrack],
    counted: np.ndarray,
    in_time_order: bool,
) -> Findings:
    """`tracks` are by their budgets of corrections, from 0. Only the `counted` frames are scored."""
    every_truth, every_answer = np.asarray(timeline.truth), np.asarray(tracks[0].answers)
    truth, answers, zero_shot = every_truth[counted], every_answer[counted], np.asarray(tracks[0].zero_shot)[counted]
    commonest = np.full_like(truth, np.bincount(truth).argmax())

    by_class = {}
    for label in np.unique(truth):
        own = answers[truth == label]
        taken_for = names[int(np.bincount(wrong).argmax())] if len(wrong := own[own != label]) else None
        by_class[names[label]] = ClassMarks(len(own), accuracy(own, label), taken_for)
    by_camera = {}
    for camera, frames in timeline.cameras.items():
        if (kept := counted[frames]).any():
            pair = every_answer[frames][kept], every_truth[frames][kept]
            by_camera[camera] = CameraMarks(int(kept.sum()), mean_class_recall(*pair), accuracy(*pair))
    corrections: list[Corrected] = []
    for most, track in tracks.items():
        if not corrections or len(track.corrected) > corrections[-1].made:  # or there was no more to correct
            recall = mean_class_recall(np.asarray(track.answers)[counted], truth)
            blind = mean_class_recall(_repeating(timeline, track, every_answer)[counted], truth)
            corrections.append(Corrected(most, len(track.corrected), recall, blind))
    return Findings(
        len(truth),
        mean_class_recall(answers, truth),
        accuracy(answers, truth),
        mean_class_recall(zero_shot, truth),
        accuracy(zero_shot, truth),
        names[commonest[0]],
        mean_class_recall(commonest, truth),
        accuracy(commonest, truth),
        by_class,
        by_camera,
        count_changes(timeline, tracks[0], counted) if in_time_order else None,
        corrections,
    )


def _repeating(timeline: Timeline, track: AnswerTrack, uncorrected: np.ndarray) -> np.ndarray:
    """Where a scene lasts, a correction gives away its later frames. This shows how much of a gain is only that."""
    answers = uncorrected.copy()
    for frame, first in track.corrected:
        end = min(own.stop for own in timeline.cameras.values() if own.stop > frame)
        answers[first:end] = timeline.truth[frame]
    return answers
