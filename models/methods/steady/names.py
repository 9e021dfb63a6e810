"""How `bpre-steady` corrects the logits of the class names, and how far a stream lets it."""

from typing import NamedTuple

import torch
from torch import Tensor

from bpre.models.methods.base import Settings, Slot, State
from bpre.models.methods.parts import NEVER, entropy, zero_shot
from bpre.models.methods.steady.examples import ENOUGH
from bpre.models.methods.steady.memory import Sighting, familiarity, neighbourhood

# Distinct frames until a trust is a half: so many for each class, and so many more.
MATURE, NEIGHBOURS_MATURE, PROTOTYPES_MATURE = (4.6, 44), (29, 0), (5.1, 14)
EVENNESS_POWER = 0.83
SPREAD = 4.4  # the standard deviation, over the stream, to which logits are brought
FIRST_SQUARES, FIRST_FRAMES = 20, 22  # what their variance is taken from before there is a stream
LEVEL_FRAMES = 5  # each name's own variance starts as this many frames of the common one
PRIOR_RELIEF = 0.91  # share of the prior that an even stream drops
PRIOR_FRAMES = 2.4  # every class starts as if seen this often

TALLY_SLOTS = {
    "background": Slot(("classes",), written_by="runtime"),  # 1 for a class that means "unknown"
    "seen": Slot(("classes",), show="recent frames"),  # distinct frames, by the labels learned from
    "votes": Slot(("classes",), from_text=True),  # the same, by the names and examples alone
    "squares": Slot(("classes",), from_text=True),  # of each logit's deviations from its mean
    "watched": Slot(("classes",), from_text=True),  # frames behind `squares`
}


def among_real(state: State, logits: Tensor) -> Tensor:
    """Frames of a background class are never learned from, so the other classes adapt as if it were not there."""
    return torch.where(state["background"] > 0, NEVER, logits)


class Trust(NamedTuple):
    """Each from 0 to 1. Corrections that help an even stream would split a lone class, so they wait for evenness."""

    familiar: Tensor  # 0 for a frame unlike any seen, or if only one class has been: then the names alone answer
    mature: Tensor
    balance: Tensor  # mature, and every class has appeared about as often
    neighbours: Tensor
    prototypes: Tensor

    @classmethod
    def of(cls, state: State, frame: Sighting, settings: Settings) -> "Trust":
        real = 1 - state["background"]
        votes = state["votes"] + _counted_examples(state)
        frames, classes = (real * votes).sum(), real.sum()
        variety = entropy(among_real(state, (votes + 1e-3).log())).exp()  # how many classes, in effect
        evenness, familiar = variety / classes, familiarity(state, frame) * (variety - 1).clamp(0, 1)

        def grown(for_each_class: float, more: float) -> Tensor:
            return frames / (frames + settings["patience"] * (for_each_class * classes + more))

        mature, even = grown(*MATURE), evenness**EVENNESS_POWER
        return cls(
            familiar=familiar,
            mature=mature,
            balance=even * mature,
            neighbours=familiar * even * grown(*NEIGHBOURS_MATURE),
            prototypes=familiar * evenness * grown(*PROTOTYPES_MATURE),
        )


class Names(NamedTuple):
    """One frame's logits, brought to a set spread so that one setting suits names that differ by much or by little."""

    plain: Tensor  # classes
    corrected: Tensor  # classes: with less noise, and less of each name's bias
    scale: Tensor  # of both, against CLIP's own

    @classmethod
    def of(cls, state: State, frame: Sighting, trust: Trust, settings: Settings) -> "Names":
        plain, usual = _relative(state, frame.feature), _relative(state, state["stream_mean"])
        squares, watched, real = state["squares"], state["watched"], 1 - state["background"]
        pooled = (real * squares).sum() / (real.sum() - 1).clamp(min=1)
        variance = (pooled + FIRST_SQUARES) / ((real * watched).sum() / real.sum() + FIRST_FRAMES)
        level = (variance * (watched + 1 + LEVEL_FRAMES) / (squares + LEVEL_FRAMES * variance)).sqrt()
        bias = settings["centring"] * usual + settings["levelling"] * (plain - usual) * (1 - level)
        noise = settings["neighbour_weight"] * (plain - _relative(state, neighbourhood(state, frame)))
        scale = SPREAD / variance.sqrt()
        corrected = plain - trust.familiar * trust.balance * bias - trust.neighbours * noise
        return cls(scale * plain, scale * corrected, scale)


def prior(state: State, trust: Trust, settings: Settings) -> Tensor:
    """Common classes get the benefit of the doubt, the more so the less even the stream is."""
    weight = settings["prior_weight"] * trust.familiar * (1 - PRIOR_RELIEF * trust.balance)
    return weight * (state["seen"] + _counted_examples(state) + PRIOR_FRAMES).log()


def tally(state: State, frame: Sighting, weight: Tensor, decay: Tensor, label: Tensor, vote: Tensor) -> State:
    deviation = _relative(state, frame.feature) - _relative(state, state["stream_mean"])
    compared = weight * state["mass"].clamp(max=1)  # the first frame has no mean to deviate from
    return {
        "seen": state["seen"] * decay + weight * label,
        "votes": state["votes"] * decay + weight * vote,
        "squares": state["squares"] * decay + compared * deviation.square(),
        "watched": state["watched"] * decay + compared,
    }


def _counted_examples(state: State) -> Tensor:
    """An example counts as a frame of its class, but having many does not make a class common."""
    return state["taught"].float().clamp(max=ENOUGH)


def _relative(state: State, feature: Tensor) -> Tensor:
    logits, real = zero_shot(state, feature), 1 - state["background"]
    return logits - (real * logits).sum() / real.sum()  # classes
