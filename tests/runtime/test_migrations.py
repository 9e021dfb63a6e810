"""Users hold checkpoints like those in checkpoints/. Never write them again: add a migration instead."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from bpre.runtime import Classifier, Example, Keeper
from bpre.runtime.learning.checkpoint import StoredTensor
from bpre.runtime.learning.checkpoint_file import read_checkpoint, write_checkpoint
from bpre.runtime.learning.learner import Learner
from bpre.runtime.learning.steady_migration import steady_from_1
from bpre.runtime.pipeline.region import example_id

RELEASED = Path(__file__).with_name("checkpoints")
# Its names each point to the wrong class. Five examples of each were taught, and then 20 frames watched.
TAUGHT = RELEASED / "format-1.taught.safetensors"


def classifier_for(file, bundle):
    stored = read_checkpoint(file)
    classifier = Classifier(bundle, list(stored.classes), method=stored.method)
    classifier.learner.feed = replace(classifier.learner.feed, weights=stored.weights)
    return classifier


def answers(learner):
    frames = safetensors.numpy.load_file(RELEASED / "format-1.taught.frames.safetensors")
    learner.freeze = True
    return list(map(learner.classify, frames["embeddings"])), [learner.names[row] for row in frames["answers"]]


@pytest.mark.parametrize("method", ["bpre-steady", "bpre", "zero-shot", "tda", "dpe"])
def test_format_1_opens_whole_and_is_saved_as_todays(tiny_bundle, photos, tmp_path, method):
    file = shutil.copy(RELEASED / f"format-1.{method}.safetensors", tmp_path / "state")
    classifier, tensors = classifier_for(file, tiny_bundle), safetensors.numpy.load_file(file)
    with Keeper(classifier, file):
        opened = classifier.checkpoint()
        assert 0 < classifier.classify(photos[0]).score <= 1
    np.testing.assert_array_equal(
        read_checkpoint(RELEASED / f"format-1.{method}.safetensors").tensor("text"), tensors["text"]
    )
    same = {"frames", "taught", "seen", "stream_mean", "example_means"} if method == "bpre-steady" else set(tensors)
    for name in same - {"text"}:  # which a run takes from its own model
        np.testing.assert_array_equal(opened.tensor(name), tensors[name], err_msg=name)
    assert [example.label for example in opened.examples] == (["cat"] if method.startswith("bpre") else [])
    assert (opened.watched_until, opened.framing.fit) == ({"camera": "bookmark"}, "crop")
    assert opened.settings.get("queue", 2) == (256 if method == "bpre-steady" else 2)
    assert read_checkpoint(file) == classifier.checkpoint() and read_checkpoint(file).tensor("frames")[()] == 16


def test_a_checkpoint_whose_names_say_nothing_still_answers_from_its_examples(tmp_path):
    learner = Learner.from_checkpoint(read_checkpoint(TAUGHT), TAUGHT)
    results, as_released = answers(learner)
    assert [result.label for result in results] == as_released
    assert not any(result.label == result.zero_shot_label for result in results)
    assert [example.images for example in learner.examples] == [5, 5, 5]

    write_checkpoint(file := tmp_path / "state", learner.checkpoint(), None)
    learner, merged = Learner.from_checkpoint(read_checkpoint(file), file), learner.examples
    before = answers(learner)[0]
    learner.set_examples([*merged, Example("wrong", "type a", merged[1].embedding)])
    assert answers(learner)[0] != before
    learner.forget(["wrong"])
    assert answers(learner)[0] == before

    learner.set_classes(dict(reversed(learner.classes.items())), np.array(learner.text)[::-1].copy())
    assert [result.label for result in answers(learner)[0]] == as_released
    learner.forget([merged[0].id])
    assert learner.checkpoint().tensor("taught").tolist() == [5, 5, 0]


def test_the_default_methods_old_sums_become_prototypes_and_its_memory_the_queue():
    old, new = safetensors.numpy.load_file(TAUGHT), read_checkpoint(TAUGHT)
    means = old["visual"] / old["visual_weights"][:, None]
    np.testing.assert_allclose(new.tensor("prototypes"), old["seen"][:, None] * means @ old["metric"], atol=1e-5)
    np.testing.assert_allclose(np.eye(32) - new.tensor("explained"), 3 * old["metric"], atol=1e-6)
    held, rewards = old["memory"][: old["memory_cursor"]], np.array(new.tensor("queue_rewards"))
    np.testing.assert_array_equal(np.array(new.tensor("queue"))[rewards > 0], held)
    assert len(held) > 10 and (np.diff(rewards[rewards > 0]) > 0).all()  # the oldest will go first


@pytest.mark.parametrize("width", [256, 512, 1024])  # real widths, two of which equal other sizes of the state
def test_the_default_methods_old_state_opens_at_any_width(width):
    def widened(values):
        values = (
            np.pad(values, [(0, width - 32 if size == 32 else 0) for size in values.shape]) if values.ndim else values
        )
        return StoredTensor(str(values.dtype), values.shape, values.tobytes())

    tensors = safetensors.numpy.load_file(TAUGHT) | {"logit_scale": np.array(100, "f")}
    old = replace(read_checkpoint(TAUGHT), examples=(), state={name: widened(each) for name, each in tensors.items()})
    learner = Learner.from_checkpoint(steady_from_1(old), TAUGHT)
    assert learner.checkpoint().tensor("seen").tolist() == tensors["seen"].tolist()


def test_a_folder_takes_the_place_of_merged_examples_once_it_has_all_their_images(tiny_bundle, photos, tmp_path):
    classifier, stored = classifier_for(TAUGHT, tiny_bundle), read_checkpoint(TAUGHT)
    ids = tuple(example_id(classifier.prepare(photo)) for photo in photos[:2])
    first = replace(stored.examples[0], merged=ids)
    write_checkpoint(tmp_path / "state", replace(stored, examples=(first,)), None)
    classifier.load(tmp_path / "state")
    assert classifier.teach(photos[0], "type a") == first.id
    for name, photo, expected in (("type a", photos[0], [first.id]), ("type b", photos[1], list(ids))):
        (tmp_path / "examples" / name).mkdir(parents=True)
        shutil.copy(photo, tmp_path / "examples" / name)
        classifier.teach_folder(tmp_path / "examples")
        assert [example.id for example in classifier.examples] == expected
    assert classifier.checkpoint().tensor("taught").tolist() == [1, 1, 0]
    classifier.save(tmp_path / "state")
    assert not list(tmp_path.glob("*before-edit*"))  # as no image was lost
