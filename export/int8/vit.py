"""The vision transformer with every large matrix product in int8. Attention and the residual stream stay in fp32.

No scale is taken from the calibration images, so nothing is clipped on images unlike them, and none is shared between
images, so a batch gives the same answers as single frames. The images only guide the rounding of the weights.
"""

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from bpre.export.int8.builder import Builder, Value
from bpre.export.int8.rotation import rotated
from bpre.export.int8.rounding import ANY_PAIR, SAFE_PAIR, Moments, Rounded, round_layer, round_nearest
from bpre.models.backbones.layers import FeedForward, Linear, standardise
from bpre.models.backbones.merging import SIZE_POWER, Merge
from bpre.models.backbones.vit import VisionTransformer

MIDDLE = np.uint8(128)
NORMAL_STEP = np.float32(4 / 127.5)  # normalised tokens are unit Gaussians, cut at four deviations
FINER = 8  # how much smaller the step of a second byte is
HIDDEN_ZERO = 28  # the codes kept for the activation's shallow negative dip
QUICK = 1.702  # QuickGELU(x) = SiLU(1.702 x) / 1.702
PIXEL_LEVELS = 63  # seven bits: on a CPU without VNNI, eight would saturate on bright pixels
CLASS_WEIGHT = 50.0  # errors in the patches average out, and those in the class token do not

Terms = list[tuple[str, np.float32]]  # codes and their steps, which add up to a tensor


def quantise_vit(encoder: VisionTransformer, images: Tensor, *, delicate: bool = False) -> onnx.ModelProto:
    """The int8 graph of `encoder`. `images` are uint8 (count, size, size, 3).

    `delicate` is for an encoder that feels small errors, as SigLIP does. Its products keep clear of saturation, at the
    cost of coarser weights, and the activations of its first block, which matter most, take a second byte.
    """
    turned, basis = rotated(encoder)
    weights = _round_weights(turned, basis, images, delicate)
    return _Writer(weights, len(basis), encoder.epsilon).encoder(turned, basis, images.shape[1], delicate)


def _round_weights(encoder: VisionTransformer, basis: Tensor, images: Tensor, delicate: bool) -> dict[Linear, Rounded]:
    moments: dict[nn.Module, Moments] = {}

    def observe(layer: nn.Module, inputs: tuple[Tensor]) -> None:
        moments[layer].add(inputs[0][:, 0], CLASS_WEIGHT if encoder.class_token else 1.0)
        moments[layer].add(inputs[0][:, 1:].flatten(0, 1))

    for block in encoder.layers():
        for layer in (block.key, block.out, block.feed_forward.up, block.feed_forward.down):
            moments[layer] = Moments(len(layer.weight))
            layer.register_forward_pre_hook(observe)
    for batch in images.split(8):
        encoder.transform(encoder.tokens(batch) @ basis)
    rounded = {}
    for block in encoder.layers():
        moments[block.query] = moments[block.value] = moments[block.key]
        down, limit = block.feed_forward.down, SAFE_PAIR if delicate else ANY_PAIR
        for layer in (block.query, block.key, block.value, block.out, block.feed_forward.up):
            rounded[layer] = round_layer(layer.weight, layer.bias, moments.pop(layer), limit)
        hidden = moments.pop(down)  # nearly all its codes are small, so no pair saturates
        if delicate and hidden.is_sparse():  # guidance would move errors to neurons that only these images leave idle
            rounded[down] = round_nearest(down.weight)._replace(bias=down.bias)
        else:
            rounded[down] = round_layer(down.weight, down.bias, hidden)
    return rounded


