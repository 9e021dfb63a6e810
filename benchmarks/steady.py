"""Print the figures of docs/steady.md, by playing stored embeddings through the shipped graphs.

python benchmarks/steady.py PHOTOS CAMERAS [--tables main stress taught] [--shipped]

PHOTOS holds <set>.vit-b16.npz, and CAMERAS what camera_tasks.py wrote. Each source and set is played with the constants
that were fitted without it. All tables take about half an hour of one core.
"""

import argparse
import json
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import camera_tasks
import numpy as np
import photo_tasks
from fit_steady import LEFT_OUT
from playing import Task, mean_figures

from bpre.runtime.learning.method import DEFAULT_METHOD

OTHER_METHODS = ("zero-shot", "tda")
ABLATIONS = {
    "without prototypes": {"prototype_pull": 0},
    "without the queue": {"neighbour_floor": 1000},
    "without rewards": {"reward_power": 0, "repeat_distance": 1e-6},
    "without the run filter": {"run_weight": 0},
}
CAMERA_COLUMNS = {  # a kind of task, and its figure
    "names": ("names", "recall"),
    "backwards": ("backwards", "recall"),
    "corrected": ("corrected", "recall"),
    "stuck": ("corrected", "stuck"),
    "lone": ("lone", "gain"),
    "calibration": ("names", "calibration"),
}
Row = dict[str, float]


def constants(arguments: argparse.Namespace, name: str) -> dict[str, float]:
    return {} if arguments.shipped else json.loads(LEFT_OUT.read_text())[name]


def photos(arguments: argparse.Namespace, name: str) -> photo_tasks.Data:
    return photo_tasks.Data(arguments.photos / f"{name}.vit-b16.npz")


def main_row(arguments: argparse.Namespace, variant: str, name: str) -> Row:
    method = variant if variant in OTHER_METHODS else DEFAULT_METHOD
    settings = {} if variant in OTHER_METHODS else constants(arguments, name) | ABLATIONS.get(variant, {})
    if name in photo_tasks.SETS:
        return each_kind(photo_tasks.orders(photos(arguments, name)), settings, "gain", method)
    tasks = camera_tasks.usual(camera_tasks.Source(arguments.cameras / f"{name}.npz"))
    figures = mean_figures(
        [task for task in tasks if method == DEFAULT_METHOD or not task.corrections], settings, method
    )
    return {column: figures[kind][figure] for column, (kind, figure) in CAMERA_COLUMNS.items() if kind in figures}


def stress_row(arguments: argparse.Namespace, name: str) -> Row:
    if name in photo_tasks.SETS:
        other = photos(arguments, "sketch" if name == "ucf101" else "ucf101")
        return each_kind(photo_tasks.stress(photos(arguments, name), other), constants(arguments, name), "gain")
    tasks = camera_tasks.stress(*camera_tasks.source_and_other(arguments.cameras, name))
    return each_kind(tasks, constants(arguments, name), "recall_gain")


def taught_row(arguments: argparse.Namespace, name: str) -> Row:
    tasks = list(photo_tasks.taught(photos(arguments, name)))
    gaussian = np.mean([photo_tasks.gaussian_accuracy(task) for task in tasks if task.kind == "5"])
    return {"Gaussian on 5": float(gaussian)} | each_kind(tasks, constants(arguments, name), "accuracy")


def each_kind(tasks: Iterable[Task], settings: dict[str, float], figure: str, method: str = DEFAULT_METHOD) -> Row:
    return {kind: figures[figure] for kind, figures in mean_figures(list(tasks), settings, method).items()}


def mean_row(rows: list[Row]) -> Row:
    """Each column's mean over the rows that have it."""
    columns = dict.fromkeys(column for row in rows for column in row)
    return {column: float(np.mean([row[column] for row in rows if column in row])) for column in columns}


def print_table(title: str, rows: dict[str, Row]) -> None:
    columns = list(mean_row(sorted(rows.values(), key=len, reverse=True)))
    print(f"\n| {title} | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name, row in rows.items():
        cells = (f"{round(row[column], 1) + 0.0:.1f}" if column in row else "" for column in columns)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("cameras", type=Path)
    parser.add_argument(
        "--tables", nargs="+", default=["main", "stress", "taught"], choices=["main", "stress", "taught"]
    )
    parser.add_argument("--shipped", action="store_true", help="use the constants that were fitted on everything")
    arguments = parser.parse_args()
    sources = camera_tasks.source_names(arguments.cameras)
    with ProcessPoolExecutor() as pool:

        def measure(row: partial[Row], *groups: Iterable[str]) -> list[dict[str, Row]]:
            return [dict(zip(names, pool.map(row, names), strict=True)) for names in groups]

        def print_groups(title: str, groups: list[dict[str, Row]]) -> None:
            for rows in groups:
                print_table(title, rows | {"mean": mean_row(list(rows.values()))})

        if "main" in arguments.tables:
            means = {}
            for variant in (DEFAULT_METHOD, *OTHER_METHODS, *ABLATIONS):
                groups = measure(partial(main_row, arguments, variant), sources, photo_tasks.SETS)
                means[variant] = mean_row([row for rows in groups for row in rows.values()])
                print_groups(variant, groups)
            print_table("all", means)
        if "stress" in arguments.tables:
            print_groups("gain", measure(partial(stress_row, arguments), sources, photo_tasks.SETS))
        if "taught" in arguments.tables:
            print_groups("accuracy", measure(partial(taught_row, arguments), photo_tasks.TAUGHT_SETS))


if __name__ == "__main__":
    main()
