"""Classes to text prototypes: encoded on the device, once, and cached."""

import logging
import math
from array import array
from collections.abc import Callable, Sequence

from bpre.runtime.backends.base import Backend
from bpre.runtime.classes import Classes
from bpre.runtime.errors import UsageError
from bpre.runtime.model.bundle import Bundle
from bpre.runtime.model.encoders import encode_tokens
from bpre.runtime.model.languages import warn_of_unreadable
from bpre.runtime.storage import cache_path, read_cache, write_cache

log = logging.getLogger(__name__)

SLOW_FROM = 100  # prompts


def text_prototypes(
    bundle: Bundle, classes: Classes, backends: Sequence[Backend], between_batches: Callable[[], None] = lambda: None
) -> memoryview:
    """For each class, the unit mean of its prompts' unit embeddings: float32 (classes, width). With none, zeros."""
    warn_of_unreadable(bundle, (prompt for group in classes.prompts for prompt in group))
    encoders = [bundle.digest(graph.file) for graph in bundle.graphs if graph.kind == "text"]
    path = cache_path("classes", encoders, bundle.width, bundle.text, list(classes.recipes().values()))
    if not (data := read_cache(path)):
        data = _encode(bundle, classes, backends, between_batches)
        write_cache(path, data)
    return memoryview(data).cast("f", (len(classes.names), bundle.width))  # type: ignore[return-value]


def _encode(
    bundle: Bundle, classes: Classes, backends: Sequence[Backend], between_batches: Callable[[], None]
) -> bytes:
    from bpre.runtime.model.tokenizer import Tokenizer  # a start with cached classes does without its imports

    width = bundle.width
    for name, prototype in classes.prototypes.items():
        if len(prototype) != width:
            raise UsageError(
                f"The prototype of {name!r} has {len(prototype)} numbers; {bundle.backbone} needs {width}."
            )
    embeddings = array("f")
    if prompts := [prompt for group in classes.prompts for prompt in group]:
        tokens = Tokenizer(bundle).encode(prompts)
        if len(prompts) >= SLOW_FROM:
            log.info("Encoding %s prompts. Later starts will find them in the cache.", f"{len(prompts):,}")
        embeddings.frombytes(encode_tokens(bundle, backends, tokens, between_batches).cast("B"))
    result, start = array("f"), 0
    for name, group in zip(classes.names, classes.prompts, strict=True):
        end = start + len(group) * width
        total = classes.prototypes.get(name) or [sum(embeddings[start + at : end : width]) for at in range(width)]
        length = math.hypot(*total) or 1
        result.extend(value / length for value in total)
        start = end
    return result.tobytes()
