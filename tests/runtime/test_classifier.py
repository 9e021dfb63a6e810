import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from bpre.runtime import BpreError, Classifier, FrameError, UsageError
from bpre.runtime.classes import ENSEMBLE
from bpre.runtime.learning.method import METHODS, NEED_VIEWS
from bpre.runtime.model import prototypes

NAMES = ["cat", "rocket", "coffee"]


@pytest.fixture
def classifier(tiny_bundle):
    return Classifier(tiny_bundle, NAMES)


def rows(classifier, name):
    """All that frames have taught one class."""
    index, adapter = classifier.names.index(name), classifier.learner.adapter
    keys = [key for key in ("text", *adapter.method.written_by("step")) if adapter.method.slots[key].by_class]
    return {key: np.array(adapter.read(key))[index].tobytes() for key in keys}


def test_every_form_of_an_image_gets_the_same_answer(tiny_bundle, photos):
    classifier, image = Classifier(tiny_bundle, NAMES, freeze=True), Image.open(photos[0])
    expected = classifier.classify(photos[0])
    for form in (str(photos[0]), photos[0].read_bytes(), image, np.array(image), classifier.prepare(image)):
        assert classifier.classify(form) == expected
    assert classifier.classify(np.array(image)[:, :, ::-1], bgr=True) == expected
    assert (expected.label, expected.score) == expected.top[0]
    assert sorted(dict(expected.top)) == sorted(NAMES) and sum(dict(expected.top).values()) == pytest.approx(1)


@pytest.mark.parametrize("method", METHODS)
def test_the_zero_shot_label_is_plain_clips(tiny_bundle, photos, method):
    adapting = Classifier(tiny_bundle, NAMES, method=method, views=4 if method in NEED_VIEWS else 1)
    plain = Classifier(tiny_bundle, NAMES, method="zero-shot")
    assert [adapting.classify(p).zero_shot_label for p in photos] == [plain.classify(p).label for p in photos]


def test_a_method_that_needs_views_is_refused_with_one(classifier):
    for model, views in (("a model that is never opened", 1), (classifier.model, 4)):  # an open one keeps its own
        with pytest.raises(UsageError, match="With one view, tps has nothing to adapt to"):
            Classifier(model, NAMES, method="tps", views=views)


def test_an_unreadable_frame_teaches_nothing(classifier, photos):
    before = classifier.checkpoint()
    with pytest.raises(FrameError):
        classifier.classify(photos[0].read_bytes()[:900])
    assert classifier.checkpoint() == before


def test_unknown_frames_teach_nothing(tiny_bundle, photos):
    first = Classifier(tiny_bundle, NAMES).classify(photos[0])
    for options in ({"background": [first.label]}, {"min_score": (1 + first.score) / 2}):
        classifier = Classifier(tiny_bundle, NAMES, **options)
        before, result = classifier.checkpoint(), classifier.classify(photos[0])
        assert (result.label, result.unknown, dict(result.top)) == (
            "unknown",
            True,
            pytest.approx(dict(first.top), 1e-4),
        )
        assert classifier.checkpoint() == before


def test_editing_classes_keeps_what_the_others_learned(classifier, photos, tiny_bundle):
    for index, photo in enumerate(photos):
        classifier.teach(photo, NAMES[index % 3]) if index < 6 else classifier.classify(photo)
    cat, coffee = rows(classifier, "cat"), rows(classifier, "coffee")
    classifier.set_classes(["coffee", "horse", "Cat", "clock"])
    assert (rows(classifier, "Cat"), rows(classifier, "coffee")) == (cat, coffee)
    assert rows(classifier, "horse") == rows(Classifier(tiny_bundle, classifier.names), "horse")
    assert [example.label for example in classifier.examples] == ["Cat", "coffee"] * 2
    assert classifier.classify(photos[0]).label in classifier.names

    before = rows(classifier, "Cat")
    classifier.set_classes({"coffee": [], "Cat": ["it purrs"]})
    changed = {key for key, value in rows(classifier, "Cat").items() if value != before[key]}
    assert "text" in changed and all(
        classifier.learner.adapter.method.slots[key].from_text for key in changed - {"text"}
    )


