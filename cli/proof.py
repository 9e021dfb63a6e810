"""The proof that a bundle runs on a device: its engines, its encoders, the step, and the time that they take."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from bpre.cli.benchmark import compare
from bpre.export import PHOTOS
from bpre.export.engines import build_engines
from bpre.runtime.backends.base import TEXT_BATCH, Backend
from bpre.runtime.backends.tensorrt import TENSORRT
from bpre.runtime.classifier import Classifier
from bpre.runtime.errors import BpreError
from bpre.runtime.model.batches import Batcher
from bpre.runtime.model.bundle import Bundle
from bpre.runtime.model.encoders import backends_for, open_fastest
from bpre.runtime.model.loading import OpenEncoder
from bpre.runtime.model.probes import probe
from bpre.runtime.pipeline.workers import on_device
from bpre.runtime.sources.files import image_files

REBUILD = "Free some memory and disk, and run bpre build --force with this --model. --device cuda needs no engines."
OTHER_DEVICE = "Try another --device, or copy or export the bundle again."
BUG = "Use another --device, and report a bug with the file that bpre doctor --report FILE writes."


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    detail: str
    fix: str | None = None


@dataclass
class Proof:
    passed: bool = True
    backbone: str | None = None
    device: str | None = None  # where the image encoder and the step ran, or were to
    checks: list[Check] = field(default_factory=list)
    speed: dict[str, Any] | None = None
    warnings: list[str] = field(default_factory=list)  # what was tried first and failed, and TensorRT's own errors


def prove(model: str, device: str) -> Proof:
    """The checks end at a failure that leaves the later ones nothing to run on."""
    prover = _Prover(model, device)
    with _keeping_warnings(prover.proof.warnings):
        prover.run()
    return prover.proof


class _Prover:
    """Each check returns what it found, or raises."""

    _bundle: Bundle  # from the first check on
    _backends: list[Backend]

    def __init__(self, model: str, device: str) -> None:
        self.proof, self._model, self._device = Proof(), model, device
        self._photos = list(image_files(PHOTOS))

    def run(self) -> None:
        if not self._check("bundle", self._open, "Name a whole bundle with --model, and a live --device."):
            return
        if self._backends[0] is TENSORRT:
            self._check("engines", self._engines, REBUILD)  # without them, `bpre run` may still go on with CUDA
        if not self._check("text encoder", lambda: on_device(self._text), OTHER_DEVICE):
            return
        if not self._check("image encoder", lambda: on_device(self._image), OTHER_DEVICE):
            return
        if self._classifier.model.backend.batch_sizes:
            self._check("batches", lambda: on_device(self._batches), "Free GPU memory. Single frames still run.")
        if self._check("step", self._step, BUG):
            self._check("speed", self._speed, BUG)

    def _check(self, name: str, find: Callable[[], str], fix: str) -> bool:
        try:
            check = Check(name, True, find())
        except Exception as error:  # a fault in bpre or in a library is just what a report is for
            check = Check(name, False, str(error) if isinstance(error, BpreError) else repr(error), fix)
        self.proof.checks.append(check)
        self.proof.passed &= check.passed
        return check.passed

    @cached_property
    def _classifier(self) -> Classifier:
        return Classifier(self._bundle.folder, [photo.stem for photo in self._photos], device=self._device)

    def _open(self) -> str:
        self._bundle = Bundle.open(self._model)
        self.proof.backbone = self._bundle.backbone
        self._backends = on_device(backends_for, self._bundle, self._device)
        self.proof.device = self._backends[0].name
        return f"{self._bundle.backbone}, in {self._bundle.folder}"

    def _engines(self) -> str:
        engines = build_engines(self._bundle)  # on this thread, where Ctrl-C stops a build
        return ", ".join(
            f"{each.variant.kind} {each.variant.precision} {'built' if each.new else 'loaded'}" for each in engines
        )

    def _text(self) -> str:
        return self._probe(open_fastest(self._bundle, "text", self._backends, TEXT_BATCH))

    def _image(self) -> str:
        encoder = self._classifier.model.encoder
        self.proof.device = encoder.backend.name
        return self._probe(OpenEncoder(encoder.graph, encoder.variant, encoder.backend))

    def _probe(self, encoder: OpenEncoder) -> str:
        """Afresh, as a CPU's verdict may be from the cache."""
        agreement = probe(encoder, self._bundle)
        if shortfall := agreement.shortfall(encoder.variant):
            raise BpreError(shortfall)
        cosines = f"cosine to PyTorch {agreement.mean:.6f} (worst {agreement.worst:.6f})"
        return f"{encoder.variant.precision} on {encoder.backend.name}, {cosines}"

    def _batches(self) -> str:
        encoder = self._classifier.model.encoder
        most = encoder.backend.batch_sizes[-1]
        Batcher(self._bundle, encoder).encode([bytes(encoder.pixels.nbytes)] * most)  # its first batch runs the probes
        return f"up to {most} frames at once agree with PyTorch"

    def _step(self) -> str:
        for photo in self._photos:
            self._classifier.classify(photo)  # raises if a score is not finite
        adapter = self._classifier.learner.adapter
        found = f"{adapter.method.name} answered {len(self._photos)} frames"
        if adapter.backend.target == "cpu":
            return found
        embeddings = np.array(self._bundle.probes()["image_embeddings"])
        error = on_device(compare.step_error, adapter, compare.cpu_step, embeddings, len(embeddings))
        if not error <= compare.MOST_STEP_ERROR:  # so that a NaN fails too
            raise BpreError(f"its logits differ from the CPU's by {error:.3g}, over {compare.MOST_STEP_ERROR}")
        return f"{found}, with logits within {error:.3g} of the CPU's"

    def _speed(self) -> str:
        self.proof.speed = speed = compare.run_bpre(self._classifier, self._photos, lambda files, _: files).speed
        stages = ", ".join(f"{stage} {times['p50']:.2f}" for stage, times in speed["milliseconds"].items())
        return f"{speed['frames_a_second']:.1f} frames a second; median ms: {stages}"


@contextmanager
def _keeping_warnings(kept: list[str]) -> Iterator[None]:
    class Keeping(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.getMessage() not in kept:
                kept.append(record.getMessage())

    log, handler = logging.getLogger("bpre"), Keeping(logging.WARNING)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
