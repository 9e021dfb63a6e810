"""A bundle: the folder that `bpre export` writes and a device runs, with a manifest that names and hashes each file."""

import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

import msgspec
import platformdirs
import safetensors

from bpre.runtime.errors import BpreError, DamagedBundleError
from bpre.runtime.model.migrations import MIGRATIONS
from bpre.runtime.storage import cache_path, hash_file, write_cache

DEFAULT_MODEL = "siglip2-b16"
PRECISIONS = ("fp32", "fp16", "int8")
FORMAT = 2
MANIFEST = "bundle.json"
PROBES = "probes.safetensors"
TOKENIZER = "tokenizer.json"
MEND = "Copy the whole bundle again, or export it again. If it has just been replaced, start bpre again."
USE_TRITON = "It has no encoders, as a Triton client's bundle. Name the server with --device, or give a whole one."

Size = Annotated[int, msgspec.Meta(ge=1, le=8192)]
Factor = Annotated[float, msgspec.Meta(ge=1, le=10_000)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]


@dataclass(frozen=True)
class Variant:
    """One graph of an encoder, and the cosines to PyTorch that it must reach on the probes before a device runs it."""

    file: str
    kind: str  # "image" or "text"
    precision: str
    targets: tuple[str, ...]  # of "cpu" and "gpu"
    mean_cosine: float
    worst_cosine: float
    data: str | None = None  # the file beside the graph that holds its weights
    fast: bool = False  # gives up some fidelity for speed


@dataclass(frozen=True)
class ImageNeeds:
    size: Size  # of the square, in pixels
    mean: tuple[Share, Share, Share]  # for red, green and blue; the graph itself subtracts it, and divides by `std`
    std: tuple[Share, Share, Share]
    fit: str  # how a frame is made square, unless the user says otherwise
    headroom: Factor  # a large JPEG may be decoded small, but must stay this many times `size`

    @property
    def neutral_colour(self) -> tuple[int, ...]:
        """The colour that the encoder sees as zero."""
        return tuple(round(255 * value) for value in self.mean)


@dataclass(frozen=True)
class TextNeeds:
    context_length: Size  # the most tokens in a prompt
    cleaning: tuple[str, ...]  # what is done to a prompt before it is tokenized, in order
    pad_id: Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
    always_padded: bool  # the encoder reads its padding, so every prompt must be of the full length
    multilingual: bool  # it reads more than English, and more than the Latin script
    extra_templates: tuple[str, ...] = ()  # beside the default ones

    def as_read(self, ids: Sequence[int]) -> Sequence[int]:
        """A prompt with any padding that the encoder reads. Its embedding is taken at the last of these tokens."""
        return self.padded(ids, self.context_length) if self.always_padded else ids

    def padded(self, ids: Sequence[int], length: int) -> list[int]:
        return [*ids, *[self.pad_id] * (length - len(ids))]


