"""What skipping frames gains and loses, through `bpre run` and beside OpenVINO. It prints a table of docs/speed.md.

    pip install openvino
    python benchmarks/videos.py CAMERAS --model DIR [--peers DIR] [--sources road falls idle]

CAMERAS is as in camera_tasks.py. Each camera's frames become one H.264 video of 10 frames a second, however far apart
they were taken. `idle` stands for generated videos of a scene in which only the sensor's noise moves.
"""

import argparse
import itertools
import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
from camera_tables import read_frames, source_folders
from footage import grainy, mosaic, write_video
from peers import Peer, normalised
from PIL import Image
from timing import print_row, run_lines

from bpre.cli.evaluation.metrics import mean_class_recall
from bpre.runtime.model.bundle import Bundle

LASTING = 3  # frames; a change counts if the answers before and after it each last so long
IDLE_FRAMES = 400
COLUMNS = ("encoded", "ms", "lead", "recall, every frame", "change", "late")
COLUMNS += ("gated peer: encoded", "its lead", "its change", "its late")
# The peer's gate: a frame passes if so many pixels of a small grey copy differ so much from the last that did.
GATE_SIZE, GATE_PIXELS, GATE_LEVELS = (128, 96), 10, 30


def behind_motion_gate(peer: Peer, bundle: Bundle, video: Path) -> tuple[np.ndarray, float]:
    """For each frame the number of the last that passed, and the milliseconds that a frame took."""
    held, size = [], bundle.image.size

    def passing() -> Iterator[np.ndarray]:
        last = None
        with av.open(str(video)) as container:
            for number, frame in enumerate(container.decode(video=0)):
                grey = frame.reformat(*GATE_SIZE, "gray", interpolation="AREA").to_ndarray().astype(int)
                moved = last is None or (abs(grey - last) > GATE_LEVELS).sum() >= GATE_PIXELS
                held.append(number if moved else held[-1])
                if moved:
                    last = grey
                    yield normalised(frame.reformat(size, size, "rgb24").to_ndarray(), bundle)

    start = time.perf_counter()
    peer.encode(passing())
    return np.array(held), 1000 * (time.perf_counter() - start) / len(held)


def late_changes(answers: np.ndarray, every: np.ndarray) -> tuple[int, int]:
    """How many of the lasting changes in `every` are missed by `answers`, or over two frames late; and of how many."""
    runs = [(label, len(list(run))) for label, run in itertools.groupby(every)]
    starts = itertools.accumulate(length for _, length in runs)
    pairs = zip(starts, itertools.pairwise(runs), strict=False)
    changes = [(at, label) for at, ((_, before), (label, after)) in pairs if min(before, after) >= LASTING]
    return sum(label not in answers[at : at + 3] for at, label in changes), len(changes)


def measure(
    video: Path, classes: list[str], truth: list[str] | None, model: str, peer: Peer | None
) -> dict[str, float]:
    """Sums over the video's frames, and recalls. With no `truth`, only the speed."""
    (names := video.with_name("classes.json")).write_text(json.dumps(classes))  # as a name may hold a comma
    bundle, options = Bundle.open(model), (video, "--model", model, "--classes", names)
    blank = [np.zeros((1, 3, bundle.image.size, bundle.image.size), np.float32)] * 16
    before, (lines, ours) = peer.milliseconds(blank) if peer else 0, run_lines(*options)
    frames, held = len(lines), np.arange(len(lines))
    figures = {"frames": frames, "encoded": sum("still" not in line for line in lines)}
    if peer:
        after, (held, gated) = peer.milliseconds(blank), behind_motion_gate(peer, bundle, video)
        figures |= {"ours": ours * frames, "peer": (before + after) / 2 * frames, "gated": gated * frames}
        figures["passed"] = len(set(held))
    if not truth:
        return figures

    def numbers(labels: list[str]) -> np.ndarray:
        return np.array([[*classes, "unknown"].index(label) for label in labels])

    runs = lines, run_lines(*options, "--every-frame")[0]
    answers, every = (numbers([line["label"] for line in run]) for run in runs)
    figures["late"], figures["changes"] = late_changes(answers, every)
    figures["gated late"] = late_changes(every[held], every)[0]
    each = {"recall": answers, "every recall": every, "gated recall": every[held]}
    return figures | {name: mean_class_recall(found, numbers(truth)) for name, found in each.items()}


def print_source(name: str, cameras: list[dict[str, float]]) -> None:
    mean = {key: np.mean([camera[key] for camera in cameras]) for key in cameras[0]}
    total = {key: round(value * len(cameras)) for key, value in mean.items()}
    cells = {"encoded": f"{mean['encoded'] / mean['frames']:.0%}"}
    if "peer" in mean:
        cells |= {"ms": f"{mean['ours'] / mean['frames']:.1f}", "lead": f"{mean['peer'] / mean['ours']:.1f}x"}
        cells["gated peer: encoded"] = f"{mean['passed'] / mean['frames']:.0%}"
        cells["its lead"] = f"{mean['peer'] / mean['gated']:.1f}x"
    if every := mean.get("every recall"):
        cells |= {"recall, every frame": f"{every:.1f}", "change": f"{mean['recall'] - every:+.1f}"}
        cells["late"] = f"{total['late']} of {total['changes']}"
        if "peer" in mean:
            cells |= {"its change": f"{mean['gated recall'] - every:+.1f}", "its late": total["gated late"]}
    print_row(name, *(cells.get(column, "") for column in COLUMNS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cameras", type=Path)
    parser.add_argument("--model", required=True)
    parser.add_argument("--peers", type=Path, help="where to keep the peer's graph; without it, nothing is timed")
    parser.add_argument("--sources", nargs="+")
    arguments = parser.parse_args()
    model = arguments.model
    peer = arguments.peers and Peer(Bundle.open(model), "bf16", arguments.peers)
    every = [*(folder.name for folder in source_folders(arguments.cameras)), "idle"]
    print_row("", *COLUMNS)
    with tempfile.TemporaryDirectory() as scratch:
        video = Path(scratch, "video.mp4")
        for source in arguments.sources or every:
            if source == "idle":
                for size in ((640, 360), (1280, 720), (1920, 1080)):
                    write_video(video, grainy([mosaic(size)] * IDLE_FRAMES), 25)
                    print_source(f"idle, {size[1]}p", [measure(video, ["a cat", "a rocket"], None, model, peer)])
                continue
            folder, cameras = arguments.cameras / source, []
            rows, classes = read_frames(folder)
            for camera in dict.fromkeys(row["camera"] for row in rows):
                own = [row for row in rows if row["camera"] == camera]
                write_video(video, (Image.open(folder / row["file"]) for row in own), 10)
                cameras.append(measure(video, classes, [row["label"] for row in own], model, peer))
            print_source(source, cameras)


if __name__ == "__main__":
    main()
