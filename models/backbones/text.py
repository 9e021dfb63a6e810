"""The text encoders. CLIP's takes prompts of any length up to its context, so that padding need not be computed."""

import torch
from torch import Tensor, nn

from bpre.models.backbones.layers import Linear, linear, open_clip_blocks, plain_norm, unit


class TextEncoder(nn.Module):
    table: nn.Module
    positions: Tensor  # (context, width)

    def __init__(self, tower: nn.Module) -> None:
        super().__init__()
        self.table = nn.Embedding.from_pretrained(tower.get_parameter("token_embedding.weight").detach())
        self.register_buffer("positions", tower.get_parameter("positional_embedding").detach())
        self.causal = tower.attn_mask is not None
        self.blocks = nn.ModuleList(open_clip_blocks(tower))
        self.norm = plain_norm(tower, "ln_final")
        matrix = tower.text_projection
        self.projection = Linear(matrix) if isinstance(matrix, Tensor) else linear(tower, "text_projection")

    def forward(self, tokens: Tensor, ends: Tensor) -> Tensor:
        """`tokens` (batch, length), and the last position that counts in each row (batch,), to unit embeddings."""
        places = torch.arange(tokens.shape[1])
        x = self.table(tokens).float() + nn.functional.embedding(places, self.positions)  # (batch, length, width)
        place, end = places.float(), ends.float()[:, None]  # (length,), (batch, 1)
        later = _hide(place > place[:, None]) if self.causal else None  # (length, length)
        *early, last = self.blocks
        for block in early:
            x = block(x, later)
        wanted = (x * (place == end).float()[:, :, None]).sum(1, keepdim=True)  # (batch, 1, width)
        x = last(x, _hide(place > end)[:, None, None, :], wanted)
        return unit(self.projection(self.norm(x.flatten(1))))


def _hide(hidden: Tensor) -> Tensor:
    return torch.where(hidden, -1e4, 0.0)
