"""A new run sees all of the frame, and a checkpoint keeps its own fit until another is given."""

import logging
import shutil
from dataclasses import replace

import pytest
from bundle_edits import edit_manifest
from PIL import Image

from bpre.runtime import Classifier, Framing, Keeper
from bpre.runtime.learning.checkpoint_file import read_checkpoint, write_checkpoint
from bpre.runtime.model.bundle import Bundle

NAMES = ["cat", "rocket"]


@pytest.fixture(scope="module")
def bundle(tiny_bundle, tmp_path_factory):
    image = replace(Bundle.open(tiny_bundle).image, fit="stretch")
    return edit_manifest(tiny_bundle, tmp_path_factory.mktemp("bundles") / "tiny", image=image).folder


@pytest.fixture
def examples(photos, tmp_path):
    for name, chosen in zip(NAMES, (photos[:2], photos[2:4]), strict=True):
        (tmp_path / "examples" / name).mkdir(parents=True)
        for number, photo in enumerate(chosen):
            Image.open(photo).resize((320, 180)).save(tmp_path / "examples" / name / f"{number}.png")
    return tmp_path / "examples"


@pytest.fixture(params=["merged", "records"])
def cropped(request, bundle, examples, photos, tmp_path):
    """A checkpoint that was learned with the crop. Its examples are as format 1 left them, or as today."""
    classifier = Classifier(bundle, NAMES, framing=Framing(fit="crop"))
    classifier.teach_folder(examples)
    for photo in photos[4:9]:
        classifier.classify(photo)
    stored = classifier.checkpoint()
    if request.param == "merged":
        pairs = zip(stored.examples[::2], stored.examples[1::2], strict=True)
        merged = tuple(replace(a, id=a.label, origin=None, folder=None, merged=(a.id, b.id)) for a, b in pairs)
        stored = replace(stored, examples=merged)
    write_checkpoint(tmp_path / "state", stored, None)
    return tmp_path / "state"


@pytest.mark.parametrize("region", [None, (0, 0.3, 0.7, 0.4)])
def test_the_edge_of_a_wide_frame_or_region_is_seen(bundle, region):
    (frame := Image.new("RGB", (640, 360))).paste("white", (0, 130, 60, 230))
    seen, cut = (Classifier(bundle, NAMES, framing=Framing(region, fit)).prepare(frame) for fit in (None, "crop"))
    assert (max(seen.pixels), max(cut.pixels)) == (255, 0)


def test_a_checkpoint_keeps_its_fit_when_the_region_is_aimed_anew(bundle, cropped):
    (classifier := Classifier(bundle, NAMES)).load(cropped)
    assert (classifier.framing.fit, classifier.fork().framing.fit) == ("crop", "stretch")
    classifier.framing = Framing((0, 0, 0.5, 1))
    assert classifier.framing.fit == "crop"


def test_with_another_fit_a_run_goes_on_and_its_folder_is_taught_again(bpre, bundle, cropped, examples, photos):
    def run(*options):
        done = bpre("run", photos[9], "--model", bundle, "--classes", "cat,rocket", "--state", cropped, *options)
        assert done.returncode == 0 and "drops" not in done.stderr, done.stderr
        stored = read_checkpoint(cropped)
        return stored.framing.fit, stored.tensor("frames")[()]

    assert run() == ("crop", 6)
    assert run("--fit", "stretch", "--examples", examples) == ("stretch", 7)
    assert run("--examples", examples) == ("stretch", 8)
    (fresh := Classifier(bundle, NAMES)).teach_folder(examples)
    assert [(each.id, each.label) for each in read_checkpoint(cropped).examples] == [
        (each.id, each.label) for each in fresh.examples
    ]


def test_the_same_examples_in_another_form_cost_nothing_that_frames_taught(bundle, cropped, examples):
    (classifier := Classifier(bundle, NAMES, framing=Framing(fit="stretch"))).load(cropped)
    before, prototypes = classifier.examples, classifier.checkpoint().state["prototypes"]
    classifier.teach_folder(examples)
    assert not set(before) & set(classifier.examples) and any(prototypes.data)
    assert classifier.checkpoint().state["prototypes"] == prototypes
    (examples / "cat" / "0.png").unlink()
    classifier.teach_folder(examples)
    assert not any(classifier.checkpoint().state["prototypes"].data)


@pytest.mark.parametrize("fit", ["crop", "stretch"])
def test_examples_that_trade_classes_take_back_what_frames_learned_under_them(bundle, cropped, examples, fit):
    (classifier := Classifier(bundle, NAMES, framing=Framing(fit=fit))).load(cropped)
    (examples / "cat" / "0.png").rename(examples / "rocket" / "was a cat.png")
    (examples / "rocket" / "0.png").rename(examples / "cat" / "was a rocket.png")
    assert any(classifier.checkpoint().state["prototypes"].data)
    classifier.teach_folder(examples)
    assert not any(classifier.checkpoint().state["prototypes"].data)


@pytest.mark.parametrize("cropped", ["records"], indirect=True)
@pytest.mark.parametrize("fit", ["crop", "stretch"])
def test_an_overwritten_example_takes_back_what_frames_learned_under_it(bundle, cropped, examples, photos, fit):
    (classifier := Classifier(bundle, NAMES, framing=Framing(fit=fit))).load(cropped)
    shutil.copyfile(photos[9], examples / "cat" / "0.png")
    assert any(classifier.checkpoint().state["prototypes"].data)
    classifier.teach_folder(examples)
    assert not any(classifier.checkpoint().state["prototypes"].data)


@pytest.mark.parametrize("cropped", ["records"], indirect=True)
@pytest.mark.parametrize("has_successor", [False, True])
def test_a_save_under_another_fit_counts_only_the_examples_that_have_gone(
    bundle, cropped, examples, photos, caplog, monkeypatch, has_successor
):
    monkeypatch.setattr(logging.getLogger("bpre"), "propagate", True)
    (examples / "cat" / "0.png").unlink()
    if has_successor:
        shutil.copy(photos[9], examples / "cat" / "another.jpg")
    with Keeper(classifier := Classifier(bundle, NAMES, framing=Framing(fit="stretch")), cropped):
        classifier.teach_folder(examples)
    assert "drops 1 of its examples" in caplog.text


def test_examples_whose_images_are_not_at_hand_stay_under_another_fit(bundle, cropped, examples):
    (classifier := Classifier(bundle, NAMES, framing=Framing(fit="pad"))).load(cropped)
    before, elsewhere = classifier.examples, shutil.copytree(examples, examples.with_name("elsewhere"))
    for file in elsewhere.glob("*/1.png"):
        file.unlink()
    classifier.teach_folder(elsewhere)
    assert classifier.examples[:-2] == before


def test_an_example_is_never_on_disk_without_its_fit(bundle, cropped, photos):
    with Keeper(classifier := Classifier(bundle, NAMES, framing=Framing(fit="pad")), cropped):
        classifier.teach(photos[9], "cat")
        assert read_checkpoint(cropped).framing.fit == "pad"
