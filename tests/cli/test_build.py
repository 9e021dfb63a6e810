import logging
import os

import pytest
import tensorrt_double

from bpre.cli.build import build, build_if_live
from bpre.runtime.model.bundle import Bundle

pytest_plugins = ["gpu_double"]


def test_it_says_what_it_built_and_what_was_there(gpu_double, tiny_bundle, capsys):
    build(str(tiny_bundle))
    build(str(tiny_bundle), precision="fp32")
    assert [line.split(", cosine to PyTorch ")[0] for line in capsys.readouterr().out.splitlines()] == [
        "image engine, fp16: built",
        "text engine, fp16: built",
        "image engine, fp32: built",
        "text engine, fp16: already built",
    ]


def test_an_export_builds_engines_only_where_it_can_and_never_fails_for_them(
    gpu_double, use_tensorrt, tiny_bundle, caplog, capsys, monkeypatch
):
    monkeypatch.setattr(logging.getLogger("bpre"), "propagate", True)
    tensorrt_double.faults.update({"text.fp16.onnx": "build", "text.fp32.onnx": "build"})
    build_if_live(Bundle.open(tiny_bundle))
    assert "The bundle is ready, but its engines are not" in caplog.text
    tensorrt_double.faults.clear()
    build_if_live(Bundle.open(tiny_bundle))
    assert len(tensorrt_double.builds) == 4
    use_tensorrt(None)
    build_if_live(Bundle.open(tiny_bundle))
    assert len(tensorrt_double.builds) == 4
    assert capsys.readouterr().out == ""  # the result of an export is its folder


@pytest.mark.parametrize(
    ("options", "code", "message"), [([], 1, "tensorrt is not live: "), (["--precision", "int8"], 2, "fp16 or fp32")]
)
def test_what_it_cannot_do_is_one_message(bpre, tiny_bundle, options, code, message):
    done = bpre("build", "--model", tiny_bundle, *options, env={**os.environ, "CUDA_VISIBLE_DEVICES": ""})
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (code, "", 1)
    assert message in done.stderr
