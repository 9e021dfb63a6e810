"""Runs a classifier and its reference over the same frames, and judges how well they agree."""

import itertools
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bpre.cli.benchmark.timing import Stopwatch
from bpre.runtime.backends.cpu import CPU
from bpre.runtime.classifier import Classifier
from bpre.runtime.learning.adapter import Adapter
from bpre.runtime.model.model import Model
from bpre.runtime.pipeline.workers import on_device
from bpre.runtime.stream import Stream

if TYPE_CHECKING:
    from bpre.cli.benchmark.pytorch import TorchEncoder

WARM_UP = 3  # frames
CLEAR_MARGIN = 2.0  # logits between the reference's best two classes; nearer ones may swap without a fault
LEAST_CLEAR_AGREEMENT = 98.0  # percent
MOST_STEP_ERROR = 0.02  # logits

Track = Callable[[Sequence[Path], str], Iterable[Path]]  # shows progress
StepFunction = Callable[[np.ndarray], np.ndarray]  # embeddings to logits


class Side(NamedTuple):
    """What one implementation made of the frames."""

    embeddings: np.ndarray  # frames, width
    labels: np.ndarray  # frames: its answers as it adapted
    speed: dict[str, Any]


def run_bpre(classifier: Classifier, files: Sequence[Path], track: Track) -> Side:
    for file in files[:WARM_UP]:
        classifier.classify(file)
    classifier.reset()
    watch, embeddings, labels = Stopwatch(), [], []
    for file in track(files, "bpre"):
        with watch.stage("frame"):
            with watch.stage("decode"):
                prepared = classifier.prepare(file)
            with watch.stage("encode"):
                embeddings.append(np.array(classifier.embed(prepared))[0])
            with watch.stage("step"):
                labels.append(on_device(classifier.learner.adapter.step).classes[0])
    list(Stream(classifier, files[:WARM_UP]))
    start = time.perf_counter()
    rate = sum(1 for _ in Stream(classifier, files)) / (time.perf_counter() - start)  # the loop of `bpre run`
    classifier.reset()
    return Side(np.array(embeddings), np.array(labels), {"milliseconds": watch.percentiles(), "frames_a_second": rate})


def run_pytorch(encoder: "TorchEncoder", step: StepFunction, files: Sequence[Path], track: Track) -> Side:
    for file in files[:WARM_UP]:
        encoder.encode(encoder.decode(file))
    watch, embeddings, labels, start = Stopwatch(), [], [], time.perf_counter()
    for file in track(files, "PyTorch"):
        with watch.stage("frame"):
            with watch.stage("decode"):
                pixels = encoder.decode(file)
            with watch.stage("encode"):
                embeddings.append(encoder.encode(pixels))
            with watch.stage("step"):
                labels.append(step(embeddings[-1]).argmax())
    rate = len(files) / (time.perf_counter() - start)
    speed = {"device": encoder.device, "milliseconds": watch.percentiles(), "frames_a_second": rate}
    return Side(np.concatenate(embeddings), np.array(labels), speed)


def run_probes(classifier: Classifier) -> tuple[np.ndarray, np.ndarray]:
    """This device's embeddings of the bundle's probe images, and those that PyTorch gave at export."""
    probes = classifier.model.bundle.probes()
    found = [np.array(classifier.embed(pixels))[0] for pixels in np.array(probes["pixels"])]
    return np.array(found), np.array(probes["image_embeddings"])


def run_exact(classifier: Classifier, files: Sequence[Path], found: np.ndarray, track: Track) -> np.ndarray | None:
    """The embeddings of the bundle's exact graph on the CPU, if it has one. `found` are the classifier's own."""
    bundle, encoder = classifier.model.bundle, classifier.model.encoder
    graphs = [
        variant for variant in bundle.variants("image", "cpu") if variant.precision == "fp32" and not variant.fast
    ]
    if not graphs:
        return None
    if encoder.backend is CPU and encoder.variant in graphs:
        return found
    exact = Model(bundle, "cpu", "fp32")
    return np.concatenate([on_device(exact.embed, classifier.prepare(file)).read() for file in track(files, "fp32")])


def loss(found: np.ndarray, exact: np.ndarray, text: np.ndarray, truth: np.ndarray | None) -> dict[str, Any]:
    """What the encoder's shortcuts cost in zero-shot answers, in percent. `truth` has each image's class, if known."""
    ours, theirs = (found @ text.T).argmax(1), (exact @ text.T).argmax(1)
    figures = {"images": len(ours), "changed_answers": 100 * float(np.mean(ours != theirs))}
    if truth is None:
        return figures
    lost = 100.0 * (theirs == truth) - 100.0 * (ours == truth)
    return figures | {"points": float(lost.mean()), "standard_error": float(lost.std() / len(lost) ** 0.5)}


def cpu_step(adapter: Adapter) -> StepFunction:
    """The adapter's graph and state on the CPU, whose values the test suite holds to PyTorch's."""
    twin = Adapter(adapter.read("text"), method=adapter.method.name, settings=adapter.settings)
    for name in adapter.method.slots:
        twin.write(name, adapter.read(name))

    def step(embeddings: np.ndarray) -> np.ndarray:
        twin.step(embeddings)
        return np.array(twin.logits())

    return step


def step_error(
    adapter: Adapter, reference: Callable[[Adapter], StepFunction], embeddings: np.ndarray, frames: int
) -> float:
    """The largest difference in any logit when both take one step from the same state."""
    errors = []
    for embedding in itertools.islice(itertools.cycle(embeddings[:, None]), frames):
        expected = reference(adapter)(embedding)
        adapter.step(embedding)
        errors.append(np.abs(np.array(adapter.logits()) - expected).max())
    return float(np.max(errors))


def judge(classifier: Classifier, found: np.ndarray, expected: np.ndarray, error: float | None) -> dict[str, Any]:
    """Each figure of agreement, with the limit that it is held to, if any."""
    cosines, variant = (found * expected).sum(1), classifier.model.encoder.variant
    text = np.array(classifier.learner.text)
    logits = classifier.model.bundle.logit_scale * expected @ text.T
    same = (found @ text.T).argmax(1) == logits.argmax(1)
    second, best = np.sort(logits)[:, -2:].T
    clear = same[best - second >= CLEAR_MARGIN]

    def check(value: Any, least: float | None = None, most: float | None = None) -> dict[str, Any]:
        if value is None:
            return {"value": None}
        limit = {"at_least": least} if least else {"at_most": most} if most else {}
        return {"value": float(value), **limit, "passed": bool((least or 0) <= value <= (most or np.inf))}

    return {
        "mean_cosine": check(cosines.mean(), least=variant.mean_cosine),
        "worst_cosine": check(cosines.min(), least=variant.worst_cosine),
        "zero_shot_agreement": {"value": 100 * float(same.mean())},
        "clear_zero_shot_agreement": check(100 * clear.mean() if len(clear) else None, least=LEAST_CLEAR_AGREEMENT),
        "step_error": check(error, most=MOST_STEP_ERROR),
    }
