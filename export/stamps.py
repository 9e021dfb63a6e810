"""Each shipped graph names the source files that it was made from, and holds their hash. This needs no torch."""

import ast
import hashlib
from collections.abc import Iterable
from pathlib import Path

import onnx

from bpre import models

PACKAGE = models.__name__
ROOT = Path(models.__file__).parent
FILES, HASH = "bpre_source_files", "bpre_source_sha256"


def stamp(graph: onnx.ModelProto, modules: Iterable[str]) -> onnx.ModelProto:
    files = sorted(path.relative_to(ROOT).as_posix() for path in _sources(modules))
    onnx.helper.set_model_props(graph, {FILES: " ".join(files), HASH: _digest(files)})
    return graph


def is_current(graph: onnx.ModelProto) -> bool:
    stamped = {entry.key: entry.value for entry in graph.metadata_props}
    return FILES in stamped and stamped[HASH] == _digest(stamped[FILES].split())


def _digest(files: Iterable[str]) -> str:
    texts = [(file, (ROOT / file).read_text("utf-8")) for file in files]  # as text, so that line endings do not count
    return hashlib.sha256(ascii(texts).encode()).hexdigest()


def _sources(modules: Iterable[str]) -> set[Path]:
    """The files of these modules of `models`, and of all there that they import."""
    found, waiting = set[Path](), list(modules)
    while waiting:
        path = ROOT.joinpath(*waiting.pop().removeprefix(PACKAGE).split(".")).with_suffix(".py")
        if path.is_file() and path not in found:
            found.add(path)
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.ImportFrom) and node.module and node.module.startswith(f"{PACKAGE}."):
                    waiting += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    return found
