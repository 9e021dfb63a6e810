"""Opening one of a bundle's encoders on a back end, with no proof that it runs rightly there."""

import functools
from typing import NamedTuple

from bpre.runtime.backends.base import Backend, EncoderFile, Graph
from bpre.runtime.backends.tensor import Tensor
from bpre.runtime.model.bundle import Bundle, Variant


class OpenEncoder(NamedTuple):
    graph: Graph
    variant: Variant
    backend: Backend


def encoder_file(bundle: Bundle, variant: Variant) -> EncoderFile:
    locate = functools.partial(bundle.path, variant.file)
    return EncoderFile(variant.kind, variant.precision, bundle.digest(variant.file), locate)


def open_encoder(bundle: Bundle, variant: Variant, backend: Backend, batch: int = 1) -> OpenEncoder:
    """Load a variant, without running the probes."""
    dims = {"batch": batch}
    if variant.kind == "text":
        dims = {"batch": batch, "length": bundle.text.context_length} if backend.fixed_shapes else {}
    return OpenEncoder(backend.open_encoder(encoder_file(bundle, variant), dims), variant, backend)


def image_tensors(bundle: Bundle, backend: Backend, batch: int) -> tuple[Tensor, Tensor]:
    size = bundle.image.size
    return backend.tensor((batch, size, size, 3), "uint8"), backend.tensor((batch, bundle.width))


def embedding_rows(data: bytes | bytearray, width: int) -> memoryview:
    return memoryview(data).cast("f", (len(data) // (4 * width), width))  # type: ignore[return-value]
