"""How the changes of the answer, on which an automation would act, meet the changes of the scene."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bpre.cli.footage.tracks import NONE, AnswerTrack, Timeline


@dataclass(frozen=True)
class Changes:
    true: int
    missed: int
    false: int
    median_delay: float | None  # of those that were caught
    longest_delay: float | None
    delay_unit: str  # seconds, or frames if the footage has no times


def count_changes(timeline: Timeline, track: AnswerTrack, counted: np.ndarray) -> Changes:
    """Only changes at the `counted` frames count, and none from one recording to the next."""
    truth, held, clock = np.asarray(timeline.truth), np.asarray(track.held), np.asarray(timeline.time)
    is_timed = not np.isnan(clock).any()
    true, false, delays = 0, 0, []
    for start, end in itertools.pairwise([*timeline.recordings, len(truth)]):
        own = held[start:end]
        switches = start + 1 + np.flatnonzero((own[1:] != own[:-1]) & (own[:-1] != NONE))
        false += int(counted[switches].sum())
        for frame, switch in _matches(truth, held, start + np.flatnonzero(truth[start:end] != NONE), switches):
            true += int(counted[frame])
            if switch is not None:
                false -= int(counted[switch])
                delays += [max(0.0, clock[switch] - clock[frame] if is_timed else switch - frame)] * int(counted[frame])
    median, longest = (float(np.median(delays)), float(max(delays))) if delays else (None, None)
    return Changes(true, true - len(delays), false, median, longest, "seconds" if is_timed else "frames")


def _matches(
    truth: np.ndarray, held: np.ndarray, labelled: np.ndarray, switches: np.ndarray
) -> Iterator[tuple[int, int | None]]:
    """The first frame of each true change, with that of the answer's change that caught it.

    That is the first to the new label while it lasts. One that comes early counts if it holds until the change, and is
    nearer to that than to the change before: an answer that is stuck on one class catches nothing.
    """
    stretches = np.split(labelled, 1 + np.flatnonzero(np.diff(truth[labelled])))
    for before, stretch in itertools.pairwise(stretches):
        first, last = stretch[0], stretch[-1]
        made, after = np.searchsorted(switches, [first, last], side="right")
        near = switches[max(0, made - 1) : after]
        fitting = near[(held[near] == truth[first]) & (near > (before[0] + before[-1]) / 2)]
        yield int(first), int(fitting[0]) if len(fitting) else None
