"""For the protocols that FFmpeg reads only from a socket of its own: it connects to us, and we to the camera."""

import os
import select
import socket
import ssl
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress

from bpre.runtime.errors import FrameError
from bpre.runtime.imaging.ffmpeg import open_container
from bpre.runtime.sources.cameras.demux import NO_PROBING, QUICK_START, demux
from bpre.runtime.sources.cameras.dial import dial
from bpre.runtime.sources.cameras.heads import read_head
from bpre.runtime.sources.cameras.messages import Message, Order
from bpre.runtime.sources.cameras.place import Place
from bpre.runtime.sources.cameras.sdp import Medium


def other_rtp(medium: Medium, packets: Iterator[bytes], order: Order) -> Iterator[Message]:
    """MJPEG, MPEG-4, MPEG-TS and the rest, as the one stream of an RTSP server that needs no password."""
    key = os.urandom(16).hex()  # other users of the machine can reach the port too
    sdp = "\r\n".join(["v=0", "s=-", f"m=video 0 RTP/AVP {medium.payload_type}", *medium.lines, ""])
    replies = {
        "DESCRIBE": f"Content-Length: {len(sdp)}\r\n\r\n{sdp}",
        "SETUP": "Session: 1;timeout=1000000\r\nTransport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n\r\n",
    }

    def serve(ffmpeg: socket.socket) -> None:
        with ffmpeg.makefile("rb") as requests:
            method = ""
            while method != "PLAY":
                head = read_head(requests)
                if key not in head.first_line:
                    return
                method = head.first_line.split()[0]
                reply = f"RTSP/1.0 200 OK\r\nCSeq: {head.get('cseq')}\r\n" + replies.get(method, "\r\n")
                ffmpeg.sendall(reply.encode("latin-1"))
        for packet in filter(None, packets):
            ffmpeg.sendall(struct.pack(">cBH", b"$", 0, len(packet)) + packet)

    options = (QUICK_START if medium.encoding == "MP2T" else NO_PROBING) | {"rtsp_transport": "tcp"}
    yield from demux(open_container(f"rtsp://127.0.0.1:{_listen(serve)}/{key}", container_options=options), order)


def read_rtmps(place: Place, url: str, order: Order) -> Iterator[Message]:
    """RTMP, through a TLS connection whose certificate we have checked."""
    ready = [dial(place, order.trust)]  # here, so that a failure is reported

    def serve(ffmpeg: socket.socket) -> None:
        with ready.pop() if ready else dial(place, order.trust) as camera:  # logging in takes several connections
            while True:
                is_held = isinstance(camera, ssl.SSLSocket) and camera.pending()
                for end in [camera] if is_held else select.select([camera, ffmpeg], [], [])[0]:
                    end.settimeout(0)  # TLS may have had only something of its own to say
                    try:
                        data = end.recv(1 << 16)
                    except ssl.SSLWantReadError:
                        continue
                    finally:
                        end.settimeout(None)
                    if not data:
                        return
                    (ffmpeg if end is camera else camera).sendall(data)

    login = url.partition("://")[2].partition(place.authority + place.target[:1])[0] if place.login else ""
    application = "/".join(place.target.split("/")[:-1][:3]) or place.target  # as FFmpeg would tell the server
    options = QUICK_START | {"rtmp_tcurl": f"rtmps://{place.authority}{application}"}
    inner = f"rtmp://{login}127.0.0.1:{_listen(serve)}{place.target}"
    yield from demux(open_container(inner, container_options=options), order)


def _listen(serve: Callable[[socket.socket], None]) -> int:
    """Serve until the process ends. Returns the port."""
    listener = socket.create_server(("127.0.0.1", 0))

    def serve_one(connection: socket.socket) -> None:
        with connection, suppress(OSError, FrameError):  # FFmpeg sees the connection end, and reports that
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            serve(connection)

    def accept() -> None:
        while True:
            threading.Thread(target=serve_one, args=listener.accept()[:1], daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    return listener.getsockname()[1]
