"""From a backbone's weights to a verified bundle."""

import dataclasses
import logging
from collections.abc import Callable, Iterable
from pathlib import Path

import onnx
import safetensors.torch
import torch

from bpre.export.encoders import Unfit, drafts, plan
from bpre.export.samples import PROMPTS, image_probes, text_probes
from bpre.export.staging import staged
from bpre.export.vocabulary import tokenizer_json
from bpre.export.weights import Clip, identify
from bpre.models.backbones import Backbone
from bpre.runtime.backends.cpu import CPU
from bpre.runtime.errors import BpreError
from bpre.runtime.model.bundle import MANIFEST, PROBES, TOKENIZER, Bundle, ImageNeeds, TextNeeds, Variant
from bpre.runtime.model.loading import open_encoder
from bpre.runtime.model.probes import probe
from bpre.runtime.model.tokenizer import Tokenizer
from bpre.runtime.storage import hash_file

log = logging.getLogger(__name__)

ExportProgress = Callable[[str, int, int], None]  # what starts now, steps done, steps in all


def export_bundle(
    load: Callable[[], Clip],
    backbone: Backbone,
    out: Path,
    *,
    precision: str | None = None,
    fast: bool = False,
    vocabulary: Path | None = None,
    report: ExportProgress = lambda step, done, total: None,
) -> Bundle:
    """Write the model that `load` returns to `out`, in one precision or in all, and check each graph against it.

    `vocabulary` is a local copy of the backbone's tokenizer, in place of the download.
    """
    with staged(out) as folder, torch.no_grad():
        report("Loading the weights", 0, 1)
        clip = load()
        bundle, probes = _begin(clip, backbone, folder, vocabulary)
        variants = plan(clip, precision, fast)
        for done, variant in enumerate(variants, 1):
            report(f"Writing and checking {variant.file}", done, len(variants) + 1)
            try:
                bundle = _add(bundle, variant, drafts(clip, variant, probes))
            except Unfit as error:
                if precision or variant.precision == "fp32":
                    raise BpreError(f"Nothing was written, as {variant.file} is not fit to use: {error}.") from error
                log.warning("%s is left out, and a slower graph will run in its place: %s.", variant.file, error)
        (folder / MANIFEST).write_bytes(bundle.manifest())
    return Bundle.open(out)


def _begin(
    clip: Clip, backbone: Backbone, folder: Path, vocabulary: Path | None
) -> tuple[Bundle, dict[str, torch.Tensor]]:
    """A bundle with its tokenizer and its probes, and no graphs yet."""
    (folder / TOKENIZER).write_bytes(tokenizer_json(backbone, vocabulary))
    probes = image_probes(clip, backbone)
    size, width = probes["pixels"].shape[1], probes["image_embeddings"].shape[1]
    image = ImageNeeds(size, backbone.mean, backbone.std, backbone.fit, backbone.headroom)
    text = TextNeeds(
        clip.context_length,
        backbone.cleaning,
        backbone.pad_id,
        backbone.always_padded,
        backbone.multilingual,
        backbone.extra_templates,
    )
    bundle = Bundle(folder, backbone.name, identify(clip), width, backbone.logit_scale, image, text, (), {})
    bundle = _with_files(bundle, TOKENIZER)
    probes |= text_probes(clip, text, list(map(Tokenizer(bundle).encode_one, PROMPTS)))
    (folder / PROBES).write_bytes(safetensors.torch.save(probes))
    return _with_files(bundle, PROBES), probes


def _with_files(bundle: Bundle, *files: str) -> Bundle:
    hashes = {file: hash_file(bundle.folder / file) for file in files}
    return dataclasses.replace(bundle, hashes={**bundle.hashes, **hashes})


def _add(bundle: Bundle, variant: Variant, graphs: Iterable[onnx.ModelProto]) -> Bundle:
    """The bundle with the first of `graphs` that passes the probes, run as a device runs them."""
    assert variant.data
    files, shortfall = (variant.file, variant.data), None
    for graph in graphs:
        _save(graph, bundle.folder / variant.file, variant.data)
        grown = dataclasses.replace(_with_files(bundle, *files), graphs=(*bundle.graphs, variant))
        agreement = probe(open_encoder(grown, variant, CPU), grown)
        if not (shortfall := agreement.shortfall(variant)):
            log.info("%s: cosine to PyTorch %.5f on average, %.5f at worst", variant.file, *agreement)
            return grown
        for file in files:
            (bundle.folder / file).unlink()
    raise Unfit(shortfall)


def _save(graph: onnx.ModelProto, path: Path, data: str) -> None:
    """The weights go in a file beside the graph, which onnxruntime maps instead of copying.

    onnx's own writer makes that file readable by its owner alone, and a service seldom runs as the exporting user.
    """
    with path.with_name(data).open("wb") as file:
        for tensor in graph.graph.initializer:
            if len(raw := tensor.raw_data) >= 1024:
                file.write(bytes(-file.tell() % 64))
                onnx.external_data_helper.set_external_data(tensor, data, file.tell(), len(raw))
                file.write(raw)
                tensor.ClearField("raw_data")
    path.write_bytes(graph.SerializeToString())
