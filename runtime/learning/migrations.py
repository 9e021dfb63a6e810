"""From each released checkpoint to today's. Every function is pure, and none ever changes.

A file's format and its method's state have a version each, and a table each.
"""

import hashlib
import struct
from array import array
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from bpre.runtime.learning.checkpoint import Checkpoint, StoredTensor
from bpre.runtime.learning.steady_migration import steady_from_1

About = dict[str, Any]
Tensors = dict[str, StoredTensor]


def _from_format_1(about: About, tensors: Tensors) -> tuple[About, Tensors]:
    """Format 1 kept only the sum of each class's examples, so they become one record. Its backbones were all CLIP."""
    counts: Any = tensors["taught"].values().tolist() if "taught" in tensors else []
    examples, means = [], array("f")
    for row, (label, count) in enumerate(zip(about["classes"], counts, strict=False)):
        if count:
            ids = about["examples"].get(label) or [f"unknown-{number}" for number in range(count)]
            digest = hashlib.sha256(ascii((label, ids)).encode()).hexdigest()[:16]
            examples.append({"id": digest, "label": label, "origin": None, "folder": None, "merged": ids})
            name, divisor = ("example_means", 1) if "example_means" in tensors else ("example_sum", count)
            means.extend(value / divisor for value in tensors[name].values()[row : row + 1].tolist()[0])  # type: ignore[attr-defined]
    added = {"logit_scale": StoredTensor("float32", (), struct.pack("f", 100))}
    if examples:
        added["examples/embeddings"] = StoredTensor("float32", (len(examples), about["width"]), means.tobytes())
    return {
        **{key: about[key] for key in ("backbone", "weights", "method", "settings", "classes")},
        "state_version": 1,
        "examples": examples,
        "framing": {"region": None, "fit": "crop", "frame_size": None},
        "camera": None,
        "watched_until": about["notes"],
    }, tensors | added


def _bpre_from_1(old: Checkpoint) -> Checkpoint:
    """In state 1 teaching wrote the prototypes itself, so they already hold the examples that there are."""
    marks = array("f", [old.tensor("example_sum")[row, 0] for row in range(len(old.classes))])
    return replace(old, state={**old.state, "visual_marks": StoredTensor("float32", (len(marks),), marks.tobytes())})


FORMAT_MIGRATIONS: dict[int, Callable[[About, Tensors], tuple[About, Tensors]]] = {1: _from_format_1}
STATE_MIGRATIONS: dict[tuple[str, int], Callable[[Checkpoint], Checkpoint]] = {
    ("bpre", 1): _bpre_from_1,
    ("bpre-steady", 1): steady_from_1,
}
