"""Passing on the video of a container that FFmpeg has opened."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from bpre.runtime.sources.cameras.messages import Coded, Finished, Message, Opened, Order, Pause, Still
from bpre.runtime.sources.tracks import all_packets, describe, first_orientation, video_stream

QUICK_START = {
    "analyzeduration": "500000",  # microseconds; with the next option, a slow camera is open after its first frame
    "fpsprobesize": "0",
}
NO_PROBING = QUICK_START | {"probesize": "32"}  # for what names its streams up front. Probing waits for eight frames.


def demux(container: Any, order: Order, has_end: bool = False, burst: float = 0.0) -> Iterator[Message]:
    stream = video_stream(container)
    track, is_recording = describe(stream), has_end and order.video_once
    packets: Iterator[Any] = (packet for packet in all_packets(container, stream, has_end) if packet.size)
    if container.format.name.startswith(("mov", "matroska")):
        stream.codec_context.thread_count = 1
        orientation, packets = first_orientation(packets)
        track = replace(track, orientation=orientation)
    are_stills = track.codec == "mjpeg" and not is_recording  # each stands alone, so only those wanted are decoded
    if not are_stills:
        yield Opened(track, is_recording, burst)
    due = time.monotonic()
    for packet in packets:
        if are_stills:
            yield Still(bytes(packet), in_motion=True)
        else:
            yield Coded(
                bytes(packet), packet.is_keyframe, time.monotonic(), packet.pts, packet.is_corrupt, packet.is_discard
            )
        if has_end and not is_recording:  # a file that stands for a camera plays by its own clock
            due += (packet.duration or 0) * track.time_base or track.period
            if (pause := due - time.monotonic()) > 0:
                if pause > order.timeout / 2:
                    yield Pause(pause)
                time.sleep(pause)
    if has_end:
        yield Finished()