def test_resetting_forgets_one_class_or_all(classifier, photos):
    fresh, fresh_cat = classifier.checkpoint(), rows(classifier, "cat")
    classifier.teach(photos[0], "cat")
    classifier.teach(photos[1], "rocket")
    for photo in photos[:4]:
        classifier.classify(photo)
    rocket = rows(classifier, "rocket")
    classifier.reset("cat")
    assert (rows(classifier, "cat"), rows(classifier, "rocket")) == (fresh_cat, rocket)
    assert [example.label for example in classifier.examples] == ["rocket"]
    classifier.reset()
    assert classifier.checkpoint() == fresh


def test_a_fork_shares_the_encoder_and_nothing_that_it_learns(classifier, photos, tiny_bundle):
    other, alone = classifier.fork(), Classifier(tiny_bundle, NAMES)
    assert other.model is classifier.model
    for mine, theirs in zip(photos, reversed(photos), strict=True):
        other.classify(theirs)
        assert classifier.classify(mine) == alone.classify(mine)


def test_ready_prototypes_stand_for_names(tiny_bundle, classifier, photos):
    ready = {photo.stem: np.array(classifier.embed(photo))[0] * 3 for photo in photos[:4]}
    direct = Classifier(tiny_bundle, ready, method="zero-shot")
    assert [direct.classify(photo).label for photo in photos[:4]] == list(ready)
    with pytest.raises(UsageError, match="has 3 numbers"):
        Classifier(tiny_bundle, {"a": [1, 2, 3], "b": []})


def test_classes_are_encoded_once(tiny_bundle, classifier, monkeypatch):
    monkeypatch.setattr(prototypes, "encode_tokens", None)
    assert Classifier(tiny_bundle, NAMES).checkpoint() == classifier.checkpoint()


@pytest.mark.parametrize("kind", ["classes", "verdicts"])
def test_a_damaged_cache_changes_no_answer(tiny_bundle, photos, tmp_path, monkeypatch, kind):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    expected = Classifier(tiny_bundle, NAMES).classify(photos[0])
    for file in (files := list((tmp_path / "bpre" / kind).iterdir())):
        data = file.read_bytes()
        file.write_bytes(data[:34] + bytes(len(data) // 4) + data[34 + len(data) // 4 :])
    assert files and Classifier(tiny_bundle, NAMES).classify(photos[0]) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says which files a process has mapped")
@pytest.mark.parametrize("precision", ["int8", "fp32"])
def test_a_bundle_that_is_overwritten_changes_no_answer(tiny_bundle, photos, tmp_path, precision):
    folder = shutil.copytree(tiny_bundle, tmp_path / "bundle")
    classifier = Classifier(folder, NAMES, freeze=True, precision=precision)
    expected = classifier.classify(photos[0])
    for keep in (1, 0):
        for file in folder.glob("*.data"):
            file.write_bytes(bytes(keep * file.stat().st_size))
        assert classifier.classify(photos[0]) == expected
    with pytest.raises(BpreError, match="start bpre again"):
        classifier.set_classes(["never", "encoded"])
    assert classifier.classify(photos[0]) == expected


def test_a_failed_edit_changes_nothing(tiny_bundle, photos, monkeypatch):
    classifier = Classifier(tiny_bundle, NAMES, background=["rocket", "coffee"])
    classifier.teach(photos[0], "cat")
    before = classifier.checkpoint()
    with pytest.raises(UsageError, match="Every class is a background"):
        classifier.set_classes(["rocket"])

    def fail(*arguments):
        raise MemoryError

    monkeypatch.setattr("bpre.runtime.learning.adapter.Adapter.teach", fail)
    for edit in (lambda: classifier.set_classes(NAMES[::-1]), lambda: classifier.teach(photos[0], "rocket")):
        with pytest.raises(MemoryError):
            edit()
        assert (classifier.checkpoint(), list(classifier.names)) == (before, NAMES)


def test_the_bundle_says_how_its_backbone_is_fed(tiny_bundle, photos, tmp_path):
    folder = shutil.copytree(tiny_bundle, tmp_path / "bundle")
    manifest = json.loads((folder / "bundle.json").read_text())
    manifest["logit_scale"] = 50
    manifest["image"] |= {"fit": "pad", "mean": [1, 0, 0]}
    (folder / "bundle.json").write_text(json.dumps(manifest))
    usual, other = (Classifier(bundle, NAMES, method="zero-shot") for bundle in (tiny_bundle, folder))
    prepared = other.prepare(Image.new("RGB", (200, 100)))
    assert prepared.pixels[:3] == bytes([255, 0, 0])
    odds = [np.log(top[0][1] / top[1][1]) for top in (each.classify(prepared).top for each in (usual, other))]
    assert odds[0] == pytest.approx(2 * odds[1], rel=1e-3)


def test_the_first_of_many_views_is_the_plain_one(tiny_bundle, photos):
    one, many = (Classifier(tiny_bundle, NAMES, method="bpre", views=n, precision="fp32") for n in (1, 8))
    embeddings = np.array(many.embed(photos[0]))
    np.testing.assert_allclose(embeddings[:1], one.embed(photos[0]), atol=1e-5)
    assert len(np.unique(embeddings.round(3), axis=0)) == 8
    assert many.classify(photos[0]).zero_shot_label == one.classify(photos[0]).zero_shot_label


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "vit-l14"}, "bpre export --backbone vit-l14"),
        ({"classes": ["cat", "word " * 90]}, "too long|77"),
        ({"views": 0}, "from 1 to 128"),
        ({"min_score": 50}, "from 0 to below 1"),
        ({"background": NAMES}, "Every class is a background"),
    ],
)
def test_bad_arguments_get_the_cause(tiny_bundle, options, message):
    with pytest.raises(BpreError, match=message):
        Classifier(**{"model": tiny_bundle, "classes": NAMES, **options})


