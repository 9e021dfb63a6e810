"""The streaming loop from Python, on real servers and files, with the tiny model."""

import os
import shutil
import time

import pytest
from media import photo, write_video

from bpre.runtime import Routine, Stream
from bpre.runtime.classifier import Classifier
from bpre.runtime.pipeline.events import Events

CLASSES = ["cat", "coffee", "rocket"]


@pytest.fixture(scope="module")
def original(tiny_bundle):
    return Classifier(tiny_bundle, CLASSES, method="bpre", device="cpu")


@pytest.fixture
def classifier(original):
    return original.fork()


@pytest.fixture(scope="module")
def scenes(photos):
    return [photo(path, (160, 120)) for path in photos]


@pytest.fixture
def av():
    return pytest.importorskip("av")


@pytest.mark.parametrize("workers", [1, 8], ids=["one at a time", "in bulk"])
def test_a_stream_equals_classifying_one_by_one_and_bad_files_teach_nothing(
    classifier, photos, tmp_path, monkeypatch, workers
):
    monkeypatch.setattr("bpre.runtime.pipeline.read_ahead.MOST_WORKERS", workers)
    (bad := tmp_path / "cut.jpg").write_bytes(photos[0].read_bytes()[:3000])
    plain = classifier.fork()
    reports = list(stream := Stream(classifier, [*photos[:5], bad, *photos[5:]]))
    assert [report.result for report in reports if report.result] == [plain.classify(path) for path in photos]
    assert [(report.frame, report.source) for report in reports if report.error] == [(5, str(bad))]
    assert classifier.checkpoint().state == plain.checkpoint().state
    assert stream.counts(stream.sources[0]).bad == 1


def test_a_slow_reader_loses_no_frame_of_a_file(av, classifier, scenes, tmp_path):
    numbers = []
    for report in Stream(classifier, write_video(tmp_path / "clip.mp4", scenes)):
        time.sleep(0.005)
        numbers.append(report.frame)
    assert numbers == list(range(len(scenes)))


def test_events_need_the_label_to_hold():
    events = Events(3)
    labels = enumerate([*"aaaabbaaabbbbab", "a", None, *"aaa"])
    changes = [(n, events.since, events.previous, label) for n, label in labels if events.changes(label, n / 2)]
    assert changes == [(2, 0, None, "a"), (11, 4.5, "a", "b"), (19, 8.5, "b", "a")]


def test_each_video_has_its_own_first_event(av, classifier, scenes, tmp_path):
    first, second = (write_video(tmp_path / name, [scenes[0]] * 4) for name in ("a.mp4", "b.mp4"))
    reports = Stream(classifier, [first, second, second], routine=Routine(events=2))
    assert [(each.source, each.frame, each.previous) for each in reports] == [
        (str(path), 1, None) for path in (first, second, second)
    ]


def test_content_and_not_the_name_says_what_a_file_is(av, classifier, scenes, photos, tmp_path):
    write_video(tmp_path / "a.mp4", scenes[:3]).rename(tmp_path / "a.jpg")
    for name in ("b.mp4", "c"):
        shutil.copy(photos[0], tmp_path / name)
    (tmp_path / "d.txt").write_text("notes")
    reports = [(os.path.relpath(each.source, tmp_path), each.error) for each in Stream(classifier, tmp_path)]
    assert reports == [(name, None) for name in ("a.jpg", "a.jpg", "a.jpg", "b.mp4", "c")]
