"""Which candidate is best, and how good it is on frames that had no say in that."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bpre.cli.evaluation.metrics import mean_class_recall
from bpre.cli.footage.candidates import Candidate
from bpre.cli.footage.findings import usable_frames
from bpre.cli.footage.playing import Player
from bpre.cli.footage.split import Split, split_frames


@dataclass(frozen=True)
class Standing:
    candidate: Candidate
    choosing: float  # mean class recall, on each part of the split
    held_out: float


@dataclass(frozen=True)
class Comparison:
    split: Split
    standings: list[Standing]  # the winner first; of equals, the one that was given first


def compare(player: Player, candidates: Sequence[Candidate]) -> Comparison:
    """The footage is played once for each model and aim, to all the wordings together."""
    answers = []
    for _, group in itertools.groupby(candidates, key=lambda candidate: (candidate.model, candidate.aim)):
        timeline, tracks = player.play([(candidate, 0) for candidate in group])
        answers += [np.asarray(track.answers) for track in tracks]
    truth = np.asarray(timeline.truth)
    split = split_frames(timeline, usable_frames(truth, answers))
    standings = [
        Standing(candidate, *(mean_class_recall(own[part], truth[part]) for part in (split.choosing, split.held_out)))
        for candidate, own in zip(candidates, answers, strict=True)
    ]
    return Comparison(split, sorted(standings, key=lambda standing: -round(standing.choosing, 9)))
