"""Frames that choose a winner, and others that score it. Neighbours are near twins, so they stay together."""

from dataclasses import dataclass

import numpy as np

from bpre.cli.footage.tracks import Timeline
from bpre.runtime.errors import UsageError

GAP = 0.05  # of a class's frames on each side of a cut through an unbroken stretch, which neither part gets


@dataclass(frozen=True)
class Split:
    by: str  # camera or time
    choosing: np.ndarray  # (frames,) bool
    held_out: np.ndarray


def split_frames(timeline: Timeline, usable: np.ndarray) -> Split:
    """Every other camera, if both parts then have every class. Otherwise each class's earlier and later frames."""
    truth = np.asarray(timeline.truth)
    first, later = np.zeros((2, len(truth)), bool)
    for frames in [frames for frames in timeline.cameras.values() if usable[frames].any()][1::2]:
        later[frames] = True
    if set(np.unique(truth[usable & later])) == set(np.unique(truth[usable & ~later])):
        return Split("camera", usable & ~later, usable & later)

    later[:] = False
    order = np.argsort(timeline.place, kind="stable")
    order = order[usable[order]]
    for label in np.unique(truth[order]):
        places = np.flatnonzero(truth[order] == label)
        end, start = _cut(places)
        first[order[places[:end]]] = later[order[places[start:]]] = True
    if len(np.unique(truth[later])) < min(2, len(np.unique(truth[order]))):
        raise UsageError("There are too few labelled frames to choose with some and score with others. Label more.")
    return Split("time", first, later)


def _cut(places: np.ndarray) -> tuple[int, int]:
    """Where the earlier part ends and the later starts: between two stretches, if that is near enough to the middle."""
    count, breaks = len(places), 1 + np.flatnonzero(np.diff(places) > 1)
    if len(near := breaks[np.abs(breaks - count / 2) <= count / 4]):
        return (cut := int(near[np.argmin(np.abs(near - count / 2))])), cut
    middle, gap = (count + 1) // 2, round(GAP * count)
    return middle - gap, middle + gap
