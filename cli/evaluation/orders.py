"""The orders in which a data set can be played: a benchmark's even shuffle, and what a camera sees."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from bpre.runtime.errors import UsageError

ORDERS = ("random", "stored", "shuffled", "longtail", "few", "idle", "sorted", "bursts", "small", "repeats")

TAIL = 50  # longtail: the commonest class has this many frames for each of the rarest
IDLE = 4  # idle: frames of the one class for each frame of the others
BURST = (5, 15)  # bursts: the shortest and the longest run
SCENES, REPEATS, NOISE = 600, 10, 0.005  # repeats: frames, showings of each, and noise on each dimension
BLOCK = 256  # frames in memory at once: ImageNet with 64 views is many gigabytes


class Rows(Protocol):
    """An array of embeddings, or a file that is read like one."""

    def __getitem__(self, frames: np.ndarray, /) -> np.ndarray: ...


@dataclass(frozen=True)
class Playlist:
    """Which frames of a data set are played, in what order, and against which of its classes."""

    frames: np.ndarray  # (length,) rows of the data set
    classes: np.ndarray  # (kept classes,) ascending; all of them but in a `small` stream
    seed: int = 0
    noise: float = 0.0

    def blocks(self, embeddings: Rows) -> Iterator[np.ndarray]:
        """The stream's rows of a data set's embeddings, as float32 of unit length, a few at a time."""
        random = np.random.default_rng([self.seed, 0])
        for start in range(0, len(self.frames), BLOCK):
            block = unit(embeddings[self.frames[start : start + BLOCK]])
            if self.noise:
                block = unit(block + self.noise * random.standard_normal(block.shape, dtype=np.float32))
            yield block

    def embeddings(self, embeddings: Rows) -> np.ndarray:
        return np.concatenate(list(self.blocks(embeddings)))

    def labels(self, labels: np.ndarray) -> np.ndarray:
        """The stream's rows of a data set's labels, as positions in `classes`."""
        return np.searchsorted(self.classes, labels[self.frames])


def unit(vectors: np.ndarray) -> np.ndarray:
    vectors = vectors.astype(np.float32, order="C")
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def make_stream(
    order: str, seed: int, labels: np.ndarray, text: np.ndarray, stored: Mapping[str, np.ndarray] | None = None
) -> Playlist:
    """Stream number `seed` of a kind: the one in `stored` (an .npz's arrays) if it is there, else a generated one."""
    if order not in ORDERS:
        raise UsageError(f"There is no order '{order}'. Choose from {', '.join(ORDERS)}.")
    classes = np.arange(len(text))
    if stored is not None and f"frames_{order}_{seed}" in stored:
        kept = np.unique(stored.get(f"classes_{order}_{seed}", classes))
        return Playlist(stored[f"frames_{order}_{seed}"].astype(np.int64), kept.astype(np.int64), seed)
    if order == "stored":
        return Playlist(np.arange(len(labels)), classes, seed)
    if order == "repeats":
        scenes = make_stream("shuffled", seed, labels, text, stored).frames[:SCENES]
        return Playlist(scenes.repeat(REPEATS), classes, seed, NOISE)

    random = np.random.default_rng(seed)
    frames = random.permutation(len(labels))
    present = random.permutation(np.unique(labels))
    groups = [frames[labels[frames] == label] for label in present]  # shuffled frames of shuffled classes
    if order == "sorted":
        frames = np.concatenate(groups)
    elif order == "bursts":
        runs = [run for group in groups for run in _runs(group, random)]
        frames = np.concatenate([runs[index] for index in random.permutation(len(runs))])
    elif order == "few":
        frames = frames[np.isin(labels[frames], present[: max(2, len(present) // 8)])]
    elif order == "longtail":
        quotas = np.ceil(len(groups[0]) * np.geomspace(1, 1 / TAIL, len(groups))).astype(int)
        frames = random.permutation(np.concatenate([group[:n] for group, n in zip(groups, quotas, strict=True)]))
    elif order == "idle":
        events = frames[labels[frames] != present[0]][: max(1, len(groups[0]) // IDLE)]
        frames = random.permutation(np.concatenate([groups[0][: IDLE * max(1, len(events))], events]))
    elif order == "small":
        classes = _similar(text, present, 2 + seed % 3)
        frames = frames[np.isin(labels[frames], classes)]
    return Playlist(frames, classes, seed)


def _runs(frames: np.ndarray, random: np.random.Generator) -> list[np.ndarray]:
    ends = random.integers(*BURST, size=len(frames), endpoint=True).cumsum()
    return np.split(frames, ends[ends < len(frames)])


def _similar(text: np.ndarray, present: np.ndarray, count: int) -> np.ndarray:
    """The first class present and those whose names are nearest to it, classes that have frames first."""
    with np.errstate(invalid="ignore"):  # a class with no words is like no other
        likeness = np.nan_to_num(unit(text) @ unit(text[present[0]]))  # (classes,) from -1 to 1
    likeness[present] += 2
    likeness[present[0]] = np.inf
    return np.sort(np.argsort(-likeness, kind="stable")[:count])


def take_examples(stream: Playlist, labels: np.ndarray, shots: int) -> tuple[Playlist, Playlist]:
    """Split a stream into each class's first `shots` frames and the rest. No showing of an example is in the rest."""
    distinct = stream.frames[np.sort(np.unique(stream.frames, return_index=True)[1])]
    chosen = np.concatenate([distinct[labels[distinct] == label][:shots] for label in stream.classes])
    examples = distinct[np.isin(distinct, chosen)]
    rest = stream.frames[~np.isin(stream.frames, chosen)]
    return Playlist(examples, stream.classes, stream.seed), Playlist(rest, stream.classes, stream.seed, stream.noise)
