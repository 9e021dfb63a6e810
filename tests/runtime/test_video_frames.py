"""Video frames with any tags, in any number of sizes."""

import subprocess
import sys

import pytest
from media import distance, photo, view

from bpre.runtime.imaging.video_frames import VideoPicture

av = pytest.importorskip("av")


@pytest.fixture(scope="module")
def clean(photos):
    return photo(next(path for path in photos if path.stem == "coffee"), (160, 120))


@pytest.mark.parametrize("layout", ["yuv420p", "yuvj420p", "yuv444p10le", "gbrp"])
def test_every_colour_tag_is_read(clean, layout):
    tags = {"colorspace": range(18), "color_primaries": [*range(13), 22, 99], "color_trc": [*range(19), 99]}
    changes_colour = {"color_primaries": (9, 11, 12), "color_trc": (16, 18)}
    for name, numbers in tags.items():
        for number in numbers:
            frame = av.VideoFrame.from_image(clean).reformat(format=layout)
            setattr(frame, name, number)
            difference = distance(view(VideoPicture(frame, 1, 1.0)), view(clean))
            assert difference > 3 if number in changes_colour.get(name, ()) else difference < 9, (name, number)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_levels_off_however_many_regions_come():
    script = """
import av, gc
from bpre.runtime.imaging.framing import Framing
from bpre.runtime.imaging.video_frames import VideoPicture
gc.disable()  # as in a large program, where a full collection is rare
frame = av.VideoFrame(640, 480, "yuv420p")
for number in range(1200):
    VideoPicture(frame, 1, 1.0).read(224, Framing((number % 100, number // 100, 500, 400)))
    if number in (399, 1199):
        print(int(open("/proc/self/statm").read().split()[1]) >> 8)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    early, late = map(int, done.stdout.split())
    assert late < early + 40
