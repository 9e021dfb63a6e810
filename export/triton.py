"""A bundle as a Triton model repository, and the small part of it that a client needs. It takes no torch."""

import shutil
import tempfile
from pathlib import Path

from bpre.export.engines import Progress, build_engines
from bpre.export.staging import staged
from bpre.runtime.backends.base import TEXT_BATCH, Backend
from bpre.runtime.backends.tensorrt import PROFILES, TENSORRT, EngineFile
from bpre.runtime.backends.triton.address import LONGEST_TIMEOUT
from bpre.runtime.backends.triton.backend import LARGEST_BATCH, OUTPUT, served_name
from bpre.runtime.errors import UsageError
from bpre.runtime.model.bundle import MANIFEST, PROBES, TOKENIZER, Bundle, Variant
from bpre.runtime.model.encoders import candidates
from bpre.runtime.model.loading import encoder_file

MODELS, CLIENT = "models", "client"  # side by side, as Triton takes each folder in a repository for a model
QUEUE_DELAY = 2000  # microseconds for which a frame waits for others; a busy server forms batches with no wait at all
LONGEST_QUEUE = int(LONGEST_TIMEOUT * 1e6)  # microseconds; no client waits longer


def write_repository(
    bundle: Bundle, out: Path, backend: Backend, precision: str | None = None, progress: Progress | None = None
) -> None:
    """The server is to run the encoders as `backend` would. The models of other bundles in `out` stay."""
    if any((out / CLIENT).glob("*.onnx")):  # it would be replaced as any bundle is
        raise UsageError(f"{out / CLIENT} holds a whole bundle, so it is left alone. Give --triton another folder.")
    if backend is TENSORRT:
        variants = [engine.variant for engine in build_engines(bundle, precision=precision, progress=progress)]
    else:
        texts = candidates(bundle, "text", backend)
        text = next((variant for variant in texts if variant.precision == precision), texts[0])
        variants = [candidates(bundle, "image", backend, precision)[0], text]
    names = {variant: served_name(encoder_file(bundle, variant)) for variant in bundle.graphs}
    with staged(out / CLIENT, "--triton") as client, tempfile.TemporaryDirectory(dir=client.parent) as scratch:
        for file in (PROBES, TOKENIZER):
            shutil.copyfile(bundle.path(file), client / file)
        (client / MANIFEST).write_bytes(bundle.manifest())
        for variant in variants:
            _write_model(bundle, variant, backend, Path(scratch, names[variant]))
        (out / MODELS).mkdir(exist_ok=True)
        for variant, name in names.items():  # one in another precision goes too, or clients might prefer it
            if (out / MODELS / name).exists():
                shutil.move(out / MODELS / name, Path(scratch, f"{name}.old"))
            if variant in variants:
                shutil.move(Path(scratch, name), out / MODELS / name)


def model_config(bundle: Bundle, variant: Variant, backend: Backend) -> str:
    """The text of config.pbtxt. Prompts are rare, and come in batches of one shape, so only frames are gathered."""
    instances = f"count: 1 kind: KIND_{backend.target.upper()}"
    if backend is TENSORRT:  # Triton would take the first profile, which for frames is for one at a time
        instances += f' profile: ["{len(PROFILES[variant.kind]) - 1}"]'
    lines = [
        f'name: "{served_name(encoder_file(bundle, variant))}"',
        f'backend: "{"tensorrt" if backend is TENSORRT else "onnxruntime"}"',
        f"instance_group {{ {instances} }}",
    ]
    if variant.kind == "image":
        lines += [
            f"max_batch_size: {LARGEST_BATCH}",
            _tensor("input", "pixels", "UINT8", bundle.image.size, bundle.image.size, 3),
            _tensor("output", OUTPUT, "FP32", bundle.width),
            "dynamic_batching {",
            f"  max_queue_delay_microseconds: {QUEUE_DELAY}",
            f"  default_queue_policy {{ timeout_action: REJECT default_timeout_microseconds: {LONGEST_QUEUE} }}",
            "}",
        ]
    else:
        # Triton's onnxruntime back end refuses a size for an output's dimension that the graph leaves free.
        rows = TEXT_BATCH if backend is TENSORRT else -1
        lines += [
            "max_batch_size: 0",
            _tensor("input", "tokens", "INT32", TEXT_BATCH, bundle.text.context_length),
            _tensor("input", "ends", "INT32", TEXT_BATCH),
            _tensor("output", OUTPUT, "FP32", rows, bundle.width),
        ]
    return "\n".join(lines) + "\n"


def _tensor(role: str, name: str, data_type: str, *dims: int) -> str:
    return f'{role} {{ name: "{name}" data_type: TYPE_{data_type} dims: {list(dims)} }}'


def _write_model(bundle: Bundle, variant: Variant, backend: Backend, folder: Path) -> None:
    (version := folder / "1").mkdir(parents=True)
    (folder / "config.pbtxt").write_text(model_config(bundle, variant, backend))
    if backend is TENSORRT:
        (version / "model.plan").write_bytes(EngineFile(encoder_file(bundle, variant)).read())
        return
    (graph := version / "model.onnx").mkdir()  # Triton's layout for a graph whose weights are in a file beside it
    shutil.copyfile(bundle.path(variant.file), graph / "model.onnx")
    if variant.data:
        shutil.copyfile(bundle.folder / variant.data, graph / variant.data)
