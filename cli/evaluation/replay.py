"""Play streams of embeddings through methods, exactly as a live stream would go."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from bpre.cli import console
from bpre.cli.evaluation.datasets import Dataset
from bpre.cli.evaluation.orders import Playlist, make_stream, take_examples
from bpre.cli.evaluation.trials import Trial
from bpre.runtime.backends.base import Backend
from bpre.runtime.errors import BpreError, FrameError, UsageError
from bpre.runtime.learning.adapter import Adapter
from bpre.runtime.learning.method import TPT
from bpre.runtime.pipeline.workers import on_device

MOMENTS = (0.1, 0.4, 1.0)  # how far along a stream its queues are looked at


@dataclass(frozen=True)
class Run:
    """One trial's answers on one stream. Classes are positions in `stream.classes`."""

    trial: Trial
    stream: Playlist  # the frames that were scored
    taught: int  # examples
    labels: np.ndarray  # (length,)
    predictions: np.ndarray  # (length,)
    scores: np.ndarray  # (length,)
    zero_shot: np.ndarray  # (length,)
    rewards: np.ndarray  # (length,)
    queues: dict[int, np.ndarray]  # frames played: (classes, queue) 1-based places in the stream, 0 for an empty slot
    logits: np.ndarray | None  # (length, classes)


Results = dict[str, list[list[Run]]]  # for each order, for each trial, a run for each seed


def replay_all(
    dataset: Dataset,
    trials: Sequence[Trial],
    orders: Sequence[str],
    seeds: Sequence[int],
    shots: int,
    backend: Backend,
    logits: bool,
) -> Results:
    """Every trial on every order and seed. With `logits`, the first run keeps its own."""
    streams = {
        order: [_streams(dataset, order, seed, shots) for seed in (seeds[:1] if order == "stored" else seeds)]
        for order in orders
    }
    frames = sum(len(stream.frames) for pairs in streams.values() for _, stream in pairs)
    results: Results = {order: [[] for _ in trials] for order in orders}
    with console.progress() as progress:
        task = progress.add_task("Replaying", total=frames * len(trials))
        for order, pairs in streams.items():
            for (runs, trial), (examples, stream) in itertools.product(zip(results[order], trials, strict=True), pairs):
                runs.append(replay(dataset, trial, examples, stream, backend, logits, partial(progress.advance, task)))
                logits = False
    return results


def _streams(dataset: Dataset, order: str, seed: int, shots: int) -> tuple[Playlist, Playlist]:
    """The examples to teach with, and the frames to score."""
    stream = make_stream(order, seed, dataset.labels, dataset.text, dataset.stored)
    stream = replace(stream, frames=stream.frames[~np.isin(stream.frames, list(dataset.unreadable))])
    examples, rest = take_examples(stream, dataset.labels, shots)
    if not len(rest.frames):
        fix = f"Choose fewer --shots than {shots}." if len(stream.frames) else "None of its frames can be read."
        raise UsageError(f"The {order} stream has no frames left to score. {fix}")
    return examples, rest


def _start(dataset: Dataset, trial: Trial, classes: np.ndarray, backend: Backend) -> Any:
    """An `Adapter`, or what stands in for one under TPT."""
    if trial.method == TPT and dataset.text_tower:
        return dataset.text_tower.adapter(classes.tolist(), trial.settings)
    return Adapter(
        np.ascontiguousarray(dataset.text[classes]),
        method=trial.method,
        settings=trial.settings,
        views=dataset.views,
        logit_scale=dataset.logit_scale,
        backend=backend,
    )


def replay(
    dataset: Dataset,
    trial: Trial,
    examples: Playlist,
    stream: Playlist,
    backend: Backend,
    keep_logits: bool,
    advance: Callable[[int], None],
) -> Run:
    """Teach a fresh state the examples, if its method can be taught, and then have it answer the stream."""
    adapter = on_device(_start, dataset, trial, stream.classes, backend)
    taught = len(examples.frames) if trial.teachable else 0
    if taught:
        shown = itertools.chain.from_iterable(examples.blocks(dataset.embeddings))
        for label, views in zip(examples.labels(dataset.labels).tolist(), shown, strict=True):
            on_device(adapter.teach, label, views)

    length = len(stream.frames)
    moments = {math.ceil(share * length) for share in MOMENTS} if "queue_frames" in adapter.method.slots else set()
    logits = np.empty((length, len(stream.classes)), np.float32) if keep_logits else None
    answers: list[tuple[int, float, int, float]] = []
    queues = {}

    def play(block: np.ndarray) -> None:
        for views in block:
            try:
                answer = adapter.step(views)
            except FrameError as error:
                source = dataset.sources[stream.frames[len(answers)]]
                raise BpreError(f"{trial.label} failed on {source}: {error}.") from error
            if logits is not None:
                logits[len(answers)] = adapter.logits()
            answers.append((answer.classes[0], answer.scores[0], answer.zero_shot, answer.reward))
            if len(answers) in moments:
                queues[len(answers)] = np.array(adapter.read("queue_frames"))

    for block in stream.blocks(dataset.embeddings):
        on_device(play, block)
        advance(len(block))
    predictions, scores, zero_shot, rewards = map(np.array, zip(*answers, strict=True))
    labels = stream.labels(dataset.labels)
    return Run(trial, stream, taught, labels, predictions, scores, zero_shot, rewards, queues, logits)
