"""An evaluation's figures, as one table or one JSON object, and its answers frame by frame."""

import io
import itertools
import json
import statistics
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from bpre.cli import console
from bpre.cli.evaluation import metrics
from bpre.cli.evaluation.datasets import Dataset
from bpre.cli.evaluation.presets import Preset
from bpre.cli.evaluation.replay import Results, Run
from bpre.cli.evaluation.trials import BASELINE

WHOLE_ORDERS = ("random", "stored")  # every frame once, as in the paper


@dataclass(frozen=True)
class Row:
    """One trial in one order: means over the seeds, in percent."""

    method: str
    order: str
    sweep: dict[str, float]
    frames: int
    accuracy: float
    zero_shot_accuracy: float
    gain: float
    mean_class_recall: float
    calibration_error: float
    accuracy_spread: float | None  # standard deviations, where there is more than one seed
    gain_spread: float | None
    published: float | None
    taught: bool
    settings: dict[str, float]
    runs: list[dict[str, float]]
    label: str


def summarise(results: Results, dataset: Dataset, preset: Preset | None, shots: int) -> list[Row]:
    rows = []
    for order, trials in results.items():
        for runs in trials:
            trial, each = runs[0].trial, [_measure(run) for run in runs]
            mean = {key: statistics.fmean(figures[key] for figures in each) for key in each[0]}
            comparable = preset and order in WHOLE_ORDERS and not shots and not trial.swept
            rows.append(
                Row(
                    method=trial.method,
                    order=order,
                    sweep=trial.swept,
                    frames=round(mean["frames"]),
                    accuracy=mean["accuracy"],
                    zero_shot_accuracy=mean["zero_shot_accuracy"],
                    gain=mean["gain"],
                    mean_class_recall=mean["mean_class_recall"],
                    calibration_error=mean["calibration_error"],
                    accuracy_spread=_spread([figures["accuracy"] for figures in each]),
                    gain_spread=_spread([figures["gain"] for figures in each]),
                    published=preset.published(dataset.backbone, trial.method) if preset and comparable else None,
                    taught=bool(runs[0].taught),
                    settings=trial.settings,
                    runs=each,
                    label=trial.label + (" (taught)" if runs[0].taught else ""),
                )
            )
    return rows


def _measure(run: Run) -> dict[str, float]:
    accuracy, baseline = metrics.accuracy(run.predictions, run.labels), metrics.accuracy(run.zero_shot, run.labels)
    return {
        "seed": run.stream.seed,
        "frames": len(run.labels),
        "accuracy": accuracy,
        "zero_shot_accuracy": baseline,
        "gain": accuracy - baseline,
        "mean_class_recall": metrics.mean_class_recall(run.predictions, run.labels),
        "calibration_error": metrics.calibration_error(run.predictions, run.scores, run.labels),
    }


def _spread(values: list[float]) -> float | None:
    return statistics.stdev(values) if len(values) > 1 else None


def cells(rows: list[Row]) -> list[dict[str, str]]:
    """The table, for a terminal or a page: each row's text under each heading."""

    def spread(value: float | None) -> str:
        return "" if value is None else f" ±{value:.2f}"

    table = [
        {
            "order": row.order,
            "method": row.label,
            "frames": f"{row.frames:,}",
            "accuracy": f"{row.accuracy:.2f}{spread(row.accuracy_spread)}",
            "gain": "" if row.method == BASELINE else f"{row.gain:+.2f}{spread(row.gain_spread)}",
            "class recall": f"{row.mean_class_recall:.2f}",
            "calibration error": f"{row.calibration_error:.2f}",
            "published": "" if row.published is None else f"{row.published:.2f}",
        }
        for row in rows
    ]
    used = [heading for heading in table[0] if any(line[heading] for line in table)]
    return [{heading: line[heading] for heading in used} for line in table]


def print_table(rows: list[Row]) -> None:
    lines = cells(rows)
    orders = itertools.groupby(lines, key=lambda line: line["order"])
    console.print_cells(list(lines[0]), [[list(line.values()) for line in group] for _, group in orders], words=2)


def as_json(rows: list[Row], dataset: Dataset, shots: int) -> dict[str, Any]:
    """The first row's figures at the top, and every row under `results`."""
    results = [{key: value for key, value in asdict(row).items() if key != "label"} for row in rows]
    return {
        **{key: value for key, value in results[0].items() if key != "runs"},
        "classes": len(dataset.names),
        "views": dataset.views,
        "shots": shots,
        "unreadable": [{"source": source, "error": why} for source, why in dataset.left_out()],
        "results": results,
    }


def logits_file(run: Run, dataset: Dataset) -> memoryview:
    """An .npy whose row i is frame i of the input, whatever the order. NaN marks what the stream did not score."""
    assert run.logits is not None
    frames, from_end = np.unique(run.stream.frames[::-1], return_index=True)  # a repeated frame's last showing
    logits = np.full((len(dataset.labels), len(dataset.names)), np.nan, np.float32)
    logits[np.ix_(frames, run.stream.classes)] = run.logits[::-1][from_end]
    np.save(file := io.BytesIO(), logits)
    return file.getbuffer()


def answers_file(run: Run, dataset: Dataset) -> bytes:
    """A line of JSON for each frame, in the order played."""
    names = [dataset.names[label] for label in run.stream.classes]
    lines = (
        {
            "frame": int(frame),
            "source": dataset.sources[frame],
            "truth": names[run.labels[place]],
            "label": names[run.predictions[place]],
            "score": float(run.scores[place]),
            "zero_shot_label": names[run.zero_shot[place]],
            "reward": float(run.rewards[place]),
        }
        for place, frame in enumerate(run.stream.frames)
    )
    return "".join(json.dumps(line) + "\n" for line in lines).encode()
