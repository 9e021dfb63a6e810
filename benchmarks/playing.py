"""Plays one stream of embeddings through a method's shipped graphs, and scores it."""

from dataclasses import dataclass, field

import numpy as np

from bpre.cli.evaluation import metrics
from bpre.runtime.learning.adapter import Adapter, Answer
from bpre.runtime.learning.method import DEFAULT_METHOD, Method

UNSCORED = -1
EXAMPLE_ROOM = int(Method(DEFAULT_METHOD).resolve()["examples"])
FRAMES_BETWEEN_CORRECTIONS = 5


@dataclass(frozen=True)
class Task:
    kind: str
    text: np.ndarray  # classes, width
    frames: np.ndarray  # length, width
    labels: np.ndarray  # length
    examples: list[tuple[int, np.ndarray]] = field(default_factory=list)
    taught_at: int = 0  # frames before the examples
    learned: float = np.inf  # frames learned from; each one after them is answered as if it came next
    corrections: int = 0  # wrong answers that a user puts right
    logit_scale: float = 100.0


def forget(answer: Answer) -> bool:
    """Unlike `learn=False`, this answers as a running stream would, with the frames before taken into account."""
    return False


def play(task: Task, settings: dict[str, float], method: str = DEFAULT_METHOD) -> dict[str, float]:
    """Figures in percent. Each frame is scored before anything is learned from it."""
    if method == DEFAULT_METHOD:  # empty places for examples change nothing, and cost time
        settings = {"examples": min(max(len(task.examples) + task.corrections, 2), EXAMPLE_ROOM), **settings}
    adapter = Adapter(task.text, method=method, settings=settings, logit_scale=task.logit_scale)
    rows, stuck, next_correction = [], [], 0
    for number, (frame, truth) in enumerate(zip(task.frames[:, None], task.labels.tolist(), strict=True)):
        for label, example in task.examples if number == task.taught_at else ():
            adapter.teach(int(label), example[None])
        answer = adapter.step(frame, learn=True if number < task.learned else forget)
        rows.append((answer.classes[0], answer.scores[0], answer.zero_shot))
        if truth not in (UNSCORED, answer.classes[0]) and len(stuck) < task.corrections and number >= next_correction:
            adapter.teach(truth, frame)
            stuck.append(adapter.step(frame, learn=False).classes[0] == truth)
            next_correction = number + FRAMES_BETWEEN_CORRECTIONS
    scored = task.labels != UNSCORED
    ours, scores, plain = (np.array(column)[scored] for column in zip(*rows, strict=True))
    labels = task.labels[scored]
    return {
        "accuracy": metrics.accuracy(ours, labels),
        "gain": metrics.accuracy(ours, labels) - metrics.accuracy(plain, labels),
        "recall": metrics.mean_class_recall(ours, labels),
        "recall_gain": metrics.mean_class_recall(ours, labels) - metrics.mean_class_recall(plain, labels),
        "stuck": 100 * float(np.mean(stuck or [1])),
        "calibration": metrics.calibration_error(ours, scores, labels),
    }


def mean_figures(tasks: list[Task], settings: dict[str, float], method: str = DEFAULT_METHOD) -> dict[str, dict]:
    """For each kind of task, the mean of each figure over its streams."""
    runs: dict[str, list[dict[str, float]]] = {}
    for task in tasks:
        runs.setdefault(task.kind, []).append(play(task, settings, method))
    return {kind: {key: float(np.mean([run[key] for run in each])) for key in each[0]} for kind, each in runs.items()}
