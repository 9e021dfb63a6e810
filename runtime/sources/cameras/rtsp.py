"""An RTSP camera: over TCP, which loses nothing while the device is busy, and over UDP where that fails."""

import itertools
from collections.abc import Iterator
from contextlib import closing

from bpre.runtime.errors import FrameError
from bpre.runtime.sources.cameras.messages import Message, Opened, Order, Pause
from bpre.runtime.sources.cameras.place import Place
from bpre.runtime.sources.cameras.rtp import FrameAssembler, codec_of
from bpre.runtime.sources.cameras.rtsp_client import RtspClient
from bpre.runtime.sources.cameras.sdp import Medium
from bpre.runtime.sources.tracks import Track


def read_rtsp(place: Place, order: Order) -> Iterator[Message]:
    failures: list[Exception] = []
    for over_udp in (False, True):
        with closing(RtspClient(place, order.trust)) as client:
            medium = client.describe()
            yield Pause(order.timeout)  # this wait is timed here, so that there is a second try
            client.set_timeout(order.timeout)
            try:
                packets = client.play(medium, over_udp)
                first = next(packets)
            except (FrameError, OSError) as error:
                failures.append(error)
                if client.is_secure:  # UDP would carry the video in the clear
                    break
                continue
            client.set_timeout(None)
            yield Pause()
            yield from _video(medium, itertools.chain([first], packets), order)
            return
    raise next((failure for failure in failures if isinstance(failure, TimeoutError)), failures[0])


def _video(medium: Medium, packets: Iterator[bytes], order: Order) -> Iterator[Message]:
    if not (codec := codec_of(medium)):
        from bpre.runtime.sources.cameras.loopback import other_rtp

        yield from other_rtp(medium, packets, order)
        return
    yield Opened(Track(codec))
    assembler = FrameAssembler(medium)
    for packet in packets:
        yield from assembler.push(packet)
