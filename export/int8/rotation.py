"""A vision transformer that computes the same, in a basis where its activations suit int8 (after QuaRot, 2024).

A few channels of the residual stream are far larger than the rest. Once each norm's gain and centring are folded
into the matrices around it, what is left commutes with rotation, and a random rotation spreads those channels over all.
Every normalised token is then close to a unit Gaussian, whatever the image, so one fixed scale suits them all.
"""

import copy

import torch
from torch import Tensor, nn

from bpre.models.backbones.layers import Linear, random_rotation
from bpre.models.backbones.vit import VisionTransformer


def rotated(encoder: VisionTransformer) -> tuple[VisionTransformer, Tensor]:
    """The new encoder, whose `transform` takes the old one's tokens times the matrix that comes with it."""
    encoder = copy.deepcopy(encoder)
    generator = torch.Generator().manual_seed(0)
    width = encoder.positions.shape[1]
    turn = random_rotation(width, generator)
    write = turn - turn.mean(0)  # centres, then turns
    scale_only = nn.RMSNorm(width, encoder.epsilon, elementwise_affine=False)

    def read(norm: nn.Module, layer: Linear) -> Linear:
        gain, shift = norm.get_parameter("weight"), norm.get_parameter("bias")
        return Linear(turn.T @ (gain[:, None] * layer.weight), shift @ layer.weight + layer.bias)

    for block in encoder.layers():
        within_heads = torch.block_diag(*[random_rotation(width // block.heads, generator)] * block.heads)
        block.query, block.key = read(block.attention_norm, block.query), read(block.attention_norm, block.key)
        block.value = _then(read(block.attention_norm, block.value), within_heads)
        block.out = _then(Linear(within_heads.T @ block.out.weight, block.out.bias), write)
        mlp = block.feed_forward
        mlp.up, mlp.down = read(mlp.norm, mlp.up), _then(mlp.down, write)
        block.attention_norm = mlp.norm = scale_only
    head = encoder.head
    for name, layer in head.readers.items():
        assert isinstance(layer, Linear)
        head.readers[name] = read(head.norm, layer)
    head.norm = scale_only
    return encoder, write


def _then(layer: Linear, matrix: Tensor) -> Linear:
    return Linear(layer.weight @ matrix, layer.bias @ matrix)
