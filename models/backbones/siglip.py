"""SigLIP's vision transformer, which open_clip takes from timm. It has no class token, and pools by attention."""

import torch
from torch import Tensor, nn

from bpre.models.backbones import HALF
from bpre.models.backbones.layers import Block, FeedForward, Linear, heads, linear, plain_norm
from bpre.models.backbones.merging import UNMERGED, Schedule
from bpre.models.backbones.vit import Readout, VisionTransformer


class LatentPool(Readout):
    """Attention with one learned query, and an MLP.

    As the query is a constant, it is folded into the key matrix, and the value matrix is applied to each head's mix of
    tokens instead of to every token.
    """

    own: Tensor  # (heads, width): 1 in each head's own channels

    def __init__(self, norm: nn.Module, source: nn.Module) -> None:
        count, both = heads(source), linear(source, "kv")
        keys, values = both.weight.chunk(2, 1)
        query = linear(source, "q")(source.get_parameter("latent").flatten())
        own = torch.eye(count).repeat_interleave(len(query) // count, 1)
        # The key's bias adds the same to every score, so softmax drops it.
        scores = Linear(keys @ (own * query).T * (len(query) // count) ** -0.5)
        super().__init__(norm, scores=scores, value=Linear(values, both.bias.chunk(2)[1]))
        self.register_buffer("own", own)
        self.out, self.feed_forward = linear(source, "proj"), _feed_forward(source, "norm")

    def forward(self, x: Tensor, offsets: Tensor | None = None) -> Tensor:
        x = self.norm(x)  # (batch, tokens, width)
        scores = self.readers["scores"](x).float().transpose(1, 2)  # (batch, heads, tokens)
        mixes = (scores if offsets is None else scores + offsets.flatten(1, 2)).softmax(-1) @ x  # (batch, heads, width)
        mixed = (self.readers["value"](mixes).float() * self.own).sum(1)  # (batch, width)
        return self.feed_forward(self.out(mixed).float())


class SiglipVision(VisionTransformer):
    mean, std, class_token = HALF, HALF, False

    def __init__(self, trunk: nn.Module, schedule: Schedule = UNMERGED) -> None:
        kernel, bias = (trunk.get_parameter(f"patch_embed.proj.{part}") for part in ("weight", "bias"))
        blocks = map(_block, trunk.get_submodule("blocks").children())
        super().__init__(kernel, trunk.get_parameter("pos_embed")[0] + bias, blocks, schedule)
        self.first_norm = nn.Identity()
        self.head = LatentPool(plain_norm(trunk, "norm"), trunk.get_submodule("attn_pool"))


def _block(source: nn.Module) -> Block:
    attention = source.get_submodule("attn")
    inputs, out = linear(attention, "qkv"), linear(attention, "proj")
    return Block(plain_norm(source, "norm1"), inputs, heads(attention), out, _feed_forward(source, "norm2"))


def _feed_forward(source: nn.Module, norm: str) -> FeedForward:
    mlp = source.get_submodule("mlp")
    return FeedForward(plain_norm(source, norm), linear(mlp, "fc1"), mlp.get_submodule("act"), linear(mlp, "fc2"))
