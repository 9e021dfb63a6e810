"""A JPEG is answered only if all of its picture is there."""

import io
import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from media import photo
from PIL import Image, ImageDraw

from bpre.runtime.errors import FrameError
from bpre.runtime.imaging.pictures import MotionJpeg, read_image

END = b"\xff\xd9"
CODINGS = {
    "baseline": {},
    "optimised": {"optimize": True},
    "progressive": {"progressive": True},
    "restarts": {"restart_marker_rows": 1},
    "tiny restarts": {"restart_marker_blocks": 1},
    "progressive restarts": {"progressive": True, "restart_marker_rows": 2},
}
DAMAGE = {
    "cut": lambda data, at: data[:at],
    "cut, with an end marker": lambda data, at: data[:at] + END,
    "cut, before a trailer": lambda data, at: data[:at] + random.Random(0).randbytes(len(data)),
    "a packet lost": lambda data, at: data[:at] + data[at + 1400 :],
    "a sector of zeros": lambda data, at: data[:at] + bytes(512) + data[at + 512 :],
    "zeros to the end": lambda data, at: data[:at].ljust(len(data), b"\0"),
    "zeros to the end marker": lambda data, at: data[:at].ljust(len(data) - 2, b"\0") + END,
    "erased flash": lambda data, at: data[:at].ljust(len(data), b"\xff"),
    "a part sent twice": lambda data, at: data[:at] + data[at - len(data) // 8 :],
}
ODDITIES = {
    "none": lambda data: data,
    "no end marker": lambda data: data[:-2],
    "half an end marker": lambda data: data[:-1],
    "a trailer for an end marker": lambda data: data[:-2] + b"\0\0\1\n" + random.Random(1).randbytes(50_000),
    "a trailer with a picture": lambda data: data[:-2] + b"Image_UTC_Data" + bytes(99) + data,
    "zeros for an end marker": lambda data: data[:-2] + bytes(4096),
    "zeros before the end marker": lambda data: data[:-2] + bytes(4096) + END,
    "fill before the end marker": lambda data: data[:-2] + b"\xff" * 40 + END,
    "junk before the end marker": lambda data: data[:-2] + bytes(range(1, 150)) + END,
    "junk in the header": lambda data: data.replace(b"\xff\xdb", b"junk\xff\xdb", 1),
    "data after the end marker": lambda data: data + b"\r\n--frame\r\n" + data[:999],
}


def jpeg(image, **options):
    image.save(data := io.BytesIO(), "JPEG", **{"quality": 90, **options})
    return data.getvalue()


def pillows(data):
    return Image.open(io.BytesIO(data)).convert("RGB").tobytes()


@pytest.fixture(scope="module")
def scene(photos):
    return photo(next(path for path in photos if path.stem == "coffee"), (637, 475))


@pytest.mark.parametrize("coding", CODINGS)
@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_refused(scene, coding, damage):
    data = jpeg(scene, **CODINGS[coding])
    for share in (0.15, 0.4, 0.6):
        with pytest.raises(FrameError, match="damaged"):
            read_image(DAMAGE[damage](data, int(share * len(data))), 224)


@pytest.mark.parametrize("size", [(320, 240), (2400, 1800)])
def test_damage_is_refused_however_the_jpeg_comes(scene, tmp_path, size):
    data = jpeg(scene.resize(size))
    (tmp_path / "cut.jpg").write_bytes(cut := data[:-100] + END)
    for image in (tmp_path / "cut.jpg", cut, bytearray(cut), MotionJpeg(cut), Image.open(io.BytesIO(cut))):
        with pytest.raises(FrameError, match="missing"):
            read_image(image, 64)
    assert read_image(MotionJpeg(data[:-2]), 64) == read_image(MotionJpeg(data), 64)


def test_a_progressive_jpeg_needs_every_scan(scene):
    data = jpeg(scene, progressive=True)
    for scan in list(re.finditer(b"\xff\xda", data))[1:]:
        with pytest.raises(FrameError, match="missing"):
            read_image(data[: scan.start()] + END, 224)


@pytest.mark.parametrize("coding", CODINGS)
@pytest.mark.parametrize("oddity", ODDITIES)
def test_a_whole_picture_is_read_to_the_bit(scene, coding, oddity):
    for mode, subsampling in (("RGB", 0), ("RGB", 1), ("RGB", 2), ("L", 0), ("CMYK", 0)):
        data = jpeg(scene.resize((131, 77)).convert(mode), subsampling=subsampling, **CODINGS[coding])
        assert read_image(ODDITIES[oddity](data), 224).tobytes() == pillows(data)


def test_a_webcams_frame_has_no_huffman_tables(scene):
    data = jpeg(scene)
    bare = data[: data.index(b"\xff\xc4")] + data[data.index(b"\xff\xda") :]
    assert read_image(MotionJpeg(bare), 448).tobytes() == pillows(data)


@pytest.mark.parametrize("coding", CODINGS)
def test_pictures_that_are_truly_grey_or_flat(scene, coding):
    half, drawing = scene.copy(), Image.new("RGB", (800, 600), "white")
    half.paste((128, 128, 128), (0, 160, *scene.size))
    ImageDraw.Draw(drawing).ellipse((300, 200, 500, 400), "black")
    ramp = Image.linear_gradient("L").rotate(270).resize((2048, 64))
    for image in (half, drawing, ramp, Image.new("RGB", (800, 600), (128, 128, 128)), Image.new("L", (1, 1))):
        data = jpeg(image, **CODINGS[coding])
        assert read_image(data, 224).tobytes() == read_image(data[:-2], 224).tobytes() == pillows(data)


def test_a_hole_is_told_from_the_zeros_of_a_flat_picture(scene):
    framed = Image.new("RGB", (1280, 960), "white")
    framed.paste(scene, (320, 240))
    data = jpeg(framed, optimize=True, quality=30)
    assert bytes(99) in data
    assert read_image(data[:-2] + b"some junk" + END, 224).tobytes() == pillows(data)
    with pytest.raises(FrameError, match="overwritten"):
        read_image(DAMAGE["a sector of zeros"](data, len(data) // 2), 224)


def test_each_picture_of_a_stereo_pair(scene):
    scene.save(data := io.BytesIO(), "MPO", save_all=True, append_images=[scene.rotate(180)])
    ours, theirs = Image.open(io.BytesIO(data.getvalue())), Image.open(data)
    for number in (0, 1):
        ours.seek(number), theirs.seek(number)
        assert read_image(ours, 224).tobytes() == theirs.tobytes()


@settings(max_examples=300)
@given(
    coding=st.sampled_from(list(CODINGS)),
    edits=st.lists(st.tuples(st.integers(2, 1500), st.integers(0, 40), st.binary(max_size=3)), min_size=1, max_size=3),
)
def test_any_edit_gives_a_picture_or_a_frame_error(scene, coding, edits):
    data = bytearray(jpeg(scene.resize((48, 32)), **CODINGS[coding]))
    for start, length, new in edits:
        data[start : start + length] = new
    try:
        assert read_image(data, 32).mode == "RGB"
    except FrameError as error:
        assert str(error)
