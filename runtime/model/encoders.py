"""A bundle's two encoders on a back end: for each, the fastest graph that passes the bundle's probes there."""

import array
import ctypes
import functools
import itertools
import json
import logging
import shlex
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

from bpre.runtime.backends.base import TEXT_BATCH, Backend, EncoderFile, Graph
from bpre.runtime.backends.choose import AUTO, choose_backend
from bpre.runtime.backends.cpu import CPU
from bpre.runtime.backends.tensor import Tensor
from bpre.runtime.backends.triton.backend import RemoteGraph, Triton
from bpre.runtime.backends.triton.watch import WatchedGraph
from bpre.runtime.errors import BpreError, DamagedBundleError, DeviceAwayError, UsageError
from bpre.runtime.model.bundle import PROBES, Bundle, Variant
from bpre.runtime.model.probes import Agreement
from bpre.runtime.storage import cache_path, read_cache, write_cache

log = logging.getLogger(__name__)

CPU_TOKENS = 512  # in one batch of prompts: enough to keep the cores busy, in little memory


class OpenEncoder(NamedTuple):
    graph: Graph
    variant: Variant
    backend: Backend


class ImageEncoder:
    """Write `pixels`, call `run`, and the unit embeddings are in `embeddings`, still on the device.

    It runs on the first of `backends` that has a graph which passes the probes.
    """

    def __init__(self, bundle: Bundle, *backends: Backend, batch: int = 1, precision: str | None = None) -> None:
        self.graph, self.variant, self.backend = open_fastest(bundle, "image", backends, batch, precision)
        if isinstance(self.backend, Triton):
            self.graph = WatchedGraph(functools.partial(_proven_remotely, bundle, self.variant, self.backend))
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
    embeddings = _embed_tokens(encoder, bundle, tokens, between_batches)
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
    variants = _served(bundle, kind, backend) if isinstance(backend, Triton) else bundle.variants(kind, backend.target)
    if chosen := [variant for variant in variants if precision in (None, variant.precision)]:
        return chosen
    held = ", ".join(dict.fromkeys(variant.precision for variant in variants))
    if held:
        raise UsageError(f"{bundle.folder} has no {precision} {kind} encoder for {backend.name}. It has: {held}.")
    raise BpreError(
        f"{bundle.folder} has no {kind} encoder for {backend.name}. "
        "Choose another --device, or export it again without --precision."
    )


def encoder_file(bundle: Bundle, variant: Variant) -> EncoderFile:
    locate = functools.partial(bundle.path, variant.file)
    return EncoderFile(variant.kind, variant.precision, bundle.digest(variant.file), locate)


def open_encoder(bundle: Bundle, variant: Variant, backend: Backend, batch: int = 1) -> OpenEncoder:
    """Load a variant, without running the probes."""
    dims = {"batch": batch}
    if variant.kind == "text":
        dims = {"batch": batch, "length": bundle.text.context_length} if backend.fixed_shapes else {}
    return OpenEncoder(backend.open_encoder(encoder_file(bundle, variant), dims), variant, backend)


def probe(encoder: OpenEncoder, bundle: Bundle, batch: int = 1) -> Agreement:
    """Run the bundle's probes through a graph, as frames or prompts go through it, and compare with PyTorch."""
    if encoder.variant.kind == "text":
        probes = bundle.probes()
        prompts = zip(probes["tokens"].tolist(), probes["ends"].tolist(), strict=True)
        found = _embed_tokens(encoder, bundle, [row[: end + 1] for row, end in prompts])  # type: ignore[index]
        return Agreement.between(found, probes["text_embeddings"])
    pixels, embeddings = image_tensors(bundle, encoder.backend, batch)
    run = encoder.graph.bind({"pixels": pixels, "embeddings": embeddings})

    def embed(frames: Sequence[bytes]) -> memoryview:
        pixels.write(b"".join(frames))
        run()
        return embeddings.read()

    return probe_images(embed, bundle, batch)


def probe_images(embed: Callable[[Sequence[bytes]], memoryview], bundle: Bundle, batch: int) -> Agreement:
    """`embed` takes the pixels of `batch` frames to their embeddings."""
    probes = bundle.probes()
    count = len(probes["pixels"])
    answers, expected = bytearray(), bytearray()
    for start in range(0, count, batch):
        rows = [row % count for row in range(start, start + batch)]  # every place in a batch is checked
        answers += embed([probes["pixels"][row : row + 1].tobytes() for row in rows])
        expected += b"".join(probes["image_embeddings"][row : row + 1] for row in rows)
    return Agreement.between(_rows(answers, bundle.width), _rows(expected, bundle.width))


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


def _served(bundle: Bundle, kind: str, server: Triton) -> list[Variant]:
    if variants := [each for each in bundle.graphs if each.kind == kind and server.holds(encoder_file(bundle, each))]:
        return variants
    raise BpreError(
        f"The server {server.connection.address.shown} has no {kind} encoder of {bundle.folder} ready. Triton's log "
        "says if one failed to load. Give --model the client folder that `bpre export --triton` wrote with its models."
    )


def _proven_remotely(bundle: Bundle, variant: Variant, server: Triton) -> RemoteGraph:
    """In a batch too, as the server puts even a single frame in one with other clients' frames."""
    graph = RemoteGraph(server, encoder_file(bundle, variant))
    for batch in (1, len(bundle.probes()["pixels"])):
        if shortfall := probe(OpenEncoder(graph, variant, server), bundle, batch).shortfall(variant):
            raise server.connection.failure(f"is not used, as {shortfall}. Write its repository again")
    return graph


def image_tensors(bundle: Bundle, backend: Backend, batch: int) -> tuple[Tensor, Tensor]:
    size = bundle.image.size
    return backend.tensor((batch, size, size, 3), "uint8"), backend.tensor((batch, bundle.width))


def _embed_tokens(
    encoder: OpenEncoder,
    bundle: Bundle,
    prompts: Sequence[Sequence[int]],
    between_batches: Callable[[], None] = lambda: None,
) -> memoryview:
    """A GPU takes batches of one shape. A CPU takes prompts of equal length together, to spare the padding."""
    graph, _, backend = encoder
    needs = bundle.text
    prompts = [needs.as_read(prompt) for prompt in prompts]
    by_length: dict[int, list[int]] = {}
    for index, prompt in enumerate(prompts):
        by_length.setdefault(needs.context_length if backend.fixed_shapes else len(prompt), []).append(index)
    found = [b""] * len(prompts)
    for length, indices in by_length.items():
        most = TEXT_BATCH if backend.fixed_shapes else CPU_TOKENS // length
        for start in range(0, len(indices), most):
            between_batches()
            chunk = indices[start : start + most]
            rows = [prompts[index] for index in chunk]
            if backend.fixed_shapes:
                rows += [[needs.pad_id]] * (most - len(rows))
            tensors = {
                "tokens": backend.tensor((len(rows), length), "int32"),
                "ends": backend.tensor((len(rows),), "int32"),
                "embeddings": backend.tensor((len(rows), bundle.width), "float32"),
            }
            tensors["tokens"].write(array.array("i", [token for row in rows for token in needs.padded(row, length)]))
            tensors["ends"].write(array.array("i", [len(row) - 1 for row in rows]))
            graph.bind(tensors)()
            embeddings = tensors["embeddings"].read()
            for row, index in enumerate(chunk):
                found[index] = embeddings[row : row + 1].tobytes()
    return _rows(b"".join(found), bundle.width)


def _rows(data: bytes | bytearray, width: int) -> memoryview:
    return memoryview(data).cast("f", (len(data) // (4 * width), width))  # type: ignore[return-value]
