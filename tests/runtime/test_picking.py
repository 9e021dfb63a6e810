"""Only what the wanted frames need is decoded, and they are the frames that a full decoding gives."""

import functools
import itertools
import random
import struct
import threading
import zlib
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from media import photo

from bpre.runtime.errors import FrameError
from bpre.runtime.sources.base import RateCap
from bpre.runtime.sources.decoder import Decoder
from bpre.runtime.sources.picking import MOST_JITTER, KeyFramePicker
from bpre.runtime.sources.roles import Role, Roles
from bpre.runtime.sources.tracks import Track
from bpre.runtime.sources.video import video_file

av = pytest.importorskip("av")

RATE, LENGTH = 25, 200
UNEVEN = (0, 7, 40, 43, 90, 101, 170)
STREAMS = {
    "plain": ("libx264", "keyint=25:bframes=0"),
    "b-frames": ("libx264", "keyint=25:bframes=3:b-adapt=0"),
    "open": ("libx264", "keyint=25:bframes=3:b-adapt=0:open-gop=1"),
    "refresh": ("libx264", "keyint=25:bframes=0:intra-refresh=1"),
    "one key": ("libx264", "keyint=infinite:bframes=0"),
    "uneven": ("libx264", "keyint=infinite:bframes=2:b-adapt=0"),
    "interlaced": ("libx264", "keyint=25:interlaced=1"),
    "all keys": ("libx264", "keyint=1"),
    "hevc plain": ("libx265", "keyint=25:bframes=0"),
    "hevc open": ("libx265", "keyint=25:bframes=3:b-adapt=0"),
    "hevc closed": ("libx265", "keyint=25:min-keyint=25:bframes=3:b-adapt=0:open-gop=0:radl=2"),
    "hevc layers": ("libx265", "keyint=25:bframes=3:b-adapt=0:temporal-layers=3"),
    "mpeg4": ("mpeg4", ""),
}


@pytest.fixture(scope="module")
def film(tmp_path_factory, photos):
    folder, scene = tmp_path_factory.mktemp("films"), photo(photos[1], (64 + LENGTH, 64))

    @functools.cache
    def make(kind, suffix="mp4", rate=RATE, extra=""):
        codec, parameters = STREAMS[kind]
        options = {
            "libx264": {"x264-params": f"{parameters}:scenecut=0{extra}", "forced-idr": "1"},
            "libx265": {"x265-params": f"{parameters}:scenecut=0:log-level=none:pools=none", "preset": "superfast"},
        }.get(codec, {})
        with av.open(path := str(folder / f"{len(list(folder.iterdir()))}.{suffix}"), "w") as container:
            stream = container.add_stream(codec, rate, {"threads": "1", **options})
            stream.codec_context.width = stream.codec_context.height = 64
            for number in range(LENGTH):
                frame = av.VideoFrame.from_image(scene.crop((number, 0, number + 64, 64)))
                frame.pict_type = int(kind == "uneven" and number in UNEVEN)
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
        return path

    return make


@pytest.fixture
def decoded(monkeypatch):
    """The packets that reach a decoder."""
    packets, decode = [], Decoder.decode

    def counted(self, packet):
        packets.extend([packet] * (packet is not None))
        return decode(self, packet)

    monkeypatch.setattr(Decoder, "decode", counted)
    return packets


def read(path, fps=None, as_camera=False):
    def content(image):
        return str(image) if isinstance(image, FrameError) else zlib.crc32(image.frame.to_ndarray())

    frames = video_file(str(path), "film", fps, threading.Event(), as_camera)
    return [(frame.number, frame.time, content(frame.image)) for frame in frames]


def sampled(path, fps):
    cap = RateCap(fps)
    return [frame for frame in read(path) if isinstance(frame[2], str) or cap.admits(frame[1])]


@pytest.mark.parametrize("kind", STREAMS)
@settings(max_examples=8)
@given(fps=st.floats(0.2, 30), suffix=st.sampled_from(["mp4", "ts"]), cores=st.sampled_from([2, 8]))
@example(fps=1, suffix="mp4", cores=2)
@example(fps=1.05, suffix="mp4", cores=2)
@example(fps=0.6, suffix="ts", cores=8)
def test_frames_are_those_of_a_full_decoding(film, kind, fps, suffix, cores):
    path = film(kind, suffix)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("bpre.runtime.sources.video.usable_cores", lambda: cores)
        assert read(path, fps) == sampled(path, fps)
    frames, wanted = read(path, fps, as_camera=True), min(fps, RATE) * LENGTH / RATE
    assert set(frames) <= set(read(path))
    assert frames == sorted(set(frames))
    assert 0.95 * wanted - 2 <= len(frames) <= wanted + 1.25


