"""How well "unknown" keeps foreign images out. Prints the table of docs/classes.md.

    python benchmarks/unknown.py FOLDER_OF_NPZ [--model vit-b16]

A third of each stream is foreign: UCF101's video frames and Caltech101's objects, shuffled in or in runs of about ten.
"""

import argparse
from pathlib import Path

import numpy as np

from bpre.runtime.backends.cpu import CPU
from bpre.runtime.classes import read_classes
from bpre.runtime.learning.adapter import Adapter
from bpre.runtime.model.bundle import Bundle
from bpre.runtime.model.prototypes import text_prototypes

SETS, FOREIGN, OWN_FRAMES = ("trashnet", "eurosat", "dtd10", "potato"), ("ucf101", "caltech101"), 1000
BACKGROUND = ["person", "animal", "vehicle", "object", "room", "street"]
RULES = {
    "Neither option": (False, 0),
    "`--min-score 0.5`": (False, 0.5),
    "`--min-score 0.8`": (False, 0.8),
    "`--background`": (True, 0),
}


def mixed(own, foreign, run):
    """Embeddings and labels, -1 for a foreign frame, in runs of one class."""
    random = np.random.default_rng(0)
    embeddings = np.concatenate([own["embeddings"][:OWN_FRAMES], foreign]).astype("f")
    labels = np.concatenate([own["labels"][:OWN_FRAMES], np.full(len(foreign), -1)])
    runs = np.array_split(np.argsort(labels, kind="stable"), len(labels) // run)
    order = np.concatenate([runs[index] for index in random.permutation(len(runs))])
    return embeddings[order], labels[order]


def shares(method, text, background, floor, embeddings, labels):
    """Percent of the foreign frames called unknown, of its own called unknown, and of its own named rightly."""
    adapter = Adapter(
        np.concatenate([text, background]), method=method, background=range(len(text), len(text) + len(background))
    )

    def known(answer):
        return answer.classes[0] < len(text) and answer.scores[0] >= floor

    answers = [adapter.step(embedding, learn=known) for embedding in embeddings]
    found, own = np.array([answer.classes[0] if known(answer) else -1 for answer in answers]), labels >= 0
    return 100 * np.array([np.mean(found[~own] < 0), np.mean(found[own] < 0), np.mean((found == labels)[own])])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="vit-b16")
    arguments = parser.parse_args()
    sets = {name: dict(np.load(arguments.folder / f"{name}.vit-b16.npz")) for name in SETS + FOREIGN}
    foreign = np.stack([sets[name]["embeddings"][: OWN_FRAMES // 4] for name in FOREIGN], 1).reshape(
        OWN_FRAMES // 2, -1
    )
    background = np.array(text_prototypes(Bundle.open(arguments.model), read_classes(BACKGROUND), [CPU]))
    print("| | zero-shot | `bpre-steady`, shuffled | `bpre-steady`, in runs |\n|---|---|---|---|")
    for title, (with_background, floor) in RULES.items():
        extra, cells = background[: len(background) * with_background], []
        for method, run in (("zero-shot", 1), ("bpre-steady", 1), ("bpre-steady", 10)):
            rows = [
                shares(method, sets[n]["text"].astype("f"), extra, floor, *mixed(sets[n], foreign, run)) for n in SETS
            ]
            cells.append(" / ".join(f"{value:.0f}" for value in np.mean(rows, 0)))
        print(f"| {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