class _Writer:
    def __init__(self, weights: dict[Linear, Rounded], width: int, epsilon: float) -> None:
        self.graph, self.weights, self.width, self.epsilon = Builder(), weights, width, epsilon
        self.op = self.graph.op

    def encoder(self, encoder: VisionTransformer, basis: Tensor, size: int, delicate: bool) -> onnx.ModelProto:
        op, tokens = self.op, len(encoder.positions)
        x = self.tokens(encoder, basis, size)
        sizes = op("Expand", np.float32(1), op("Shape", op("Slice", x, [0], [1], [2])))  # (batch, tokens, 1)
        offsets = None  # (batch, 1, queries, tokens)
        for index, block in enumerate(encoder.layers()):
            twice = delicate and index == 0
            context = queries = self.normalise(x, twice)
            if encoder.updates_one_token(index):
                x = op("Slice", x, [0], [1], [1])
                queries = self.normalise(x, twice)
                offsets, tokens = offsets and op("Slice", offsets, [0], [1], [2]), 1
            query = self.from_normal(queries, block.query)
            key, value = self.from_normal(context, block.key), self.from_normal(context, block.value)
            if str(index) in encoder.merges:
                merge = encoder.merges[str(index)]
                assert isinstance(merge, Merge)
                mixed, attention = self.open_attention(query, key, value, offsets, block.heads)
                x = op("Add", x, self.from_mixed(mixed, block.out, twice))
                shapes = (tokens, self.width), (tokens, 1), (block.heads, tokens, tokens), (tokens, tokens)
                examples = (torch.ones(2, *shape) for shape in shapes)
                inputs = list(zip((x, sizes, attention, self.cosines(x)), examples, strict=True))
                x, sizes = self.graph.inline(merge, inputs, 2)
                tokens = merge.kept
                weights = op("Mul", op("Log", sizes), np.float32(SIZE_POWER))
                offsets = op("Add", op("Reshape", weights, [0, 1, 1, tokens]), torch.zeros(tokens, 1))
            else:
                operands = (query, key, value, None, None, offsets)
                mixed = op("ms.MultiHeadAttention", *operands, num_heads=block.heads, scale=1.0)
                x = op("Add", x, self.from_mixed(mixed, block.out, twice))
            x = op("Add", x, self.feed_forward(x, block.feed_forward, twice))
        inputs = [(x, torch.ones(2, tokens, self.width))]
        if offsets and not encoder.class_token:
            inputs.append((op("Slice", offsets, [0], [1], [2]), torch.ones(2, 1, 1, tokens)))
        (embeddings,) = self.graph.inline(encoder.head, inputs)  # little work, and its errors would not average out
        return self.graph.finish(embeddings, size, encoder.head(inputs[0][1]).shape[1])

    def tokens(self, encoder: VisionTransformer, basis: Tensor, size: int) -> str:
        """The first tokens, turned. Pixels are int8 already, and the turn is folded into the weights."""
        op, patch, grid = self.op, encoder.patch, size // encoder.patch
        x = op("Transpose", op("Reshape", "pixels", [-1, patch, grid, 3 * patch]), perm=[0, 2, 1, 3])
        x = op("Reshape", x, [-1, grid * grid, 3 * patch * patch])
        if encoder.class_token:
            x = op("Pad", x, [0, 1, 0, 0, 0, 0], MIDDLE)
        levels = (torch.full((patch * patch, 3), 128 + step) for step in (0, 1))
        grey, lighter = (standardise(level, encoder.mean, encoder.std).flatten() for level in levels)
        weight = (lighter - grey)[:, None] * encoder.embedding.weight
        positions = encoder.positions.clone()
        positions[-grid * grid :] += grey @ encoder.embedding.weight
        weight, positions = weight - weight.mean(1, keepdim=True), positions - positions.mean(1, keepdim=True)
        norm = encoder.first_norm
        if not isinstance(norm, nn.LayerNorm):
            return op("Add", self.from_pixels(x, weight @ basis), positions @ basis)
        centred = op("Add", self.product(x, 1, MIDDLE, round_nearest(weight, PIXEL_LEVELS)), positions)
        variance = op("ReduceMean", op("Mul", centred, centred), [2])
        turn = norm.weight[:, None] * basis
        x = op("Add", self.from_pixels(x, weight @ turn), positions @ turn)
        x = op("Div", x, op("Sqrt", op("Add", variance, np.float32(norm.eps))))
        return op("Add", x, norm.bias @ basis)

    def from_pixels(self, pixels: str, weight: Tensor) -> str:
        """Two terms of seven bits make fourteen."""
        coarse = round_nearest(weight, PIXEL_LEVELS)
        fine = round_nearest(weight - coarse.weight * coarse.scales, PIXEL_LEVELS)
        return self.op("Add", *(self.product(pixels, 1, MIDDLE, term) for term in (coarse, fine)))

    def open_attention(self, query: str, key: str, value: str, offsets: str | None, heads: int) -> tuple[str, str]:
        """Attention written out, for a merge to read its weights."""
        op = self.op

        def split(x: str, *axes: int) -> str:
            return op("Transpose", op("Reshape", x, [0, 0, heads, -1]), perm=axes)

        scores = op("MatMul", split(query, 0, 2, 1, 3), split(key, 0, 2, 3, 1))
        attention = op("Softmax", op("Add", scores, offsets) if offsets else scores)
        mixed = op("Transpose", op("MatMul", attention, split(value, 0, 2, 1, 3)), perm=[0, 2, 1, 3])
        return op("Reshape", mixed, [0, 0, -1]), attention

    def cosines(self, x: str) -> str:
        op, normal = self.op, self.scale_to_unit(x)
        rows, columns = (op("QuantizeLinear", normal, NORMAL_STEP, zero) for zero in (MIDDLE, np.int8(0)))
        columns = op("Transpose", columns, perm=[0, 2, 1])
        return op("ms.MatMulIntegerToFloat", rows, columns, NORMAL_STEP, NORMAL_STEP / np.float32(self.width), MIDDLE)

    def feed_forward(self, x: str, mlp: FeedForward, twice: bool) -> str:
        op, normal = self.op, self.normalise(x, twice)
        if isinstance(mlp.activation, nn.GELU):
            gain, dip = 1.0, 0.17
            hidden = op("ms.Gelu", self.from_normal(normal, mlp.up))
        else:  # the kernel is quickest with no factor of its own
            gain, dip = QUICK, 0.2785
            hidden = op("ms.QuickGelu", self.from_normal(normal, mlp.up, gain), alpha=1.0)
        # A few tokens are thirty times the others here, so each token takes its own scale.
        top = 255 - HIDDEN_ZERO
        peaks = op("Max", op("ReduceMax", hidden, [2]), np.float32(dip * top / HIDDEN_ZERO))
        return self.by_token(hidden, peaks, np.uint8(HIDDEN_ZERO), mlp.down, twice, 1 / gain)

    def from_mixed(self, mixed: str, layer: Linear, twice: bool) -> str:
        peaks = self.op("Max", self.op("ReduceMax", self.op("Abs", mixed), [2]), np.float32(1e-12))
        return self.by_token(mixed, peaks, MIDDLE, layer, twice)

    def by_token(self, x: str, peaks: str, zero: np.uint8, layer: Linear, twice: bool, gain: float = 1.0) -> str:
        op, rounded = self.op, self.weights[layer]
        terms = self.quantise(op("Mul", x, op("Reciprocal", peaks)), np.float32(1 / (255 - int(zero))), zero, twice)
        return op("Add", op("Mul", self.products(terms, gain, zero, rounded), peaks), rounded.bias)

    def from_normal(self, normal: Terms, layer: Linear, gain: float = 1.0) -> str:
        rounded = self.weights[layer]
        return self.products(normal, gain, MIDDLE, rounded, gain * rounded.bias)

    def products(self, terms: Terms, gain: float, zero: np.uint8, matrix: Rounded, bias: Value = None) -> str:
        (codes, step), *finer = terms
        total = self.product(codes, gain * float(step), zero, matrix, bias)
        for codes, step in finer:
            total = self.op("Add", total, self.product(codes, gain * float(step), zero, matrix))
        return total

    def product(self, codes: str, step: float, zero: np.uint8, matrix: Rounded, bias: Value = None) -> str:
        return self.op(
            "ms.MatMulIntegerToFloat", codes, matrix.weight, np.float32(step), matrix.scales, zero, None, bias
        )

    def normalise(self, x: str, twice: bool) -> Terms:
        return self.quantise(self.scale_to_unit(x), NORMAL_STEP, MIDDLE, twice)

    def quantise(self, x: str, step: np.float32, zero: np.uint8, twice: bool) -> Terms:
        """With `twice`, a second term holds what the first has rounded or cut off."""
        codes = self.op("QuantizeLinear", x, step, zero)
        if not twice:
            return [(codes, step)]
        rest, fine = self.op("Sub", x, self.op("DequantizeLinear", codes, step, zero)), step / np.float32(FINER)
        return [(codes, step), (self.op("QuantizeLinear", rest, fine, zero), fine)]

    def scale_to_unit(self, x: str) -> str:
        return self.op("SimplifiedLayerNormalization", x, torch.ones(self.width), epsilon=self.epsilon, axis=-1)
