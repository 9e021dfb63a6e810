"""Examples are records: what has been taught is a function of them, so undo and relabel are exact."""

import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bpre.runtime import Classifier, UsageError

NAMES = ["cat", "rocket", "coffee"]


@pytest.fixture(scope="module", params=["bpre-steady", "bpre"])
def original(request, tiny_bundle):
    return Classifier(tiny_bundle, NAMES, method=request.param)


@pytest.fixture(scope="module")
def frames(original, photos):
    return [original.prepare(photo, encode=True) for photo in photos]


def seasoned(original, frames):
    """With examples, and frames learned from before and after them."""
    classifier = original.fork()
    for number, frame in enumerate(frames[3:]):
        classifier.teach(frame, NAMES[number % 2]) if number in (4, 5, 6) else classifier.classify(frame)
    return classifier


def taught(classifier):
    adapter = classifier.learner.adapter
    return {name: adapter.read(name).tobytes() for name in adapter.method.written_by("teach")}


def listed(classifier):
    return sorted((example.origin.rpartition("/")[2], example.label) for example in classifier.examples)


@pytest.mark.parametrize("mend", ["forget", "teach again"])
def test_teaching_wrongly_and_then_rightly_equals_teaching_rightly(original, frames, mend):
    right, mended = seasoned(original, frames), seasoned(original, frames)
    wrong = mended.teach(frames[0], "cat")
    if mend == "forget":
        mended.forget(wrong)
    assert mended.teach(frames[0], "rocket") == right.teach(frames[0], "rocket") == wrong
    assert mended.checkpoint() == right.checkpoint()
    assert list(map(mended.classify, frames)) == list(map(right.classify, frames))


def test_resetting_a_class_takes_its_examples_back_as_exactly(original, frames):
    right, mended = seasoned(original, frames), seasoned(original, frames)
    for frame in frames[:3]:
        mended.teach(frame, "coffee")
    for classifier in (right, mended):
        classifier.reset("coffee")
        classifier.teach(frames[0], "rocket")
    assert mended.checkpoint() == right.checkpoint()


def test_what_frames_learned_under_an_example_goes_with_it(original, frames):
    classifier = original.fork()
    identity = classifier.teach(frames[0], "cat")
    slot = "visual" if classifier.learner.policy.method == "bpre" else "prototypes"

    def likeness():
        prototype = classifier.checkpoint().tensor(slot).tolist()[0]
        return sum(a * b for a, b in zip(prototype, frames[0].embeddings.tolist()[0], strict=True))

    for frame in frames[:2] * 5:
        classifier.classify(frame)
    with_example = likeness()
    classifier.forget(identity)
    classifier.classify(frames[1])
    assert likeness() < with_example - 0.3


@settings(max_examples=10)
@given(st.lists(st.tuples(st.sampled_from([*NAMES, "forget", "watch", "reset"]), st.integers(0, 5)), max_size=20))
def test_whatever_happened_the_taught_state_follows_from_the_records(original, frames, steps):
    classifier, fresh, by_id = original.fork(), original.fork(), {}
    for action, number in steps:
        if action in NAMES:
            by_id[classifier.teach(frames[number], action)] = frames[number]
        elif action == "watch":
            classifier.classify(frames[number])
        elif action == "reset":
            classifier.reset(NAMES[number % 3])
        elif examples := classifier.examples:
            classifier.forget(examples[number % len(examples)].id)
    for example in classifier.examples:
        fresh.teach(by_id[example.id], example.label)
    assert (fresh.examples, taught(fresh)) == (classifier.examples, taught(classifier))


def test_an_image_counts_once_and_an_unknown_id_is_named(original, frames):
    classifier = original.fork()
    identity, once = classifier.teach(frames[0], "Cat"), classifier.checkpoint()
    assert (classifier.teach(frames[0], "cat"), classifier.checkpoint()) == (identity, once)
    classifier.forget(identity)
    assert classifier.checkpoint() == original.fork().checkpoint()
    with pytest.raises(UsageError, match=f"no example '{identity}'"):
        classifier.forget(identity)


def test_a_folder_is_the_truth_for_its_own_files(original, photos, tmp_path, caplog):
    classifier, examples = original.fork(), tmp_path / "examples"
    for folder, name, photo in (("Cat", "a", 0), ("Cat", "b", 1), ("rocket", "c", 2), ("rockit", "d", 3)):
        (examples / folder).mkdir(parents=True, exist_ok=True)
        shutil.copy(photos[photo], examples / folder / name)
    (examples / "Cat" / "empty.jpg").touch()
    with pytest.raises(UsageError, match=r"no class 'rockit'.*rocket"):
        classifier.teach_folder(examples)
    assert not classifier.examples

    (examples / "rockit" / "d").unlink()
    classifier.teach(photos[4], "coffee")
    other = (photos[4].name, "coffee")
    classifier.teach_folder(examples)
    once = classifier.checkpoint()
    classifier.teach_folder(examples)
    assert classifier.checkpoint() == once
    assert listed(classifier) == [("a", "cat"), ("b", "cat"), ("c", "rocket"), other]

    (examples / "Cat" / "a").rename(examples / "rocket" / "a")
    (examples / "Cat" / "b").unlink()
    (examples / "rocket" / "c").write_bytes(photos[2].read_bytes()[:999])  # as while it is being copied
    classifier.teach_folder(examples)
    assert listed(classifier) == [("a", "rocket"), ("c", "rocket"), other]

    shutil.copy(photos[0], examples / "Cat")
    classifier.teach_folder(examples)
    assert listed(classifier) == [("c", "rocket"), other] and "one picture in two classes" in caplog.text

    for file in examples.glob("*/*"):
        file.unlink()
    classifier.teach_folder(examples)
    assert listed(classifier) == [other]
