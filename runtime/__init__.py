"""What runs on the device. It imports no torch, NumPy or CuPy of its own."""

import importlib
from typing import TYPE_CHECKING

from bpre.runtime.errors import BpreError, DeviceAwayError, FrameError, UsageError

if TYPE_CHECKING:
    from bpre.runtime.classifier import Classifier
    from bpre.runtime.imaging.framing import Framing
    from bpre.runtime.keeper import Keeper
    from bpre.runtime.learning.examples import Example
    from bpre.runtime.learning.learner import Result
    from bpre.runtime.model_choice import default_model
    from bpre.runtime.pipeline.reports import Report
    from bpre.runtime.routine import Routine
    from bpre.runtime.sources.base import Reading
    from bpre.runtime.stream import Stream

__all__ = [
    "BpreError",
    "Classifier",
    "DeviceAwayError",
    "Example",
    "FrameError",
    "Framing",
    "Keeper",
    "Reading",
    "Report",
    "Result",
    "Routine",
    "Stream",
    "UsageError",
    "default_model",
]

_HOMES = {
    "Classifier": "classifier",
    "Example": "learning.examples",
    "Result": "learning.learner",
    "Framing": "imaging.framing",
    "Keeper": "keeper",
    "Reading": "sources.base",
    "Report": "pipeline.reports",
    "Routine": "routine",
    "Stream": "stream",
    "default_model": "model_choice",
}


def __getattr__(name: str) -> object:
    """Import on first use, so that `bpre --help` loads neither Pillow nor onnxruntime."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
