import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from filming import Watching, children, shows
from PIL import Image
from servers import jpeg

from bpre.runtime.errors import FrameError, UsageError
from bpre.runtime.sources.base import Reading
from bpre.runtime.sources.cameras.address import Webcam
from bpre.runtime.sources.cameras.camera import Camera
from bpre.runtime.sources.choose import choose_sources

BUFFER_SIZE = 640 * 480 * 2
GREY = Image.new("RGB", (640, 480), (130, 130, 130))


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("needs Linux and a C compiler")
    library = tmp_path_factory.mktemp("driver") / "fake_webcam.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("fake_webcam.c"), "-ldl"], check=True
    )
    return library


@pytest.fixture
def device(driver, tmp_path, monkeypatch):
    monkeypatch.setenv("LD_PRELOAD", str(driver))
    monkeypatch.setenv("WEBCAM", str(path := tmp_path / "video"))
    path.write_bytes(b"\x80" * BUFFER_SIZE)
    return path


def watching(device, choices="", **reading):
    webcam = replace(Webcam.parse(f"/dev/video0{choices}"), device=str(device))
    return Watching(Camera("webcam", webcam, Reading(**reading)))


def test_it_can_be_unplugged_and_plugged_in_again(device):
    with watching(device) as webcam:
        for _ in range(2):
            webcam.until(GREY)
            away = device.rename(device.with_name("away"))
            webcam.until(FrameError)
            away.rename(device)
        webcam.until(GREY)
    assert (len(webcam.errors), webcam.source.reconnects) == (2, 2)
    assert shows(webcam.frames[0], GREY)  # a frame outlives its webcam
    assert not device.with_suffix(".freed").exists()


@pytest.mark.parametrize("timeout", [1, 600])
def test_a_driver_that_hangs_is_timed_out_and_does_not_hold_up_the_end(device, timeout):
    with watching(device, timeout=timeout) as webcam:
        webcam.until(GREY)
        device.with_suffix(".hang").touch()
        if timeout == 1:
            assert "no picture came" in str(webcam.until(FrameError).image)
    assert children() == []


def test_its_format_and_size_can_be_chosen(device, scenes):
    with watching(device, "?format=YUYV&size=320x240&rate=15") as webcam:
        assert webcam.next().image.frame_size == (320, 240)
    device.write_bytes(jpeg(scenes[0].resize((640, 480))).ljust(BUFFER_SIZE, b"\0"))
    with watching(device, "?format=mjpeg") as webcam:
        assert shows(webcam.next(), scenes[0])


@pytest.mark.parametrize(
    ("choices", "message"),
    [("?size=1920x1080", "nearest is 640x480"), ("?format=h264", "format h264"), ("?format=nv12", "format nv12")],
)
def test_what_it_does_not_offer_is_refused(device, choices, message):
    with watching(device, choices) as webcam:
        assert message in str(webcam.next().image)


def test_choices_are_checked_and_are_no_part_of_the_name():
    first, second = choose_sources(["97?size=320x240", "door=/dev/video98?format=mjpg"], Reading())
    assert (first.name, first.address.size, second.address.format) == ("/dev/video97", "320x240", "mjpeg")
    with pytest.raises(UsageError, match="size=1280x720"):
        choose_sources(["/dev/video97?size=big"], Reading())
