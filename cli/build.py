"""`bpre build`: TensorRT engines for this device."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

from typer import Option

from bpre.cli.options import ModelName
from bpre.runtime.errors import BpreError, UsageError
from bpre.runtime.model.bundle import DEFAULT_MODEL

if TYPE_CHECKING:
    from bpre.export.engines import Progress
    from bpre.runtime.model.bundle import Bundle, Variant

log = logging.getLogger(__name__)


def build(
    model: ModelName = DEFAULT_MODEL,
    precision: Annotated[
        str | None,
        Option(metavar="fp16|fp32", help="Of the image engine. The default is the fastest that passes the probes."),
    ] = None,
    force: Annotated[bool, Option("--force", help="Build again, even what is built or has failed before.")] = False,
) -> None:
    """Build and verify TensorRT engines on this device."""
    from bpre.runtime.backends.choose import choose_backend
    from bpre.runtime.model.bundle import Bundle

    if precision not in (None, "fp16", "fp32"):
        raise UsageError(f"An engine is fp16 or fp32, not {precision!r}.")
    bundle = Bundle.open(model)
    choose_backend("tensorrt")
    for line in _build(bundle, precision, force):
        print(line)


def build_if_live(bundle: "Bundle") -> None:
    """The last step of an export. The bundle is whole by now, so a failure here does not fail the export."""
    from bpre.runtime.backends.choose import BACKENDS

    if not BACKENDS["tensorrt"].obstacle() and bundle.variants("image", "gpu"):
        try:
            log.info("%s", "\n".join(_build(bundle)))
        except BpreError as error:
            log.warning("The bundle is ready, but its engines are not. %s", error)


@contextmanager
def engine_progress() -> Iterator["Progress"]:
    """A bar, which shows once an engine is being built."""
    from bpre.cli.console import progress

    with progress() as bars:
        bar = bars.add_task("", total=100, visible=False)

        def show(variant: "Variant", done: float) -> None:
            description = f"{variant.kind} engine, {variant.precision}"
            bars.update(bar, description=description, completed=int(100 * done), visible=True)

        yield show


def _build(bundle: "Bundle", precision: str | None = None, force: bool = False) -> list[str]:
    """A line about each engine."""
    from bpre.export.engines import build_engines

    with engine_progress() as show:
        engines = build_engines(bundle, precision=precision, force=force, progress=show)
    return [
        f"{variant.kind} engine, {variant.precision}: {'built' if new else 'already built'}, "
        f"cosine to PyTorch {agreement.mean:.6f} (worst {agreement.worst:.6f}), in {path}"
        for variant, agreement, path, new in engines
    ]
