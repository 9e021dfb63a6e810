"""Layers that store their weights in fewer bits than they compute in, for an encoder that is large and seldom run."""

import functools

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding

from bpre.models.backbones.layers import Encoder, Linear, random_rotation

PLACES = (1 << 24, 1 << 16, 1 << 8, 1)  # of the four codes in an int32


class ByteTable(nn.Module):
    """A token table of one byte a number, with a scale for each token. Only the rows in use are ever widened.

    Rows are stored rotated, which spreads their few large channels over all. They are also stored as differences from
    the padding, which makes that exact: it fills most of a prompt, so its errors would add up.
    TensorRT cannot look rows up in an int8 constant, so each four codes are the signed digits of one int32.
    """

    words: Tensor  # (tokens, width / 4)
    scales: Tensor  # (tokens, 1)

    def __init__(self, table: Tensor, pad_id: int) -> None:
        super().__init__()
        turn = random_rotation(table.shape[1], torch.Generator().manual_seed(0))
        rows = torch.addmm(-table[pad_id] @ turn, table, turn)
        scales = torch.linalg.vector_norm(rows, torch.inf, 1, keepdim=True).clamp_min(1e-12) / 127
        quarters = rows.div_(scales).round_().chunk(len(PLACES), 1)
        terms = [codes.int() * place for codes, place in zip(quarters, PLACES, strict=True)]
        self.register_buffer("words", functools.reduce(torch.add, terms))
        self.register_buffer("scales", scales)
        self.restore = Linear(turn.T, table[pad_id])

    def forward(self, tokens: Tensor) -> Tensor:
        rest, quarters = embedding(tokens, self.words), []
        for place in PLACES:  # codes end at 127, so the lower ones add up to less than half a place
            quarters.append((rest.float() / place).round())
            rest = rest - quarters[-1].int() * place
        return self.restore(torch.cat(quarters, -1) * embedding(tokens, self.scales))


class HalfStored(nn.Module):
    """A `Linear` that computes in fp32, from a matrix that is stored in fp16."""

    weight: Tensor
    bias: Tensor

    def __init__(self, layer: Linear) -> None:
        super().__init__()
        self.register_buffer("weight", layer.weight.half())
        self.register_buffer("bias", layer.bias)

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.weight.float() + self.bias


def stored_in_half(encoder: Encoder) -> Encoder:
    """`encoder` itself, with each `Linear` replaced."""
    for name, layer in list(encoder.named_modules()):
        if isinstance(layer, Linear):
            encoder.set_submodule(name, HalfStored(layer))
    return encoder
