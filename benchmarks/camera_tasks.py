"""The streams of real fixed cameras. To encode their frames once, for steady.py and fit_steady.py:

python benchmarks/camera_tasks.py CAMERAS OUT [--model siglip2-b16]

CAMERAS has a folder for each source, whose frames.csv gives `file`, `label` and `camera` in time order.
"""

import argparse
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from camera_tables import read_frames, source_folders
from PIL import Image, ImageStat
from playing import UNSCORED, Task

from bpre.cli.evaluation.orders import unit
from bpre.runtime import Classifier, default_model

EXAMPLES_PER_CLASS = 5
SHORTEST_LONE_STREAM = 30
LONG_RUN = 3000  # frames of a camera's own, played over and over, before it is scored
SETTLING = 50  # frames that a state is given to get over an old scene
FEWEST_SCORED = 10  # frames of a class after those; with two, one frame moves a camera's mean recall by 17 points


class Source:
    def __init__(self, file: Path) -> None:
        stored = dict(np.load(file))
        self.brightness = stored["brightness"]
        whole = Task("", unit(stored["text"]), unit(stored["embeddings"]), stored["labels"])
        self.whole = replace(whole, logit_scale=float(stored["logit_scale"]))
        self.cameras = [np.flatnonzero(stored["cameras"] == name) for name in np.unique(stored["cameras"])]

    def task(self, kind: str, rows: np.ndarray, **more: object) -> Task:
        return replace(self.whole, kind=kind, frames=self.whole.frames[rows], labels=self.whole.labels[rows], **more)


def source_names(folder: Path) -> list[str]:
    return sorted(file.stem for file in folder.glob("*.npz"))


def source_and_other(folder: Path, name: str) -> tuple[Source, Source]:
    names = source_names(folder)
    return Source(folder / f"{name}.npz"), Source(folder / f"{names[names.index(name) - 1]}.npz")


def usual(source: Source) -> Iterator[Task]:
    """From names alone, with a few corrections, and for each class as if the camera never saw another."""
    for rows in source.cameras:
        yield source.task("names", rows)
        yield source.task("backwards", rows[::-1])
        yield source.task("corrected", rows, corrections=EXAMPLES_PER_CLASS * len(source.whole.text))
        labels = source.whole.labels[rows]
        for label in np.flatnonzero(np.bincount(labels) >= SHORTEST_LONE_STREAM):
            yield source.task("lone", rows[labels == label])


def stress(source: Source, other: Source) -> Iterator[Task]:
    """`other` is a source of another kind. Night and day are a camera's darkest and brightest thirds.

    "no scene" is a new state that is scored on the same frames as one that was moved or comes from an old scene.
    """
    for before, rows in zip(source.cameras[-1:] + source.cameras, source.cameras, strict=False):
        task = source.task("", rows)
        settled = task.labels[SETTLING:]
        settled = np.where(np.bincount(settled)[settled] < FEWEST_SCORED, UNSCORED, settled)
        olds = {
            "no scene": task.frames[:0],
            "moved": source.whole.frames[before],
            "old scene": other.whole.frames[:500],
        }
        for kind, old in olds.items():
            labels = np.r_[[UNSCORED] * (len(old) + SETTLING), settled]
            yield replace(task, kind=kind, frames=np.r_[old, task.frames], labels=labels)

        passes = -(-LONG_RUN // len(rows))
        labels = np.r_[[UNSCORED] * (passes * len(rows)), task.labels]
        yield replace(task, kind="long run", frames=np.tile(task.frames, (passes + 1, 1)), labels=labels)

        night, _, day = map(np.sort, np.array_split(rows[source.brightness[rows].argsort()], 3))
        labels = source.whole.labels[day]
        chosen = [row for label in np.unique(labels) for row in day[labels == label][:EXAMPLES_PER_CLASS]]
        examples = [(source.whole.labels[row], source.whole.frames[row]) for row in chosen]
        yield source.task("night", night)
        yield source.task("night, taught by day", night, examples=examples)


def brightness(file: Path) -> float:
    with Image.open(file) as image:
        return ImageStat.Stat(image.convert("L")).mean[0]


def encode(folder: Path, model: str, out: Path) -> None:
    """Blank frames are left out, as they never reach a method."""
    rows, classes = read_frames(folder)
    classifier, files = Classifier(model, classes), [folder / row["file"] for row in rows]
    with ThreadPoolExecutor(2) as pool:
        frames = list(pool.map(partial(classifier.prepare, encode=True), files))
    kept = [number for number, frame in enumerate(frames) if not frame.blank]
    np.savez(
        out / f"{folder.name}.npz",
        embeddings=[np.array(classifier.embed(frames[number]))[0] for number in kept],
        labels=[classes.index(rows[number]["label"]) for number in kept],
        cameras=[rows[number]["camera"] for number in kept],
        brightness=[brightness(files[number]) for number in kept],
        text=np.array(classifier.learner.text),
        logit_scale=classifier.learner.feed.logit_scale,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cameras", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--model")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for folder in source_folders(arguments.cameras):
        encode(folder, arguments.model or default_model(), arguments.out)


if __name__ == "__main__":
    main()
