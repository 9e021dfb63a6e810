"""A V4L2 device. Each frame is copied out of the driver's buffer, which goes when the webcam is unplugged."""

from collections.abc import Iterator

from bpre.runtime.errors import FrameError
from bpre.runtime.imaging.ffmpeg import open_container, pyav
from bpre.runtime.sources.cameras.address import Webcam
from bpre.runtime.sources.cameras.demux import NO_PROBING, demux
from bpre.runtime.sources.cameras.messages import Message, Order, RefusedError


def read_webcam(webcam: Webcam, order: Order) -> Iterator[Message]:
    av = pyav()
    wanted = {"input_format": webcam.format, "video_size": webcam.size, "framerate": webcam.rate}
    options = NO_PROBING | {name: value for name, value in wanted.items() if value}
    try:
        container = open_container(webcam.device, format="v4l2", container_options=options)
    except av.ArgumentError:
        if webcam.format:
            raise _not_offered(webcam, f"the format {webcam.format}") from None
        raise FrameError("it is no webcam, or has no format that FFmpeg reads") from None
    # Drivers and FFmpeg both give something else when they cannot give what was asked for.
    given = container.streams.video[0].codec_context
    if webcam.format and webcam.format not in (given.name, given.name == "rawvideo" and given.pix_fmt):
        raise _not_offered(webcam, f"the format {webcam.format}")
    if webcam.size and webcam.size != f"{given.width}x{given.height}":
        raise _not_offered(webcam, f"the size {webcam.size} (its nearest is {given.width}x{given.height})")
    yield from demux(container, order)


def _not_offered(webcam: Webcam, what: str) -> RefusedError:
    return RefusedError(f"it does not offer {what}; `v4l2-ctl -d {webcam.device} --list-formats-ext` lists what it has")
