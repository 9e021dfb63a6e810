"""Each interface on small and large inputs, in milliseconds. It prints a table of docs/speed.md.

python benchmarks/sizes.py MODEL

serve.py and page.py time what HTTP and the page add to these.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from footage import grainy, mosaic
from timing import milliseconds, print_row, run_lines

from bpre.runtime import Classifier
from bpre.runtime.learning.examples import Example
from bpre.runtime.pipeline.workers import on_device

SIZES = {"thumbnail": (160, 120), "4K": (3840, 2160)}
FRAMES = 24
TEMPLATE = "{}"  # one prompt a class


def write_jpegs(folder: Path, size: tuple[int, int]) -> list[Path]:
    """In two class folders."""
    files = [folder / f"thing {number % 2}" / f"{number}.jpg" for number in range(FRAMES)]
    scenes = [mosaic(size, first) for first in range(4)]
    for file, image in zip(files, grainy(scenes * (FRAMES // 4)), strict=True):
        file.parent.mkdir(parents=True, exist_ok=True)
        image.save(file, quality=90)
    return files


def once(function, *arguments, **keywords) -> float:
    start = time.perf_counter()
    function(*arguments, **keywords)
    return 1000 * (time.perf_counter() - start)


def with_examples(classifier: Classifier, count: int) -> float:
    """Random ones, as it is only their number that costs. Returns the time to teach each."""
    rows = np.random.default_rng(0).normal(size=(count, classifier.model.bundle.width)).astype("f")
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    names = classifier.names
    examples = [Example(str(number), names[number % len(names)], row.tobytes()) for number, row in enumerate(rows)]
    return once(on_device, classifier.region.set_examples, examples) / count


def column(model: str, classes: int, inputs: dict[str, list[Path]]) -> dict[str, float]:
    names, times = [f"thing {number}" for number in range(classes)], {}
    times["First start: one prompt a class"] = once(Classifier, model, names, templates=[TEMPLATE], device="cpu")
    classifier = Classifier(model, names, templates=[TEMPLATE], device="cpu")
    options = "--model", model, "--classes", ",".join(names), "--template", TEMPLATE
    for size, files in inputs.items():
        times[f"`classify`, {size}"] = milliseconds(classifier.classify, files[: FRAMES // 2])
        times[f"`bpre run`, {size}"] = run_lines(*files, *options)[1]
    frames = [classifier.prepare(file, encode=True) for file in inputs["thumbnail"][:8]]
    for count in (10, 1000, 10_000)[: 3 if classes == 2 else 2]:
        classifier.reset()
        times[f"Teaching {count:,} examples, for each, without the encoder"] = with_examples(classifier, count)
        times[f"The step, with {count:,} examples"] = milliseconds(classifier.classify, frames)
        times[f"One more `teach`, with {count:,}"] = once(classifier.teach, inputs["thumbnail"][0], names[0])
        if classes < 1000 or count < 1000:  # it teaches all the others again, as above
            times[f"`forget`, with {count:,}"] = once(classifier.forget, classifier.examples[0].id)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    model = parser.parse_args().model
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = f"{scratch}/cache"  # so that no prompt or image has been encoded before
        inputs = {name: write_jpegs(Path(scratch, name), size) for name, size in SIZES.items()}
        Classifier(model, ["the probes", "the hashes"], templates=[TEMPLATE], device="cpu")
        columns = {f"{count:,} classes": column(model, count, inputs) for count in (2, 100, 1000)}
        print_row("", *columns)
        for name in next(iter(columns.values())):
            print_row(name, *(f"{times[name]:,.1f}" if name in times else "" for times in columns.values()))
        for size in SIZES:
            command = [sys.executable, "-m", "bpre.cli", "eval", Path(scratch, size), "--model", model, "--json"]
            for kind in ("new", "cached"):
                spent = once(subprocess.run, [*command, "--template", TEMPLATE], check=True, capture_output=True)
                print_row(f"`bpre eval`, {FRAMES} {kind} images, {size}, start to end", f"{spent:,.0f}")


if __name__ == "__main__":
    main()
