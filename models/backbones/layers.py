"""The layers that the encoders share.

Each computes its matrix products in the precision of its weights, and all else that could overflow or lose small
terms in fp16 (normalisation, softmax, the residual stream) in fp32. Attention is written out, because TensorRT has
miscompiled the form that PyTorch exports.
"""

import copy
from typing import TypeVar

import torch
from torch import Tensor, nn

from bpre.models.backbones import MEAN, STD

Encoder = TypeVar("Encoder", bound=nn.Module)


class Linear(nn.Module):
    weight: Tensor  # (inputs, outputs)
    bias: Tensor  # (outputs,)

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        super().__init__()
        self.register_buffer("weight", weight.detach().contiguous())
        self.register_buffer("bias", torch.zeros(weight.shape[1]) if bias is None else bias.detach().clone())

    def forward(self, x: Tensor) -> Tensor:
        return x.to(self.weight.dtype) @ self.weight + self.bias


class Block(nn.Module):
    """A pre-norm transformer block with the weights of one of open_clip's."""

    def __init__(self, source: nn.Module) -> None:
        super().__init__()
        attention, mlp = source.get_submodule("attn"), source.get_submodule("mlp")
        weights, biases = (attention.get_parameter(f"in_proj_{part}").chunk(3) for part in ("weight", "bias"))
        self.heads: int = attention.num_heads  # type: ignore[assignment]
        scale = (len(weights[0]) // self.heads) ** -0.5
        self.attention_norm, self.mlp_norm = plain_norm(source, "ln_1"), plain_norm(source, "ln_2")
        self.query = Linear(weights[0].T * scale, biases[0] * scale)
        self.key = Linear(weights[1].T, biases[1])
        self.value = Linear(weights[2].T, biases[2])
        self.out = linear(attention, "out_proj")
        self.up, self.down = linear(mlp, "c_fc"), linear(mlp, "c_proj")
        self.activation = mlp.get_submodule("gelu")

    def forward(self, x: Tensor, offsets: Tensor | None = None, wanted: Tensor | None = None) -> Tensor:
        """Update the tokens `x`, or only the `wanted` ones among them. `offsets` are added to the attention scores."""
        return self.feed_forward(self.attend(x, offsets, wanted)[0])

    def attend(self, x: Tensor, offsets: Tensor | None = None, wanted: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The updated tokens, and the attention that each paid."""
        context = self.attention_norm(x)  # (batch, tokens, width)
        query = self._split(self.query(context if wanted is None else self.attention_norm(wanted)))
        key, value = self._split(self.key(context)), self._split(self.value(context))
        scores = (query.transpose(1, 2) @ key.permute(0, 2, 3, 1)).float()  # (batch, heads, wanted, tokens)
        attention = (scores if offsets is None else scores + offsets).softmax(-1)
        mixed = (attention.to(value.dtype) @ value.transpose(1, 2)).transpose(1, 2).flatten(2)  # (batch, wanted, width)
        return (x if wanted is None else wanted) + self.out(mixed).float(), attention

    def feed_forward(self, x: Tensor) -> Tensor:
        return x + self.down(self.activation(self.up(self.mlp_norm(x)))).float()

    def _split(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.heads, -1))  # (batch, tokens, heads, width / heads)


def linear(source: nn.Module, name: str) -> Linear:
    return Linear(source.get_parameter(f"{name}.weight").T, source.get_parameter(f"{name}.bias"))


def plain_norm(source: nn.Module, name: str) -> nn.Module:
    state = source.get_submodule(name).state_dict()
    norm = nn.LayerNorm(len(state["weight"]))
    norm.load_state_dict(state)
    return norm


def standardise(pixels: Tensor) -> Tensor:
    """uint8 RGB, channels last, to what CLIP was trained on."""
    # Constants as wide as a row: onnxruntime is twenty times slower when it broadcasts three numbers at a time.
    mean, deviation = (255 * torch.tensor([values] * pixels.shape[-2]) for values in (MEAN, STD))
    return (pixels.float() - mean) * (1 / deviation)


def unit(x: Tensor) -> Tensor:
    x = x.float()
    return x / (x * x).sum(-1, keepdim=True).sqrt()


def halved(encoder: Encoder) -> Encoder:
    """A copy of `encoder` whose matrix products, convolutions and token table are in fp16."""
    encoder = copy.deepcopy(encoder)
    for layer in encoder.modules():
        if isinstance(layer, Linear | nn.Conv2d | nn.Embedding):
            layer.half()
    return encoder
