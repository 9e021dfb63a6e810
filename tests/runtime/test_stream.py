"""The streaming loop from Python, on real servers and files, with the tiny model."""

import os
import shutil
import threading
import time
from contextlib import closing

import numpy as np
import pytest
from media import photo, view, write_video
from PIL import Image, ImageEnhance

from bpre.runtime.classifier import Classifier
from bpre.runtime.pipeline.changes import LONGEST_STILL, Events, Stillness
from bpre.runtime.sources.base import Reading
from bpre.runtime.stream import Routine, Stream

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


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr("bpre.runtime.sources.watch.POLL", 0.02)


@pytest.fixture
def av():
    return pytest.importorskip("av")


class Running(closing):
    """A stream's reports, which end in place of hanging."""

    def __init__(self, stream):
        super().__init__(iter(stream))
        self.timer = threading.Timer(60, stream.stop)
        self.timer.start()

    def __exit__(self, *exception):
        self.timer.cancel()
        super().__exit__(*exception)


@pytest.mark.parametrize("workers", [1, 8], ids=["one at a time", "in bulk"])
def test_a_stream_equals_classifying_one_by_one_and_bad_files_teach_nothing(
    classifier, photos, tmp_path, monkeypatch, workers
):
    monkeypatch.setattr("bpre.runtime.sources.intake.MOST_WORKERS", workers)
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


def test_a_watched_folder_waits_for_whole_files_and_keeps_its_place(classifier, photos, tmp_path):
    (inbox := tmp_path / "inbox").mkdir()
    shutil.copy(photos[0], inbox / "old.jpg")

    def watch(classifier, timeout=30):
        routine = Routine(state=tmp_path / "state")
        return Running(Stream(classifier, inbox, Reading(watch=True, timeout=timeout), routine))

    def check(report, name, image):
        assert (os.path.relpath(report.source, inbox), report.pixels) == (name, view(image, 64).tobytes())

    with watch(classifier) as reports:
        check(next(reports), "old.jpg", photos[0])
        data = photos[1].read_bytes()
        with (inbox / "slow.jpg").open("wb", buffering=0) as upload:
            upload.write(data[:4000])
            (inbox / "day").mkdir()
            shutil.copy2(photos[2], inbox / "day" / "quick.jpg")
            check(next(reports), "day/quick.jpg", photos[2])
            upload.write(data[4000:])
        check(next(reports), "slow.jpg", photos[1])
        shutil.copy(photos[3], inbox / "old.jpg")
        check(next(reports), "old.jpg", photos[3])
    shutil.copy2(photos[4], inbox / "while-down.jpg")
    with watch(classifier.fork(), timeout=0.2) as reports:
        check(next(reports), "while-down.jpg", photos[4])
        (inbox / "abandoned.jpg").write_bytes(data[:4000])
        assert "incomplete" in next(reports).error


def test_events_need_the_label_to_hold():
    events = Events(3)
    changes = [(n, events.previous, label) for n, label in enumerate("aaaabbaaabbbbab") if events.changes(label)]
    assert changes == [(2, None, "a"), (11, "a", "b")]


def test_stillness_ignores_noise_and_sees_small_things_and_slow_drift(scenes):
    scene, noise = view(scenes[2]), np.random.default_rng(0)
    stillness = Stillness(3)
    assert not stillness.is_still(scene)
    for _ in range(20):
        noisy = (np.asarray(scene) + noise.normal(0, 6, (224, 224, 3))).clip(0, 255)
        assert stillness.is_still(Image.fromarray(noisy.astype("uint8")))
    (marked := scene.copy()).paste("blue", (100, 100, 106, 106))
    assert not stillness.is_still(marked)
    assert not all(stillness.is_still(ImageEnhance.Brightness(marked).enhance(1 - n / 200)) for n in range(30))
    assert [stillness.is_still(scene) for _ in range(LONGEST_STILL + 2)].count(False) == 2


def test_still_frames_repeat_the_answer_and_teach_nothing(classifier, photos):
    plain = classifier.fork()
    reports = list(Stream(classifier, [photos[0]] * 3 + [photos[1]] * 2, routine=Routine(skip_still=3)))
    first, second = plain.classify(photos[0]), plain.classify(photos[1])
    assert [report.result for report in reports] == [first] * 3 + [second] * 2
    assert [report.still for report in reports] == [False, True, True, False, True]
    assert classifier.checkpoint().state == plain.checkpoint().state
