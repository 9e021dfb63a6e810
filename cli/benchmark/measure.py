"""One whole benchmark: choose the frames, measure both sides, and print the result."""

import importlib.util
import json
import logging
import random
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rich.table import Table

from bpre.cli.benchmark import compare
from bpre.cli.benchmark.timing import first_answer
from bpre.cli.console import output, progress
from bpre.export import PHOTOS
from bpre.runtime.classes import ClassLists, class_key, read_classes
from bpre.runtime.classifier import Classifier
from bpre.runtime.errors import FrameError, UsageError
from bpre.runtime.imaging.pictures import read_image
from bpre.runtime.pipeline.workers import on_device
from bpre.runtime.sources.files import image_files

log = logging.getLogger(__name__)

STEP_FRAMES = 50
TITLES = {
    "mean_cosine": "embedding cosine, mean",
    "worst_cosine": "embedding cosine, worst",
    "zero_shot_agreement": "same zero-shot label, %",
    "clear_zero_shot_agreement": "the same where the label is clear, %",
    "step_error": "step's logit error from one state",
    "adapted_agreement": "same label while adapting, %",
}


def choose_frames(paths: Sequence[Path], count: int) -> list[Path]:
    """`count` readable images in a seeded order; if there are fewer, they repeat."""
    files = [file for path in paths for file in ([path] if path.is_file() else image_files(path))]
    random.Random(0).shuffle(files)
    readable: list[Path] = []
    for file in files:
        if len(readable) < count:
            try:
                read_image(file, 1)
                readable.append(file)
            except FrameError as error:
                log.warning("Skipped %s: %s", file, error)
    if not readable:
        raise UsageError(f"There is no readable image in {', '.join(map(str, paths))}.")
    return [readable[index % len(readable)] for index in range(count)]


def measure(
    paths: Sequence[Path],
    classes: Sequence[str] | None,
    frames: int,
    options: dict[str, Any],
    torch: bool,
    weights: Path | None,
    gelu: bool,
) -> dict[str, Any]:
    """`options` are the model, method, device and precision, which both `Classifier` and `bpre run` take."""
    files = choose_frames(paths or [PHOTOS], frames)
    truth = [file.parent.name if paths else file.stem for file in files]
    everyday = [file.stem for file in image_files(PHOTOS)]
    found_names = sorted(set(truth)) if paths and len(set(truth)) > 1 else everyday
    chosen = read_classes(ClassLists(classes) if classes else found_names)
    with tempfile.TemporaryDirectory() as folder:
        (names := Path(folder, "classes.json")).write_text(json.dumps(found_names))
        flags = [f"--{name}={value}" for name, value in options.items() if value]
        flags += [f"--classes={each}" for each in classes or [str(names)]]
        start = first_answer([*flags, *(str(file.absolute()) for file in files[:3])])
    classifier, distinct = Classifier(classes=chosen, **options), len(set(files))  # any further frames are repeats
    exact: np.ndarray | None

    with progress() as bars:

        def track(files: Sequence[Path], title: str) -> Any:
            return bars.track(files, description=title)

        sides = {"bpre": compare.run_bpre(classifier, files, track)}
        sides["bpre"].speed.update(start)
        adapter = classifier.learner.adapter
        reference: Any = compare.cpu_step if classifier.model.backend.target == "gpu" else None
        if torch and importlib.util.find_spec("open_clip"):
            from bpre.cli.benchmark.pytorch import TorchEncoder, TorchStep

            encoder, reference = TorchEncoder(classifier, weights, gelu), TorchStep
            sides["pytorch"] = compare.run_pytorch(encoder, on_device(TorchStep, adapter), files, track)
            found, expected = sides["bpre"].embeddings, sides["pytorch"].embeddings
            exact = expected[:distinct]
        else:
            found, expected = compare.run_probes(classifier)
            exact = compare.run_exact(classifier, files[:distinct], sides["bpre"].embeddings[:distinct], track)
    error = reference and on_device(compare.step_error, adapter, reference, expected, min(frames, STEP_FRAMES))
    agreement = compare.judge(classifier, found, expected, error)
    if "pytorch" in sides:
        agreement["adapted_agreement"] = {
            "value": 100 * float(np.mean(sides["bpre"].labels == sides["pytorch"].labels))
        }

    rows, results = {class_key(name): row for row, name in enumerate(classifier.names)}, {}
    wanted = np.array([rows.get(class_key(name), -1) for name in truth])
    is_labelled = wanted.min() >= 0
    for name, side in sides.items():
        results[name] = {**side.speed, "accuracy": 100 * float(np.mean(side.labels == wanted)) if is_labelled else None}
    ours, text = sides["bpre"].embeddings[:distinct], np.array(classifier.learner.text)
    loss = None if exact is None else compare.loss(ours, exact, text, wanted[:distinct] if is_labelled else None)
    return {
        "backbone": classifier.model.bundle.backbone,
        "precision": classifier.model.encoder.precision,
        "device": classifier.model.backend.name,
        "method": classifier.learner.policy.method,
        "classes": len(rows),
        "frames": frames,
        "reference": "pytorch" if "pytorch" in sides else "stored",
        "agreement": agreement,
        "loss": loss,
        "passed": all(check.get("passed", True) for check in agreement.values()),
        **results,
    }


def print_tables(result: dict[str, Any]) -> None:
    output.print("{backbone} {precision} on {device}, {method}, {classes} classes, {frames} frames\n".format(**result))
    against = "PyTorch" if result["reference"] == "pytorch" else "PyTorch's stored outputs"
    table = Table(f"against {against}", "measured", "limit", "", box=None, pad_edge=False)
    for key, check in result["agreement"].items():
        limit = "".join(
            f"{sign} {check[name]:g}" for name, sign in (("at_least", ">="), ("at_most", "<=")) if name in check
        )
        verdict = {True: "ok", False: "FAILED", None: ""}[check.get("passed")]
        table.add_row(
            TITLES[key], "not measured" if check["value"] is None else f"{check['value']:.6g}", limit, verdict
        )
    output.print(table, "")
    if loss := result["loss"]:
        line = "Against fp32, {changed_answers:.1f}% of the zero-shot answers change on these {images:,} images"
        line += ", and accuracy loses {points:.1f} ± {standard_error:.1f} points" * ("points" in loss)
        output.print(line.format(**loss) + ".\n")

    ours, theirs = result["bpre"], result.get("pytorch")
    sides = [ours, theirs] if theirs else [ours]
    titles = ["bpre", f"PyTorch on {theirs['device']}", "speed-up"] if theirs else ["bpre"]
    table = Table("ms: p50 / p95 / p99", *titles, box=None, pad_edge=False)
    for stage in ours["milliseconds"]:
        times = [side["milliseconds"][stage] for side in sides]
        ratio = [f"{times[1]['p50'] / times[0]['p50']:.1f}x"] if theirs else []
        table.add_row(stage, *(" / ".join(f"{value:.2f}" for value in row.values()) for row in times), *ratio)
    ratio = [f"{ours['frames_a_second'] / theirs['frames_a_second']:.1f}x"] if theirs else []
    table.add_row("frames a second", *(f"{side['frames_a_second']:.1f}" for side in sides), *ratio)
    if ours["accuracy"] is not None:
        table.add_row("accuracy, %", *(f"{side['accuracy']:.1f}" for side in sides))
    table.add_row("first answer, s", f"{ours['start_seconds']:.2f}")
    table.add_row("peak memory, MB", f"{ours['peak_megabytes']:.0f}")
    output.print(table)
