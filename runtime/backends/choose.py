"""Which back end runs the graphs. One that was asked for and is not live is an error, never a quiet fall back."""

import logging

from bpre.runtime.backends.base import Backend
from bpre.runtime.backends.cpu import CPU
from bpre.runtime.backends.cuda import CUDA
from bpre.runtime.backends.libraries import onnxruntime
from bpre.runtime.backends.tensorrt import TENSORRT
from bpre.runtime.backends.triton.address import TritonAddress, is_triton
from bpre.runtime.backends.triton.backend import Triton
from bpre.runtime.errors import BpreError, UsageError

log = logging.getLogger(__name__)

AUTO = "auto"
BACKENDS = {backend.name: backend for backend in (TENSORRT, CUDA, CPU)}  # best first


def choose_backend(name: str = AUTO) -> Backend:
    """The back end of that name, or for "auto" the best that is live."""
    check_device_name(name)
    onnxruntime()
    if is_triton(name):
        (remote := Triton(TritonAddress.parse(name))).start()  # its failures name their own fix
        return remote
    if name != AUTO:
        if reason := BACKENDS[name].obstacle():
            raise BpreError(f"The device {name} is not live: {reason}. Run `bpre doctor` for the fix.")
        return BACKENDS[name]
    reason = ""
    for best in BACKENDS.values():
        if not (found := best.obstacle()):
            break
        reason = f" (not {best.name}: {found})"
    log.info("Device: %s%s", best.name, reason)
    return best


def check_device_name(name: str, names: tuple[str, ...] = (AUTO, *BACKENDS)) -> None:
    if is_triton(name):
        TritonAddress.parse(name)
    elif name not in names:
        raise UsageError(f"There is no device {name!r}. Choose one of: {', '.join(names)}, triton://HOST:PORT.")
