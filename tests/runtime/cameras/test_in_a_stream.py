"""Cameras in a `Stream`, on real servers, with the tiny model."""

import logging
import threading
from contextlib import closing

import pytest
from media import STRETCH, distance, view, write_video
from servers import TOKEN, FakeCamera, jpeg, wait_for

from bpre.runtime import Routine
from bpre.runtime.classifier import Classifier
from bpre.runtime.errors import BpreError
from bpre.runtime.imaging.framing import Framing, view_of
from bpre.runtime.sources.base import Reading
from bpre.runtime.stream import Stream

CLASSES = ["cat", "coffee", "rocket"]


@pytest.fixture(scope="module")
def original(tiny_bundle):
    return Classifier(tiny_bundle, CLASSES, method="bpre", device="cpu", framing=STRETCH)


@pytest.fixture
def classifier(original):
    return original.fork()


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
    return not report.error and distance(view_of(report.pixels), view(image, 64, framing or STRETCH)) < 6


@pytest.mark.parametrize("scheme", ["http", "rtsp"])
def test_a_camera_stalls_drops_out_and_comes_back_at_another_size(classifier, scenes, scheme, caplog):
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
def test_a_slow_reader_gets_the_newest_frame(classifier, scenes, scheme):
    with FakeCamera(scheme, scenes[0], period=0.005) as camera:
        stream = Stream(classifier, camera.url())
        with Running(stream) as reports:
            next(reports)
            camera.image, sent = scenes[1], camera.sent
            wait_for(lambda: stream.counts(stream.sources[0]).dropped > sent + 10)
            assert shows(report := next(reports), scenes[1])
    assert report.frame > sent + 10
    assert stream.sources[0].waited >= 10 * camera.period


def test_a_cut_frame_of_a_camera_is_an_error_and_not_a_picture(classifier, scenes):
    with FakeCamera("http", scenes[0]) as camera, Running(Stream(classifier, camera.url())) as reports:
        next(reports)
        camera.inject += [jpeg(scenes[1])[:1500]] * 20
        while not (report := next(reports)).error:
            assert shows(report, scenes[0])
        assert "incomplete" in report.error
        assert shows(next(report for report in reports if report.result), scenes[0])


def test_cameras_share_the_encoder_and_nothing_else(classifier, scenes):
    half = Framing((0.5, 0, 0.5, 1), "stretch")
    with (
        FakeCamera("http", scenes[0], 0.002) as fast,
        FakeCamera("rtsp", scenes[1]) as slow,
        FakeCamera("http", scenes[2]) as dead,
    ):
        dead.mode = "stall"
        specs = [f"fast={fast.url()}", f"slow={slow.url()}", f"dead={dead.url()}"]
        stream = Stream(classifier, specs, routine=Routine(every_frame=True), framings={"slow": half})
        alone, counts = {name: classifier.fork() for name in ("fast", "slow")}, {"fast": 0, "slow": 0}
        with Running(stream) as reports:
            while min(counts.values()) < 5:
                report = next(reports)
                assert shows(report, *{"fast": [scenes[0]], "slow": [scenes[1], half]}[report.source])
                assert report.result == alone[report.source].classify(view_of(report.pixels))
                counts[report.source] += 1
            dead.mode = "drop"
    assert stream.classifiers["slow"].model is classifier.model


@pytest.mark.parametrize("scheme", ["http", "rtsp"])
def test_a_wrong_password_fails_without_showing_it(classifier, scenes, scheme):
    with FakeCamera(scheme, scenes[0]) as camera, pytest.raises(BpreError, match="401") as caught:
        list(Stream(classifier, camera.url(password="wrong-one")))
    assert "wrong-one" not in str(caught.value)
    assert caught.value.__context__ is None


def test_a_camera_that_never_answers_fails_the_run(classifier, scenes):
    with FakeCamera("http", scenes[0]) as camera, pytest.raises(BpreError, match="No camera gave a frame"):
        camera.mode = "drop"
        list(Stream(classifier, camera.url(), Reading(timeout=0.1)))


def test_a_password_can_come_from_the_environment(classifier, scenes, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2@x/y")
    with FakeCamera("http", scenes[0]) as camera:
        url = camera.url(password="P").replace(":P@", ":${SECRET}@")
        with Running(Stream(classifier, url)) as reports:
            assert shows(next(reports), scenes[0])


def test_an_address_that_is_a_file_is_read_once_unless_it_is_live(classifier, scenes, tmp_path):
    with FakeCamera("http", scenes[0]) as camera:
        clip = write_video(tmp_path / "clip.mp4", scenes, options={"movflags": "faststart"})
        camera.files = {"/clip.mp4": clip.read_bytes(), "/snapshot.cgi": jpeg(scenes[1])}
        assert [report.frame for report in Stream(classifier, camera.url("/clip.mp4"))] == list(range(len(scenes)))
        (report,) = Stream(classifier, camera.url("/snapshot.cgi"))
        assert report.pixels == view(jpeg(scenes[1]), 64, STRETCH).tobytes()
        with Running(Stream(classifier, camera.url("/snapshot.cgi"), Reading(fps=20, live=True))) as reports:
            next(reports)
            camera.files["/snapshot.cgi"] = jpeg(scenes[2])
            assert any(shows(report, scenes[2]) for report in reports)
