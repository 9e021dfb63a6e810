"""`bpre export`: from a backbone's weights to a bundle that a device can run."""

import logging
import shlex
from pathlib import Path
from typing import Annotated

import typer

from bpre.models.backbones import BACKBONES
from bpre.runtime.errors import UsageError, require
from bpre.runtime.model.bundle import DEFAULT_MODEL, PRECISIONS, TOKENIZER, Bundle, default_folder

log = logging.getLogger(__name__)


def export(
    backbone: Annotated[
        str | None, typer.Option(help=f"One of {', '.join(BACKBONES)}. The default is {DEFAULT_MODEL}.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="The bundle's folder. By default, where --model BACKBONE looks for it.")
    ] = None,
    precision: Annotated[
        str | None,
        typer.Option(help="Write only fp32, fp16 (for GPUs) or int8 (for CPUs). By default, each device chooses."),
    ] = None,
    fast: Annotated[bool, typer.Option("--fast", help="Trade a little fidelity for speed.")] = False,
    weights: Annotated[
        Path | None, typer.Option(help="A local open_clip or OpenAI weights file, in place of the download.")
    ] = None,
    gelu: Annotated[
        bool, typer.Option("--gelu", help="The --weights are a CLIP's with GELU (as LAION's are), not QuickGELU.")
    ] = False,
    triton: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also write a Triton model repository, and its clients' bundle.")
    ] = None,
    triton_device: Annotated[
        str | None,
        typer.Option(metavar="cuda|tensorrt|cpu", help="How Triton is to run the encoders. The default is cuda."),
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="DIR", help="Make --triton from this bundle, with no new export and no torch.")
    ] = None,
) -> None:
    """Write a backbone's encoders as a bundle, and check each against PyTorch."""
    from bpre.runtime.backends.choose import BACKENDS, choose_backend

    for option, value, known in (
        ("--backbone", backbone, BACKBONES),
        ("--precision", precision, PRECISIONS),
        ("--triton-device", triton_device, BACKENDS),
    ):
        if value is not None and value not in known:
            raise UsageError(f"{option} cannot be {value!r}. Choose one of {', '.join(known)}.")
    if not triton and (model is not None or triton_device):
        raise UsageError("--model and --triton-device are for a Triton repository. Name its folder with --triton.")
    if model is not None and (backbone or out or fast or weights or gelu):
        raise UsageError("--model is exported already, so leave out --backbone, --out, --fast, --weights and --gelu.")
    if triton and precision == "int8" and triton_device != "cpu":
        raise UsageError("int8 is for CPUs. Add --triton-device cpu, or choose another --precision.")
    if triton_device == "tensorrt":  # before an export that takes minutes
        choose_backend(triton_device)
    if model is None:
        bundle = _export_bundle(backbone or DEFAULT_MODEL, out, precision, fast, weights, gelu)
        print(bundle.folder, flush=True)
    else:
        bundle = Bundle.open(model)
    if triton:
        _export_repository(bundle, triton.expanduser().resolve(), triton_device or "cuda", precision)


def _export_repository(bundle: Bundle, out: Path, device: str, precision: str | None) -> None:
    from bpre.cli.build import engine_progress
    from bpre.export.triton import CLIENT, MODELS, write_repository
    from bpre.runtime.backends.choose import BACKENDS

    with engine_progress() as show:
        write_repository(bundle, out, BACKENDS[device], precision, show)
    print(out)
    log.info("Give Triton --model-repository %s", shlex.quote(str(out / MODELS)))
    log.info("Give each client a copy of %s as its --model, and --device triton://HOST:8001", out / CLIENT)


def _export_bundle(
    backbone: str, out: Path | None, precision: str | None, fast: bool, weights: Path | None, gelu: bool
) -> Bundle:
    from bpre.cli.build import build_if_live
    from bpre.cli.console import progress
    from bpre.runtime.backends.cpu import CPU
    from bpre.runtime.backends.libraries import onnxruntime
    from bpre.runtime.model.encoders import ImageEncoder, encode_tokens

    onnxruntime()
    for module in ("torch", "open_clip", "onnx", "onnxscript"):
        require(module, "export")
    from bpre.export.bundle import export_bundle
    from bpre.export.weights import load_clip

    weights = weights and weights.expanduser()
    beside = weights and weights.parent / TOKENIZER
    with progress() as bar:
        task = bar.add_task("Exporting")
        bundle = export_bundle(
            lambda: load_clip(backbone, weights, gelu=gelu),
            BACKBONES[backbone],
            out.expanduser() if out else default_folder(backbone),
            precision=precision,
            fast=fast,
            vocabulary=beside if beside and beside.is_file() else None,
            report=lambda step, done, total: bar.update(task, description=step, completed=done, total=total),
        )
        # The checks that a first run on this machine would wait for; their results are cached.
        ImageEncoder(bundle, CPU)
        encode_tokens(bundle, [CPU], [[0]])
    build_if_live(bundle)
    return bundle