@dataclass(frozen=True)
class Bundle:
    folder: Path
    backbone: str
    weights: str  # identifies the weights alone: equal for every precision
    width: Size
    logit_scale: Factor  # from a cosine to a logit
    image: ImageNeeds
    text: TextNeeds
    graphs: tuple[Variant, ...]  # fastest first
    hashes: Mapping[str, str]

    @staticmethod
    def open(model: str | os.PathLike[str]) -> "Bundle":
        """Open a bundle's folder, or the bundle that `bpre export` wrote by default for a backbone's name."""
        named = isinstance(model, str) and re.fullmatch(r"\w[\w-]*", model)
        folder = Path(model).expanduser()
        if named and is_bundle(default_folder(str(model))):
            folder = default_folder(str(model))
        if not (folder / MANIFEST).is_file():
            cause = f"it has no {MANIFEST}" if folder.is_dir() else "there is no such folder"
            fix = f"If it is a backbone's name, export it first: bpre export --backbone {model}" if named else ""
            raise BpreError(f"{folder} is not a bundle: {cause}. Give a folder that `bpre export` wrote. {fix}".strip())
        return _read_manifest(folder.resolve())

    def manifest(self) -> bytes:
        """The contents of the manifest that describes this bundle."""
        fields = {name: value for name, value in asdict(self).items() if name != "folder"}
        return json.dumps({"bpre_bundle": FORMAT, **fields}, indent=2).encode()

    def variants(self, kind: str, target: str) -> list[Variant]:
        """The "image" or "text" graphs that suit a "cpu" or "gpu", fastest first."""
        return [graph for graph in self.graphs if graph.kind == kind and target in graph.targets]

    def path(self, file: str) -> Path:
        """Where `file` is, once it and its weights have been checked against their hashes."""
        for part in self._parts(file):
            self._check(part)
        return self.folder / file

    def digest(self, file: str) -> str:
        """A hash of the contents of `file`, and of its weights if they are kept beside it."""
        return hashlib.sha256("".join(self.hashes[part] for part in self._parts(file)).encode()).hexdigest()

    def probes(self) -> dict[str, memoryview]:
        """Inputs (`pixels`, `tokens`, `ends`) and PyTorch's outputs (`image_embeddings`, `text_embeddings`)."""
        codes = {"U8": "B", "I32": "i", "F32": "f"}
        probes = {
            name: memoryview(tensor["data"]).cast(codes[tensor["dtype"]], tensor["shape"])  # type: ignore[call-overload]
            for name, tensor in safetensors.deserialize(self.path(PROBES).read_bytes())
        }
        sizes = probes["pixels"].shape[1], probes["tokens"].shape[1], probes["image_embeddings"].shape[1]
        if sizes != (self.image.size, self.text.context_length, self.width):
            raise DamagedBundleError(f"The sizes in {self.folder / MANIFEST} are not those of its probes. {MEND}")
        return probes

    def _parts(self, file: str) -> list[str]:
        return [file, *(graph.data for graph in self.graphs if graph.file == file and graph.data)]

    def _check(self, file: str) -> None:
        path = self.folder / file
        try:
            status = path.stat()
            # Hashing takes longer than all the rest of a start, so a file is hashed again only once it has changed.
            mark = cache_path(
                "checked", str(path), self.hashes[file], status.st_size, status.st_mtime_ns, status.st_ctime_ns
            )
            if os.path.exists(mark):  # noqa: PTH110 (Path.exists raises if the cache cannot be read)
                return
            found = hash_file(path)
        except OSError as error:
            fix = USE_TRITON if file.endswith(".onnx") and not any(self.folder.glob("*.onnx")) else MEND
            raise DamagedBundleError(f"Cannot read {path}: {error.strerror}. {fix}") from error
        if found != self.hashes[file]:
            raise DamagedBundleError(
                f"{path} is damaged or belongs to another export: its hash is not the manifest's. {MEND}"
            )
        write_cache(mark, b"")


def default_folder(backbone: str) -> Path:
    return platformdirs.user_data_path("bpre") / "models" / backbone


def is_bundle(folder: Path) -> bool:
    """Whether `folder` holds a manifest of ours, of any format version."""
    try:
        return "bpre_bundle" in json.loads((folder / MANIFEST).read_bytes())
    except (OSError, ValueError, TypeError):
        return False


def _read_manifest(folder: Path) -> Bundle:
    path = folder / MANIFEST
    try:
        fields = json.loads(path.read_bytes())
        if (version := fields["bpre_bundle"]) > FORMAT:
            raise BpreError(
                f"{folder} is a bundle of format {version}, and this bpre reads up to format {FORMAT}. "
                "Upgrade bpre here, or export it again with this version."
            )
        for older in range(version, FORMAT):
            fields = MIGRATIONS[older](fields)
        bundle = msgspec.convert({**fields, "folder": folder}, Bundle)
        for file in (PROBES, TOKENIZER, *(part for graph in bundle.graphs for part in bundle._parts(graph.file))):
            if not re.fullmatch(r"\w[\w.-]*", file):
                raise ValueError(f"{file!r} is not a file in its folder")
            if not isinstance(bundle.hashes.get(file), str):
                raise ValueError(f"{file} has no hash")
    except OSError as error:
        raise BpreError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, KeyError, TypeError, RecursionError, msgspec.ValidationError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise BpreError(f"{path} is damaged ({cause}). Copy the bundle again, or export it again.") from error
    return bundle
