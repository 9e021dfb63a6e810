"""What is kept for review, the estimate, and examples as zip files and events as tables."""

import io
import os
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from servers import wait_for
from sites import GATE, gate_site

from bpre.runtime.errors import UsageError
from bpre.runtime.learning.examples import Example
from bpre.runtime.learning.learner import Feed, Learner, Policy
from bpre.server import archive
from bpre.server.errors import TooLargeError
from bpre.server.frames import KeptFrame
from bpre.server.review.estimate import estimate
from bpre.server.review.likeness import contradictions, look_alikes
from bpre.server.review.selection import Entry, Selection

WIDTH = 32


def near(centres, noise, seed=0):
    rows = centres + noise * np.random.default_rng(seed).normal(size=centres.shape) / WIDTH**0.5
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype("f")


def sights(count, seed=0):
    return near(np.zeros((count, WIDTH)), 1, seed)


def watched(rows, reasons, most):
    selection = Selection([], rows[:0], seed=0)
    for number, row in enumerate(rows):
        for reason in reasons(number):
            entry = Entry(str(number), number, number, "a", 1.0)
            if admission := selection.judge(entry, row, reason, most):
                selection.admit(admission)
    return selection


def test_a_still_scene_keeps_its_changes_and_new_sights_and_an_even_sample():
    rows = near(np.repeat(sights(1), 5000, 0), 0.02)
    rows[1234], rows[3456] = sights(2, seed=1)
    entries, kept = watched(rows, lambda number: ["new"] + ["change"] * (number == 77), most=500).kept
    assert {entry.id: entry.reason for entry in entries if entry.reason}.items() >= {
        "77": "change",
        "1234": "new",
        "3456": "new",
    }.items()
    times = [entry.time for entry in entries if entry.drawn_at]
    assert len(times) == 100 and len(entries) <= 104 and 2100 < np.mean(times) < 2900
    assert all((rows[int(entry.id)] == row).all() for entry, row in zip(entries, kept, strict=True))


@given(st.integers(1, 60), st.integers(0, 9))
def test_a_busy_scene_keeps_to_the_limit_and_gives_up_its_changes_last(most, seed):
    entries = watched(sights(200, seed), lambda number: ["doubt"] + ["change"] * (number % 5 == 0), most).kept[0]
    others = [entry.reason for entry in entries if not entry.drawn_at]
    assert len(entries) <= most and len({entry.id for entry in entries}) == len(entries)
    assert most > 25 or set(others) <= {"change"}


def test_look_alikes_share_a_group_and_a_rare_sight_keeps_its_own():
    kinds = np.array([0] * 150 + [1] * 49 + [2])
    groups = look_alikes(near(sights(3)[kinds], 0.3), ["a"] * 200)
    assert sorted(row for shown, rest in groups for row in shown + rest) == list(range(200)) and len(groups) <= 12
    assert all(len(set(kinds[shown + rest])) == 1 and len(shown) <= 6 for shown, rest in groups)


def test_only_a_label_that_stands_out_among_its_twins_is_a_contradiction():
    scene = sights(1)
    states = near(np.repeat(scene, 2, 0), 0.1)  # two classes that differ by less than a twin's distance
    rows, labels = near(np.repeat(states, 5, 0), 0.01, seed=1), list("aaaaabbbbb")
    assert contradictions(rows, labels) == {}
    labels[0] = "b"
    assert labels[contradictions(rows, labels)[0]] == "a" and max(contradictions(rows, labels)) < 5


def estimated(rows, labels, checks):
    learner = Learner({"a": "", "b": ""}, np.zeros((2, WIDTH), "f"), Feed("", "", 100.0), Policy())
    examples = [
        Example(str(at), label, row.tobytes()) for at, (row, label) in enumerate(zip(rows, labels, strict=True))
    ]
    return estimate(learner, examples, {str(at): 1.0 for at in checks})


