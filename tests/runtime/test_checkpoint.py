import dataclasses

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from bpre.runtime import BpreError, Classifier, Framing, Keeper
from bpre.runtime.learning import checkpoint_format
from bpre.runtime.learning.checkpoint_file import read_checkpoint
from bpre.runtime.learning.checkpoint_format import encode
from bpre.runtime.learning.method import METHODS, NEED_VIEWS

NAMES = ["cat", "rocket", "coffee"]


@pytest.fixture
def classifier(tiny_bundle, photos):
    classifier = Classifier(tiny_bundle, NAMES)
    classifier.teach(photos[0], "cat")
    for photo in photos[1:5]:
        classifier.classify(photo)
    return classifier


@pytest.fixture
def file(classifier, tmp_path):
    classifier.save(tmp_path / "gate.safetensors")
    return tmp_path / "gate.safetensors"


def assert_refused(classifier, file, message):
    before, state = file.read_bytes(), classifier.checkpoint()
    for use in (classifier.load, classifier.save, lambda path: Keeper(classifier, path).__enter__()):
        with pytest.raises(BpreError, match=f"{file.name}.*{message}"):
            use(file)
    assert (file.read_bytes(), classifier.checkpoint()) == (before, state)


@pytest.mark.parametrize(
    ("method", "views"), [*((name, 4 if name in NEED_VIEWS else 1) for name in METHODS), ("bpre", 4)]
)
def test_a_resumed_run_equals_an_unbroken_one(tiny_bundle, photos, tmp_path, method, views):
    unbroken, results = Classifier(tiny_bundle, NAMES, method=method, views=views), []
    for part in (photos[:1], photos[1:8], photos[8:]):
        classifier = Classifier(tiny_bundle, NAMES, method=method, views=views)
        with Keeper(classifier, tmp_path / "state"):
            results += map(classifier.classify, part)
    assert results == list(map(unbroken.classify, photos))
    assert read_checkpoint(tmp_path / "state") == unbroken.checkpoint()


def test_it_is_a_plain_safetensors_file(classifier, file):
    tensors = safetensors.numpy.load_file(file)
    assert tensors["frames"] == 4 and tensors["frames"].dtype == np.int64
    np.testing.assert_array_equal(tensors["text"], classifier.learner.adapter.read("text"))


def test_stored_settings_apply_unless_others_are_given(tiny_bundle, tmp_path):
    def bpre(**settings):
        return Classifier(tiny_bundle, NAMES, method="bpre", settings=settings)

    bpre(alpha=2, beta=3, queue=5).save(tmp_path / "state")
    (resumed := bpre(beta=4)).load(tmp_path / "state")
    assert resumed.learner.adapter.settings == bpre(alpha=2, beta=4, queue=5).learner.adapter.settings
    with pytest.raises(BpreError, match="queue=5, which cannot change"):
        bpre(queue=2).load(tmp_path / "state")


def test_a_dropped_class_is_kept_in_a_backup(classifier, file, tiny_bundle):
    mistyped = Classifier(tiny_bundle, ["cta", "rocket", "coffee"])
    with Keeper(mistyped, file):
        pass
    (backup,) = file.parent.glob("gate.before-edit-*.safetensors")
    assert read_checkpoint(backup) == classifier.checkpoint()
    assert tuple(read_checkpoint(file).classes) == mistyped.names


@given(data=st.data())
def test_any_damage_is_refused_or_harmless(classifier, file, data):
    content, damaged = bytearray(file.read_bytes()), file.with_name("damaged")
    at = data.draw(st.integers(0, 3000) | st.integers(0, len(content) - 1))
    if data.draw(st.booleans()):
        del content[at:]
    else:
        content[at] ^= 1 << data.draw(st.integers(0, 7))
    damaged.write_bytes(content)
    assert_refused(classifier, damaged, "(damaged|newer)")


def test_foreign_files_are_refused(classifier, file, photos, monkeypatch):
    good = classifier.checkpoint()
    for fields, message in (
        ({"weights": "0" * 64}, "other weights"),
        ({"classes": dict.fromkeys("xyz", "")}, "other classes"),
        ({"method": "tda"}, "the method tda"),
        ({"method": "future"}, "the method future"),
        ({"state_version": good.state_version + 1}, "newer bpre"),
    ):
        file.write_bytes(encode(dataclasses.replace(good, **fields)))
        assert_refused(classifier, file, message)
    for content in (photos[0].read_bytes(), safetensors.numpy.save({"weights": np.ones(3, "f")}), b""):
        file.write_bytes(content)
        assert_refused(classifier, file, "not a bpre checkpoint")
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint_format, "FORMAT", checkpoint_format.FORMAT + 1)
        file.write_bytes(encode(good))
    assert_refused(classifier, file, "newer bpre")


def test_a_state_that_could_not_be_read_back_never_replaces_a_good_one(classifier, file):
    before = file.read_bytes()
    classifier.learner.adapter.write("run_evidence", np.array(np.nan, "f"))
    with pytest.raises(BpreError, match="run_evidence is not finite"):
        classifier.save(file)
    assert file.read_bytes() == before


def test_examples_are_never_destroyed_without_a_backup(classifier, file):
    classifier.fork().save(file)
    (backup,) = file.parent.glob("gate.before-edit-*.safetensors")
    assert (read_checkpoint(backup), read_checkpoint(file).examples) == (classifier.checkpoint(), ())


def test_new_files_are_private_and_a_mode_survives(classifier, file, photos):
    assert file.stat().st_mode & 0o777 == 0o600
    file.chmod(0o640)
    with Keeper(classifier, file):
        classifier.reset()
        classifier.teach(photos[1], "cat")
        assert [path.stat().st_mode & 0o777 for path in file.parent.glob("gate*")] == [0o640] * 3


def test_the_fit_is_remembered_unless_another_is_given(tiny_bundle, file, caplog):
    Classifier(tiny_bundle, NAMES, framing=Framing((0, 0, 0.5, 1), "pad")).save(file)
    for asked, resumed in ((Framing(), Framing(fit="pad")), (Framing(fit="stretch"), Framing(fit="stretch"))):
        (classifier := Classifier(tiny_bundle, NAMES, framing=asked)).load(file)
        assert classifier.framing == resumed
    assert "was learned in the region 0,0,0.5,1" in caplog.text


def test_one_writer_at_a_time_even_through_a_link(classifier, file):
    (link := file.with_name("link")).symlink_to(file)
    with Keeper(classifier, file), pytest.raises(BpreError, match="in use by another run"):
        classifier.fork().save(link)
    classifier.save(link)
    assert link.is_symlink()
