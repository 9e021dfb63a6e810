"""The benchmarks are too slow to run here, but a change to the code must not leave them unable to start."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parents[1] / "benchmarks"
NEED_OPENVINO = {"peers", "photos", "videos"}


def test_each_benchmark_finds_what_it_imports():
    names = sorted({file.stem for file in FOLDER.glob("*.py")} - NEED_OPENVINO)
    command = [sys.executable, "-c", f"import {', '.join(names)}"]
    done = subprocess.run(command, cwd=FOLDER, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_fidelity_runs_to_its_figures(tmp_path, tiny_bundle, photos):
    files, labels = [photo.name for photo in photos[:2]], [0, 1]
    np.savez(tmp_path / "set.npz", files=files, labels=labels, classes=["astronaut", "bricks"], text=np.eye(2))
    arguments = tmp_path / "set.npz", photos[0].parent, tiny_bundle, "--exact", "--template", "{}"
    done = subprocess.run([sys.executable, FOLDER / "fidelity.py", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    figures = json.loads(done.stdout)
    assert figures["images"] == 2 and 0.98 < figures["worst_cosine"] <= figures["mean_cosine"] <= 1
