import dataclasses
import resource
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from bpre.runtime import BpreError, Classifier, Keeper
from bpre.runtime.learning import checkpoint
from bpre.runtime.learning.checkpoint import Checkpoint
from bpre.runtime.learning.method import METHODS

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


@contextmanager
def full_disk():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def assert_refused(classifier, file, message):
    before, state = file.read_bytes(), classifier.checkpoint()
    for use in (classifier.load, classifier.save, lambda path: Keeper(classifier, path).__enter__()):
        with pytest.raises(BpreError, match=f"{file.name}.*{message}"):
            use(file)
    assert (file.read_bytes(), classifier.checkpoint()) == (before, state)


@pytest.mark.parametrize(("method", "views"), [*((method, 1) for method in METHODS), ("bpre", 4)])
def test_a_resumed_run_equals_an_unbroken_one(tiny_bundle, photos, tmp_path, method, views):
    unbroken, results = Classifier(tiny_bundle, NAMES, method=method, views=views), []
    for part in (photos[:1], photos[1:8], photos[8:]):
        classifier = Classifier(tiny_bundle, NAMES, method=method, views=views)
        with Keeper(classifier, tmp_path / "state"):
            results += map(classifier.classify, part)
    assert results == list(map(unbroken.classify, photos))
    assert Checkpoint.read(tmp_path / "state") == unbroken.checkpoint()


@pytest.mark.parametrize("method", ["bpre-steady", "bpre", "zero-shot", "tda", "dpe"])
def test_format_1_opens_whole(tiny_bundle, photos, method):
    """Users hold files like these. Never write them again: add a migration instead."""
    file = Path(__file__).with_name("checkpoints") / f"format-1.{method}.safetensors"
    classifier = Classifier(tiny_bundle, ["cat", "rocket", "café"], method=method)
    classifier.bundle = dataclasses.replace(classifier.bundle, weights=Checkpoint.read(file).weights)
    classifier.load(file)
    for name, tensor in safetensors.numpy.load_file(file).items():
        np.testing.assert_array_equal(classifier.adapter.read(name), tensor, err_msg=name)
    assert list(classifier.checkpoint().examples) == (["cat"] if method.startswith("bpre") else [])
    assert classifier.notes == {"camera": "bookmark"} and classifier.adapter.settings.get("queue", 2) == 2
    assert 0 < classifier.classify(photos[0]).score <= 1 and classifier.adapter.read("frames")[()] == 16


def test_it_is_a_plain_safetensors_file(classifier, file):
    tensors = safetensors.numpy.load_file(file)
    assert tensors["frames"] == 4 and tensors["frames"].dtype == np.int64
    np.testing.assert_array_equal(tensors["text"], classifier.adapter.read("text"))


def test_stored_settings_apply_unless_others_are_given(tiny_bundle, tmp_path):
    def bpre(**settings):
        return Classifier(tiny_bundle, NAMES, method="bpre", settings=settings)

    bpre(alpha=2, beta=3, queue=5).save(tmp_path / "state")
    (resumed := bpre(beta=4)).load(tmp_path / "state")
    assert resumed.adapter.settings == bpre(alpha=2, beta=4, queue=5).adapter.settings
    with pytest.raises(BpreError, match="queue=5, which cannot change"):
        bpre(queue=2).load(tmp_path / "state")


def test_a_dropped_class_is_kept_in_a_backup(classifier, file, tiny_bundle):
    mistyped = Classifier(tiny_bundle, ["cta", "rocket", "coffee"])
    with Keeper(mistyped, file):
        pass
    (backup,) = file.parent.glob("gate.before-edit-*.safetensors")
    assert Checkpoint.read(backup) == classifier.checkpoint()
    assert tuple(Checkpoint.read(file).classes) == mistyped.names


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
    dataclasses.replace(good, weights="0" * 64).write(file)
    assert_refused(classifier, file, "other weights")
    dataclasses.replace(good, classes=dict.fromkeys("xyz", "")).write(file)
    assert_refused(classifier, file, "other classes")
    Classifier(classifier.bundle.folder, NAMES, method="tda").checkpoint().write(file)
    assert_refused(classifier, file, "the method tda")
    poisoned = {**good.state, "text": np.full(len(good.state["text"]) // 4, np.nan, "f").tobytes()}
    dataclasses.replace(good, state=poisoned).write(file)
    assert_refused(classifier, file, "damaged")
    file.write_bytes(photos[0].read_bytes())
    assert_refused(classifier, file, "not a bpre checkpoint")
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "FORMAT", checkpoint.FORMAT + 1)
        good.write(file)
    assert_refused(classifier, file, "newer bpre")


def test_one_writer_at_a_time_even_through_a_link(classifier, file):
    (link := file.with_name("link")).symlink_to(file)
    with Keeper(classifier, file), pytest.raises(BpreError, match="in use by another run"):
        classifier.fork().save(link)
    classifier.save(link)
    assert link.is_symlink()


def test_a_full_disk_leaves_the_last_checkpoint_and_the_run_goes_on(classifier, file, photos, caplog):
    before = file.read_bytes()
    with Keeper(classifier, file, every=0) as keeper:
        classifier.classify(photos[6])
        with full_disk():
            keeper.tick()
        assert file.read_bytes() == before and "Cannot save" in caplog.text
        assert not list(file.parent.glob(".*.part"))
        keeper.tick()
        assert Checkpoint.read(file) == classifier.checkpoint()


def test_a_frozen_run_only_reads(classifier, file, photos, tiny_bundle):
    frozen, before = Classifier(tiny_bundle, NAMES, freeze=True), file.stat()
    with Keeper(classifier, file), Keeper(frozen, file):
        frozen.classify(photos[7])
        assert frozen.checkpoint() == classifier.checkpoint()
    assert file.stat().st_mtime_ns == before.st_mtime_ns
