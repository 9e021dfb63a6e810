"""`bpre-steady`'s filter over time: it leans on the frame before as far as frames have come in runs of one class."""

from torch import Tensor

from bpre.models.methods.base import Settings, Slot, State
from bpre.models.methods.steady.scene import Scene, labelled

EVIDENCE_FADE = 0.015  # for each distinct frame
LONGEST_ODDS = 6.0  # nats in favour of staying, so that a change can always show
ROUNDING = 1e-4  # more than a distance can be rounded below zero

RUN_SLOTS = {
    "belief": labelled(),  # which class the frame before was
    "run_evidence": Slot(()),  # nats by which runs have predicted the stream better than the classes' shares
}


def follow(state: State, scene: Scene, chances: Tensor, settings: Settings) -> tuple[Tensor, Tensor]:
    """The log odds that the frame before adds to each class, and the evidence with this frame's own `chances` in it."""
    classes, small = state["real_classes"], settings["repeat_distance"].clamp(min=ROUNDING)
    rarity = (scene.mass + classes) / (scene.learned["seen"] + 1)  # classes
    staying = state["belief"] * rarity

    jump = ((scene.distance + small) / (scene.spread + small)).log()  # a frame unlike the one before is probably a cut
    nats = settings["run_odds"] + settings["run_learning"] * state["run_evidence"] - settings["run_jump"] * jump
    odds = settings["run_weight"] * nats.clamp(max=LONGEST_ODDS).exp()
    lean = (1 + odds * staying * (classes / rarity) ** settings["prior_weight"]).log()

    gain = (0.5 + 0.5 * (chances * staying).sum()).log()
    return lean, state["run_evidence"] + scene.fresh * (gain - EVIDENCE_FADE * state["run_evidence"])
