"""What a camera and its child process tell each other."""

from dataclasses import dataclass

from bpre.runtime.errors import FrameError
from bpre.runtime.sources.cameras.address import Address, Webcam
from bpre.runtime.sources.cameras.trust import Certificates
from bpre.runtime.sources.tracks import Track


@dataclass(frozen=True)
class Order:
    """What the child is to read."""

    address: Address | Webcam
    trust: Certificates
    timeout: float
    period: float  # seconds from one snapshot to the next
    image_once: bool  # an image is a file, and no snapshot
    video_once: bool  # a video that has an end is read in full, at the reader's pace


@dataclass(frozen=True)
class Pause:
    """All is well, and the timeout is to begin after this many seconds."""

    seconds: float = 0.0


@dataclass(frozen=True)
class Still:
    """An image in a format of its own, such as JPEG."""

    data: bytes
    in_motion: bool
    was_asked_for: bool = False  # it is the first of a reply, and requests keep to the rate already


@dataclass(frozen=True)
class Opened:
    """A video, whose packets follow."""

    track: Track
    is_recording: bool = False
    burst: float = 0.0  # seconds of video that come at once, as a segment of HLS does


@dataclass(frozen=True)
class Coded:
    """A packet of that video."""

    data: bytes
    is_key: bool
    arrived: float  # by time.monotonic, which all processes share
    pts: int | None = None
    is_corrupt: bool = False
    is_hidden: bool = False  # later frames build on it, but it was edited out


@dataclass(frozen=True)
class Finished:
    """A file has been sent in full."""


@dataclass(frozen=True)
class Failed:
    cause: str  # in our own words: a library's or a server's may quote the address
    is_refusal: bool = False


Message = Pause | Still | Opened | Coded | Finished | Failed


class RefusedError(FrameError):
    """Trying again is unlikely to help: the password, the path or the certificate is wrong."""
