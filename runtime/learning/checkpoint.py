"""What a classifier has learned, off the device: as one safetensors file, and carried from one state to another."""

import ctypes
import hashlib
import json
import logging
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path

import safetensors

from bpre.runtime.backends.tensor import DTYPES
from bpre.runtime.classes import class_key
from bpre.runtime.errors import BpreError
from bpre.runtime.learning.adapter import Adapter, is_finite
from bpre.runtime.learning.method import Method, Slot
from bpre.runtime.storage import write_atomically

log = logging.getLogger(__name__)

FORMAT = 1


@dataclass(frozen=True)
class Checkpoint:
    backbone: str
    weights: str  # the identity of the weights, whatever their precision
    width: int
    method: str
    settings: dict[str, float]  # those that the user chose, and the sizes
    classes: dict[str, str]  # each name, in order, with the digest of its prompts
    examples: dict[str, list[str]]  # digests of the images that each class was taught with
    notes: dict[str, str]  # whatever else a run needs to go on, such as how far it had read a watched folder
    state: dict[str, bytes]

    @cached_property
    def slots(self) -> dict[str, Slot]:
        return Method(self.method).slots

    def tensor(self, name: str) -> memoryview:
        slot = self.slots[name]
        shape = slot.shape({"classes": len(self.classes), "width": self.width, **self.settings})
        return memoryview(self.state[name]).cast(DTYPES[slot.dtype][1], shape)

    def restore(
        self, adapter: Adapter, classes: Mapping[str, str], forget: Collection[str] = ()
    ) -> dict[str, list[str]]:
        """Fill a fresh adapter of `classes` (names and digests), and return the examples that it then holds.

        A class that is new, or in `forget`, stays fresh. One whose prompts changed keeps what is not made of them.
        """
        stored = {class_key(name): (row, name) for row, name in enumerate(self.classes) if name not in forget}
        kept = [(row, name, *stored[class_key(name)]) for row, name in enumerate(classes) if class_key(name) in stored]
        for key, slot in adapter.method.slots.items():
            if not slot.by_class:
                adapter.write(key, self.state[key])
                continue
            data, size = bytearray(adapter.read(key)), len(self.state[key]) // len(self.classes)
            for row, name, old_row, old_name in kept:
                if not slot.from_text or classes[name] == self.classes[old_name]:
                    data[row * size : (row + 1) * size] = self.state[key][old_row * size : (old_row + 1) * size]
            adapter.write(key, data)
        return {name: list(self.examples[old]) for _, name, _, old in kept if old in self.examples}

    def check_fits(self, path: Path, other: "Checkpoint") -> None:
        """Refuse this checkpoint, read from `path`, unless the classifier that `other` describes can go on from it."""
        if self.weights != other.weights:
            cause = f"other weights ({self.backbone} {self.weights[:8]}, not {other.backbone} {other.weights[:8]})"
        elif self.method != other.method:
            cause = f"the method {self.method}, not {other.method}"
        elif len(self.missing_from(other)) == len(self.classes):
            cause = f"other classes ({', '.join(list(self.classes)[:5])})"
        else:
            return
        raise BpreError(f"{path} was learned with {cause}. It was left untouched: use those, or name another file.")

    def missing_from(self, other: "Checkpoint") -> list[str]:
        keys = set(map(class_key, other.classes))
        return [name for name in self.classes if class_key(name) not in keys]

    def replace(self, path: Path, old: "Checkpoint | None") -> None:
        """Write over `old`, which is at `path`. If that has classes that this lacks, it stays beside it."""
        if old and (dropped := old.missing_from(self)):  # perhaps by a slip of the finger, after months of learning
            backup = path.with_name(f"{path.stem}.before-edit-{_checksum('', old.state)[:8]}{path.suffix}")
            old.write(backup)
            log.warning("%s drops the classes %s. What they learned stays in %s.", path, dropped[:10], backup.name)
        self.write(path)

    def write(self, path: Path) -> None:
        """The caller holds the lock."""
        about = json.dumps({field.name: getattr(self, field.name) for field in fields(self) if field.name != "state"})
        specs = {
            name: safetensors.TensorSpec(
                dtype=slot.dtype,
                shape=list(self.tensor(name).shape or ()),
                data_ptr=ctypes.cast(self.state[name], ctypes.c_void_p).value or 0,  # type: ignore[arg-type]
                data_len=len(self.state[name]),
            )
            for name, slot in self.slots.items()
        }
        metadata = {"bpre_checkpoint": str(FORMAT), "about": about, "sha256": _checksum(about, self.state)}
        try:
            write_atomically(path, safetensors.serialize(specs, metadata), path.with_name(f".{path.name}.part"))
        except OSError as error:
            raise BpreError(f"Cannot save {path}: {error.strerror}. Any earlier checkpoint there is intact.") from error

    @staticmethod
    def read(path: Path) -> "Checkpoint":
        try:
            with path.open("rb") as file:  # the header alone tells a checkpoint from, say, a video
                header = json.loads(file.read(min(int.from_bytes(file.read(8), "little"), 1 << 26)))
            metadata = header["__metadata__"]
            if int(metadata["bpre_checkpoint"]) > FORMAT:
                raise BpreError(
                    f"{path} is a checkpoint of format {metadata['bpre_checkpoint']}, from a newer bpre; "
                    f"this one reads up to format {FORMAT}. Upgrade bpre."
                )
            state = {name: bytes(tensor["data"]) for name, tensor in safetensors.deserialize(path.read_bytes())}
            if metadata["sha256"] != _checksum(metadata["about"], state):
                raise ValueError("wrong checksum")
            checkpoint = Checkpoint(**json.loads(metadata["about"]), state=state)
            for name, slot in checkpoint.slots.items():
                tensor = checkpoint.tensor(name)
                if slot.dtype == "float32" and not is_finite(tensor):
                    raise ValueError(f"{name} is not finite")
        except OSError as error:
            raise BpreError(f"Cannot read the checkpoint {path}: {error.strerror}.") from error
        except (ValueError, KeyError, TypeError, RecursionError, safetensors.SafetensorError) as error:
            raise BpreError(
                f"{path} is damaged, or is not a bpre checkpoint. It was left untouched: "
                "restore a backup, or name another file to start afresh."
            ) from error
        return checkpoint


def snapshot(adapter: Adapter) -> dict[str, bytes]:
    return {name: adapter.read(name).tobytes() for name in adapter.method.slots}


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Be the only writer of the checkpoint at `path`. The system frees the lock however the process ends."""
    import filelock

    lock = filelock.FileLock(path.with_name(f".{path.name}.lock"))
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise BpreError(f"{path} is in use by another run. Stop that one, or give this one its own file.") from None
    except OSError as error:
        raise BpreError(f"Cannot write a checkpoint in {path.parent}: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()


def _checksum(about: str, state: Mapping[str, bytes]) -> str:
    digest = hashlib.sha256(about.encode())
    for name in sorted(state):
        digest.update(name.encode())
        digest.update(state[name])
    return digest.hexdigest()
