"""Which graphs a bundle holds, what each must reach, and how each is made."""

from collections.abc import Iterator, Mapping, Sequence

import onnx
import open_clip
import torch
from torch import Tensor

from bpre.export.graph import to_onnx
from bpre.export.half import LIMIT, run_in_half
from bpre.export.int8.offset import remove_mean_error
from bpre.export.int8.resnet import quantise_resnet
from bpre.export.int8.vit import quantise_vit
from bpre.export.samples import calibration_images, extreme_images
from bpre.export.weights import Clip
from bpre.models.backbones.compact import ByteTable, stored_in_half
from bpre.models.backbones.layers import halved
from bpre.models.backbones.merging import FAST, LIGHT, UNMERGED, Schedule
from bpre.models.backbones.resnet import ResNet
from bpre.models.backbones.siglip import SiglipVision
from bpre.models.backbones.text import TextEncoder
from bpre.models.backbones.vit import ClipVision, VisionTransformer
from bpre.runtime.errors import BpreError
from bpre.runtime.model.bundle import Variant
from bpre.runtime.model.probes import Agreement

# The mean and the worst cosine to PyTorch that a graph must reach on the probes, at export and on each device.
FLOORS = {"fp32": (0.9999, 0.9999), "fp16": (0.9995, 0.998), "int8": (0.998, 0.99)}
RESNET_FLOORS = FLOORS | {"int8": (0.996, 0.99)}
FAST_FLOORS = (0.985, 0.96)
CALIBRATION_IMAGES = 32


class Unfit(BpreError):
    """A graph that does not agree with PyTorch."""


def plan(clip: Clip, precision: str | None, fast: bool) -> list[Variant]:
    """The graphs to write, fastest first. Unless one precision is pinned, exact fp32 stands behind the others."""

    def variant(kind: str, bits: str, *targets: str, fast: bool = False) -> Variant:
        fast = fast and not _is_resnet(clip)  # it has no tokens to merge, and so no faster form
        mean, worst = FAST_FLOORS if fast else (RESNET_FLOORS if _is_resnet(clip) else FLOORS)[bits]
        return Variant(f"{kind}.{bits}.onnx", kind, bits, targets, mean, worst, f"{kind}.{bits}.data", fast)

    int8, text = variant("image", "int8", "cpu", fast=fast), variant("text", "fp32", "cpu", "gpu")
    if precision == "int8":
        return [int8, text]
    if precision:
        return [variant("image", precision, "cpu", "gpu", fast=fast), variant("text", precision, "cpu", "gpu")]
    image = [int8, variant("image", "fp16", "gpu", fast=fast), variant("image", "fp32", "cpu", "gpu")]
    return [*image, variant("text", "fp16", "gpu"), text]


def image_encoder(clip: Clip, schedule: Schedule = UNMERGED) -> ResNet | VisionTransformer:
    return ResNet(clip.visual) if _is_resnet(clip) else _vit(clip, schedule)


def text_encoder(clip: Clip, precision: str) -> TextEncoder:
    """SigLIP's would take 1.1 GB in fp32, so its weights are stored in fewer bits than it computes in."""
    if not _is_siglip(clip):
        return TextEncoder(clip)
    encoder = TextEncoder(clip.text)
    encoder.table = ByteTable(clip.text.token_embedding.weight, clip.text.pad_id)
    return stored_in_half(encoder) if precision == "fp32" else encoder


def drafts(clip: Clip, variant: Variant, probes: Mapping[str, Tensor]) -> Iterator[onnx.ModelProto]:
    """Graphs for a variant, fastest first. The next is made only if the one before it fails the probes."""
    if variant.precision == "int8":
        yield from _int8(clip, variant.fast)
        return
    encoder: torch.nn.Module
    inputs: dict[str, tuple[Tensor, Sequence[str | int]]]
    if variant.kind == "image":
        encoder = image_encoder(clip, FAST if variant.fast else UNMERGED)
        inputs = {"pixels": (probes["pixels"], ("batch", *probes["pixels"].shape[1:]))}
    else:
        encoder = text_encoder(clip, variant.precision)
        tokens = probes["tokens"][:, : int(probes["ends"].max()) + 1]
        inputs = {"tokens": (tokens, ("batch", "length")), "ends": (probes["ends"], ("batch",))}
    if variant.precision == "fp16":
        encoder = halved(encoder)
        _prove_range(encoder, variant, probes)
    yield to_onnx(encoder, inputs, ["embeddings"])


def _int8(clip: Clip, fast: bool) -> Iterator[onnx.ModelProto]:
    images, others = calibration_images(clip.visual.image_size[0], 2 * CALIBRATION_IMAGES).chunk(2)
    if _is_resnet(clip):
        yield quantise_resnet(ResNet(clip.visual), images)
        return
    schedules = [FAST if fast else UNMERGED]
    if not fast and getattr(clip.visual, "grid_size", None) == (14, 14):  # CLIP's ViT-B/16, which LIGHT was made for
        schedules.insert(0, LIGHT)
    for schedule in schedules:
        graph = quantise_vit(_vit(clip, schedule), images, delicate=_is_siglip(clip))
        yield remove_mean_error(graph, _vit(clip), others)


def _prove_range(encoder: torch.nn.Module, variant: Variant, probes: Mapping[str, Tensor]) -> None:
    if variant.kind == "image":
        inputs = [torch.cat([probes["pixels"], extreme_images(probes["pixels"].shape[1])])]
    else:
        inputs = [probes["tokens"], probes["ends"]]
    embeddings, peak = run_in_half(encoder, *inputs)
    if peak > LIMIT:
        raise Unfit(f"its activations reach {peak:,.0f}, which leaves no room below fp16's largest number")
    expected = probes[f"{variant.kind}_embeddings"]
    if shortfall := Agreement.between(embeddings[: len(expected)], expected).shortfall(variant):
        raise Unfit(f"with fp16's rounding, {shortfall}")


def _vit(clip: Clip, schedule: Schedule = UNMERGED) -> VisionTransformer:
    return SiglipVision(clip.visual.trunk, schedule) if _is_siglip(clip) else ClipVision(clip.visual, schedule)


def _is_siglip(clip: Clip) -> bool:
    return isinstance(clip, open_clip.CustomTextCLIP)


def _is_resnet(clip: Clip) -> bool:
    return isinstance(clip.visual, open_clip.modified_resnet.ModifiedResNet)
