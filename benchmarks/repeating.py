"""What the corrections of steady.py's user are worth with no model at all, if the last one is simply repeated:

python benchmarks/repeating.py CAMERAS

CAMERAS is as in camera_tasks.py. Where a scene lasts, a correction gives its later frames away.
"""

import argparse
from pathlib import Path

import numpy as np
from camera_tables import read_frames, source_folders
from camera_tasks import EXAMPLES_PER_CLASS
from playing import FRAMES_BETWEEN_CORRECTIONS
from timing import print_row

from bpre.cli.evaluation.metrics import mean_class_recall


def recall(labels: np.ndarray, corrections: int) -> float:
    answers, held, next_correction = [], -1, 0
    for number, truth in enumerate(labels):
        answers.append(held)
        if held != truth and corrections and number >= next_correction:
            held, corrections, next_correction = truth, corrections - 1, number + FRAMES_BETWEEN_CORRECTIONS
    return mean_class_recall(np.array(answers), labels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cameras", type=Path)
    means = {}
    for folder in source_folders(parser.parse_args().cameras):
        rows, classes = read_frames(folder)
        labels = np.array([classes.index(row["label"]) for row in rows])
        cameras, corrections = np.array([row["camera"] for row in rows]), EXAMPLES_PER_CLASS * len(classes)
        means[folder.name] = np.mean([recall(labels[cameras == name], corrections) for name in set(cameras)])
    for name, mean in (means | {"mean": np.mean(list(means.values()))}).items():
        print_row(name, f"{mean:.1f}")


if __name__ == "__main__":
    main()
