import json
from dataclasses import replace

import pytest

from bpre.runtime import Classifier, Keeper
from bpre.runtime.learning.checkpoint_file import read_checkpoint
from bpre.runtime.learning.checkpoint_format import encode

NAMES = ["cat", "[bold]rocket\x1b[2J", "coffee"]


@pytest.fixture
def learned(tiny_bundle, photos, tmp_path):
    classifier = Classifier(tiny_bundle, NAMES, method="bpre")
    classifier.teach(photos[0], "cat")
    classifier.teach(photos[1], "coffee")
    for photo in photos[:4]:
        classifier.classify(photo)
    classifier.save(tmp_path / "state")
    return classifier, tmp_path / "state"


def test_show_tells_what_each_class_learned_even_during_a_run(bpre, learned):
    with Keeper(*learned):
        shown = json.loads(bpre("state", "show", learned[1], "--json").stdout)
        table, refused = bpre("state", "show", learned[1]), bpre("state", "reset", learned[1])
    assert shown["frames"] == 4 and [row["examples"] for row in shown["classes"].values()] == [1, 0, 1]
    assert any(1 in row["queue frames"] for row in shown["classes"].values())
    assert "[bold]rocket\\x1b[2J" in table.stdout
    assert refused.returncode == 1 and "in use by another run" in refused.stderr


def test_reset_clears_one_class_or_all(bpre, learned):
    file = learned[1]
    assert bpre("state", "reset", file, "--class", "dog").returncode == 2
    assert bpre("state", "reset", file, "--class", "Cat").returncode == 0
    after = read_checkpoint(file)
    assert (after.tensor("taught").tolist(), after.tensor("frames")[()]) == ([0, 0, 1], 4)
    assert [example.label for example in after.examples] == ["coffee"]
    assert bpre("state", "reset", file).returncode == 0
    assert not any(any(read_checkpoint(file).state[name].data) for name in ("frames", "taught", "queue"))


def test_examples_are_listed_and_forgotten_exactly_and_with_a_backup(bpre, learned, photos):
    classifier, file = learned
    cat, coffee = json.loads(bpre("state", "examples", file, "--json").stdout)["examples"]
    assert cat == {"id": classifier.examples[0].id, "label": "cat", "origin": str(photos[0]), "images": 1}
    assert coffee["id"] in bpre("state", "examples", file).stdout
    assert bpre("state", "forget", file, cat["id"], "nonsense").returncode == 2
    assert read_checkpoint(file) == classifier.checkpoint()
    assert bpre("state", "forget", file, cat["id"]).returncode == 0
    (backup,) = file.parent.glob("state.before-edit-*")
    assert read_checkpoint(backup) == classifier.checkpoint()
    classifier.forget(cat["id"])
    (resumed := classifier.fork()).load(file)
    assert list(map(resumed.classify, photos)) == list(map(classifier.classify, photos))


def test_a_sound_checkpoint_of_a_later_method_is_shown_and_left_alone(bpre, learned):
    classifier, file = learned
    file.write_bytes(content := encode(replace(classifier.checkpoint(), method="future")))
    assert "future on tiny, after 4 frames" in bpre("state", "show", file).stdout
    refused = bpre("state", "reset", file)
    assert (refused.returncode, "Upgrade bpre" in refused.stderr, file.read_bytes()) == (1, True, content)


def test_a_missing_file_gets_one_line(bpre, tmp_path):
    result = bpre("state", "reset", tmp_path / "nowhere" / "state")
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert "No such file" in result.stderr and not list(tmp_path.iterdir())
