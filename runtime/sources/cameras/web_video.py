"""Video over HTTP: streams, files and HLS. FFmpeg takes them apart, and every byte comes through our own client."""

import io
import os
import re
import tempfile
from collections.abc import Iterator
from typing import Any

from bpre.runtime.errors import FrameError
from bpre.runtime.imaging.ffmpeg import open_container
from bpre.runtime.sources.cameras.demux import QUICK_START, demux
from bpre.runtime.sources.cameras.messages import Message, Order
from bpre.runtime.sources.cameras.web_client import NotFoundError, Reply, WebClient

LARGEST_PLAYLIST = 16 << 20
LARGEST_ENCRYPTED_SEGMENT = 256 << 20
ENDLESS = 2_000_000_000  # some cameras claim an enormous length for a stream
HLS = {
    "http_persistent": "0",  # these two reach into FFmpeg's own HTTP client
    "http_multiple": "0",
    "extension_picky": "0",  # that guards local files, which `open_link` never opens
}


class Playlists:
    """What HLS's playlists have said, and FFmpeg does not pass on."""

    longest_segment = 0.0  # seconds
    is_live = False

    def note(self, text: bytes) -> None:
        if target := re.search(rb"#EXT-X-TARGETDURATION:([0-9]{1,3})", text):
            self.longest_segment = float(target[1])
            self.is_live = True
        self.is_live &= b"#EXT-X-ENDLIST" not in text


class WebFile:
    """A reply's body, as a file for FFmpeg. One of known length can seek, by asking again."""

    def __init__(
        self, client: WebClient, reply: Reply, playlists: Playlists, chunks: Iterator[bytes] | None = None
    ) -> None:
        self.name = reply.place.url  # a playlist's links start from here
        self.length = reply.length if chunks is None or not reply.head.get("content-encoding") else None
        self._client, self._reply, self._chunks = client, reply, chunks or iter(reply.read, b"")
        self._held, self._position, self._wanted = b"", 0, 0
        self._playlists, self._is_playlist = playlists, False
        self._can_resume = bool(reply.head.get("accept-ranges").lower() == "bytes" and self.length)

    def seekable(self) -> bool:
        return self.length is not None and (self.length < ENDLESS or self._can_resume)

    def tell(self) -> int:
        return self._wanted

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._wanted = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._wanted, os.SEEK_END: self.length or 0}[whence]
        return self._wanted

    def read(self, size: int) -> bytes:
        if self.length is not None and self._wanted >= self.length:
            return b""
        if self._wanted < self._position or (self._can_resume and self._wanted > self._position + (1 << 20)):
            self._ask_again()
        data = self._next(size)
        if not data and self._can_resume:  # a server hangs up on a reader that is slow
            self._ask_again()
            data = self._next(size)
        self._is_playlist |= not self._wanted and b"#EXT" in data[:64]
        if self._is_playlist:
            self._playlists.note(data)
        self._wanted += len(data)
        if self._is_playlist and self._wanted > LARGEST_PLAYLIST:
            raise FrameError(f"its playlist has more than {LARGEST_PLAYLIST >> 20} MB")
        return data

    def close(self) -> None:
        self._reply.close()
        self._held = b""

    def _next(self, size: int) -> bytes:
        while self._position + len(self._held) <= self._wanted:
            self._position += len(self._held)
            self._held = next(self._chunks, b"")
            if not self._held:
                return b""
        return self._held[self._wanted - self._position :][:size]

    def _ask_again(self) -> None:
        self._reply.close()
        self._reply = self._client.get(self._reply.place, self._wanted)
        self._chunks, self._held = iter(self._reply.read, b""), b""
        self._position = self._wanted if self._reply.head.status == 206 else 0


def web_video(
    client: WebClient, reply: Reply, chunks: Iterator[bytes], order: Order, kind: str | None
) -> Iterator[Message]:
    def open_link(url: str, flags: int, options: dict[str, str]) -> Any:
        place = reply.place.follow(url.removeprefix("crypto+"))
        start, end = int(options.get("offset", 0)), int(options.get("end_offset", 0)) or None
        try:
            part = client.get(place, start, end)
        except NotFoundError:
            if playlists.is_live and ".m3u" not in url:
                return io.BytesIO()  # a live stream's segment has expired, or is a gap
            raise
        file = WebFile(client, part, playlists)
        if end and part.head.status != 206:  # the server has sent the whole
            file.seek(start)
            file.length = end
        return _decrypted(file, options) if url.startswith("crypto+") else file

    playlists = Playlists()
    file = WebFile(client, reply, playlists, chunks)
    options = QUICK_START | HLS if kind == "hls" else QUICK_START
    options = options | {"protocol_whitelist": "none"}  # a reply may not make FFmpeg open anything by itself
    container = open_container(file, format=kind, container_options=options, io_open=open_link)
    # A live MP4 has a duration too, which is its first fragment's.
    in_fragments = container.format.name.startswith("mov") and not any(stream.frames for stream in container.streams)
    has_end = (bool(container.duration) and not in_fragments) or (kind != "hls" and 0 < (file.length or 0) < ENDLESS)
    yield from demux(container, order, has_end, playlists.longest_segment)


def _decrypted(segment: WebFile, options: dict[str, str]) -> io.BytesIO:
    """HLS's AES-128. FFmpeg has the cipher, but only as a protocol, which needs a file."""
    with tempfile.NamedTemporaryFile() as file:
        while chunk := segment.read(1 << 20):
            file.write(chunk)
            if file.tell() > LARGEST_ENCRYPTED_SEGMENT:
                raise FrameError(f"an encrypted segment has more than {LARGEST_ENCRYPTED_SEGMENT >> 20} MB")
        segment.close()
        file.flush()
        keys = {"key": options["key"], "iv": options["iv"]}
        with open_container(f"crypto:{file.name}", format="data", container_options=keys) as plain:
            return io.BytesIO(b"".join(map(bytes, plain.demux())))
