"""Decoding a video's packets to frames, with FFmpeg."""

import struct
from collections.abc import Iterable, Iterator
from typing import Any

from bpre.runtime.cores import usable_cores
from bpre.runtime.errors import FrameError
from bpre.runtime.imaging.ffmpeg import open_container, pyav, reason
from bpre.runtime.imaging.pictures import MAX_PIXELS, Picture
from bpre.runtime.imaging.video_frames import VideoPicture
from bpre.runtime.sources.base import Frame, RateCap

HEALING = 300  # frames after which damage counts as mended, in a stream that sends no key frames
ORIENTATIONS = {  # the signs of a display matrix's first two rows, as an EXIF orientation
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}


def video_stream(container: Any) -> Any:
    stream = container.streams.best("video")
    if stream is None:
        raise FrameError("there is no video in it")
    if stream.codec_context is None:
        raise FrameError("FFmpeg has no decoder for its video")
    return stream


def decode(stream: Any, packets: Iterable[Any], *, midway: bool) -> Iterator[tuple[int, float, Picture | FrameError]]:
    """Each good frame with its number and time, and one error for each damaged stretch.

    A decoder paints over lost data, and later frames build on the paint, so nothing is trusted until the next key
    frame. Nor is it in a stream that is joined `midway`.
    """
    stream.codec_context.options = {"max_pixels": str(MAX_PIXELS)}
    stream.codec_context.thread_type = "AUTO"
    stream.codec_context.thread_count = min(4, max(1, usable_cores() // 2))
    aspect, period = float(stream.sample_aspect_ratio or 1), float(1 / (stream.guessed_rate or 25))
    start: float | None = None
    number, time, orientation, distrust = -1, -period, 0, HEALING * midway
    for packet in packets:
        try:
            frames = [None] if packet.is_corrupt else packet.decode()
        except pyav().FFmpegError:
            frames = [None]
        for frame in frames:
            number += 1
            time += period
            if frame is not None and frame.time is not None:
                start = frame.time - time if start is None else start
                time = frame.time - start
            if frame is None or frame.is_corrupt:
                if not distrust:
                    yield number, time, FrameError("the video is damaged here; skipping to its next key frame")
                distrust = HEALING
                continue
            orientation = orientation or _orientation(frame)
            distrust = 0 if frame.key_frame else max(0, distrust - 1)
            if not distrust:
                yield number, time, VideoPicture(frame, orientation, aspect)


def _orientation(frame: Any) -> int:
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return 1
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    largest = max(abs(a), abs(b), abs(c), abs(d), 1)
    return ORIENTATIONS.get((round(a / largest), round(b / largest), round(c / largest), round(d / largest)), 1)


def recording(container: Any, name: str, fps: float | None) -> Iterator[Frame]:
    """Every frame of a video that has an end, or as many as `fps` admits by the video's own clock."""
    cap, number, time, good = RateCap(fps), -1, 0.0, True
    try:
        stream = video_stream(container)
        for number, time, image in decode(stream, _all_packets(container, stream), midway=False):
            good = not isinstance(image, FrameError)
            if not good or cap.admits(time):
                yield Frame(name, number, time, image, in_video_file=True)
        if number < 0:
            raise FrameError("the video has no frames that can be read")
    except (pyav().FFmpegError, FrameError) as error:
        if good:  # else this damage has had its line
            yield Frame(name, number + 1, time, FrameError(reason(error)))


def _all_packets(container: Any, stream: Any) -> Iterator[Any]:
    end = 0.0
    for packet in container.demux():
        if packet.pts is not None:
            end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        if packet.stream is stream:
            yield packet
    promised = (container.duration or 0) / 1e6
    if container.format.name.startswith(("mov", "matroska")) and end < promised - 1:  # other formats only guess
        raise FrameError(f"the video is incomplete: it stops after {end:.1f} of its {promised:.1f} seconds")


def _open_file(path: str) -> Any:
    return open_container(f"file:{path}")  # the prefix lets a name hold colons


def video_file(path: str, name: str, fps: float | None) -> Iterator[Frame]:
    av = pyav()
    try:
        with _open_file(path) as container:
            yield from recording(container, name, fps)
    except av.FFmpegError as error:
        cause = reason(error) if isinstance(error, OSError) else "the video is empty, damaged or incomplete"
        yield Frame(name, 0, 0.0, FrameError(cause))


def count_frames(path: str, fps: float | None) -> int:
    av = pyav()
    try:
        with _open_file(path) as container:
            stream, seconds = video_stream(container), (container.duration or 0) / 1e6
            frames = stream.frames or seconds * (stream.guessed_rate or 25)
            return max(1, round(min(frames, seconds * fps) if fps else frames))
    except (av.FFmpegError, FrameError):
        return 1
