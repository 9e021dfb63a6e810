"""The wheel on 64-bit ARM with Python 3.10, under qemu, answers as this machine does. That shows values, not speed."""

import json
import os
import platform
import shlex
import shutil
import sys
from typing import NamedTuple

import numpy
import pytest
from installing import ROOT, build_wheel, check, program
from media import photo, write_video
from safetensors.numpy import load_file
from servers import FakeCamera, jpeg
from sites import Served, gate_site

pytestmark = [
    pytest.mark.slow,
    pytest.mark.install,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="compares ARM with x86-64"),
]

PI_4 = "cortex-a72"
PI_5 = "cortex-a76"  # has int8 dot products, as a Jetson Orin does, and so other kernels


class Device(NamedTuple):
    """A Python, and the variables that give it a cache of its own and choose qemu's processor."""

    python: str
    env: dict

    def run(self, *arguments):
        return check(self.python, *arguments, env=self.env, cwd=self.env["XDG_CACHE_HOME"])

    def bpre(self, *arguments):
        return [json.loads(line) for line in self.run("-m", "bpre.cli", *arguments).splitlines()]


@pytest.fixture(scope="module")
def arm_python(tmp_path_factory):
    qemu, micromamba, uv = map(program, ("qemu-aarch64", "micromamba", "uv"))
    folder = tmp_path_factory.mktemp("arm")
    prefix, packages = folder / "python", ["python=3.10", "libstdcxx", "sysroot_linux-aarch64=2.34"]
    check(micromamba, "create", "-qy", "-p", prefix, "-c", "conda-forge", "--platform", "linux-aarch64", *packages)
    # -0 makes this script Python's `sys.executable`, so that its children go through qemu too.
    python, libraries = prefix / "bin/emulated", prefix / "aarch64-conda-linux-gnu/sysroot"
    command = [qemu, "-L", libraries, "-U", "PYTHONPATH", "-0", python, prefix / "bin/python3.10"]
    python.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    python.chmod(0o755)
    wheel = f"{build_wheel(folder)}[cpu,serve]"
    check(uv, "pip", "install", "-p", python, "-c", ROOT / "constraints.txt", wheel, "numpy<2", cwd=folder)
    facts = "import bpre, platform; print(platform.machine(), *platform.python_version_tuple()[:2], bpre.__file__)"
    assert check(python, "-c", facts, cwd=folder).startswith(f"aarch64 3 10 {prefix}")
    return python


@pytest.fixture
def x86(tmp_path_factory):
    return Device(sys.executable, {**os.environ, "XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache"))})


@pytest.fixture
def arm(request, tmp_path_factory, arm_python):
    variables = {"XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache")), "QEMU_CPU": getattr(request, "param", PI_5)}
    return Device(arm_python, os.environ | variables)


def assert_same_answers(found, expected):
    keys = "source", "frame", "label", "zero_shot_label"
    assert [[line[key] for key in keys] for line in found] == [[line[key] for key in keys] for line in expected]
    assert [line["score"] for line in found] == pytest.approx([line["score"] for line in expected], abs=0.01)
    assert len({line["label"] for line in expected}) > 1


def assert_same_embeddings(found, expected, cosine):
    """Of the frames that two checkpoints remember. Scores near 1 would hide a wrong encoder."""
    ours, theirs = (numpy.vstack([state["queue"], state["held_frame"]]) for state in map(load_file, (found, expected)))
    cosines = (ours * theirs).sum(1)[ours.any(1) | theirs.any(1)]
    print(f"The worst cosine of {len(cosines)} frames is {cosines.min():.5f}.")
    assert cosines.min() > cosine


def teach(folder, photos):
    """A folder of examples with a class for each photo, and their names."""
    for path in photos:
        (folder / path.stem).mkdir(parents=True)
        shutil.copy(path, folder / path.stem)
    return folder, ",".join(path.stem for path in photos)


@pytest.mark.parametrize(
    ("arm", "model", "precision", "cosine"),
    [(PI_5, "tiny_siglip_bundle", "fp32", 0.9999), (PI_4, "tiny_bundle", "int8", 0.99)],
    indirect=["arm"],
)
def test_photos_a_video_and_a_checkpoint_that_goes_there_and_back(
    request, tmp_path, x86, arm, photos, model, precision, cosine
):
    examples, classes = teach(tmp_path / "examples", photos[:3])
    run = ["run", "--model", request.getfixturevalue(model), "--precision", precision, "--classes", classes]
    stayed, moved, new = (tmp_path / name for name in ("stayed", "moved", "new"))
    first = [*run, *photos[:3], "--examples", examples, "--state"]
    assert_same_answers(arm.bpre(*first, new), x86.bpre(*first, stayed))
    assert_same_embeddings(new, stayed, cosine)

    shutil.copy(stayed, moved)
    clip = write_video(tmp_path / "clip.mp4", [photo(path) for path in photos[:3] for _ in range(2)])
    for device in (arm, x86):
        answers = device.bpre(*run, clip, "--state", moved)
        assert_same_answers(answers, x86.bpre(*run, clip, "--state", stayed))
    assert [line["label"] for line in answers[::2]] == classes.split(",")  # which only the examples can tell it
    assert_same_embeddings(moved, stayed, cosine)


@pytest.mark.weights
def test_the_default_model(tmp_path, x86, arm, photos, siglip_bundle):
    """Its six probes and four frames take minutes. Its prompts would take far longer, so x86 encodes them."""
    cat, coffee, rocket = (photos[0].with_stem(name) for name in ("cat", "coffee", "rocket"))
    run = ["run", "--model", siglip_bundle, "--precision", "int8", "--classes", "cat,coffee,rocket", "--state"]
    x86.bpre(*run, stayed := tmp_path / "stayed", *photos)
    moved = shutil.copy(stayed, tmp_path / "moved")
    shutil.copytree(*(f"{device.env['XDG_CACHE_HOME']}/bpre/classes" for device in (x86, arm)))

    sources = cat, coffee, write_video(tmp_path / "clip.mp4", [photo(rocket), photo(cat)])
    answers = arm.bpre(*run, moved, *sources)
    assert [line["label"] for line in answers] == ["cat", "coffee", "rocket", "cat"]
    assert_same_answers(answers, x86.bpre(*run, stayed, *sources))
    # The video of Python 3.10's PyAV is a few levels from the newest's, which alone gives 0.985 on x86.
    assert_same_embeddings(moved, stayed, 0.98)

    tokens = (
        "import sys; from bpre.runtime.model import bundle, tokenizer;"
        "print(tokenizer.Tokenizer(bundle.Bundle.open(sys.argv[1])).encode(sys.argv[2:]))"
    )
    arguments = "-c", tokens, siglip_bundle, "A photo of an open gate.", "Tür geöffnet", "门开着"
    assert arm.run(*arguments) == x86.run(*arguments)


def test_a_site_that_was_taught_here_watches_a_camera_there(tmp_path, arm, photos, tiny_bundle):
    scenes = {"open": photo(photos[0]), "closed": photo(photos[1])}
    with Served(tmp_path, tiny_bundle, gate_site()) as site:
        site.teach_gate({label: jpeg(scene) for label, scene in scenes.items()})
    with FakeCamera("rtsp", scenes["open"], period=0.2) as camera:
        text = gate_site(f"source: '{camera.url()}', timeout: 60", "hold: 0")
        with Served(tmp_path, tiny_bundle, text, env=arm.env, python=arm.python) as site:
            site.wait_for_state(label="open", available=True)
            camera.image = scenes["closed"]
            site.wait_for_state(label="closed")
