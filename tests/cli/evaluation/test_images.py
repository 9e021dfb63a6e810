"""`bpre eval` on images: layouts, presets and the cache, with the tiny CLIP."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
from bundle_edits import edit_manifest
from evaluating import measured, paint, paint_folders, printed
from PIL import Image

from bpre.cli.evaluation.encoding import choose_classes
from bpre.cli.evaluation.layouts import list_images
from bpre.cli.evaluation.presets import PRESETS
from bpre.cli.evaluation.trials import plan_trials
from bpre.runtime.classifier import Classifier
from bpre.runtime.errors import BpreError, UsageError
from bpre.runtime.imaging.framing import Framing
from bpre.runtime.model.bundle import default_folder


@pytest.fixture
def tiny(tiny_bundle):
    return "--model", tiny_bundle, "--method", "bpre"


@pytest.fixture
def encoded(monkeypatch):
    """A list that grows by one for each image that goes through the encoder, and stops the run at `encoded.limit`."""

    class Calls(list):
        limit = None

    calls, embed = Calls(), Classifier.embed

    def counted(self, image):
        if len(calls) == calls.limit:
            raise InterruptedError
        calls.append(image)
        return embed(self, image)

    monkeypatch.setattr(Classifier, "embed", counted)
    return calls


@pytest.mark.parametrize(
    ("options", "same"),
    [
        ("", {}),
        ("--views 4 --seed 2", {"views": 4, "seed": 2}),
        ("--views 4", {"views": 4}),
        ("--region 0,0,1,0.5 --fit pad", {"framing": Framing((0, 0, 1, 0.5), "pad")}),
    ],
)
def test_a_folder_scores_as_the_classifier_does_live(tiny, tiny_bundle, tmp_path, options, same):
    files = paint_folders(tmp_path / "set", ["gate_closed", "gate_open"], 3)
    printed(tmp_path / "set", *tiny, "--order", "stored", *options.split(), "--logits", tmp_path / "logits.npy")
    classifier = Classifier(tiny_bundle, ["gate closed", "gate open"], method="bpre", **same)
    for file, logits in zip(files, np.load(tmp_path / "logits.npy"), strict=True):
        classifier.classify(file)
        assert logits == pytest.approx(np.array(classifier.learner.adapter.logits()), abs=1e-3)


def test_an_interrupted_encoding_resumes_and_only_changed_images_are_encoded_again(tiny, tmp_path, encoded):
    files = paint_folders(tmp_path / "set", "ab", 4, seed=1)
    encoded.limit = 5
    with pytest.raises(InterruptedError):
        printed(tmp_path / "set", *tiny)
    encoded.limit = None
    first = measured(tmp_path / "set", *tiny)
    assert len(encoded) == 8
    assert measured(shutil.copytree(tmp_path / "set", tmp_path / "copy"), *tiny) == first
    assert len(encoded) == 8
    paint(files[0], 99)
    assert measured(tmp_path / "set", *tiny) != first
    assert len(encoded) == 9
    measured(tmp_path / "set", *tiny, "--views", 2)
    assert len(encoded) == 17


def test_each_fit_has_its_own_cache_whoever_chose_it(tiny_bundle, tmp_path, encoded):
    paint_folders(tmp_path / "set", "ab", 1, seed=2)
    image = Classifier(tiny_bundle, "a,b").model.bundle.image
    for fit, total in (("crop", 2), ("stretch", 4)):
        bundle = edit_manifest(tiny_bundle, tmp_path / fit, image=dataclasses.replace(image, fit=fit))
        assert measured(tmp_path / "set", "--model", bundle.folder) == measured(
            tmp_path / "set", "--model", tiny_bundle, "--fit", fit
        )
        assert len(encoded) == total


def test_a_blank_image_is_left_out_unless_it_may_be_taught(tiny, tmp_path):
    files = paint_folders(tmp_path / "set", "ab", 3)
    Image.new("RGB", (80, 60)).save(files[1])
    for _ in ("encoded", "cached"):
        found = measured(tmp_path / "set", *tiny)
        assert [(each["source"], "blank" in each["error"]) for each in found["unreadable"]] == [(str(files[1]), True)]
        assert found["frames"] == 5
    assert measured(tmp_path / "set", *tiny, "--no-detect-blank")["frames"] == 6
    assert measured(tmp_path / "set", *tiny, "--shots", 1)["frames"] == 4


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_classes_with_no_words_need_shots_and_the_default_method(tiny_bundle, tmp_path):
    for name in "ab":
        for number in range(3):
            paint(tmp_path / "set" / name / f"{number}.jpg", ord(name))
    (tmp_path / "c.yaml").write_text("a: {prompts: []}\nb: {prompts: []}")
    common = tmp_path / "set", "--model", tiny_bundle, "--classes", tmp_path / "c.yaml"
    assert measured(*common, "--shots", 1, "--order", "random,small")["accuracy"] == 100
    with pytest.raises(UsageError, match="--shots"):
        printed(*common)
    with pytest.raises(UsageError, match="method tda needs words"):
        printed(*common, "--shots", 1, "--method", "tda")


def test_a_cache_that_cannot_be_written_costs_only_time(tiny, tmp_path, monkeypatch, caplog):
    paint_folders(tmp_path / "set", "ab", 2)
    expected = measured(tmp_path / "set", *tiny)
    monkeypatch.setenv("XDG_CACHE_HOME", str(paint(tmp_path / "a file.jpg", 0)))
    assert measured(tmp_path / "set", *tiny) == expected
    assert "will not be kept" in caplog.text


def test_unreadable_images_are_reported_and_left_out(bpre, tiny, tmp_path):
    files = paint_folders(tmp_path / "set", "ab", 3)
    files[1].write_bytes(files[1].read_bytes()[:300])
    files[4].unlink()
    files[4].symlink_to("gone.jpg")
    result = bpre("eval", tmp_path / "set", *tiny, "--json", "--logits", tmp_path / "logits.npy")
    assert result.returncode == 0, result.stderr
    found = json.loads(result.stdout)
    assert ([frame["source"] for frame in found["unreadable"]], found["frames"]) == ([str(files[1]), str(files[4])], 4)
    assert f"Left out {files[1]}" in result.stderr
    assert np.flatnonzero(np.isnan(np.load(tmp_path / "logits.npy")[:, 0])).tolist() == [1, 4]


def test_a_class_list_may_reorder_and_add_classes_but_not_lack_one(tiny, tmp_path):
    paint_folders(tmp_path / "set", ["gate_open", "van"], 1)
    found = measured(tmp_path / "set", *tiny, "--classes", "fox,van,Gate open", "--answers", tmp_path / "answers")
    truths = {line["frame"]: line["truth"] for line in map(json.loads, (tmp_path / "answers").read_text().splitlines())}
    assert (found["classes"], truths) == (3, {0: "Gate open", 1: "van"})
    with pytest.raises(UsageError, match="no class 'van'"):
        printed(tmp_path / "set", *tiny, "--classes", "fox,gate open")


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["train/a", "train/b", "test/a"], r"such as .*test\.$"),
        (["all/a", "all/b"], "one class"),
        ([""], "no class folders"),
    ],
)
def test_a_folder_of_the_wrong_level_is_refused(tiny, tmp_path, folders, message):
    paint_folders(tmp_path, folders, 1)
    with pytest.raises(UsageError, match=message):
        printed(tmp_path, *tiny)


def write_split(path, names):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = [[f"{label}.jpg", label, name] for label, name in enumerate(names)]
    path.write_text(json.dumps({"train": rows[:1], "val": [], "test": rows[:0:-1]}))
    return path


def test_a_split_file_keeps_its_order_and_the_classes_of_every_part(tmp_path):
    split = write_split(tmp_path / "set" / "split.json", ["ant", "bee", "cat"])
    with pytest.raises(BpreError, match=r"Cannot find 2\.jpg.*--images"):
        list_images(split)
    assert list_images(split, images=tmp_path).files[0] == tmp_path / "2.jpg"
    files = [paint(split.parent / "2750" / f"{label}.jpg", label) for label in (2, 1)]
    listing = list_images(split)
    assert (listing.names, listing.files, listing.labels) == (["ant", "bee", "cat"], files, [2, 1])


@pytest.mark.parametrize("text", ["", "[]", '{"train": []}', '{"test": [["a.jpg", "cat"]]}', '{"test": []}'])
def test_a_file_that_is_no_split_says_so(tmp_path, text):
    (tmp_path / "split.json").write_text(text)
    with pytest.raises(BpreError, match=r"not a CoOp split file|lists no images"):
        list_images(tmp_path / "split.json")


def lay_out(root, preset):
    """The preset's usual layout with three classes. Returns the image of the last."""
    listing, names = root / preset.folder / preset.listing, ["Boeing 707", "missile", "missile"]
    if preset.imagenet:
        synsets = ["n01", "n02", "n03"]
        files = paint_folders(listing, "012" if preset.name == "imagenet-v2" else synsets, 1)
        (root / preset.folder / "classnames.txt").write_text("\n".join(map("{} {}".format, synsets, names)))
        return files[-1]
    image = paint(listing.with_name("images") / "2.jpg", 0)
    if preset.name == "aircraft":
        listing.with_name("variants.txt").write_text("Boeing 707\nA300\nDC 3\n")
        listing.write_text("1 A300\n2 DC 3\n")
    else:
        write_split(listing, names)
    return image


