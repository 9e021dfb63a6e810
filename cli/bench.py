"""`bpre bench`."""

from pathlib import Path
from typing import Annotated

import typer

from bpre.cli.options import DeviceName, Json, MethodName, ModelName, Precision
from bpre.runtime.backends.libraries import onnxruntime
from bpre.runtime.errors import BpreError
from bpre.runtime.learning.method import DEFAULT_METHOD
from bpre.runtime.model.bundle import DEFAULT_MODEL


def bench(
    images: Annotated[
        list[Path] | None,
        typer.Argument(exists=True, help="Images, or folders of them; class folders also give accuracy."),
    ] = None,
    classes: Annotated[
        list[str] | None, typer.Option(metavar="FILE|a,b,c", help="The default is the names of the images' folders.")
    ] = None,
    model: ModelName = DEFAULT_MODEL,
    method: MethodName = DEFAULT_METHOD,
    device: DeviceName = "auto",
    precision: Precision = None,
    frames: Annotated[int, typer.Option(min=1, max=100_000, help="How many frames to time.")] = 100,
    torch: Annotated[bool, typer.Option(help="Run PyTorch where it is installed, or use its stored outputs.")] = True,
    weights: Annotated[Path | None, typer.Option(metavar="FILE", help="As given to bpre export.")] = None,
    gelu: Annotated[bool, typer.Option("--gelu", help="As given to bpre export.")] = False,
    as_json: Json = False,
) -> None:
    """Measure agreement with PyTorch, and speed beside it. Exits with 1 if they disagree."""
    onnxruntime()  # first, as NumPy comes with it
    from bpre.cli.benchmark.measure import TITLES, measure, print_tables
    from bpre.cli.console import print_json

    options = {"model": model, "method": method, "device": device, "precision": precision}
    result = measure(images or [], classes, frames, options, torch, weights, gelu)
    (print_json if as_json else print_tables)(result)
    if failed := [TITLES[key] for key, check in result["agreement"].items() if check.get("passed") is False]:
        raise BpreError(f"The bundle disagrees with PyTorch here ({'; '.join(failed)}). Try --precision fp32.")
