"""Print the tables of docs/steady.md, by playing stored embeddings through the shipped graphs.

python benchmarks/steady.py FOLDER [--tables orders stress ...] [--set queue_weight=0] [--json]

FOLDER holds <set>.<backbone>.npz. All tables take about 15 minutes on one core.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import numpy as np
import steady_tasks as tasks

from bpre.cli.evaluation import metrics
from bpre.cli.options import parse_settings
from bpre.runtime.learning.adapter import Adapter, Answer
from bpre.runtime.learning.method import DEFAULT_METHOD, METHODS

VIT = [f"{name}.vit-b16" for name in ("caltech101", "dtd10", "eurosat", "potato", "sketch", "trashnet", "ucf101")]
RN50 = [f"{name}.rn50" for name in ("caltech101", "eurosat", "trashnet")]
TABLES = {  # tasks, data sets, and the figures to print
    "orders": (tasks.orders, VIT + RN50, ("gain", "recall_gain", "calibration", "zero_shot_calibration")),
    "small": (tasks.small, VIT + RN50, ("gain",)),
    "stress": (tasks.stress, VIT + RN50, ("gain", "recall_gain")),
    "videos": (tasks.videos, ["ucf101.vit-b16"], ("gain",)),
    "taught": (tasks.taught, [*VIT, "steel.vit-b16"], ("accuracy", "gain")),
}


def forget(answer: Answer) -> bool:
    """Unlike `learn=False`, this answers as a running stream would, with the frames before taken into account."""
    return False


def play(task: tasks.Task, method: str, settings: dict[str, float]) -> dict[str, float]:
    adapter, rows = Adapter(task.text, method=method, settings=settings), []
    for number, frame in enumerate(task.frames):
        for label, example in task.examples if number == task.taught_at else ():
            adapter.teach(int(label), example[None])
        answer = adapter.step(frame[None], learn=True if number < task.learned else forget)
        rows.append((answer.classes[0], answer.scores[0], answer.zero_shot, answer.zero_shot_score))
    scored = task.labels != tasks.UNSCORED
    ours, scores, plain, plain_scores = (np.array(column)[scored] for column in zip(*rows, strict=True))
    labels = task.labels[scored]
    return {
        "frames": len(labels),
        "accuracy": metrics.accuracy(ours, labels),
        "gain": metrics.accuracy(ours, labels) - metrics.accuracy(plain, labels),
        "recall_gain": metrics.mean_class_recall(ours, labels) - metrics.mean_class_recall(plain, labels),
        "calibration": metrics.calibration_error(ours, scores, labels),
        "zero_shot_calibration": metrics.calibration_error(plain, plain_scores, labels),
    }


def measure(arguments: argparse.Namespace, table: str, name: str) -> dict[str, dict[str, float]]:
    """For each kind of task, the mean of each figure over its streams."""
    stranger = {"sketch.vit-b16": "dtd10.vit-b16", "eurosat.rn50": "trashnet.rn50"}.get(name)
    stranger = stranger or ("eurosat.rn50" if name in RN50 else "sketch.vit-b16")
    data, other = (tasks.Data(arguments.folder / f"{each}.npz") for each in (name, stranger))
    runs = defaultdict(list)
    for task in TABLES[table][0](data, other):
        runs[task.kind].append(play(task, arguments.method, parse_settings(arguments.set)))
    return {kind: {key: float(np.mean([run[key] for run in each])) for key in each[0]} for kind, each in runs.items()}


def print_table(title: str, rows: dict[str, dict[str, dict[str, float]]], figure: str) -> None:
    kinds = list(next(iter(rows.values())))
    cells = {name: [row[kind][figure] for kind in kinds] for name, row in rows.items()}
    if vit := [cells[name] for name in VIT if name in cells]:
        cells[f"mean of {len(vit)} ViT-B/16 sets"] = np.mean(vit, 0)
    print(f"\n{title}: {figure}\n\n| | {' | '.join(kinds)} |\n|---|{'--:|' * len(kinds)}")
    for name, values in cells.items():
        numbers = (format(round(value, 1) + 0.0, "+.1f" if "gain" in figure else ".1f") for value in values)
        print(f"| {name.removesuffix('.vit-b16')} | {' | '.join(numbers)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--only", default="", help="keep the data sets whose file names contain this")
    parser.add_argument("--method", choices=METHODS, default=DEFAULT_METHOD)
    parser.add_argument("--set", action="append", default=[], metavar="NAME=NUMBER")
    parser.add_argument("--json", action="store_true", help="one line for each table, with every figure")
    arguments = parser.parse_args()
    for table in arguments.tables:
        _, names, figures = TABLES[table]
        rows = {name: measure(arguments, table, name) for name in names if arguments.only in name}
        if arguments.json:
            print(json.dumps({table: rows}), flush=True)
        elif rows:
            for figure in figures:
                print_table(table, rows, figure)


if __name__ == "__main__":
    main()