@pytest.mark.parametrize("suffix", ["h264", "avi", "mkv"])
def test_other_containers_with_and_without_timestamps(film, suffix):
    path = film("b-frames", suffix)
    assert read(path, 2) == sampled(path, 2)
    assert 15 <= len(read(path, 2, as_camera=True)) <= 17


@pytest.mark.parametrize(
    ("kind", "fps", "most"),
    [("plain", 2, 112), ("plain", 1, 8), ("plain", 0.5, 4), ("all keys", 2, 16), ("hevc plain", 1, 8),
     ("b-frames", 1, 24), ("open", 2, 140), ("hevc open", 2, 140)],
)  # fmt: skip
def test_what_no_wanted_frame_needs_is_not_decoded(film, decoded, monkeypatch, kind, fps, most):
    monkeypatch.setattr("bpre.runtime.sources.video.usable_cores", lambda: 2)
    assert len(read(film(kind), fps)) == fps * LENGTH / RATE
    assert len(decoded) <= most


@pytest.mark.parametrize("kind", ["b-frames", "hevc open"])
def test_a_frame_left_in_the_decoder_does_not_pass_for_the_key_frame(film, kind):
    assert [number for number, _, _ in read(film(kind), 1, as_camera=True)][2:] == list(range(50, LENGTH, 25))


def test_a_frame_is_spare_only_in_the_highest_temporal_layer():
    roles = Roles(Track("hevc"))
    found = [roles.of(av.Packet(b"\0\0\1\0" + bytes([layer, 0x80])))[0] for layer in (2, 1, 2)]
    assert found == [Role.SPARE, Role.REFERENCE, Role.SPARE]


def test_a_file_that_stands_for_a_camera_takes_key_frames(film):
    from bpre.runtime.sources.base import Reading
    from bpre.runtime.sources.local import Files
    from bpre.server.sources import Looped

    def keys(source):
        return [frame.image.frame.key_frame for frame in itertools.islice(source.frames(threading.Event()), 2, 5)]

    files = Files([film("plain", rate=500)], Reading(fps=15))
    assert keys(files) != [True] * 3
    assert keys(Looped("gate", files)) == [True] * 3


@pytest.mark.parametrize(("limit", "most"), [("MOST_BYTES", 500), ("MOST_PACKETS", 20)])
def test_held_packets_are_bounded(film, decoded, monkeypatch, limit, most):
    assert len(read(film("one key"), 0.01)) == 1
    assert len(decoded) < 6
    monkeypatch.setattr(f"bpre.runtime.sources.backlog.{limit}", most)
    assert len(read(film("one key"), 0.01)) == 1
    assert len(decoded) > LENGTH - 25


def test_parameters_that_come_once_are_not_dropped_with_their_frame(film, tmp_path):
    path = tmp_path / "changing.ts"
    with av.open(film("plain", "ts")) as first, av.open(film("plain", "ts", extra=":cabac=0")) as second:
        old, new = ([packet for packet in each.demux() if packet.size] for each in (first, second))
        with av.open(str(path), "w") as container:
            stream = container.add_stream_from_template(first.streams.video[0])
            for number, packet in enumerate(old[:25] + new[25:]):
                data = bytes(packet)
                if packet.is_keyframe and number > 25:
                    data = b"\0\0\0\1\x09\xf0" + data[data.index(b"\0\0\1\x65") :]
                copy = av.Packet(data)
                copy.stream, copy.time_base, copy.pts, copy.dts = stream, packet.time_base, packet.pts, packet.dts
                container.mux(copy)
    assert [frame[0] for frame in read(path, 0.4)] == [0, 63, 125, 188]
    assert read(path, 0.4) == sampled(path, 0.4)


def test_frames_that_were_edited_out_use_no_numbers(film, tmp_path):
    data = bytearray(Path(film("b-frames")).read_bytes())
    at = data.index(b"elst") + 12  # its one entry: a length in milliseconds, and a start in the track's units
    data[at : at + 8] = struct.pack(">II", 5300, 12 * 512)
    (path := tmp_path / "trimmed.mp4").write_bytes(data)
    assert 125 < len(read(path)) < 140
    assert read(path, 2) == sampled(path, 2)


