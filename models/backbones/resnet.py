"""CLIP's ResNet, with each batch norm folded into its convolution."""

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, relu

from bpre.models.backbones.layers import Linear, heads, linear, standardise, unit


class Bottleneck(nn.Module):
    def __init__(self, source: nn.Module) -> None:
        super().__init__()
        self.stride: int = source.stride  # type: ignore[assignment]
        self.reduce, self.spatial, self.expand = (_fold(source, f"conv{n}", f"bn{n}") for n in (1, 2, 3))
        self.shortcut = None if source.downsample is None else _fold(source, "downsample.0", "downsample.1")

    def forward(self, x: Tensor) -> Tensor:
        y = self.expand(self._pool(relu(self.spatial(relu(self.reduce(x))))))
        return relu(y + (x if self.shortcut is None else self.shortcut(self._pool(x))))

    def _pool(self, x: Tensor) -> Tensor:
        return avg_pool2d(x, self.stride) if self.stride > 1 else x


class AttentionPool(nn.Module):
    """Attention with the mean token as its only query.

    With one query, the key matrix can be applied to the query and the value matrix to the mix of tokens, instead of
    both to every token: a twentieth of the work.
    """

    positions: Tensor  # (1 + cells, channels)

    def __init__(self, source: nn.Module) -> None:
        super().__init__()
        self.heads = heads(source)
        query, key, value = (linear(source, f"{name}_proj") for name in "qkv")
        scale = (len(query.bias) // self.heads) ** -0.5
        self.register_buffer("positions", source.get_parameter("positional_embedding").detach())
        self.query = Linear(query.weight * scale, query.bias * scale)
        # The key's bias adds the same to every score, so softmax drops it.
        self.key = Linear(key.weight.T.unflatten(0, (self.heads, -1)), torch.zeros(1))  # (heads, head width, channels)
        self.value = Linear(
            value.weight.unflatten(1, (self.heads, -1)).transpose(0, 1), value.bias.reshape(self.heads, 1, -1)
        )  # (heads, channels, head width)
        self.out = linear(source, "c_proj")

    def forward(self, cells: Tensor) -> Tensor:
        cells = cells.float()  # (batch, cells, channels)
        x = nn.functional.pad(cells, (0, 0, 1, 0)) + self.positions  # (batch, 1 + cells, channels)
        x = x + torch.eye(len(self.positions), 1) * cells.mean(1, keepdim=True)
        query = self.query(x[:, :1].flatten(1)).unflatten(1, (self.heads, -1))  # (batch, heads, head width)
        sought = self.key(query.transpose(0, 1)).transpose(0, 1).float()  # (batch, heads, channels)
        mixed = (sought @ x.transpose(1, 2)).softmax(-1) @ x  # (batch, heads, channels)
        return self.out(self.value(mixed.transpose(0, 1)).transpose(0, 1).flatten(1))


class Stem(nn.Module):
    def __init__(self, visual: nn.Module) -> None:
        super().__init__()
        self.convolutions = nn.ModuleList(_fold(visual, f"conv{n}", f"bn{n}") for n in (1, 2, 3))

    def forward(self, pixels: Tensor) -> Tensor:
        x = standardise(pixels).to(next(self.parameters()).dtype).permute(0, 3, 1, 2)
        for convolution in self.convolutions:
            x = relu(convolution(x))
        return avg_pool2d(x, 2)


class ResNet(nn.Module):
    def __init__(self, visual: nn.Module) -> None:
        super().__init__()
        stages = (visual.get_submodule(f"layer{n}").children() for n in (1, 2, 3, 4))
        self.stages = nn.Sequential(Stem(visual), *(nn.Sequential(*map(Bottleneck, stage)) for stage in stages))
        self.pool = AttentionPool(visual.get_submodule("attnpool"))

    def forward(self, pixels: Tensor) -> Tensor:
        """uint8 (batch, size, size, 3) to unit embeddings (batch, embedding width)."""
        return unit(self.pool(self.stages(pixels).flatten(2).transpose(1, 2)))


def _fold(source: nn.Module, convolution: str, norm: str) -> nn.Conv2d:
    return nn.utils.fuse_conv_bn_eval(source.get_submodule(convolution), source.get_submodule(norm))  # type: ignore[type-var,return-value,arg-type]
