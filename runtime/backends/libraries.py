"""onnxruntime and TensorRT, which a bare install leaves out so that a Jetson keeps its own builds."""

import functools
import importlib
import logging
import os
from types import ModuleType
from typing import Any

from bpre.runtime.errors import BpreError

log = logging.getLogger(__name__)

OLDEST_ONNXRUNTIME = (1, 23)
OLDEST_TENSORRT = (10, 3)
FATAL = 4  # onnxruntime's log level; what it would log at lower ones reaches us as exceptions


def release(version: str) -> tuple[int, ...]:
    """Major and minor."""
    return tuple(int(part) for part in version.split(".")[:2])


@functools.cache
def onnxruntime() -> ModuleType:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # recent builds report to Microsoft unless this is set first
    try:
        module = importlib.import_module("onnxruntime")
        version = module.__version__
    except (ImportError, AttributeError) as error:  # removing one of two onnxruntime packages leaves an empty one
        if getattr(error, "name", None) != "onnxruntime":
            raise BpreError(f"onnxruntime does not load ({error}). Run `bpre doctor` for the fix.") from error
        raise BpreError(
            "onnxruntime is not installed. Install bpre with the 'cpu' extra, or 'gpu' for an NVIDIA card: "
            'in its checkout, run pip install ".[cpu]". On a Jetson, `bpre doctor` prints the command.'
        ) from error
    if release(version) < OLDEST_ONNXRUNTIME:
        raise BpreError(f"onnxruntime {version} is too old: bpre needs 1.23 or later. Run `bpre doctor` for the fix.")
    module.set_default_logger_severity(FATAL)
    return module


def tensorrt() -> ModuleType:
    try:
        module = importlib.import_module("tensorrt")
    except (ImportError, OSError) as error:
        missing = getattr(error, "name", None) == "tensorrt" and isinstance(error, ModuleNotFoundError)
        raise BpreError("TensorRT is not installed" if missing else f"TensorRT does not load ({error})") from error
    if release(module.__version__) < OLDEST_TENSORRT:
        raise BpreError(f"TensorRT {module.__version__} is too old, as bpre needs 10.3 or later")
    return module


@functools.cache
def tensorrt_logger() -> Any:
    """TensorRT takes one logger for the life of the process. This one keeps its words away from our results."""
    base: Any = tensorrt().ILogger
    errors = (base.Severity.INTERNAL_ERROR, base.Severity.ERROR)

    class Logger(base):
        def log(self, severity: Any, msg: str) -> None:
            log.log(logging.WARNING if severity in errors else logging.DEBUG, "TensorRT: %s", msg)

    return Logger()


@functools.cache
def tensorrt_runtime() -> Any:
    """It must outlive every engine that it loads."""
    try:
        return tensorrt().Runtime(tensorrt_logger())
    except (TypeError, RuntimeError) as error:  # the bindings raise TypeError when the library gives them nothing
        raise BpreError(f"TensorRT {tensorrt().__version__} does not start on this GPU and driver") from error