@pytest.mark.parametrize("preset", PRESETS.values(), ids=PRESETS)
def test_each_preset_finds_its_layout_from_the_root_or_its_own_folder(tmp_path, preset):
    last = lay_out(tmp_path, preset)
    for start in (tmp_path, tmp_path / preset.folder, tmp_path / preset.folder / preset.listing):
        listing = list_images(start, preset)
        assert (len(listing.names), listing.names[0]) == (3, "Boeing 707")
        assert listing.labels[listing.files.index(last)] == 2


def test_imagenet_classes_that_share_a_name_stay_apart(tmp_path):
    lay_out(tmp_path, PRESETS["imagenet"])
    classes, labels = choose_classes(list_images(tmp_path, PRESETS["imagenet"]), None, ["a {}."], None, twins=True)
    assert len(set(classes.names)) == 3
    assert (classes.prompts[1:], list(labels)) == ((("a missile.",), ("a missile.",)), [0, 1, 2])


@pytest.mark.weights
def test_imagenet_names_and_the_80_templates_come_from_installed_libraries(tmp_path):
    pytest.importorskip("open_clip")
    paint_folders(tmp_path / "imagenet-r", ["n01443537", "n15075141"], 1)
    assert list_images(tmp_path, PRESETS["imagenet-r"]).names == ["goldfish", "toilet paper"]
    templates = PRESETS["imagenet-r"].prompt_templates()
    assert (len(templates), templates[0]) == (80, "a bad photo of a {}.")


