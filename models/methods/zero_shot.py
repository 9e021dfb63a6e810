"""Plain CLIP: it learns nothing."""

import torch
from torch import Tensor

from bpre.models.methods.base import MethodSource, Outcome, Settings, Slot, State


class ZeroShot(MethodSource):
    name = "zero-shot"
    slots = {"frames": Slot((), "int64")}

    def step(self, state: State, views: Tensor, settings: Settings) -> Outcome:
        logits = self.zero_shot(state, views)
        return Outcome({"frames": state["frames"] + 1}, logits, torch.zeros_like(state["frames"], dtype=logits.dtype))
