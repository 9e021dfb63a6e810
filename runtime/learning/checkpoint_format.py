"""A checkpoint as the bytes of one safetensors file. docs/checkpoints.md describes them."""

import ctypes
import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, fields, replace
from pathlib import Path

import msgspec
import safetensors

from bpre.runtime.errors import BpreError
from bpre.runtime.learning.adapter import is_finite
from bpre.runtime.learning.checkpoint import Checkpoint, StoredTensor
from bpre.runtime.learning.migrations import FORMAT_MIGRATIONS, STATE_MIGRATIONS

FORMAT = 2
EMBEDDINGS = "examples/embeddings"
INHERITED = "inherited/"
LONGEST_HEADER = 100_000_000  # bytes, as safetensors has it
TYPE_NAMES = {"F32": "float32", "I64": "int64"}
DAMAGE = (
    ValueError,
    KeyError,
    IndexError,
    TypeError,
    AttributeError,
    RecursionError,
    OverflowError,
    safetensors.SafetensorError,
    msgspec.ValidationError,
)


def encode(checkpoint: Checkpoint, extends: str | None = None) -> bytes:
    """Raises a ValueError for what `decode` would refuse. `extends` is the checksum of a journal's checkpoint."""
    about = {field.name: getattr(checkpoint, field.name) for field in fields(checkpoint)}
    tensors = about.pop("state") | {INHERITED + name: tensor for name, tensor in about.pop("inherited").items()}
    about["framing"] = asdict(checkpoint.framing)
    about["examples"] = [
        {key: value for key, value in vars(example).items() if key != "aliases"} for example in checkpoint.examples
    ]
    if embeddings := [example.pop("embedding") for example in about["examples"]]:
        tensors[EMBEDDINGS] = StoredTensor("float32", (len(embeddings), len(embeddings[0]) // 4), b"".join(embeddings))
    _check_finite(tensors)
    specs = {
        name: safetensors.TensorSpec(
            dtype=tensor.dtype,
            shape=list(tensor.shape),
            data_ptr=ctypes.cast(tensor.data, ctypes.c_void_p).value or 0,
            data_len=len(tensor.data),
        )
        for name, tensor in tensors.items()
    }
    text = json.dumps(about, allow_nan=False)
    metadata = {"bpre_checkpoint": str(FORMAT), "about": text, "sha256": _checksum(FORMAT, text, tensors)}
    return bytes(safetensors.serialize(specs, metadata | ({"extends": extends} if extends else {})))


def read_metadata(path: Path) -> dict[str, str]:
    """From the header alone, which tells a checkpoint from, say, a video. Raises one of `DAMAGE` for anything else."""
    with path.open("rb") as file:
        return _metadata(file.read(8 + _header_length(file.peek(8))))


def decode(path: Path, data: bytes) -> tuple[Checkpoint, dict[str, str]]:
    """A checkpoint of any released format, as today's, and its file's metadata. Or raises one of `DAMAGE`."""
    metadata = _metadata(data)
    if (version := int(metadata["bpre_checkpoint"])) > FORMAT:
        raise BpreError(
            f"{path} is a checkpoint of format {version}, from a newer bpre; "
            f"this one reads up to format {FORMAT}. Upgrade bpre."
        )
    tensors = {
        name: StoredTensor(TYPE_NAMES[tensor["dtype"]], tuple(tensor["shape"]), bytes(tensor["data"]))
        for name, tensor in safetensors.deserialize(data)
    }
    if metadata["sha256"] != _checksum(version, metadata["about"], tensors):
        raise ValueError("wrong checksum")
    _check_finite(tensors)
    about = json.loads(metadata["about"])
    for older in range(version, FORMAT):
        about, tensors = FORMAT_MIGRATIONS[older](about, tensors)
    for row, example in enumerate(about["examples"]):
        example["embedding"] = tensors[EMBEDDINGS].values()[row : row + 1].tobytes()
    about["state"] = {name: each for name, each in tensors.items() if "/" not in name}
    about["inherited"] = {name.removeprefix(INHERITED): tensors[name] for name in tensors if name.startswith(INHERITED)}
    checkpoint = msgspec.convert(about, Checkpoint, from_attributes=True)
    while checkpoint.state and (migrate := STATE_MIGRATIONS.get((checkpoint.method, checkpoint.state_version))):
        checkpoint = replace(migrate(checkpoint), state_version=checkpoint.state_version + 1)
    return checkpoint, metadata


def _header_length(start: bytes) -> int:
    if (length := int.from_bytes(start[:8], "little")) > LONGEST_HEADER:
        raise ValueError("no header")
    return length


def _metadata(data: bytes) -> dict[str, str]:
    metadata = json.loads(data[8 : 8 + _header_length(data)])["__metadata__"]
    if not {"bpre_checkpoint", "about", "sha256"} <= set(metadata):
        raise ValueError("another program's file")
    return dict(metadata)


def _check_finite(tensors: Mapping[str, StoredTensor]) -> None:
    for name, tensor in tensors.items():
        if tensor.dtype == "float32" and not is_finite(tensor.values()):
            raise ValueError(f"{name} is not finite")


def _checksum(version: int, about: str, tensors: Mapping[str, StoredTensor]) -> str:
    digest = hashlib.sha256(about.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update((name if version == 1 else json.dumps([name, tensor.dtype, tensor.shape])).encode())
        digest.update(tensor.data)
    return digest.hexdigest()
