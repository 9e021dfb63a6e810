"""A file's content says what it is."""

import io
import os
import struct

import pillow_heif
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from media import photo
from PIL import Image

from bpre.runtime.imaging.kinds import file_kind

av = pytest.importorskip("av")

VIDEOS = [
    ("mp4", "libx264"), ("mov", "libx264"), ("matroska", "libx264"), ("avi", "mpeg4"), ("flv", "libx264"),
    ("asf", "wmv2"), ("mpegts", "libx264"), ("mpeg", "mpeg2video"), ("h264", "libx264"), ("hevc", "libx265"),
    ("mjpeg", "mjpeg"), ("mpjpeg", "mjpeg"), ("yuv4mpegpipe", "rawvideo"), ("m4v", "mpeg4"),
]  # fmt: skip
SOUNDS = [("mp4", "aac"), ("matroska", "flac"), ("wav", "pcm_s16le"), ("flac", "flac"), ("ogg", "flac")]


def samples(folder, image):
    """For each format, its kind and a file."""
    pillow_heif.register_heif_opener()
    Image.init()
    found = {}
    for name in {"JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "HEIF", "AVIF"} & set(Image.SAVE):
        image.save(data := io.BytesIO(), name)
        found[name] = "image", data.getvalue()
    image.save(data := io.BytesIO(), "MPO", save_all=True, append_images=[image, image])
    found["MPO"] = "image", data.getvalue()
    for container, codec in VIDEOS:
        with av.open(str(folder / "sample"), "w", container) as file:
            stream = file.add_stream(codec, 25, {"x265-params": "log-level=none"} if codec == "libx265" else {})
            context = stream.codec_context
            context.width, context.height, context.pix_fmt = 64, 48, "yuvj420p" if codec == "mjpeg" else "yuv420p"
            for _ in range(4):
                file.mux(stream.encode(av.VideoFrame.from_image(image)))
            file.mux(stream.encode())
        found[container] = "video", (folder / "sample").read_bytes()
    for container, codec in SOUNDS:
        with av.open(str(folder / "sample"), "w", container) as file:
            stream, silence = file.add_stream(codec, 44100), av.AudioFrame("s16", "stereo", 4096)
            silence.sample_rate = 44100
            silence.planes[0].update(bytes(silence.planes[0].buffer_size))
            file.mux(stream.encode(silence) + stream.encode())
        found[f"{container} sound"] = None, (folder / "sample").read_bytes()
    found["motion photo"] = "image", found["JPEG"][1] + found["mp4"][1]
    found["unfinished mp4"] = "video", found["mp4"][1][:200]
    found["dav"] = "video", b"DHAV\xfd\0\0\0" + bytes(99)
    found["cr2"] = None, b"II*\0\x10\0\0\0CR\2\0"
    found["cr3"] = None, struct.pack(">I", 24) + b"ftypcrx \0\0\0\1crx isom"
    return dict(sorted(found.items()))


@pytest.fixture(scope="module")
def files(tmp_path_factory, photos):
    return samples(tmp_path_factory.mktemp("samples"), photo(photos[0], (64, 48)))


def kind(folder, name, content):
    (folder / name).write_bytes(content)
    return file_kind(str(folder / name))


@pytest.mark.parametrize("name", ["x.jpg", "x.MP4", "x", "x.txt", "x.ts"])
def test_content_decides_whatever_the_name(tmp_path, files, name):
    assert {key: kind(tmp_path, name, data) for key, (_, data) in files.items()} == {
        key: files[key][0] for key in files
    }


@pytest.mark.parametrize("content", [b"", b"\xff", bytes(5000), b"<html>Not found</html>"], ids=len)
def test_where_content_says_nothing_the_suffix_decides(tmp_path, content):
    names = ["x.JPG", "x.mp4", "x.h264", "x.dav", "x.xmp", "x"]
    assert [kind(tmp_path, name, content) for name in names] == ["image", "video", "video", "video", None, None]


def test_what_only_looks_like_a_picture(tmp_path, files):
    assert kind(tmp_path, "x.NEF", files["TIFF"][1]) is None
    assert kind(tmp_path, "x.THM", files["JPEG"][1]) is None
    assert kind(tmp_path, "x.LRV", files["mp4"][1]) is None
    assert kind(tmp_path, "x.ts", b"export const answer = 42;\n") is None
    for text in (
        b"BMW,Audi,Fiat,Ford,Opel\n" * 9,
        b"G" * 2000,
        b"The free range\n",
        b"P1 is the first\n",
        b"DAHUA gate",
    ):
        assert kind(tmp_path, "notes", text) is None


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_what_cannot_be_read_never_blocks(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    os.mkfifo(tmp_path / "pipe.h264")
    (tmp_path / "folder.jpg").mkdir()
    (tmp_path / "link.jpg").symlink_to("gone")
    names = ["pipe", "pipe.h264", "folder.jpg", "link.jpg", "gone.mp4"]
    assert [file_kind(str(tmp_path / name)) for name in names] == [None, "video", None, "image", "video"]


@settings(max_examples=300)
@given(data=st.data(), place=st.integers(0, 64) | st.integers(0, 2000), new=st.binary(max_size=8), cut=st.booleans())
def test_any_damage_gives_an_answer(tmp_path, files, data, place, new, cut):
    content = files[data.draw(st.sampled_from(list(files)))][1]
    rest = b"" if cut else content[place + len(new) :]
    assert kind(tmp_path, "x", content[:place] + new + rest) in ("image", "video", None)
