"""What `bpre-steady` knows of a stream's geometry: a metric, a memory of distinct frames, and the prototypes.

The metric is the inverse of (ridge + the sum of the frames' outer products). It plays down what all frames share and
how they usually vary, and so brings out what sets a frame apart. Lengths below are squared, and in that metric.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from bpre.models.methods import parts
from bpre.models.methods.base import Settings, Slot, State
from bpre.models.methods.parts import advance, count, positions, project

MEMORY = 1024  # distinct frames kept
NEIGHBOURS, OWN_WEIGHT = 16, 0.044  # a neighbour weighs its cosine to the fourth power, and the frame itself this
LATEST = 3  # a frame is compared this many memories back as a possible repeat
OLDER = 3.0  # and must be this many times nearer to repeat an older one
RIDGE = 3.0
REPEAT_SPREAD = 0.05  # share of the stream's spread that is added to `repeat_distance`
FAMILIAR = 1.5  # spreads from the stream's mean within which a frame is wholly familiar
CLASS_HORIZON, LONGEST_HORIZON = 20, 20_000  # frames added for each class; beyond the limit, float32 is too coarse
PROTOTYPE_FADE = 0.016  # for each frame that the class gains
PROTOTYPE_BAR, PROTOTYPE_DOUBT = 0.53, 1.4  # share of its own frames' cosine to beat; frames by which that is shrunk
TINY = 1e-9

MEMORY_SLOTS = {
    "metric": Slot(("width", "width")),
    "metric_cursor": Slot((), "int64"),
    "stream_mean": Slot((1, "width")),
    "mass": Slot(()),  # distinct frames behind `stream_mean`
    "memory": Slot((MEMORY, "width")),
    "memory_lengths": Slot((MEMORY,)),
    "memory_cursor": Slot((), "int64"),
    "memory_credit": Slot(()),  # novelty since the last frame was kept
    "visual": Slot(("classes", "width")),
    "visual_weights": Slot(("classes",)),
    "visual_lengths": Slot(("classes",)),
    "visual_marks": Slot(("classes",)),
    "turn": Slot((), "int64"),  # the class whose prototype was measured last
}


def first_metric(text: Tensor, ridge: float) -> Tensor:
    index = positions(text.T)
    return torch.where(index[:, None] == index[None, :], 1 / ridge, 0 * text[:1])  # a constant would be a host copy


def spread(state: State) -> Tensor:
    """The mean squared distance of the stream's frames from their mean."""
    return (1 - state["stream_mean"].square().sum()).clamp(min=0) * state["mass"].clamp(max=1)


def novelty(state: State, distance: Tensor, settings: Settings) -> Tensor:
    """From a cosine distance to an earlier frame: 0 for a repeat of it, 1 for new evidence."""
    limit = settings["repeat_distance"] + REPEAT_SPREAD * spread(state)
    return (distance / limit - 1).clamp(0, 1)


def length(state: State, row: Tensor) -> Tensor:
    return (row @ state["metric"] * row).sum()


class Sighting(NamedTuple):
    feature: Tensor  # 1, width: unit
    dual: Tensor  # 1, width: a vector's product with this is its product with the frame in the metric
    length: Tensor
    novelties: Tensor  # memory: against each frame in it

    @classmethod
    def of(cls, state: State, feature: Tensor, settings: Settings) -> "Sighting":
        dual, age = feature @ state["metric"], state["memory_cursor"] - positions(state["memory"])
        latest = torch.where(age > 0, age, age + MEMORY) <= LATEST
        distances = (1 - project(state["memory"], feature)) * torch.where(latest, 1.0, OLDER)
        return cls(feature, dual, (dual * feature).sum().clamp(min=TINY), novelty(state, distances, settings))


def familiarity(state: State, frame: Sighting) -> Tensor:
    """1 for a frame within the stream's usual range, falling to 0 for one unlike anything seen."""
    distance = (frame.feature - state["stream_mean"]).square().sum()
    return (FAMILIAR * (spread(state) + 1e-4) / (distance + 1e-4)).clamp(max=1).square()


def neighbourhood(state: State, frame: Sighting) -> Tensor:
    """The frame averaged with the nearest that are remembered, other than its own earlier showings."""
    lengths = (state["memory_lengths"] * frame.length).clamp(min=TINY)
    cosines, nearest = (frame.novelties * project(state["memory"], frame.dual) / lengths.sqrt()).topk(NEIGHBOURS)
    weights = cosines.clamp(0, 1).square().square()
    total = weights[None, :] @ state["memory"].index_select(0, nearest) + OWN_WEIGHT * frame.feature
    return total / (weights.sum() + OWN_WEIGHT)