def test_near_twins_cannot_vouch_for_each_other():
    """The labels have nothing to do with the looks, so only a frame's own twins could tell its label."""
    found = estimated(near(np.repeat(sights(30), 4, 0), 0.03), np.repeat(list("ab") * 15, 4).tolist(), range(120))
    assert found.checks == 30 and found.recall.low < 0.5 < found.recall.high + 0.15 and found.recall.high < 0.8
    assert estimated(near(np.repeat(sights(2), 50, 0), 0.03), ["a"] * 50 + ["b"] * 50, range(100)).recall is None


def test_a_task_that_is_learned_gets_a_high_estimate_that_narrows_and_corrections_do_not_count():
    rows, labels = near(np.tile(sights(2), (40, 1)), 0.5), list("ab") * 40
    few, many = (estimated(rows, labels, range(count)).recall for count in (10, 80))
    assert few.value == many.value == 1 and few.low < 0.85 < 0.95 < many.low
    assert estimated(rows, labels, []).recall is None


def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as packed:
        for name, content in files.items():
            packed.writestr(name, content)
    return data.getvalue()


@given(
    st.lists(
        st.text("a./\\%:2F é", min_size=1).map(lambda text: " ".join(text.split())).filter(bool),
        min_size=1,
        unique_by=str.lower,
    )
)
def test_any_label_comes_back_from_its_folder_which_stays_inside_the_archive(labels):
    data = archive.pack((label, KeptFrame(f"{at:016x}", b"x")) for at, label in enumerate(labels))
    names = zipfile.ZipFile(io.BytesIO(data)).namelist()
    assert all(name.count("/") == 1 and "\\" not in name and not name.startswith(".") for name in names)
    assert [label for _, _, label in archive.Archive(data, labels, 99)] == labels


def test_an_archive_is_checked_before_anything_is_taught():
    for files, cause in [
        ({"1.jpg": ""}, "a folder for each"),
        ({"opne/1.jpg": ""}, "no class 'opne'"),
        ({}, "a folder"),
    ]:
        with pytest.raises(UsageError, match=cause):
            archive.Archive(zipped(files), ["open", "closed"], 2)
    with pytest.raises(TooLargeError):
        archive.Archive(zipped({f"open/{number}.jpg": "" for number in range(3)}), ["open", "closed"], 2)
    with pytest.raises(UsageError, match="not a zip"):
        archive.Archive(os.urandom(99), ["open", "closed"], 2)


def test_a_zip_as_users_make_it_is_taught_and_the_review_outlasts_a_restart(served, pictures):
    files = {"My set/Open/IMG 1.JPG": pictures["open"], "My set\\closed\\2.jpeg": pictures["closed"]}
    files |= {"My set/closed/cut.jpg": b"\xff\xd8", "__MACOSX/My set/Open/._1.jpg": b"x", "My set/notes.txt": b"x"}
    with served(gate_site()) as site:
        reply = site.call("POST", f"{GATE}/examples.zip", content=zipped(files))
        assert reply["taught"] == 2 and list(reply["skipped"]) == ["My set/closed/cut.jpg"]
        assert [site.post(pictures[name])[0]["label"] for name in ("open", "closed")] == ["open", "closed"]
        (state,) = site.post(pictures["other"])
        found = site.get(f"{GATE}/explanation")
        assert (found["frame"], found["names"], found["nearest"][0]["label"]) == (state["frame"], [], state["label"])
        groups = wait_for(lambda: site.get(f"{GATE}/review"))
        assert [frame["id"] for group in groups for frame in group["frames"]] == [state["frame"]]
        assert site.restart().get(f"{GATE}/review")[0]["frames"][0]["id"] == state["frame"]
        for box, waiting in [([0, 0, 0.5, 1], 0), (None, 1)]:  # frames go with their box, and a slip can be undone
            site.call("PATCH", GATE, json={"box": box})
            assert len(site.get(f"{GATE}/review")) == waiting


def test_the_names_alone_are_the_zero_shot_answer(served, photos):
    with served("cameras: {drive: {regions: {gate: {classes: [a cat, a dog, a rocket, the sea]}}}}") as site:
        for path in photos:
            (state,) = site.post(path.read_bytes())
            names = site.get(f"{GATE}/explanation")["names"]
            assert names[0]["label"] == state["answer"]["zero_shot_label"]
            assert sum(each["score"] for each in names) == pytest.approx(1)
