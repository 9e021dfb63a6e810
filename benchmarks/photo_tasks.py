"""Streams made of stored photo embeddings. Each function gives the tasks of one data set."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from playing import UNSCORED, Task

from bpre.cli.evaluation.orders import NOISE, Playlist, make_stream, take_examples, unit

KINDS = ("shuffled", "longtail", "few", "idle", "sorted", "bursts", "small", "repeats")
SEEDS = range(3)
SETS = ("caltech101", "dtd10", "eurosat", "potato", "sketch", "trashnet", "ucf101")
TAUGHT_SETS = (*SETS, "steel")  # steel's names are at chance


class Data:
    def __init__(self, file: Path) -> None:
        self.stored = dict(np.load(file))
        self.embeddings, self.text = unit(self.stored["embeddings"]), unit(self.stored["text"])
        self.labels = self.stored["labels"].astype(int)

    def stream(self, kind: str, seed: int) -> Playlist:
        return make_stream(kind, seed, self.labels, self.text, self.stored)

    def task(self, kind: str, stream: Playlist) -> Task:
        return Task(kind, self.text[stream.classes], stream.embeddings(self.embeddings), stream.labels(self.labels))

    def shuffled(self, seed: int, length: int) -> tuple[np.ndarray, np.ndarray]:
        frames = self.stream("shuffled", seed).frames[:length]
        return self.embeddings[frames], self.labels[frames]


def noisy(frames: np.ndarray, noise: float, random: np.random.Generator) -> np.ndarray:
    return unit(frames + noise * random.standard_normal(frames.shape, dtype=np.float32))


def orders(data: Data) -> Iterator[Task]:
    return (data.task(kind, data.stream(kind, seed)) for kind in KINDS for seed in SEEDS)


def stress(data: Data, other: Data) -> Iterator[Task]:
    """`other` is a set from another domain."""
    for seed in SEEDS:
        random, (frames, labels) = np.random.default_rng(seed), data.shuffled(seed, 600)

        places = np.insert(np.arange(600), 200 * seed, np.full(299, 200 * seed))
        once = np.where(np.diff(places, append=-1) != 0, labels[places], UNSCORED)
        yield Task("held", data.text, noisy(frames[places], (0, 0.002, NOISE)[seed], random), once)

        mixed, strangers = random.permutation(900), other.shuffled(seed, 300)[0]
        yield Task("foreign", data.text, np.r_[frames, strangers][mixed], np.r_[labels, [UNSCORED] * 300][mixed])

        offset = (other.embeddings.mean(0) - data.embeddings.mean(0)) / 2
        yield Task("shift", data.text, np.r_[frames[:300], unit(frames[300:] + offset)], labels)

        first, first_labels = other.shuffled(seed, 600)
        both = np.r_[first_labels + len(data.text), labels]
        yield Task("move", np.r_[data.text, other.text], np.r_[first, frames], both)

        settled = np.r_[[UNSCORED] * 650, labels[50:]]
        yield Task("old scene", data.text, np.r_[first, frames], settled)

        yield Task("noisier", data.text, noisy(frames[:200].repeat(10, 0), 2 * NOISE, random), labels[:200].repeat(10))

        pair, scene, states = gate(data, (0.002, NOISE, 0.012)[seed], random)
        yield Task("gate", data.text[pair], scene, states)

    frames, labels = data.shuffled(0, 1000)
    new, unscored = labels != labels[0], [UNSCORED] * 10_000
    night = noisy(frames[:1].repeat(10_000, 0), NOISE, random)
    yield Task("night", data.text, np.r_[night, frames[new]], np.r_[unscored, labels[new]], learned=10_000)

    run = data.embeddings[data.labels == labels[0]]
    yield Task("run", data.text, np.r_[run, frames[new]], np.r_[unscored[: len(run)], labels[new]], learned=len(run))


def gate(data: Data, noise: float, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Two classes, and one still scene that a small change tips from the first to the second for 10 frames in 100."""
    logits = data.embeddings @ data.text.T
    right = np.flatnonzero(logits.argmax(1) == data.labels)
    shut = random.choice(right)
    ends = np.array([shut, random.choice(right[data.labels[right] != data.labels[shut]])])
    pair, states = data.labels[ends], (np.arange(400) % 100 >= 90).astype(int)
    margins = logits[ends, pair[0]] - logits[ends, pair[1]]
    blend = (margins[0] / (margins[0] - margins[1]) + 0.3 * (states - 0.5))[:, None]
    return pair, noisy(unit(np.c_[1 - blend, blend] @ data.embeddings[ends]), noise, random), states


def taught(data: Data) -> Iterator[Task]:
    """Each class's first frames in a shuffled stream are its examples."""
    for seed in SEEDS:
        for kind, shots, step, start in (
            ("5", 5, 1, 0),
            ("1", 1, 1, 0),
            ("5, half the classes", 5, 2, 0),
            ("5, after 500 frames", 5, 1, 500),
        ):
            examples, rest = take_examples(data.stream("shuffled", seed), data.labels, shots)
            shown = [(data.labels[at], data.embeddings[at]) for at in examples.frames if data.labels[at] % step == 0]
            frames = rest.frames[:1000]
            labels = np.where(np.arange(len(frames)) < start, UNSCORED, data.labels[frames])
            yield Task(kind, data.text, data.embeddings[frames], labels, shown, start)


def gaussian_accuracy(task: Task) -> float:
    """That of class means with a shrunk shared covariance, added to the names' logits at the best of three weights."""
    labels, frames = (np.array(column) for column in zip(*task.examples, strict=True))
    means = np.stack([frames[labels == label].mean(0) for label in range(len(task.text))])
    scatter, width = (frames - means[labels]).T @ (frames - means[labels]), frames.shape[1]
    weights = width * means @ np.linalg.inv(scatter + scatter.trace() / (len(frames) - 1) * np.eye(width))
    names, scores = task.logit_scale * task.frames @ task.text.T, task.frames @ weights.T - (weights * means).sum(1) / 2
    return max(100 * float(np.mean((names + weight * scores).argmax(1) == task.labels)) for weight in (0.01, 0.1, 1))
