"""`bpre export`: from a backbone's weights to a bundle that a device can run."""

from pathlib import Path
from typing import Annotated

import typer

from bpre.models.backbones import BACKBONES
from bpre.runtime.errors import UsageError, require
from bpre.runtime.model.bundle import DEFAULT_MODEL, PRECISIONS, TOKENIZER, default_folder


def export(
    backbone: Annotated[str, typer.Option(help=f"One of {', '.join(BACKBONES)}.")] = DEFAULT_MODEL,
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
) -> None:
    """Write a backbone's encoders as a bundle, and check each against PyTorch."""
    from bpre.cli.build import build_if_live
    from bpre.cli.console import progress
    from bpre.runtime.backends.cpu import CPU
    from bpre.runtime.backends.libraries import onnxruntime
    from bpre.runtime.model.encoders import ImageEncoder, encode_tokens

    for option, value, known in (("--backbone", backbone, BACKBONES), ("--precision", precision, PRECISIONS)):
        if value is not None and value not in known:
            raise UsageError(f"{option} cannot be {value!r}. Choose one of {', '.join(known)}.")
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
    print(bundle.folder)
