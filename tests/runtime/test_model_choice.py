"""With no model named, a checkpoint chooses its backbone, and else the device uses what it has."""

import json
import os
import shutil

import pytest
from bundle_edits import edit_manifest

from bpre.runtime import BpreError, Classifier, default_model, model_choice
from bpre.runtime.learning.checkpoint_file import read_checkpoint
from bpre.runtime.model.bundle import DEFAULT_MODEL, default_folder


@pytest.fixture
def export(tiny_bundle, tmp_path, monkeypatch):
    """Puts the tiny model where `bpre export` would put these backbones, each with weights of its own."""
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    return lambda *names: [
        edit_manifest(tiny_bundle, default_folder(name), backbone=name, weights=name.encode().hex()) for name in names
    ]


@pytest.mark.parametrize(
    ("exported", "chosen"),
    [("", "new"), ("new vit-b16 rn50", "new"), ("vit-b16", "vit-b16"), ("rn50 vit-b16", "vit-b16"), ("rn50", "rn50")],
)
def test_a_device_uses_the_best_that_it_has(export, monkeypatch, tmp_path, exported, chosen):
    monkeypatch.setattr(model_choice, "DEFAULT_MODEL", "new")
    monkeypatch.setattr(model_choice, "PREFERRED", ("new", *model_choice.PREFERRED[1:]))
    export(*exported.split())
    assert default_model() == default_model(tmp_path / "not there yet") == chosen


def test_among_several_others_the_user_must_choose(export):
    export("rn50", "vit-l14")
    with pytest.raises(BpreError, match=r"rn50, vit-l14\. Choose one with --model"):
        default_model()


def test_the_newest_checkpoint_chooses(export, tmp_path):
    export(DEFAULT_MODEL, "rn50", "vit-l14")
    for age, name in enumerate(("rn50", "vit-l14")):
        Classifier(name, "cat,dog").save(tmp_path / name)
        os.utime(tmp_path / name, (1000 - age, 1000 - age))
    assert default_model(tmp_path / "vit-l14") == "vit-l14"
    assert default_model(tmp_path / "vit-l14", tmp_path / "none", tmp_path / "rn50") == "rn50"
    (tmp_path / "junk").write_text("not a checkpoint")
    with pytest.raises(BpreError, match="not a bpre checkpoint"):
        default_model(tmp_path / "junk")


def test_run_goes_on_with_its_checkpoints_backbone_or_refuses_and_loses_nothing(bpre, export, photos, tmp_path):
    def run(*options):
        return bpre("run", photos[0], "--classes", "cat,dog", "--state", state, *options)

    state = tmp_path / "state"
    export("rn50")
    assert "Using rn50" in run().stderr
    export(DEFAULT_MODEL)
    assert run().returncode == 0
    stored, before = read_checkpoint(state), state.read_bytes()
    assert (stored.backbone, stored.tensor("frames")[()]) == ("rn50", 2)

    refused = run("--model", DEFAULT_MODEL)
    assert refused.returncode == 1 and f"learned with the model rn50, not {DEFAULT_MODEL}" in refused.stderr
    shutil.rmtree(default_folder("rn50"))
    refused = run()
    assert refused.returncode == 1 and "bpre export --backbone rn50" in refused.stderr
    assert state.read_bytes() == before


def test_a_cameras_own_checkpoint_chooses_too(bpre, export, photos, tmp_path):
    export(DEFAULT_MODEL, "rn50")
    Classifier("rn50", "cat,dog").save(own := tmp_path / "site.files.state")
    done = bpre("run", photos[0], "--classes", "cat,dog", "--state", tmp_path / "site.state")
    assert done.returncode == 0 and read_checkpoint(own).tensor("frames")[()] == 1, done.stderr


def test_bench_uses_what_the_device_has_unless_a_model_is_named(bpre, export):
    export("rn50")
    assert json.loads(bpre("bench", "--no-torch", "--frames", 2, "--json").stdout)["backbone"] == "rn50"
    assert f"bpre export --backbone {DEFAULT_MODEL}" in bpre("bench", "--model", DEFAULT_MODEL).stderr
