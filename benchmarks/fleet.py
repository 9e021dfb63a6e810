"""What a frame and a region cost a client of Triton, with a real Triton on this machine's CPU:

python benchmarks/fleet.py MODEL CACHE

Triton is installed into the folder CACHE, as the tests do it. Times are of the client's process, so a busy machine
and the server's own speed hardly count.
"""

import argparse
import re
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from timing import print_row

from bpre.export import PHOTOS
from bpre.export.triton import CLIENT, MODELS, write_repository
from bpre.runtime import Classifier
from bpre.runtime.backends.cpu import CPU
from bpre.runtime.model.bundle import Bundle
from bpre.runtime.pipeline.workers import on_device
from bpre.runtime.sources.files import image_files

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from servers import Relay
from sites import Served
from triton_server import TritonServer, install

CLASSES = ["cat", "coffee", "rocket"]
REGIONS, STEPS = 8, 150  # and frames for each


def resident(process: int | str = "self") -> float:
    """In MB."""
    return int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[0]) * 1024 / 1e6


def cpu_milliseconds(work: Callable[[], object], count: int) -> str:
    began = time.process_time()
    work()
    return f"{(time.process_time() - began) / count * 1e3:.2f} ms"


def measure_regions(first: Classifier, embeddings: list[memoryview], folder: Path) -> None:
    before, regions = resident(), [first.fork() for _ in range(REGIONS)]

    def answer_in_turns() -> None:  # so that no region finds its state in the processor's cache
        for number in range(STEPS):
            for region in regions:
                region.learner.classify(embeddings[number % len(embeddings)])

    print_row("The step", cpu_milliseconds(lambda: on_device(answer_in_turns), REGIONS * STEPS))
    print_row("A region's memory", f"{(resident() - before) / REGIONS:.1f} MB")
    examples = {name: first.prepare(PHOTOS / f"{name}.jpg") for name in CLASSES}
    for name, example in examples.items():
        first.teach(example, name)
    for region in regions:
        on_device(region.region.set_examples, first.examples)
    print_row("The step, once taught", cpu_milliseconds(lambda: on_device(answer_in_turns), REGIONS * STEPS))
    print_row("A region's memory, once taught", f"{(resident() - before) / REGIONS:.1f} MB")
    regions[0].save(folder / "state")
    print_row("Its checkpoint", f"{(folder / 'state').stat().st_size / 1e6:.1f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("cache", type=Path)
    given = parser.parse_args()
    given.cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        write_repository(Bundle.open(given.model), folder := Path(scratch), CPU)
        print_row("The client's bundle", f"{sum(f.stat().st_size for f in (folder / CLIENT).iterdir()) / 1e6:.1f} MB")
        with TritonServer(install(given.cache.resolve()), folder / MODELS, folder) as triton:
            device = f"{triton.device}?timeout=50"
            classifier = Classifier(folder / CLIENT, CLASSES, device=device)
            frames, embeddings = [classifier.prepare(photo) for photo in image_files(PHOTOS)], list[memoryview]()
            print_row("A call", cpu_milliseconds(lambda: embeddings.extend(map(classifier.embed, frames)), len(frames)))
            measure_regions(classifier, embeddings, folder)
            with Relay(triton.port) as relay:
                cameras = {"a": {"regions": {"b": {"classes": CLASSES}}}}
                site = f"device: triton://{relay.host}?timeout=50\ncameras: {cameras}"
                with Served(folder, folder / CLIENT, site) as served:
                    before = relay.passed
                    for photo in image_files(PHOTOS):
                        served.post(photo.read_bytes(), "a")
                    print_row("A frame and its answer", f"{(relay.passed - before) / len(frames):,.0f} bytes")
                    print_row("`bpre serve` with one region", f"{resident(served.process.pid):.0f} MB")


if __name__ == "__main__":
    main()
