"""TPT (Shu et al., NeurIPS 2022): tune the prompt's first words so that a frame's confident views agree.

Its gradient goes through the text encoder, so it has no step graph and stays in PyTorch.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from bpre.models.backbones.text import TextEncoder
from bpre.models.methods.base import Settings
from bpre.models.methods.tps import ADAM_EPSILON
from bpre.models.methods.vote import take_vote

CONTEXT = "a photo of a"  # the words that are tuned, which all classes share
TEMPLATE = CONTEXT + " {}."
WEIGHT_DECAY = 0.01  # PyTorch's default for AdamW, which its authors keep


class PromptTuner:
    """Each frame starts from the same prompt, and nothing is kept. It runs on the device that holds `encoder`.

    `prompts` has `TEMPLATE` for each class, and `tokenize` gives a text's ids up to its end-of-text. `padding` is the
    id and the length that every prompt is filled to, for an encoder that reads its padding.
    """

    def __init__(
        self,
        encoder: TextEncoder,
        tokenize: Callable[[str], Sequence[int]],
        prompts: Sequence[str],
        logit_scale: float,
        padding: tuple[int, int] | None = None,
    ) -> None:
        self._encoder, self.device = encoder, encoder.positions.device
        rows = [list(tokenize(prompt)) for prompt in prompts]
        pad, length = padding or (0, max(map(len, rows)))
        self._tokens = torch.tensor([ids + [pad] * (length - len(ids)) for ids in rows], device=self.device)
        self._ends = torch.tensor([(length if padding else len(ids)) - 1 for ids in rows], device=self.device)
        self._places = torch.arange(len(tokenize("")) - 1, len(tokenize(CONTEXT)) - 1, device=self.device)
        self._scale = torch.tensor(logit_scale, device=self.device)
        self._context = encoder.table(self._tokens[:1, self._places]).detach().requires_grad_()  # 1, words, width
        self._text = self._prototypes(self._context)  # its graph serves every frame

    def zero_shot(self, views: Tensor) -> Tensor:
        """The logits that the untuned prompt gives to the plain view."""
        return self._scale * (self._text.detach() @ views[0])

    def step(self, views: Tensor, settings: Settings) -> Tensor:
        """The plain view's logits, after one fresh AdamW step. `views` (views, width) are unit, the plain one first."""
        vote = take_vote({"text": self._text, "logit_scale": self._scale}, views, settings)
        (gradient,) = torch.autograd.grad(vote.entropy, self._context, retain_graph=True)
        with torch.no_grad():
            descent = WEIGHT_DECAY * self._context + gradient / (gradient.abs() + ADAM_EPSILON)
            return self._scale * (self._prototypes(self._context - settings["lr"] * descent) @ views[0])

    def _prototypes(self, context: Tensor) -> Tensor:
        def put_in(_table: torch.nn.Module, _tokens: object, rows: Tensor) -> Tensor:
            return rows.index_copy(1, self._places, context.expand(len(rows), -1, -1))

        with self.device, self._encoder.table.register_forward_hook(put_in):
            return self._encoder(self._tokens, self._ends)  # classes, width
