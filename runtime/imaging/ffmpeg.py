"""FFmpeg, through PyAV, which the `video` extra brings."""

from typing import Any

from bpre.runtime.errors import FrameError, require


def pyav() -> Any:
    return require("av", "video")


def open_container(address: Any, **options: Any) -> Any:
    """`av.open`, for a video whose title or other tags may not be UTF-8."""
    av = pyav()
    if int(av.__version__.split(".")[0]) < 19:  # Python 3.10 gets no later one, and these refuse such tags
        options["metadata_errors"] = "replace"
    return av.open(address, **options)


def reason(error: Exception) -> str:
    """What went wrong. The full text of an FFmpeg error is never used, as it quotes the address, password and all."""
    if isinstance(error, FrameError):
        return str(error)
    return getattr(error, "strerror", None) or type(error).__name__
