"""Decoding a video's packets to frames, with FFmpeg."""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from bpre.runtime.cores import usable_cores
from bpre.runtime.errors import FrameError
from bpre.runtime.imaging.ffmpeg import open_container, pyav, reason
from bpre.runtime.imaging.kinds import IMAGE_SUFFIXES
from bpre.runtime.imaging.pictures import MAX_PIXELS, Picture
from bpre.runtime.imaging.video_frames import VideoPicture
from bpre.runtime.sources.base import Frame, RateCap
from bpre.runtime.sources.tracks import Track, all_packets, describe, orientation_of, video_stream
from bpre.runtime.sources.waiting import StoppableReader

HEALING = 300  # frames after which damage counts as mended, in a stream that sends no key frames
Decoded = tuple[int, float, Picture | FrameError]  # with its number and time


def decode(decoder: Any, track: Track, packets: Iterable[Any], *, live: bool) -> Iterator[Decoded]:
    """Each good frame, and one error for each damaged stretch.

    A decoder paints over lost data, and later frames build on the paint, so nothing is trusted until the next key
    frame. Nor is it in a live stream, which is joined midway.
    """
    decoder.options = {"max_pixels": str(MAX_PIXELS)}
    # Each frame thread holds one frame back, and with slice threads H.264 no longer reports damage.
    decoder.thread_type = "AUTO"
    decoder.thread_count = 1 if live else min(4, max(1, usable_cores() // 2))
    start: float | None = None
    number, time, orientation, distrust = -1, -track.period, track.orientation, HEALING * live
    for packet in packets:
        try:
            frames = [None] if packet is not None and packet.is_corrupt else decoder.decode(packet)
        except pyav().FFmpegError:
            frames = [None]
        for frame in frames:
            if frame is not None and frame.pts in track.hidden:
                continue
            number += 1
            time += track.period
            if frame is not None and frame.pts is not None:
                start = frame.pts * track.time_base - time if start is None else start
                time = frame.pts * track.time_base - start
            if frame is None or frame.is_corrupt:
                if not distrust:
                    yield number, time, FrameError("the video is damaged here; skipping to its next key frame")
                distrust = HEALING
                continue
            orientation = orientation or orientation_of(frame)
            distrust = 0 if frame.key_frame else max(0, distrust - 1)
            if not distrust:
                aspect = track.pixel_aspect or float(decoder.sample_aspect_ratio or 1)
                yield number, time, VideoPicture(frame, orientation, aspect)


def recording(decoded: Iterator[Decoded], name: str, fps: float | None) -> Iterator[Frame]:
    """Every frame of a video that has an end, or as many as `fps` admits by the video's own clock."""
    cap, number, time, good = RateCap(fps), -1, 0.0, True
    try:
        for number, time, image in decoded:
            good = not isinstance(image, FrameError)
            if not good or cap.admits(time):
                yield Frame(name, number, time, image, in_video_file=True)
        if number < 0:
            raise FrameError("the video has no frames that can be read")
    except (pyav().FFmpegError, FrameError) as error:
        if good:  # else this damage has had its line
            yield Frame(name, number + 1, time, FrameError(reason(error)), in_video_file=True)


def _decode_file(container: Any) -> Iterator[Decoded]:
    stream = video_stream(container)
    yield from decode(stream.codec_context, describe(stream), all_packets(container, stream), live=False)


@contextmanager
def _open_file(path: str) -> Iterator[Any]:
    with ExitStack() as stack:
        given: Any = f"file:{path}"  # the prefix lets a name hold colons
        if Path(path).suffix.lower() in IMAGE_SUFFIXES:  # FFmpeg would believe the name, so it gets none
            given = stack.enter_context(os.fdopen(os.open(path, os.O_RDONLY), "rb"))
        yield stack.enter_context(open_container(given))


def video_file(path: str, name: str, fps: float | None, stop: threading.Event) -> Iterator[Frame]:
    """`stop` ends the wait for the writer, if the file is a named pipe."""
    av = pyav()
    try:
        with ExitStack() as stack:
            if _is_pipe(path):
                opened = open_container(stack.enter_context(StoppableReader.open(path, stop)))
            else:
                opened = _open_file(path)
            for frame in recording(_decode_file(stack.enter_context(opened)), name, fps):
                if stop.is_set():
                    return
                yield frame
    except (av.FFmpegError, OSError) as error:
        cause = reason(error) if isinstance(error, OSError) else "the video is empty, damaged or incomplete"
        if not stop.is_set():
            yield Frame(name, 0, 0.0, FrameError(cause), in_video_file=True)


def count_frames(path: str, fps: float | None) -> int:
    av = pyav()
    if _is_pipe(path):  # what is read to count would be lost
        return 1
    try:
        with _open_file(path) as container:
            stream, seconds = video_stream(container), (container.duration or 0) / 1e6
            frames = stream.frames or seconds * (stream.guessed_rate or 25)
            return max(1, round(min(frames, seconds * fps) if fps else frames))
    except (av.FFmpegError, OSError, FrameError):
        return 1


def _is_pipe(path: str) -> bool:
    try:
        return Path(path).is_fifo()
    except OSError:  # opening it will say why
        return False
