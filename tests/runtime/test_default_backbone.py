"""What the default backbone promises a device: its size, its memory, and class names in other languages."""

import logging
import os
import subprocess
import sys

import pytest

from bpre.runtime import Classifier
from bpre.runtime.model.bundle import PROBES, TOKENIZER, Bundle

pytestmark = pytest.mark.weights


@pytest.mark.parametrize("target", ["cpu", "gpu"])
def test_a_device_needs_under_600_megabytes_of_files(siglip_bundle, target):
    bundle = Bundle.open(siglip_bundle)
    graphs = [bundle.variants(kind, target)[0] for kind in ("image", "text")]
    files = [PROBES, TOKENIZER, *(file for graph in graphs for file in (graph.file, graph.data))]
    assert sum((bundle.folder / file).stat().st_size for file in files) < 600e6


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_first_start_peaks_under_1200_megabytes_and_then_runs_in_450(siglip_bundle, photos, tmp_path):
    script = """
import pathlib, re, sys
from bpre.runtime import Classifier
peak = lambda: int(re.search(r"VmHWM:\\s+(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]) * 1024
classifier = Classifier(sys.argv[1], "cat,dog,rocket", device="cpu")
print(peak())
pathlib.Path("/proc/self/clear_refs").write_text("5")  # starts the peak afresh
for photo in sys.argv[2:]:
    classifier.classify(photo)
print(peak())
"""
    command = [sys.executable, "-c", script, siglip_bundle, *photos[:4]]
    start, run = map(int, subprocess.check_output(command, env={**os.environ, "XDG_CACHE_HOME": str(tmp_path)}).split())
    assert start < 1200e6 and run < 450e6


def test_it_reads_class_names_in_other_languages(siglip_bundle, photos, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("bpre"), "propagate", True)
    names = {"cat": "кошка", "coffee": "قهوة", "rocket": "火箭", "coins": "Münzen", "horse": "घोड़ा"}
    classifier = Classifier(siglip_bundle, list(names.values()), method="zero-shot")
    assert {stem: classifier.classify(photos[0].with_stem(stem)).label for stem in names} == names
    assert "English" not in caplog.text
