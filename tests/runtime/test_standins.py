"""The real onnxruntime-gpu, over stand-ins for NVIDIA's libraries: placement, copies and call order are real.

The libraries must be on the loader's path from the start, so the checks in standins/ run in a pytest of their own.
"""

import os
import subprocess
import sys
from pathlib import Path

import cuda_standins
import pytest

CHECKS = Path(__file__).with_name("standins")
# The stand-ins depend on the layout of CUDA's structures, so these are the very versions that they were written for.
GPU_BUILD = "onnxruntime-gpu==" + ("1.23.2" if sys.version_info < (3, 11) else "1.32.0")

pytestmark = pytest.mark.install


@pytest.fixture(scope="module")
def gpu_build(unpacked):
    """The environment of a process that imports onnxruntime-gpu."""
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(unpacked(GPU_BUILD)), os.environ.get("PYTHONPATH")]))}


@pytest.fixture(scope="module")
def standins(unpacked, tmp_path_factory):
    provider = unpacked(GPU_BUILD) / "onnxruntime" / "capi" / "libonnxruntime_providers_cuda.so"
    cuda_standins.build(provider, libraries := tmp_path_factory.mktemp("standins"))
    return libraries


@pytest.fixture
def check(gpu_build, standins, tmp_path):
    """Run the checks of one file, on the bundles that stand beside `bundle`."""

    def run(file, bundle, marks="not weights"):
        settings = {**gpu_build, "LD_LIBRARY_PATH": str(standins), "BPRE_TEST_BUNDLES": str(bundle.parent)}
        command = [sys.executable, "-m", "pytest", "-q", "-m", marks, "--basetemp", tmp_path / "checks", CHECKS / file]
        done = subprocess.run(command, env={**os.environ, **settings}, capture_output=True, text=True)
        assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout + done.stderr

    return run


@pytest.mark.parametrize("file", ["check_graphs.py", "check_stream.py"])
def test_over_the_standins(check, file, tiny_bundle, tiny_siglip_bundle):
    check(file, tiny_bundle)


@pytest.mark.weights
def test_the_real_encoders(check, siglip_bundle, vit_bundle, rn50_bundle):
    check("check_graphs.py", vit_bundle, "weights")


@pytest.mark.weights  # it needs none, but an export is too long for the quick tests
@pytest.mark.parametrize("name", ["tiny_bundle", "tiny_siglip_bundle"])
def test_an_encoder_that_merges_tokens(check, tmp_path, name):
    pytest.importorskip("torch")
    from bundles import TINY, TINY_SIGLIP, tiny_clip, tiny_siglip

    from bpre.export.bundle import export_bundle

    make, backbone = (tiny_clip, TINY) if name == "tiny_bundle" else (tiny_siglip, TINY_SIGLIP)
    bundle = export_bundle(make, backbone, tmp_path / backbone.name, precision="fp16", fast=True)
    assert bundle.variants("image", "gpu")[0].fast
    check(f"check_graphs.py::test_encoders[{name}]", bundle.folder)


def test_a_gpu_build_that_is_not_live_never_falls_back_in_silence(gpu_build, bpre, tiny_bundle, photos):
    """onnxruntime itself lists the CUDA provider here, and would run on the CPU when asked for it."""
    environment = {**os.environ, **gpu_build, "CUDA_VISIBLE_DEVICES": ""}
    command = ["run", photos[0], "--model", tiny_bundle, "--classes", "cat,cup", "--method", "zero-shot"]
    for device in ("cuda", "tensorrt"):
        asked = bpre(*command, "--device", device, env=environment)
        assert (asked.returncode, asked.stdout, asked.stderr.count("\n")) == (1, "", 1)
        assert f"The device {device} is not live" in asked.stderr
        assert ".so." in asked.stderr or "CUDA reports" in asked.stderr
    auto = bpre(*command, env=environment)
    assert auto.returncode == 0 and auto.stdout.startswith("{") and auto.stdout.count("\n") == 1
    assert "Device: cpu (not cuda: " in auto.stderr
