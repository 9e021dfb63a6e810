"""DMN-ZS (Zhang et al., CVPR 2024): the names' answer, plus one read from each class's memory of its surest frames."""

from dataclasses import replace

import torch
from torch import Tensor

from bpre.models.methods.base import MethodSource, Outcome, Setting, Settings, Slot, State
from bpre.models.methods.parts import Queue, unit
from bpre.models.methods.products import project
from bpre.models.methods.vote import TINY, VOTE_SETTINGS, take_vote


class DmnZs(MethodSource):
    name = "dmn-zs"
    sizes = {"memory": Setting(50, 1, 256, "frames that each class's memory keeps")}
    slots = {
        "frames": Slot((), "int64"),
        **{name: replace(slot, show="") for name, slot in Queue.slots("memory").items()},  # too long for a table
    }
    settings = {
        "alpha": Setting(1, 0, 1000, "weight of the memory's probabilities, beside those of the names"),
        "beta": Setting(5.5, 0, 20, "sharpness of the attention that reads the memory"),
        **VOTE_SETTINGS,
    }

    def step(self, state: State, views: Tensor, settings: Settings) -> Outcome:
        text, plain, frames = state["text"], views[:1], state["frames"] + 1
        vote = take_vote(state, views, settings)
        memory = Queue.of(state, "memory").offer(vote.mean.argmax(1), plain, -vote.entropy, frames)

        # A class's text is one more entry of its memory. Empty slots hold zeros, and so add nothing.
        to_text = project(text, plain)  # classes
        to_frames = project(memory.features.flatten(0, 1), plain).reshape(memory.rewards.shape)  # classes, slots
        on_text, on_frames = (torch.exp(settings["beta"] * (cosines - 1)) for cosines in (to_text, to_frames))
        read = unit(on_text[:, None] * text + (on_frames[:, None, :] @ memory.features).squeeze(1))  # classes, width

        scale = state["logit_scale"]
        mixed = (scale * to_text).softmax(0) + settings["alpha"] * (scale * project(read, plain)).softmax(0)
        changed = {"frames": frames, **memory.state("memory")}
        return Outcome(changed, mixed.clamp(min=TINY).log(), torch.zeros_like(vote.entropy))
