import ctypes

import pytest

from bpre.runtime.backends import cuda_runtime
from bpre.runtime.backends.choose import choose_backend


@pytest.fixture(scope="session")
def gpu():
    return choose_backend("cuda")


@pytest.fixture(scope="session")
def calls(gpu):
    """A call that lists what has reached the stand-in libraries since it was last made."""
    drain = ctypes.CDLL(f"libcudart.so.{cuda_runtime.built_for()}").nullcuda_drain
    drain.restype = ctypes.c_char_p
    return lambda: drain().decode().split()