def test_a_preset_brings_its_model_crop_template_and_settings_and_scores_blanks(tiny_bundle, tmp_path, monkeypatch):
    split = write_split(tmp_path / "eurosat" / "split_zhou_EuroSAT.json", [f"land {n}" for n in range(10)])
    for label in range(10):
        paint(split.parent / "2750" / f"{label}.jpg", label)
    by_hand = "--template", "a centered satellite photo of {}.", "--set=alpha=3", "--set=beta=8", "--set=lr=5e-5"
    Image.new("RGB", (80, 60)).save(split.parent / "2750" / "1.jpg")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    image = dataclasses.replace(Classifier(tiny_bundle, "a,b").model.bundle.image, fit="stretch")
    edit_manifest(tiny_bundle, default_folder("rn50"), image=image)
    expected = measured(split, "--method", "bpre", *by_hand, "--fit", "crop", "--no-detect-blank")
    with pytest.raises(BpreError, match="export --backbone vit-b16"):
        printed(tmp_path, "--method", "bpre", "--preset", "eurosat")
    default_folder("rn50").rename(default_folder("vit-b16"))
    assert measured(tmp_path, "--method", "bpre", "--preset", "eurosat") == expected


@pytest.mark.parametrize(
    ("preset", "recipe", "expected"),
    [
        ("caltech101", "preset", {"alpha": 8, "beta": 5}),
        ("ucf101", "preset", {"alpha": 9, "beta": 8, "lr": 4e-4, "answer_from_mean": 0}),
        ("ucf101", "released", {"alpha": 8, "beta": 5, "lr": 6e-4, "threshold": 0.15}),
        ("imagenet-a", "paper", {"alpha": 4, "tau_queue": 0.01, "threshold": 0.1, "answer_from_mean": 1}),
    ],
)
def test_the_three_sets_of_settings(preset, recipe, expected):
    bpre, dpe, _ = plan_trials(["bpre", "dpe"], {}, {}, recipe, PRESETS[preset])
    assert {name: bpre.settings[name] for name in expected} == expected
    assert dpe.settings["alpha"] == {"caltech101": 15, "ucf101": 9, "imagenet-a": 6}[preset]


def test_the_published_figures_give_the_papers_means():
    for backbone, method, mean in [
        *zip(["vit-b16"] * 4, ["zero-shot", "tda", "dpe", "bpre"], [63.58, 67.53, 69.40, 70.10], strict=True),
        *zip(["rn50"] * 4, ["zero-shot", "tda", "dpe", "bpre"], [55.82, 61.03, 61.93, 63.34], strict=True),
    ]:
        figures = [preset.published(backbone, method) for preset in PRESETS.values() if not preset.imagenet]
        assert np.mean(figures) == pytest.approx(mean, abs=0.011)
    assert (PRESETS["imagenet-r"].published("rn50", "bpre"), PRESETS["imagenet-r"].published("rn50", "tda")) == (
        63.94,
        None,
    )