def spoiled(source, path, number):
    with av.open(source) as container:
        start, size = [(packet.pos, packet.size) for packet in container.demux(video=0)][number]
    data = bytearray(Path(source).read_bytes())
    data[start + 8 : start + size] = bytes(size - 8)
    path.write_bytes(data)
    return path


def test_damage_under_a_wanted_frame_is_reported_where_it_is(film, tmp_path):
    path = spoiled(film("plain"), tmp_path / "spoiled.mp4", 30)
    frames = read(path, 2)
    assert frames == sampled(path, 2)
    assert [number for number, _, content in frames if isinstance(content, str)] == [30]


def test_a_file_that_is_cut_short_says_where(film, tmp_path):
    data = Path(film("plain", "mkv")).read_bytes()
    (path := tmp_path / "short.mkv").write_bytes(data[: len(data) * 6 // 10])
    assert "incomplete" in read(path, 1)[-1][2]
    assert read(path, 1) == sampled(path, 1)


def watch(fps, keys, lateness, frames, waited=lambda now: 0):
    """The frames that a camera's picker takes, how many it must decode, and the most that one frame waits for."""
    now, taken, work, held, longest = 0.0, [], 0, 0, 0
    picker = KeyFramePicker(fps, lambda: now, lambda: waited(now))
    for number in range(frames):
        now = max(now, number / RATE + lateness())
        held = 1 if number in keys else held + 1
        if (is_wanted := picker.wants(None, 0, number in keys)) or not picker.may_wait:
            work, longest, held = work + held, max(longest, held), 0
        if is_wanted and picker.admits(0, True):
            taken.append(now)
    return taken, work, longest


@settings(max_examples=100)
@given(fps=st.floats(0.2, 12), gaps=st.lists(st.integers(1, 150), min_size=1, max_size=5))
@example(fps=1.0, gaps=[21, 25])
@example(fps=0.5, gaps=[29, 50, 50])
def test_a_camera_keeps_its_rate_whenever_its_key_frames_come(fps, gaps):
    noise = random.Random(0)
    keys = set(itertools.accumulate(gaps * 3000, initial=0))
    taken, _, _ = watch(fps, keys, lambda: noise.uniform(0, 0.02), 120 * RATE)
    assert 0.95 * 120 * fps - 1 <= len(taken) <= 120 * fps + 1.25
    assert max(later - time for time, later in itertools.pairwise(taken)) < 2 / fps + 0.2
    assert all(later - time > 1.7 / fps for time, later in zip(taken, taken[3:], strict=False))


@pytest.mark.parametrize(("fps", "gap", "needed"), [(2, 25, 14), (2, 50, 39), (1, 25, 1), (0.3, 25, 0.3)])
@pytest.mark.parametrize("first", [0, 3, 11, 20])
def test_a_camera_falls_into_step_with_its_key_frames_and_no_frame_waits(fps, gap, needed, first):
    lateness = itertools.cycle([0, 0.03, 0.01, 0, 0.02, 0.005, 0.03])
    taken, work, longest = watch(fps, range(first, 6000, gap), lambda: next(lateness), 6000)
    assert len(taken) == pytest.approx(240 * fps, abs=2)
    slack = MOST_JITTER * RATE * (fps > 1)  # the beat is never moved back to an early key frame
    assert work <= (needed + slack) * 6000 / gap + 3 * gap
    assert longest == 1 or fps < 1


def test_only_key_frames_are_decoded_for_as_long_as_frames_wait_longer_than_those_are_apart():
    def taken_and_decoded(waited, keys=range(0, 1000, 50)):
        return watch(2, keys, lambda: 0, 1000, waited)[:2]

    taken, decoded = taken_and_decoded(lambda now: 2.5)
    assert [time for time in taken if time >= 2] == list(range(2, 40, 2)) and decoded < 75
    assert taken_and_decoded(lambda now: 1.5) == taken_and_decoded(lambda now: 0)
    assert sum(time > 22 for time in taken_and_decoded(lambda now: 2.5 * (now < 21))[0]) >= 35
    assert sum(time > 8 for time in taken_and_decoded(lambda now: 2.5, keys=[0, 50, 100])[0]) >= 62  # none came again
