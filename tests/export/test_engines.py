"""The real builder code, through NVIDIA's TensorRT-RTX, which parses and compiles without a GPU."""

import logging
import re
import subprocess
import sys

import pytest
from bundles import TINY_SIGLIP, tiny_siglip

from bpre.export.engines import compile_graph
from bpre.models.backbones import BACKBONES
from bpre.runtime.model.bundle import Bundle

pytest_plugins = ["gpu_double"]
pytestmark = pytest.mark.filterwarnings("ignore:.*Timing cache operations are no-ops in TensorRT-RTX")

REAL = [pytest.param(name, marks=pytest.mark.weights) for name in ("siglip_bundle", "vit_bundle", "rn50_bundle")]


@pytest.fixture
def compiles(use_tensorrt, monkeypatch, tmp_path, caplog):
    rtx = pytest.importorskip("tensorrt_rtx")
    monkeypatch.setattr(rtx, "__version__", "10.3")  # it counts its releases from 1
    monkeypatch.setattr(logging.getLogger("bpre"), "propagate", True)
    use_tensorrt(rtx)

    def check(bundle, variant):
        progress = []
        with caplog.at_level(logging.DEBUG, "bpre.runtime.backends.libraries"):
            plan = compile_graph(bundle, variant, tmp_path / "timings", lambda _, done: progress.append(done))
        working = max(map(int, re.findall(r"Total Activation Memory: (\d+)", caplog.text)))
        assert working < 512 << 20  # a Jetson holds this for as long as it runs
        assert plan.nbytes > (bundle.folder / variant.data).stat().st_size / 2  # the weights are in it
        assert progress == sorted(progress) and 0.5 < progress[-1] <= 1
        assert (tmp_path / "timings").stat().st_size

    return check


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
@pytest.mark.parametrize("kind", ["image", "text"])
@pytest.mark.parametrize("name", ["tiny_bundle", "tiny_siglip_bundle", *REAL])
def test_every_encoder_compiles(name, kind, precision, request, compiles):
    bundle = Bundle.open(request.getfixturevalue(name))
    (variant,) = (variant for variant in bundle.variants(kind, "gpu") if variant.precision == precision)
    compiles(bundle, variant)


@pytest.mark.weights
@pytest.mark.parametrize("backbone", [BACKBONES["vit-b16"], TINY_SIGLIP], ids=lambda backbone: backbone.name)
def test_the_encoder_that_merges_tokens_compiles(compiles, tmp_path, backbone):
    pytest.importorskip("torch")
    from bpre.export.bundle import export_bundle
    from bpre.export.weights import load_clip

    load = tiny_siglip if backbone is TINY_SIGLIP else lambda: load_clip(backbone.name)
    bundle = export_bundle(load, backbone, tmp_path / "fast", precision="fp16", fast=True)
    (variant,) = (variant for variant in bundle.variants("image", "gpu") if variant.fast)
    compiles(bundle, variant)


def test_building_needs_no_torch_or_onnx():
    script = "import sys, bpre.cli.build, bpre.export.engines; print({'torch', 'onnx'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"