class Change(NamedTuple):
    """One step of the metric: it becomes (metric - cuts' cuts) / decay."""

    cuts: Tensor  # 2, width
    decay: Tensor  # what this step leaves of every earlier frame's weight

    def lengths(self, rows: Tensor, before: Tensor) -> Tensor:
        """The new lengths of `rows` (n, width), without their much dearer product with the metric."""
        return ((before - (self.cuts @ rows.T).square().sum(0)) / self.decay).clamp(min=0)


def remember(state: State, frame: Sighting, weight: Tensor, settings: Settings) -> tuple[Change, State]:
    """Take in a frame. Time passes only when a whole frame's worth of novelty has come, so a still night costs nothing.

    Forgetting would let the ridge fade and the metric blow up, so each such step puts the ridge back on one axis.
    """
    credit = state["memory_credit"] + weight
    kept = credit >= 1
    horizon = (settings["horizon"] + CLASS_HORIZON * count(state["visual_weights"])).clamp(max=LONGEST_HORIZON)
    decay = 1 - kept.float() / horizon

    seen = frame.dual * (weight / (1 + weight * frame.length)).sqrt()
    axis, ridge = state["metric_cursor"][None], RIDGE * count(frame.feature[0]) * (1 - decay)
    row = state["metric"].index_select(0, axis) - seen * seen.index_select(1, axis)
    cuts = torch.cat([seen, row * (ridge / (1 + ridge * row.index_select(1, axis))).sqrt()])
    change = Change(cuts, decay)

    slot = state["memory_cursor"][None]
    written = torch.where(kept, frame.feature, state["memory"].index_select(0, slot))
    memory = state["memory"].index_copy(0, slot, written)
    lengths = torch.where((positions(memory) == slot) & kept, frame.length, state["memory_lengths"])
    mass = state["mass"] * decay + weight
    return change, {
        "metric": torch.addmm(state["metric"], -cuts.T, cuts) * (1 / decay),
        "metric_cursor": torch.where(kept, advance(axis[0], count(frame.feature[0])), axis[0]),
        "stream_mean": state["stream_mean"] + (frame.feature - state["stream_mean"]) * (weight / mass.clamp(min=TINY)),
        "mass": mass,
        "memory": memory,
        "memory_lengths": change.lengths(memory, lengths),
        "memory_cursor": torch.where(kept, advance(slot[0], count(lengths)), slot[0]),
        "memory_credit": credit - kept.float(),
    }


class Prototypes(NamedTuple):
    """BPRE's visual prototypes, each kept as a weighted sum of frames."""

    sums: Tensor  # classes, width
    weights: Tensor  # classes
    lengths: Tensor  # classes: of `sums`

    @classmethod
    def of(cls, state: State, anchors: Tensor, anchor_weights: Tensor) -> tuple["Prototypes", State]:
        """Also the state that says whose turn it was. At each frame, one class's length is computed afresh.

        Taken in turns, that stops rounding from adding up. A class whose examples have changed goes first, and starts
        again from its row of `anchors` (classes, width), as it may have been wrong. Until its turn it is empty.
        """
        marks, retaught = parts.retaught(state, anchors)
        index, usual = positions(marks), advance(state["turn"], count(marks))
        turn = (2 * retaught.float() + (index == usual).float()).argmax(0, keepdim=True)
        chosen = index == turn
        weights = torch.where(retaught, chosen.float() * anchor_weights, state["visual_weights"])
        sums = torch.where(retaught[:, None], weights[:, None] * anchors, state["visual"])
        lengths = torch.where(retaught, 0.0, state["visual_lengths"])
        lengths = torch.where(chosen, length(state, sums.index_select(0, turn)), lengths)
        marks = torch.where(chosen, marks, state["visual_marks"])
        return cls(sums, weights, lengths), {"turn": usual, "visual_marks": marks}

    def likeness(self, frame: Sighting) -> Tensor:
        """The frame's cosine to each prototype, less about half of what the class's own frames reach."""
        lengths = self.lengths / frame.length
        cosines = project(self.sums, frame.dual) / frame.length / (lengths + 0.01).sqrt()
        return cosines - PROTOTYPE_BAR * lengths.sqrt() / (self.weights + PROTOTYPE_DOUBT)  # classes

    def add(self, frame: Sighting, shares: Tensor) -> "Prototypes":
        """A class forgets only as it gains, so one that is out of sight loses nothing."""
        keep, products = 1 - PROTOTYPE_FADE * shares, project(self.sums, frame.dual)
        return Prototypes(
            keep[:, None] * self.sums + shares[:, None] * frame.feature,
            keep * self.weights + shares,
            keep.square() * self.lengths + 2 * keep * shares * products + shares.square() * frame.length,
        )

    def state(self, change: Change) -> State:
        lengths = change.lengths(self.sums, self.lengths)
        return {"visual": self.sums, "visual_weights": self.weights, "visual_lengths": lengths}
