import json
import os
import shutil
from dataclasses import asdict, replace

import pytest

from bpre.models.backbones import BACKBONES
from bpre.runtime.errors import BpreError
from bpre.runtime.model.bundle import MANIFEST, PROBES, Bundle, default_folder


@pytest.fixture
def folder(tiny_bundle, tmp_path):
    return shutil.copytree(tiny_bundle, tmp_path / "copié à la main")


def edit(folder, change):
    fields = json.loads((folder / MANIFEST).read_text())
    change(fields)
    (folder / MANIFEST).write_text(json.dumps(fields))


def test_a_copy_opens_and_offers_each_target_its_fastest_graph_first(folder):
    bundle = Bundle.open(folder)
    assert [variant.precision for variant in bundle.variants("image", "cpu")] == ["int8", "fp32"]
    assert [variant.precision for variant in bundle.variants("image", "gpu")] == ["fp16", "fp32"]
    assert [variant.precision for variant in bundle.variants("text", "cpu")] == ["fp32"]
    assert bundle.probes()["pixels"].shape[1:] == (bundle.image.size, bundle.image.size, 3)
    assert bundle.manifest() == (folder / MANIFEST).read_bytes()


def test_a_backbones_name_means_its_default_folder(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    with pytest.raises(BpreError, match="bpre export --backbone rn50"):
        Bundle.open("rn50")
    shutil.copytree(folder, default_folder("rn50"))
    assert Bundle.open("rn50").folder == default_folder("rn50").resolve()


@pytest.mark.parametrize("backbone", ["vit-b16", "rn50"])
def test_a_manifest_of_format_1_opens_as_a_new_export_would_describe_it(folder, backbone):
    """Users hold manifests like this. Never change its shape: add a migration instead."""
    new, needs = Bundle.open(folder), BACKBONES[backbone]
    old = {"bpre_bundle": 1, "backbone": backbone, "weights": new.weights, "image_size": 64, "width": 32}
    old |= {"context_length": 77, "graphs": list(map(asdict, new.graphs)), "hashes": new.hashes}
    (folder / MANIFEST).write_text(json.dumps(old))
    assert Bundle.open(folder) == replace(new, backbone=backbone, image=replace(new.image, headroom=needs.headroom))


def test_a_folder_that_is_no_bundle_says_so(tmp_path):
    with pytest.raises(BpreError, match="it has no bundle"):
        Bundle.open(tmp_path)
    with pytest.raises(BpreError, match="no such folder"):
        Bundle.open(tmp_path / "absent")


def test_one_changed_byte_of_weights_is_found_even_after_a_good_check(folder):
    bundle = Bundle.open(folder)
    bundle.path("image.fp32.onnx")
    weights = folder / "image.fp32.data"
    status, data = weights.stat(), bytearray(weights.read_bytes())
    data[len(data) // 2] ^= 1
    weights.write_bytes(data)
    os.utime(weights, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(BpreError, match=r"image\.fp32\.data is damaged"):
        bundle.path("image.fp32.onnx")


def test_a_missing_file_is_named(folder):
    (folder / PROBES).unlink()
    with pytest.raises(BpreError, match=f"{PROBES}.*Copy the whole bundle"):
        Bundle.open(folder).probes()


def test_a_graphs_digest_covers_its_weights(folder):
    before = Bundle.open(folder).digest("image.fp32.onnx")
    edit(folder, lambda fields: fields["hashes"].update({"image.fp32.data": "0" * 64}))
    assert Bundle.open(folder).digest("image.fp32.onnx") != before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda fields: fields.update(bpre_bundle=3), "format 3"),
        (lambda fields: fields.pop("width"), "missing required field `width`"),
        (lambda fields: fields["graphs"][0].update(file="../other.onnx"), "not a file in its folder"),
        (lambda fields: fields["graphs"][0].update(data="/other.data"), "not a file in its folder"),
        (lambda fields: fields["hashes"].pop(PROBES), "has no hash"),
    ],
)
def test_a_bad_manifest_is_refused_with_its_cause(folder, change, message):
    edit(folder, change)
    with pytest.raises(BpreError, match=message):
        Bundle.open(folder)


@pytest.mark.parametrize("text", ["", '{"bpre_bundle": 1, "back', "[]", "null"])
def test_a_cut_or_foreign_manifest_is_refused(folder, text):
    (folder / MANIFEST).write_text(text)
    with pytest.raises(BpreError, match="damaged"):
        Bundle.open(folder)
