"""Many prompts through an open text encoder."""

import array
from collections.abc import Callable, Sequence

from bpre.runtime.backends.base import TEXT_BATCH
from bpre.runtime.model.bundle import Bundle
from bpre.runtime.model.loading import OpenEncoder, embedding_rows

CPU_TOKENS = 512  # in one batch of prompts: enough to keep the cores busy, in little memory


def embed_tokens(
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
    return embedding_rows(b"".join(found), bundle.width)
