"""The benchmarks are too slow to run here, but a change to the code must not leave them unable to start."""

import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "benchmarks"
NEED_OPENVINO = {"peers", "photos", "videos"}


def test_each_benchmark_finds_what_it_imports():
    names = sorted({file.stem for file in FOLDER.glob("*.py")} - NEED_OPENVINO)
    command = [sys.executable, "-c", f"import {', '.join(names)}"]
    done = subprocess.run(command, cwd=FOLDER, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
