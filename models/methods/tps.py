"""TPS (Sui et al., WACV 2025): shift each text prototype so that a frame's confident views agree, then forget it.

The shifts start at zero and take one fresh AdamW step, which needs no autograd.
"""

import torch
from torch import Tensor

from bpre.models.methods.base import MethodSource, Outcome, Setting, Settings, Slot, State
from bpre.models.methods.parts import unit
from bpre.models.methods.products import project
from bpre.models.methods.vote import TINY, VOTE_SETTINGS, take_vote

ADAM_EPSILON = 1e-8  # PyTorch's default, which its authors keep


class Tps(MethodSource):
    name = "tps"
    slots = {"frames": Slot((), "int64")}
    settings = {"lr": Setting(5e-3, 0, 1, "size of the step that shifts the text prototypes"), **VOTE_SETTINGS}

    def step(self, state: State, views: Tensor, settings: Settings) -> Outcome:
        text, scale = state["text"], state["logit_scale"]
        vote = take_vote(state, views, settings)
        surprise = -vote.mean.clamp(min=TINY).log()  # 1, classes
        # The gradient of the vote's entropy: by each view's logits, by the prototypes, and then through `unit`.
        by_logit = vote.weights.T * vote.each * (surprise - vote.each @ surprise.T)  # views, classes
        gradient = scale * (by_logit.T @ views)  # classes, width
        gradient = gradient - text * (text * gradient).sum(1, keepdim=True)
        shifted = unit(text - settings["lr"] * gradient / (gradient.abs() + ADAM_EPSILON))
        logits = scale * project(shifted, views[:1])
        return Outcome({"frames": state["frames"] + 1}, logits, torch.zeros_like(vote.entropy))
