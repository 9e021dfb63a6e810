"""A bundle's two encoders on a back end: for each, the fastest graph that passes the bundle's probes there."""

import ctypes
import itertools
import json
import logging
import shlex
import threading
from collections.abc import Callable, Sequence

from bpre.runtime.backends.base import TEXT_BATCH, Backend, Graph
from bpre.runtime.backends.choose import AUTO, choose_backend
from bpre.runtime.backends.cpu import CPU
from bpre.runtime.backends.triton.backend import Triton
from bpre.runtime.errors import BpreError, DamagedBundleError, DeviceAwayError, UsageError
from bpre.runtime.model.bundle import PROBES, Bundle, Variant
from bpre.runtime.model.loading import OpenEncoder, encoder_file, image_tensors, open_encoder
from bpre.runtime.model.probes import Agreement, probe
from bpre.runtime.model.remote import served_variants, watched_graph
from bpre.runtime.model.text_batches import embed_tokens
from bpre.runtime.storage import cache_path, read_cache, write_cache

log = logging.getLogger(__name__)


class ImageEncoder:
    """Write `pixels`, call `run`, and the unit embeddings are in `embeddings`, still on the device.

    It runs on the first of `backends` that has a graph which passes the probes.
    """

    def __init__(self, bundle: Bundle, *backends: Backend, batch: int = 1, precision: str | None = None) -> None:
        self.graph, self.variant, self.backend = open_fastest(bundle, "image", backends, batch, precision)
        if isinstance(self.backend, Triton):
            self.graph = watched_graph(bundle, self.variant, self.backend)
        self.precision = self.variant.precision
        self.pixels, self.embeddings = image_tensors(bundle, self.backend, batch)
        self.run = self.graph.bind({"pixels": self.pixels, "embeddings": self.embeddings})
        self._bundle, self._loading = bundle, threading.Lock()
        self._one_core: Graph | None = None

    def embed_on_one_core(self, pixels: bytes) -> memoryview:
        """One frame's embedding, made by the calling thread. Only for a back end that `runs_on_any_thread`."""
        with self._loading:
            file = encoder_file(self._bundle, self.variant)
            self._one_core = self._one_core or self.backend.open_encoder(file, {"batch": 1}, threads=1)
        given, embeddings = image_tensors(self._bundle, self.backend, 1)
        given.write(pixels)
        self._one_core.bind({"pixels": given, "embeddings": embeddings})()
        return embeddings.read()


def encode_tokens(
    bundle: Bundle,
    backends: Sequence[Backend],
    tokens: Sequence[Sequence[int]],
    between_batches: Callable[[], None] = lambda: None,
) -> memoryview:
    """The unit embeddings (prompts, width) of unpadded prompts. The text encoder is loaded for this call alone."""
    encoder = open_fastest(bundle, "text", backends, TEXT_BATCH)
    embeddings = embed_tokens(encoder, bundle, tokens, between_batches)
    if not isinstance(encoder.backend, Triton):
        bundle.path(encoder.variant.file)  # raises if the file was overwritten meanwhile
    del encoder
    if trim := getattr(ctypes.pythonapi, "malloc_trim", None):  # glibc would keep the freed weights
        trim(0)
    return embeddings


def backends_for(bundle: Bundle, name: str = AUTO, precision: str | None = None) -> list[Backend]:
    """The back ends that may run the bundle's encoders, best first. One that was named stands alone."""
    best = choose_backend(name)
    if name != AUTO or best is CPU:
        return [best]
    if not any(precision in (None, variant.precision) for variant in bundle.variants("image", best.target)):
        log.info("Device: cpu after all, as the bundle has no %s for a GPU", precision or "encoder")
        return [CPU]
    return [best, best.second_choice] if best.second_choice else [best]


def candidates(bundle: Bundle, kind: str, backend: Backend, precision: str | None = None) -> list[Variant]:
    """The graphs that the back end might run, fastest first."""
    if isinstance(backend, Triton):
        variants = served_variants(bundle, kind, backend)
    else:
        variants = bundle.variants(kind, backend.target)
    if chosen := [variant for variant in variants if precision in (None, variant.precision)]:
        return chosen
    held = ", ".join(dict.fromkeys(variant.precision for variant in variants))
    if held:
        raise UsageError(f"{bundle.folder} has no {precision} {kind} encoder for {backend.name}. It has: {held}.")
    raise BpreError(
        f"{bundle.folder} has no {kind} encoder for {backend.name}. "
        "Choose another --device, or export it again without --precision."
    )


def open_fastest(
    bundle: Bundle, kind: str, backends: Sequence[Backend], batch: int, precision: str | None = None
) -> OpenEncoder:
    """The first graph, on the first back end, that passes the probes."""
    best, refusals, fix = backends[0], [], []
    if best.remedy:
        options = f"--model {shlex.quote(str(bundle.folder))}" + (f" --precision {precision}" if precision else "")
        fix = [f"To use {best.name}, run: {best.remedy} {options}"]
    for backend, variant in itertools.product(backends, candidates(bundle, kind, best, precision)):
        try:
            encoder = _proven(bundle, variant, backend, batch)
        except (DamagedBundleError, DeviceAwayError):
            raise
        except BpreError as error:
            refusals.append(f"Not {variant.precision} on {backend.name}: {str(error).rstrip('.')}.")
            continue
        if refusals:
            told = " ".join(refusals if backend is best else refusals + fix)
            log.warning("The %s encoder runs in %s on %s. %s", kind, variant.precision, backend.name, told)
        return encoder
    raise BpreError(f"No {kind} encoder in {bundle.folder} can run on {best.name}. {' '.join(refusals + fix)}")


def _proven(bundle: Bundle, variant: Variant, backend: Backend, batch: int) -> OpenEncoder:
    """A GPU runs the probes at every start, in a moment. A CPU takes seconds, so its verdict is kept."""
    tried = bundle.digest(variant.file), bundle.digest(PROBES), bundle.width, bundle.image.size, bundle.text
    verdict = cache_path("verdicts", tried, backend.identity(), batch)
    encoder = None
    if kept := read_cache(verdict):
        agreement = Agreement(*json.loads(kept))
    else:
        encoder = open_encoder(bundle, variant, backend, batch)
        agreement = probe(encoder, bundle, batch)
        if backend is CPU:
            write_cache(verdict, json.dumps(agreement).encode())
    if shortfall := agreement.shortfall(variant):
        raise BpreError(shortfall)
    return encoder or open_encoder(bundle, variant, backend, batch)
