"""The streaming loop from Python, on real servers and files, with the tiny model."""

import logging
import os
import shutil
import threading
import time
from contextlib import closing

import numpy as np
import pytest
from media import distance, photo, view, write_video
from PIL import Image, ImageEnhance
from servers import TOKEN, FakeCamera, jpeg, wait_for

from bpre.runtime.classifier import Classifier
from bpre.runtime.errors import BpreError
from bpre.runtime.imaging.framing import Framing
from bpre.runtime.pipeline.changes import LONGEST_STILL, Events, Stillness, view_of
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
    monkeypatch.setattr("bpre.runtime.sources.cameras.FIRST_PAUSE", 0.05)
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


def shows(report, image, framing=None):
    return not report.error and distance(view_of(report.pixels), view(image, 64, framing or Framing())) < 6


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


@pytest.mark.parametrize("scheme", ["http", "rtsp"])
def test_a_camera_stalls_drops_out_and_comes_back_at_another_size(av, classifier, scenes, scheme, caplog):
    caplog.set_level(logging.INFO)
    shown = [scenes[0], scenes[1].resize((320, 180)), scenes[2].resize((96, 128)), scenes[3]]
    with FakeCamera(scheme, shown[0]) as camera:

        def interrupt(mode, image):
            camera.mode, caplog_length = mode, len(caplog.records)
            wait_for(lambda: any("Trying again" in record.message for record in caplog.records[caplog_length:]))
            camera.image, camera.mode = image, "send"

        stream, seen = Stream(classifier, camera.url(), Reading(timeout=1)), []
        with Running(stream) as reports:
            for image, mode in zip(shown, [None, "stall", "drop", None], strict=True):
                if mode:
                    interrupt(mode, image)
                camera.image = image
                while not shows(report := next(reports), image):
                    seen.append(report)
    assert all(report.error or any(shows(report, image) for image in shown) for report in seen)  # nothing made up
    assert stream.counts(stream.sources[0]).reconnects >= 2
    assert report.source == camera.name
    assert "hunter" not in caplog.text
    assert TOKEN not in caplog.text


@pytest.mark.parametrize("scheme", ["http", "rtsp"])
def test_a_slow_reader_gets_the_newest_frame(av, classifier, scenes, scheme):
    with FakeCamera(scheme, scenes[0], period=0.005) as camera:
        stream = Stream(classifier, camera.url())
        with Running(stream) as reports:
            next(reports)
            camera.image, sent = scenes[1], camera.sent
            wait_for(lambda: stream.counts(stream.sources[0]).dropped > sent + 10)
            assert shows(report := next(reports), scenes[1])
    assert report.frame > sent + 10


def test_a_cut_frame_of_a_camera_is_an_error_and_not_a_picture(av, classifier, scenes):
    with FakeCamera("http", scenes[0]) as camera, Running(Stream(classifier, camera.url())) as reports:
        next(reports)
        camera.inject += [jpeg(scenes[1])[:1500]] * 20
        while not (report := next(reports)).error:
            assert shows(report, scenes[0])
        assert "incomplete" in report.error
        assert shows(next(report for report in reports if report.result), scenes[0])


def test_cameras_share_the_encoder_and_nothing_else(av, classifier, scenes):
    half = Framing((0.5, 0, 0.5, 1))
    with (
        FakeCamera("http", scenes[0], 0.002) as fast,
        FakeCamera("rtsp", scenes[1]) as slow,
        FakeCamera("http", scenes[2]) as dead,
    ):
        dead.mode = "stall"
        specs = [f"fast={fast.url()}", f"slow={slow.url()}", f"dead={dead.url()}"]
        stream = Stream(classifier, specs, framings={"slow": half})
        alone, counts = {name: classifier.fork() for name in ("fast", "slow")}, {"fast": 0, "slow": 0}
        with Running(stream) as reports:
            while min(counts.values()) < 5:
                report = next(reports)
                assert shows(report, *{"fast": [scenes[0]], "slow": [scenes[1], half]}[report.source])
                assert report.result == alone[report.source].classify(view_of(report.pixels))
                counts[report.source] += 1
            dead.mode = "drop"
    assert stream.classifiers["slow"].encoder is classifier.encoder


@pytest.mark.parametrize("scheme", ["http", "rtsp"])
def test_a_wrong_password_fails_without_showing_it(av, classifier, scenes, scheme):
    with FakeCamera(scheme, scenes[0]) as camera, pytest.raises(BpreError, match="401") as caught:
        list(Stream(classifier, camera.url(password="wrong-one")))
    assert "wrong-one" not in str(caught.value)
    assert caught.value.__context__ is None


def test_a_camera_that_never_answers_fails_the_run(av, classifier, scenes):
    with FakeCamera("http", scenes[0]) as camera, pytest.raises(BpreError, match="No camera gave a frame"):
        camera.mode = "drop"
        list(Stream(classifier, camera.url(), Reading(timeout=0.1)))


def test_a_password_can_come_from_the_environment(av, classifier, scenes, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2@x/y")
    with FakeCamera("http", scenes[0]) as camera:
        url = camera.url(password="P").replace(":P@", ":${SECRET}@")
        with Running(Stream(classifier, url)) as reports:
            assert shows(next(reports), scenes[0])


def test_an_address_that_is_a_file_is_read_once_unless_it_is_live(av, classifier, scenes, tmp_path):
    with FakeCamera("http", scenes[0]) as camera:
        clip = write_video(tmp_path / "clip.mp4", scenes, options={"movflags": "faststart"})
        camera.files = {"/clip.mp4": clip.read_bytes(), "/snapshot.cgi": jpeg(scenes[1])}
        assert [report.frame for report in Stream(classifier, camera.url("/clip.mp4"))] == list(range(len(scenes)))
        (report,) = Stream(classifier, camera.url("/snapshot.cgi"))
        assert report.pixels == view(jpeg(scenes[1]), 64).tobytes()
        with Running(Stream(classifier, camera.url("/snapshot.cgi"), Reading(fps=20, live=True))) as reports:
            next(reports)
            camera.files["/snapshot.cgi"] = jpeg(scenes[2])
            assert any(shows(report, scenes[2]) for report in reports)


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
