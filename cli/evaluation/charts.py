"""The report's plots, as SVG. No class or file name passes through them: the page sets those itself, as text."""

import io
import math
from collections.abc import Mapping
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

from bpre.cli.evaluation.datasets import Dataset
from bpre.cli.evaluation.orders import unit
from bpre.cli.evaluation.page import class_colour
from bpre.cli.evaluation.replay import Run
from bpre.cli.evaluation.trials import BASELINE

INK, MUTED, GRID = "#1c2430", "#667085", "#e7eaef"
POINTS = 400  # on a curve
BACKDROP, MAPPED = 400, 120  # in the t-SNE map: frames of the stream behind the queues, and the most classes


def running_accuracy(runs: list[Run]) -> str:
    axes = _axes("frames seen", "accuracy so far, %")
    length = len(runs[0].labels)
    seen = _places(length)
    seen = seen[seen >= length / 50]  # the first few frames swing from 0 to 100
    for index, run in enumerate(runs):
        curve = 100 * np.cumsum(run.predictions == run.labels)[seen - 1] / seen
        colour, line = (MUTED, "--") if run.trial.method == BASELINE else (class_colour(index), "-")
        axes.plot(seen, curve, line, color=colour, linewidth=1.6, label=run.trial.label, zorder=len(runs) + 2 - index)
    axes.set_xlim(left=0)
    return _svg(_with_legend(axes))


def reward_curve(runs: list[Run]) -> str:
    """Each run's reward, averaged over the last fiftieth of the stream, in its colour from `running_accuracy`."""
    axes = _axes("frames seen", "reward, moving average")
    seen = _places(len(runs[0].labels))
    start = np.maximum(0, seen - max(10, seen[-1] // 50))
    for index, run in enumerate(runs):
        if run.rewards.any():
            total = np.concatenate([[0], np.cumsum(run.rewards)])
            curve = (total[seen] - total[start]) / (seen - start)
            axes.plot(seen, curve, color=class_colour(index), label=run.trial.label, zorder=len(runs) + 2 - index)
    return _svg(_with_legend(axes))


def queue_map(run: Run, dataset: Dataset) -> str | None:
    """One t-SNE layout of the queues' frames and a sample of the stream, drawn for each moment that was recorded."""
    queues = {seen: held[:MAPPED] for seen, held in run.queues.items()}
    backdrop = np.flatnonzero(run.labels < MAPPED)
    backdrop = backdrop[:: max(1, len(backdrop) // BACKDROP)]
    places = np.concatenate([backdrop, *(held[held > 0] - 1 for held in queues.values())])
    frames = np.unique(run.stream.frames[places])
    embeddings = unit(dataset.embeddings[frames][:, 0]) if len(frames) else np.empty((0, 0))
    if len(np.unique(embeddings, axis=0)) < 4:
        return None
    tsne = TSNE(perplexity=min(30, (len(frames) - 1) / 3), max_iter=500, random_state=0)
    layout = tsne.fit_transform(embeddings)  # (frames, 2)

    def scatter(axes: Axes, places: np.ndarray, classes: np.ndarray, style: Mapping[str, Any]) -> None:
        points = layout[np.searchsorted(frames, run.stream.frames[places])]
        axes.scatter(points[:, 0], points[:, 1], color=[class_colour(label) for label in classes], **style)

    figure = Figure(figsize=(11, 3.7), layout="constrained")
    size = 42 if len(run.stream.classes) <= 20 else 20
    for axes, (seen, held) in zip(figure.subplots(1, len(queues), squeeze=False)[0], queues.items(), strict=True):
        classes, places = np.nonzero(held > 0)[0], held[held > 0] - 1
        right = run.labels[places] == classes
        scatter(axes, backdrop, run.labels[backdrop], {"s": 9, "alpha": 0.2, "linewidths": 0})
        scatter(axes, places[right], classes[right], {"s": size, "edgecolors": "white", "linewidths": 0.6})
        scatter(axes, places[~right], classes[~right], {"s": size, "marker": "x", "linewidths": 1.6})
        axes.set_title(f"after {seen:,} frames: {right.sum()} of {len(right)} held are right", color=INK, fontsize=10)
        axes.set(xticks=[], yticks=[])
        axes.spines[:].set_color(GRID)
    return _svg(figure)


def _with_legend(axes: Axes) -> Figure:
    """The figure, made tall enough for a legend under the plot."""
    figure: Any = axes.figure
    labels = axes.get_legend_handles_labels()[1]
    columns = max(1, 80 // (5 + max(map(len, labels))))
    figure.legend(
        loc="outside lower center", ncols=columns, columnspacing=1.2, frameon=False, labelcolor=INK, fontsize=9
    )
    figure.set_size_inches(5.5, 3.1 + 0.19 * math.ceil(len(labels) / columns))
    return figure


def _places(length: int) -> np.ndarray:
    return np.unique(np.linspace(1, length, POINTS).round().astype(int))


def _axes(across: str, up: str) -> Axes:
    axes = Figure(layout="constrained").subplots()
    axes.set_xlabel(across, color=MUTED, fontsize=9)
    axes.set_ylabel(up, color=MUTED, fontsize=9)
    axes.tick_params(colors=MUTED, length=0, labelsize=9)
    axes.grid(color=GRID)
    axes.spines[:].set_visible(False)
    axes.margins(x=0)
    return axes


def _svg(figure: Figure) -> str:
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "bpre"}):
        figure.savefig(
            file := io.StringIO(), format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
    return file.getvalue()[file.getvalue().index("<svg") :]