@pytest.mark.weights
@pytest.mark.parametrize("bundle", ["vit_bundle", "rn50_bundle"])
def test_real_weights_name_real_photos_and_can_be_taught(request, photos, bundle):
    chosen = {photo.stem: photo for photo in photos if photo.stem in ("astronaut", "cat", "coffee", "coins", "rocket")}
    classifier = Classifier(request.getfixturevalue(bundle), list(chosen))
    assert [classifier.classify(photo).label for photo in chosen.values()] == list(chosen)
    classifier.set_classes(["type a", "type b"])
    for label, name in (("type a", "cat"), ("type b", "coffee")):
        classifier.teach(chosen[name], label)
    mirrored = [Image.open(chosen[name]).transpose(Image.Transpose.FLIP_LEFT_RIGHT) for name in ("cat", "coffee")]
    assert [classifier.classify(image).label for image in mirrored] == ["type a", "type b"]


@pytest.mark.weights
@pytest.mark.parametrize("bundle", ["vit_bundle", "rn50_bundle"])
def test_frames_encoded_side_by_side_get_the_same_embeddings(request, photos, bundle):
    classifier = Classifier(request.getfixturevalue(bundle), NAMES, device="cpu")
    with ThreadPoolExecutor(3) as pool:
        ahead = list(pool.map(lambda photo: classifier.prepare(photo, encode=True), photos))
    for each, photo in zip(ahead, photos, strict=True):
        assert each.embeddings == classifier.prepare(photo, encode=True).embeddings
        assert np.vdot(each.embeddings, classifier.embed(photo)) > 0.9995


def test_a_backbones_own_templates_join_the_default_ones_only(tiny_bundle, tiny_siglip_bundle):
    def prompts(bundle, **options):
        return Classifier(bundle, NAMES, **options).fork().region.classes.prompts[0]

    assert prompts(tiny_siglip_bundle)[:8] == (*prompts(tiny_bundle), "cat")
    assert len(prompts(tiny_siglip_bundle)) == 10
    assert prompts(tiny_siglip_bundle, templates=ENSEMBLE) == prompts(tiny_bundle)
