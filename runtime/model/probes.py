"""How closely an encoder, as this device runs it, agrees with PyTorch."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from bpre.runtime.model.bundle import Bundle, Variant
from bpre.runtime.model.loading import OpenEncoder, embedding_rows, image_tensors
from bpre.runtime.model.text_batches import embed_tokens


def cosines(a: Any, b: Any) -> list[float]:
    """Row by row, for two float buffers (rows, width). A row that is zero or not finite scores 0."""
    found = []
    for x, y in zip(a.tolist(), b.tolist(), strict=True):
        length = math.hypot(*x) * math.hypot(*y)
        found.append(sum(map(operator.mul, x, y)) / length if 0 < length < math.inf else 0.0)
    return found


class Agreement(NamedTuple):
    mean: float
    worst: float

    @staticmethod
    def between(found: Any, expected: Any) -> "Agreement":
        values = cosines(found, expected)
        return Agreement(sum(values) / len(values), min(values))

    def shortfall(self, variant: Variant) -> str | None:
        """Why the variant may not run, or None if it may."""
        if self.mean >= variant.mean_cosine and self.worst >= variant.worst_cosine:
            return None
        return (
            f"it disagrees with PyTorch on the probes (cosine {self.mean:.6f} on average and {self.worst:.6f} "
            f"at worst, where it needs {variant.mean_cosine:g} and {variant.worst_cosine:g})"
        )


def probe(encoder: OpenEncoder, bundle: Bundle, batch: int = 1) -> Agreement:
    """Run the bundle's probes through a graph, as frames or prompts go through it, and compare with PyTorch."""
    if encoder.variant.kind == "text":
        probes = bundle.probes()
        prompts = zip(probes["tokens"].tolist(), probes["ends"].tolist(), strict=True)
        found = embed_tokens(encoder, bundle, [row[: end + 1] for row, end in prompts])  # type: ignore[index]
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
    return Agreement.between(embedding_rows(answers, bundle.width), embedding_rows(expected, bundle.width))
