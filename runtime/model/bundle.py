"""A bundle: the folder that `bpre export` writes and a device runs, with a manifest that names and hashes each file."""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

import platformdirs
import safetensors

from bpre.runtime.errors import BpreError, DamagedBundleError
from bpre.runtime.storage import cache_path, write_cache

BACKBONES = ("vit-b16", "rn50", "vit-b32", "vit-l14")
DEFAULT_MODEL = "vit-b16"
PRECISIONS = ("fp32", "fp16", "int8")
FORMAT = 1
MANIFEST = "bundle.json"
PROBES = "probes.safetensors"
TOKENIZER = "tokenizer.json"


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
class Bundle:
    folder: Path
    backbone: str
    weights: str  # identifies the weights alone: equal for every precision
    image_size: int
    width: int
    context_length: int
    graphs: tuple[Variant, ...]  # fastest first
    hashes: Mapping[str, str]

    @staticmethod
    def open(model: str | os.PathLike[str]) -> "Bundle":
        """Open a bundle's folder, or the bundle that `bpre export` wrote by default for a backbone's name."""
        named = isinstance(model, str) and model in BACKBONES
        folder = Path(model).expanduser()
        if named and (is_bundle(default_folder(str(model))) or not is_bundle(folder)):
            folder = default_folder(str(model))
        if not (folder / MANIFEST).is_file():
            if named:
                raise BpreError(
                    f"{model} has not been exported yet. Run: bpre export --backbone {model}, "
                    "or give the folder of a copied bundle as the model."
                )
            cause = f"it has no {MANIFEST}" if folder.is_dir() else "there is no such folder"
            raise BpreError(
                f"{folder} is not a bundle: {cause}. "
                f"Give a folder that `bpre export` wrote, or one of {', '.join(BACKBONES)}."
            )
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
        return {
            name: memoryview(tensor["data"]).cast(codes[tensor["dtype"]], tensor["shape"])  # type: ignore[call-overload]
            for name, tensor in safetensors.deserialize(self.path(PROBES).read_bytes())
        }

    def _parts(self, file: str) -> list[str]:
        return [file, *(graph.data for graph in self.graphs if graph.file == file and graph.data)]

    def _check(self, file: str) -> None:
        path = self.folder / file
        fix = "Copy the whole bundle again, or export it again."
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
            raise DamagedBundleError(f"Cannot read {path}: {error.strerror}. {fix}") from error
        if found != self.hashes[file]:
            raise DamagedBundleError(
                f"{path} is damaged or belongs to another export: its hash is not the manifest's. {fix}"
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


def hash_file(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def _read_manifest(folder: Path) -> Bundle:
    path = folder / MANIFEST
    try:
        fields = json.loads(path.read_bytes())
        if (version := fields["bpre_bundle"]) != FORMAT:
            raise BpreError(
                f"{folder} is a bundle of format {version}, and this bpre reads format {FORMAT}. "
                "Install the same version of bpre here as where it was exported, or export it again."
            )
        graphs = tuple(Variant(**{**graph, "targets": tuple(graph["targets"])}) for graph in fields["graphs"])
        sizes = [int(fields[name]) for name in ("image_size", "width", "context_length")]
        bundle = Bundle(
            folder, fields["backbone"], fields["weights"], sizes[0], sizes[1], sizes[2], graphs, dict(fields["hashes"])
        )
        for file in (PROBES, TOKENIZER, *(part for graph in graphs for part in bundle._parts(graph.file))):
            if not re.fullmatch(r"\w[\w.-]*", file):
                raise ValueError(f"{file!r} is not a file in its folder")
            if not isinstance(bundle.hashes.get(file), str):
                raise ValueError(f"{file} has no hash")
    except OSError as error:
        raise BpreError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, KeyError, TypeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise BpreError(f"{path} is damaged ({cause}). Copy the bundle again, or export it again.") from error
    return bundle
