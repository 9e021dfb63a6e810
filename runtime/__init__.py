"""What runs on the device. It imports no torch, NumPy or CuPy of its own."""

import importlib
from typing import TYPE_CHECKING

from bpre.runtime.errors import BpreError, FrameError, UsageError

if TYPE_CHECKING:
    from bpre.runtime.classifier import Classifier, Result
    from bpre.runtime.imaging.framing import Framing
    from bpre.runtime.keeper import Keeper
    from bpre.runtime.sources.base import Reading
    from bpre.runtime.stream import Report, Routine, Stream

__all__ = [
    "BpreError",
    "Classifier",
    "FrameError",
    "Framing",
    "Keeper",
    "Reading",
    "Report",
    "Result",
    "Routine",
    "Stream",
    "UsageError",
]

_HOMES = {
    "Classifier": "classifier",
    "Result": "classifier",
    "Framing": "imaging.framing",
    "Keeper": "keeper",
    "Reading": "sources.base",
    "Report": "stream",
    "Routine": "stream",
    "Stream": "stream",
}


def __getattr__(name: str) -> object:
    """Import on first use, so that `bpre --help` loads neither Pillow nor onnxruntime."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
