"""One page that shows what a method did on a stream."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bpre.cli.evaluation import charts, metrics
from bpre.cli.evaluation.datasets import Dataset
from bpre.cli.evaluation.page import class_colour, render_page, thumbnail
from bpre.cli.evaluation.replay import Results, Run
from bpre.cli.evaluation.summary import Row, cells
from bpre.cli.evaluation.trials import BASELINE
from bpre.runtime.errors import FrameError
from bpre.runtime.imaging.framing import Framing, fit_image
from bpre.runtime.imaging.pictures import read_image

CURVES, CONFUSIONS, MISTAKES, HELD, THUMBNAIL = 10, 10, 24, 3000, 112


@dataclass(frozen=True)
class Tile:
    """A frame, and the class that the method took it for."""

    source: str
    truth: str
    label: str
    right: bool
    score: float
    picture: str | None  # a data URL


def render(title: str, dataset: Dataset, results: Results, rows: list[Row]) -> bytes:
    """The table has every row. The plots are of the first stream, and the details of the first method that adapts."""
    order, trials = next(iter(results.items()))
    runs = [seeds[0] for seeds in trials]
    if len(runs) > CURVES:
        runs = [run for place, run in enumerate(runs) if place < CURVES - 1 or run.trial.method == BASELINE]
    run = next((run for run in runs if run.trial.method != BASELINE), runs[0])
    names = [dataset.names[label] for label in run.stream.classes]
    confusion = metrics.confusion(run.predictions, run.labels, len(names))
    pairs = [(int(confusion[pair]), *map(int, pair)) for pair in zip(*np.nonzero(confusion), strict=True)]

    return render_page(
        Path(__file__).with_name("report.html"),
        title=title,
        left_out=dataset.left_out(),
        dataset=dataset,
        order=order,
        run=run,
        names=names,
        colours=[class_colour(label) for label in range(len(names))],
        accuracy=metrics.accuracy(run.predictions, run.labels),
        baseline=metrics.accuracy(run.zero_shot, run.labels),
        mended=int(np.sum((run.predictions == run.labels) & (run.zero_shot != run.labels))),
        spoiled=int(np.sum((run.predictions != run.labels) & (run.zero_shot == run.labels))),
        table=cells(rows),
        running_accuracy=charts.running_accuracy(runs),
        reward_curve=charts.reward_curve(runs) if any(each.rewards.any() for each in runs) else None,
        queue_map=charts.queue_map(run, dataset) if run.queues else None,
        mapped=charts.MAPPED,
        frames=confusion.sum(axis=1).tolist(),
        pairs=pairs,
        confusions=sorted((pair for pair in pairs if pair[1] != pair[2]), reverse=True)[:CONFUSIONS],
        recalls=_recalls(run),
        queues=_queues(run, dataset),
        mistakes=_mistakes(run, dataset),
    )


def _recalls(run: Run) -> list[tuple[int, float, float]]:
    """Each class that appears, with its recall and zero-shot's, worst first."""
    ours, theirs = (
        metrics.class_recalls(answers, run.labels, len(run.stream.classes))
        for answers in (run.predictions, run.zero_shot)
    )
    return [(label, ours[label], theirs[label]) for label in np.argsort(ours, kind="stable") if ours[label] >= 0]


def _queues(run: Run, dataset: Dataset) -> list[list[Tile]]:
    """What each class's queue holds at the end; of very long queues, the first slots."""
    held = run.queues.get(len(run.labels), np.empty((0, 0), int))
    held = held[:, : max(1, HELD // len(run.stream.classes))]
    return [[_tile(run, dataset, place - 1, label) for place in row[row > 0]] for label, row in enumerate(held)]


def _mistakes(run: Run, dataset: Dataset) -> list[Tile]:
    wrong = np.flatnonzero(run.predictions != run.labels)
    wrong = wrong[np.argsort(-run.scores[wrong], kind="stable")]
    wrong = wrong[np.sort(np.unique(run.stream.frames[wrong], return_index=True)[1])]  # a repeated frame only once
    return [_tile(run, dataset, place, run.predictions[place]) for place in wrong[:MISTAKES].tolist()]


def _tile(run: Run, dataset: Dataset, place: int, label: int) -> Tile:
    frame = run.stream.frames[place]
    return Tile(
        source=dataset.sources[frame],
        truth=dataset.names[dataset.labels[frame]],
        label=dataset.names[run.stream.classes[label]],
        right=run.labels[place] == label,
        score=run.scores[place],
        picture=_thumbnail(dataset.files[frame], dataset.framing) if dataset.files else None,
    )


def _thumbnail(path: Path, framing: Framing) -> str | None:
    """The part of the image that the model saw."""
    try:
        image = fit_image(read_image(path, THUMBNAIL, framing), THUMBNAIL, framing)
    except FrameError:
        return None
    return thumbnail(image)
