"""Choosing and running the encoders on the CPU."""

import dataclasses
import logging
import shutil
import subprocess
import sys

import numpy as np
import pytest
from bundle_edits import edit_graphs, edit_weights
from hypothesis import given, settings
from hypothesis import strategies as st

from bpre.runtime.backends.cpu import CPU
from bpre.runtime.errors import BpreError, UsageError
from bpre.runtime.model import encoders
from bpre.runtime.model.bundle import Bundle
from bpre.runtime.model.encoders import ImageEncoder, encode_tokens
from bpre.runtime.model.probes import cosines
from bpre.runtime.storage import cache_path


@pytest.fixture
def bundle(tiny_bundle, tmp_path, monkeypatch):
    """One whose image graphs for the CPU are fp16 and then fp32, and an empty cache."""

    def retarget(graph):
        if graph.kind == "text":
            return graph
        return dataclasses.replace(graph, targets=() if graph.precision == "int8" else ("cpu",))

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(logging.getLogger("bpre"), "propagate", True)
    return edit_graphs(tiny_bundle, tmp_path / "bundle", retarget)


@pytest.fixture
def probed(monkeypatch):
    kinds, probe = [], encoders.probe
    monkeypatch.setattr(encoders, "probe", lambda *given: kinds.append(given[0].variant.kind) or probe(*given))
    return kinds


def test_cosines_count_nothing_that_is_not_a_direction():
    rows = np.array([[3, 4], [-3, -4], [0, 0], [np.nan, 1], [np.inf, 1], [3e38, 3e38]], np.float32)
    assert cosines(rows, np.array([[0, 2]] * 6, np.float32)) == pytest.approx([0.8, -0.8, 0, 0, 0, 0.5**0.5])


@pytest.mark.parametrize("batch", [1, 3])
def test_the_fastest_graph_gives_what_pytorch_gave(bundle, batch):
    encoder, probes = ImageEncoder(bundle, CPU, batch=batch), bundle.probes()
    encoder.pixels.write(probes["pixels"][1 : 1 + batch])
    encoder.run()
    assert encoder.precision == "fp16"
    np.testing.assert_allclose(encoder.embeddings.read(), probes["image_embeddings"][1 : 1 + batch], atol=0.01)


def test_a_graph_that_fails_the_probes_is_passed_over_and_the_user_told_each_time(bundle, tmp_path, caplog, probed):
    wrong = edit_weights(bundle.folder, tmp_path / "wrong", "image.fp16.onnx", lambda data: data[2:] + data[:2])
    assert [ImageEncoder(wrong, CPU).precision for _ in range(2)] == ["fp32", "fp32"]
    assert caplog.text.count("runs in fp32 on cpu. Not fp16 on cpu: it disagrees with PyTorch") == 2
    with pytest.raises(BpreError, match=r"No image encoder .* disagrees"):
        ImageEncoder(wrong, CPU, precision="fp16")
    assert len(probed) == 2
    assert ImageEncoder(bundle, CPU).precision == "fp16"  # the verdict was about other weights


def test_a_graph_that_does_not_load_is_passed_over(bundle, tmp_path, caplog):
    short = edit_weights(bundle.folder, tmp_path / "short", "image.fp16.onnx", lambda data: data[:100])
    assert ImageEncoder(short, CPU).precision == "fp32"
    assert "cannot load image.fp16.onnx" in caplog.text


def test_a_verdict_holds_for_one_processor_only(bundle, probed, monkeypatch):
    ImageEncoder(bundle, CPU), ImageEncoder(bundle, CPU)
    assert len(probed) == 1
    for verdict in cache_path("verdicts").parent.iterdir():
        verdict.write_bytes(b"")
    ImageEncoder(bundle, CPU)
    monkeypatch.setattr("bpre.runtime.backends.cpu._processor", lambda: ("aarch64", "asimd"))
    ImageEncoder(bundle, CPU)
    assert len(probed) == 3


def test_a_damaged_file_is_not_worked_around(bundle):
    shutil.copy(bundle.folder / "image.fp16.onnx", bundle.folder / "image.fp16.data")
    with pytest.raises(BpreError, match="is damaged"):
        ImageEncoder(bundle, CPU)


def test_a_precision_that_the_bundle_lacks_lists_those_it_has(bundle):
    with pytest.raises(UsageError, match=r"no int8 image encoder for cpu\. It has: fp16, fp32"):
        ImageEncoder(bundle, CPU, precision="int8")


@pytest.mark.parametrize("name", ["tiny_bundle", "tiny_siglip_bundle"])
@settings(max_examples=8)
@given(picks=st.lists(st.integers(0, 7), min_size=1, max_size=150))
def test_prompts_come_back_in_order_however_they_are_batched(request, name, picks):
    bundle = Bundle.open(request.getfixturevalue(name))
    probes = {name: np.asarray(value) for name, value in bundle.probes().items()}
    picks = [pick % len(probes["ends"]) for pick in picks]
    found = encode_tokens(bundle, [CPU], [np.trim_zeros(probes["tokens"][at], "b").tolist() for at in picks])
    assert min(cosines(found, probes["text_embeddings"][picks])) > 0.999


@pytest.mark.weights
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_text_encoder_gives_its_memory_back(vit_bundle):
    script = """
import re, sys
from bpre.runtime.backends.choose import choose_backend
from bpre.runtime.model import bundle, encoders
megabytes = lambda name: int(re.search(name + r":\\s+(\\d+)", open("/proc/self/status").read())[1]) // 1024
cpu = choose_backend("cpu")
before = megabytes("VmRSS")
encoders.encode_tokens(bundle.Bundle.open(sys.argv[1]), [cpu], [[49406, 320, 49407]] * 20)
print(megabytes("VmHWM") - before, megabytes("VmRSS") - before)
"""
    peak, left = map(int, subprocess.check_output([sys.executable, "-c", script, vit_bundle]).split())
    assert left < 30 < peak / 2
