"""Making a loaded graph independent of its files, which a user may copy a new bundle over."""

import ctypes
import mmap
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

MAPS = Path("/proc/self/maps")
MAP_FIXED = 0x10
LOADING = threading.Lock()  # held while any encoder loads, so that its mappings are not taken for another's


@contextmanager
def detached_from(folder: Path) -> Iterator[None]:
    """What is loaded from `folder` in the block no longer depends on its files afterwards.

    onnxruntime reads the weights that it does not repack straight from their file, at every run. Overwriting that file
    would change the answers, and truncating it would kill the process.
    """
    before = _mapped_from(folder)
    yield
    for start, end in _mapped_from(folder) - before:
        _replace_with_copy(start, end)


def _mapped_from(folder: Path) -> set[tuple[int, int]]:
    """The address ranges of this process that show files in `folder`. Only Linux says."""
    if sys.platform != "linux" or not MAPS.exists():
        return set()
    prefix, rows = (
        os.fsencode(folder.resolve()) + b"/",
        (line.split(None, 5) for line in MAPS.read_bytes().splitlines()),
    )
    spans = (row[0].split(b"-") for row in rows if row[1] == b"rw-p" and row[-1].startswith(prefix))
    return {(int(start, 16), int(end, 16)) for start, end in spans}


def _replace_with_copy(start: int, end: int) -> None:
    data, remap = ctypes.string_at(start, end - start), ctypes.CDLL(None).mmap
    remap.restype = ctypes.c_void_p
    access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | MAP_FIXED
    if remap(ctypes.c_void_p(start), ctypes.c_size_t(len(data)), access, flags, -1, ctypes.c_long(0)) != start:
        raise MemoryError
    ctypes.memmove(start, data, len(data))
