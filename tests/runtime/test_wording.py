"""A label is not a prompt: a class may have words of its own, or none."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bpre.runtime import Classifier, UsageError
from bpre.runtime.classes import class_key, read_classes
from bpre.runtime.learning.method import DEFAULT_METHOD, METHODS

GATE = {
    "open": {"prompts": ["an open gate", "a gate ajar"]},
    "shut": {"prompts": ["a shut gate"]},
    "c_3": {"prompts": []},
}
FLOW = "open: {prompts: [an open gate, a gate ajar]}\nshut: {prompts: [a shut gate]}\nc_3: {prompts: []}\n"
BLOCK = "open:\n  prompts:\n  - an open gate\n  - a gate ajar\nshut:\n  Prompt: a shut gate\nc_3:\n  prompts: []\n"
NO_WORDS = {"a": {"prompts": []}, "b": {"prompts": []}}


def from_file(folder, name, text):
    (folder / name).write_text(text)
    return read_classes(folder / name, ["a photo of {}.", "{}"])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.json", json.dumps(GATE)),
        ("c.json", json.dumps({"classes": GATE, "version": 2})),
        ("c.yaml", FLOW),
        ("c.yaml", BLOCK),
        ("c.yaml", "".join(f"- {line}\n" for line in FLOW.splitlines())),
        ("c.txt", FLOW),
        ("c.txt", BLOCK),
        ("c.txt", repr(GATE)),
    ],
)
def test_prompts_go_through_the_templates_in_place_of_the_label(tmp_path, name, text):
    classes = from_file(tmp_path, name, text)
    assert classes == read_classes(GATE, ["a photo of {}.", "{}"])
    assert (classes.names, classes.wordless) == (("open", "shut", "c_3"), ("c_3",))
    assert classes.prompts[0] == ("a photo of an open gate.", "an open gate", "a photo of a gate ajar.", "a gate ajar")


@pytest.mark.parametrize(
    "labels",
    [("0", "1"), ("LABEL_0", "LABEL_1"), ("train", "val"), ("names", "labels"), ("on", "off"), ("prompts", "nc")],
)
def test_any_label_will_do_even_one_that_other_tools_use_as_a_key(tmp_path, labels):
    classes = from_file(tmp_path, "c.yaml", "{}: {{prompts: [a cat]}}\n{}: {{prompts: [a dog]}}".format(*labels))
    assert (classes.names, classes.prompts[1][1]) == (labels, "a dog")


def test_the_forms_mix_and_descriptions_stay_whole_sentences(tmp_path):
    text = "a: {prompts: [a cat], descriptions: [It purrs.]}\ndog: [It barks.]\nfox: {description: It is red.}\nowl:\n"
    assert [prompts[1:] for prompts in from_file(tmp_path, "c.yaml", text).prompts] == [
        ("a cat", "It purrs."),
        ("dog", "It barks."),
        ("fox", "It is red."),
        ("owl",),
    ]
    assert read_classes(NO_WORDS, descriptions={"a": ["It purrs."]}).prompts == (("It purrs.",), ())


def test_the_older_forms_keep_their_digests(tmp_path):
    """Or their checkpoints would take each class for reworded."""
    released = {"cat": "eadbb43c2cc40e56", "dog": "a98b73cbf8105396", "owl": "58a60ca0ecff7ab2"}
    assert read_classes({"cat": ["It purrs."], "dog": [], "owl": [0.5, 1]}, ["a {}"]).recipes() == released
    (tmp_path / "c.json").write_text('[{"name": "cat", "prompts": ["It purrs."]}, {"name": "dog", "prompts": []}]')
    assert read_classes(tmp_path / "c.json", ["a {}"]).recipes().items() < released.items()


@given(st.lists(st.text("ab_ é.", min_size=1).filter(class_key), min_size=2, max_size=4, unique_by=class_key))
def test_a_prompt_is_encoded_as_that_name_would_be(names):
    labelled = read_classes({f"class {row}": {"prompts": [name]} for row, name in enumerate(names)})
    assert labelled.prompts == read_classes(names).prompts


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("{prompts: }", "none empty.*prompts: \\[\\] for no words"),
        ("{prompts: null}", "none empty"),
        ("{prompts: [[a gate]]}", "must be texts"),
        ("{prompts: {en: a gate}}", "must be texts"),
        ("{prompts: a gate, a door}", "the key 'a door'"),
        ("{promts: [a gate]}", 'must be .*"prompts"'),
        ("{prompts: [a], prompts: [b]}", "a key twice"),
        ("{prompts: ['a photo of {}']}", "for templates"),
    ],
)
def test_a_slip_gets_its_fix(tmp_path, value, message):
    with pytest.raises(UsageError, match=message):
        from_file(tmp_path, "c.yaml", f"open: {value}\nshut: {{prompts: [a shut gate]}}")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"a": {}, "b": []}, "has no prompts. Write it as"),
        ({"a": {"prompts": None}, "b": []}, "must be texts"),
        ("open: {prompts: [an open gate]}, shut: {prompts: [a shut gate]}", "YAML or JSON file"),
    ],
)
def test_a_slip_outside_a_file_gets_its_fix(spec, message):
    with pytest.raises(UsageError, match=message):
        read_classes(spec)


def test_labels_are_answered_with_the_scores_of_their_prompts(tiny_bundle, photos):
    labels = {"a cat": "0", "a rocket": "1", "some coffee": "2"}
    named = Classifier(tiny_bundle, list(labels))
    labelled = named.fork({label: {"prompts": [words]} for words, label in labels.items()})
    for photo in photos:
        assert labelled.classify(photo).top == tuple((labels[name], score) for name, score in named.classify(photo).top)


def test_a_class_with_no_words_is_a_row_of_zeros(tiny_bundle):
    text = np.array(Classifier(tiny_bundle, GATE).checkpoint().tensor("text"))
    assert np.linalg.norm(text, axis=1).tolist() == pytest.approx([1, 1, 0])


def test_the_classes_the_learner_and_the_graph_agree_on_which_have_no_words(tiny_bundle):
    """Each has only its own form to go by: prompts before any model is open, a checkpoint's rows, and a tensor."""
    classes = read_classes({"a": {"prompts": []}, "b": [], "c": [0, 1e-6] * 16, "d": {"prompts": []}})
    learner = Classifier(tiny_bundle, classes).region.learner
    in_graph = {row for row, floor in enumerate(learner.checkpoint().tensor("wordless")) if floor}
    assert {classes.names.index(name) for name in classes.wordless} == learner._wordless == in_graph == {0, 3}


def test_all_is_unknown_until_a_class_has_words_or_examples(tiny_bundle, photos, tmp_path):
    classifier = Classifier(tiny_bundle, NO_WORDS)
    before, result = classifier.checkpoint(), classifier.classify(photos[0])
    assert (result.label, result.zero_shot_label, result.unknown) == ("unknown", "unknown", True)
    assert classifier.checkpoint() == before
    for photo, label in zip(photos, "ba", strict=False):
        classifier.teach(photo, label)
    classifier.save(tmp_path / "state")
    (later := classifier.fork()).load(tmp_path / "state")
    assert [later.classify(photo).label for photo in photos[:2]] == ["b", "a"]
    later.reset()
    assert later.classify(photos[0]).unknown


@pytest.mark.parametrize("method", [name for name in METHODS if name != DEFAULT_METHOD])
def test_other_methods_refuse_a_class_with_no_words(tiny_bundle, method):
    message = f"'c_3' has no prompts, and the method {method} .* use {DEFAULT_METHOD}"
    with pytest.raises(UsageError, match=message):
        Classifier("a model that is never opened", GATE, method=method)
    with pytest.raises(UsageError, match=message):
        Classifier(tiny_bundle, "open,shut", method=method, views=2).set_classes(GATE)
