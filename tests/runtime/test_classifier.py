import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from bpre.runtime import BpreError, Classifier, FrameError, UsageError
from bpre.runtime.learning.method import METHODS
from bpre.runtime.model import prototypes

NAMES = ["cat", "rocket", "coffee"]


@pytest.fixture
def classifier(tiny_bundle):
    return Classifier(tiny_bundle, NAMES)


def rows(classifier, name):
    """All that the state holds for one class."""
    index, slots = classifier.names.index(name), classifier.method.slots
    return {key: np.array(classifier.adapter.read(key))[index].tobytes() for key in slots if slots[key].by_class}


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
    adapting, plain = (Classifier(tiny_bundle, NAMES, method=name) for name in (method, "zero-shot"))
    assert [adapting.classify(p).zero_shot_label for p in photos] == [plain.classify(p).label for p in photos]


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
        assert (result.label, result.unknown, result.top) == ("unknown", True, first.top)
        assert classifier.checkpoint() == before


def test_editing_classes_keeps_what_the_others_learned(classifier, photos, tiny_bundle):
    for index, photo in enumerate(photos):
        classifier.teach(photo, NAMES[index % 3]) if index < 6 else classifier.classify(photo)
    cat, coffee = rows(classifier, "cat"), rows(classifier, "coffee")
    classifier.set_classes(["coffee", "horse", "Cat", "clock"])
    assert (rows(classifier, "Cat"), rows(classifier, "coffee")) == (cat, coffee)
    assert rows(classifier, "horse") == rows(Classifier(tiny_bundle, classifier.names), "horse")
    assert classifier.classify(photos[0]).label in classifier.names

    before = rows(classifier, "Cat")
    classifier.set_classes({"coffee": [], "Cat": ["it purrs"]})
    changed = {key for key, value in rows(classifier, "Cat").items() if value != before[key]}
    assert "text" in changed and all(classifier.method.slots[key].from_text for key in changed)


def test_resetting_forgets_one_class_or_all(classifier, photos):
    fresh, fresh_cat = classifier.checkpoint(), rows(classifier, "cat")
    classifier.teach(photos[0], "cat")
    classifier.teach(photos[1], "rocket")
    rocket = rows(classifier, "rocket")
    classifier.reset("cat")
    assert (rows(classifier, "cat"), rows(classifier, "rocket")) == (fresh_cat, rocket)
    assert list(classifier.checkpoint().examples) == ["rocket"]
    classifier.reset()
    assert classifier.checkpoint() == fresh


def test_a_fork_shares_the_encoder_and_nothing_that_it_learns(classifier, photos, tiny_bundle):
    other, alone = classifier.fork(), Classifier(tiny_bundle, NAMES)
    assert other.encoder is classifier.encoder
    for mine, theirs in zip(photos, reversed(photos), strict=True):
        other.classify(theirs)
        assert classifier.classify(mine) == alone.classify(mine)


def test_examples_count_once_and_a_wrong_folder_teaches_nothing(classifier, photos, tmp_path):
    for folder, photo in (("Cat", photos[0]), ("rocket", photos[1]), ("rockit", photos[2])):
        (tmp_path / folder).mkdir()
        shutil.copy(photo, tmp_path / folder)
    (tmp_path / "Cat" / "empty.jpg").touch()
    with pytest.raises(UsageError, match=r"no class 'rockit'.*rocket"):
        classifier.teach_folder(tmp_path)
    assert not classifier.checkpoint().examples
    shutil.rmtree(tmp_path / "rockit")
    classifier.teach_folder(tmp_path)
    once = classifier.checkpoint()
    classifier.teach_folder(tmp_path)
    assert classifier.checkpoint() == once and sorted(once.examples) == ["cat", "rocket"]


def test_ready_prototypes_stand_for_names(tiny_bundle, classifier, photos):
    ready = {photo.stem: np.array(classifier.embed(photo))[0] * 3 for photo in photos[:4]}
    direct = Classifier(tiny_bundle, ready, method="zero-shot")
    assert [direct.classify(photo).label for photo in photos[:4]] == list(ready)
    with pytest.raises(UsageError, match="has 3 numbers"):
        Classifier(tiny_bundle, {"a": [1, 2, 3], "b": []})


def test_classes_are_encoded_once(tiny_bundle, classifier, monkeypatch):
    monkeypatch.setattr(prototypes, "encode_tokens", None)
    assert Classifier(tiny_bundle, NAMES).checkpoint() == classifier.checkpoint()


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
