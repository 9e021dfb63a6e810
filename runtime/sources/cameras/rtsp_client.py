"""One RTSP session, up to its RTP packets.

FFmpeg's client answers one digest challenge only, and cannot be told to trust one certificate.
"""

import io
import os
import re
import select
import socket
import struct
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from urllib.parse import quote

from bpre.runtime.errors import FrameError
from bpre.runtime.sources.cameras.dial import dial
from bpre.runtime.sources.cameras.heads import LARGEST_HEAD, MOST_REDIRECTS, REDIRECTS, Head, read_head
from bpre.runtime.sources.cameras.login import Login
from bpre.runtime.sources.cameras.place import PRINTABLE, Place
from bpre.runtime.sources.cameras.rtp import Sorter
from bpre.runtime.sources.cameras.sdp import Medium, parse_sdp
from bpre.runtime.sources.cameras.trust import Certificates

LARGEST_BODY = 1 << 20
SESSION_TIMEOUT = 60  # seconds, unless the server says otherwise
RECEIVE_BUFFER = 4 << 20  # a key frame's datagrams come all at once
EMPTY_REPORT = struct.pack(">BBHI", 0x80, 201, 1, 1)  # RTCP
EMPTY_PACKET = struct.pack(">BBHII", 0x80, 0, 0, 0, 0)  # RTP
_FIRST_LINE = re.compile(rb"RTSP/\d\.\d +\d{3}|[A-Z_]+ \S+ RTSP/\d\.\d")


class RtspClient:
    def __init__(self, place: Place, trust: Certificates) -> None:
        self._place, self._trust = place, trust
        self._login = Login(*place.login) if place.login else None
        self._number, self._session, self._keep_alive = 0, "", "OPTIONS"
        self._period, self._due = SESSION_TIMEOUT / 2, 0.0
        self._uri = self._base = place.url
        self._channel = 0
        self._ports: list[socket.socket] = []
        self._reports_to: tuple[str, int] | None = None
        self._early: list[bytes] = []
        self._connect()

    @property
    def is_secure(self) -> bool:
        return self._place.is_secure

    def describe(self) -> Medium:
        for _ in range(MOST_REDIRECTS + 1):
            head, body = self._ask("OPTIONS", self._place.url)  # a failure here says nothing of the stream
            if "GET_PARAMETER" in head.get("public"):
                self._keep_alive = "GET_PARAMETER"
            if head.status not in REDIRECTS and not (head.status == 401 and head.all("www-authenticate")):
                head, body = self._ask("DESCRIBE", self._place.url, {"Accept": "application/sdp"})
            if head.status not in REDIRECTS or not head.get("location"):
                break
            self._place = self._place.follow(os.fsdecode(head.get("location").encode("latin-1")))
            self._login = Login(*self._place.login) if self._place.login else None
            self._hang_up()
            self._connect()
        medium = parse_sdp(_checked(head, body).decode("latin-1"))
        self._base = head.get("content-base") or head.get("content-location") or self._place.url
        self._base = self._base if "://" in self._base else self._place.url
        self._uri = medium.session_control if "://" in medium.session_control else self._base
        return medium

    def play(self, medium: Medium, over_udp: bool) -> Iterator[bytes]:
        if over_udp:
            self._ports = _port_pair(self._socket)
            transport = "RTP/AVP;unicast;client_port={}-{}".format(*(port.getsockname()[1] for port in self._ports))
        else:
            transport = "RTP/AVP/TCP;unicast;interleaved=0-1"
        head, body = self._ask("SETUP", self._track_uri(medium), {"Transport": transport})
        _checked(head, body)
        self._session, transport = head.get("session").partition(";")[0].strip(), head.get("transport")
        if timeout := re.search(r"timeout=\s*([1-9][0-9]{0,5})", head.get("session")):
            self._period = min(int(timeout[1]), SESSION_TIMEOUT) / 2
        if channel := re.search(r"interleaved=([0-9]{1,3})", transport):
            self._channel = int(channel[1])
        elif not over_udp and "_port=" in transport and "TCP" not in transport.upper():
            raise FrameError("it does not send over TCP")
        senders = {self._socket.getpeername()[0], *re.findall(r"source=([0-9a-fA-F.:]+)", transport)}
        if over_udp and (port := re.search(r"server_port=([0-9]{1,5})", transport)) and 0 < int(port[1]) < 65535:
            self._reports_to = self._socket.getpeername()[0], int(port[1]) + 1
            self._ports[0].sendto(EMPTY_PACKET, (self._reports_to[0], int(port[1])))  # this opens a firewall
        _checked(*self._ask("PLAY", self._uri, {"Range": "npt=0.000-"}))
        self._due = time.monotonic() + self._period
        return self._datagrams(senders) if over_udp and not channel else self._interleaved()

    def set_timeout(self, seconds: float | None) -> None:
        self._socket.settimeout(seconds)

    def close(self) -> None:
        if self._session:  # a camera has few sessions, and would keep this one for a minute
            with suppress(OSError):
                self._socket.settimeout(0)
                self._send("TEARDOWN", self._uri)
        self._hang_up()
        for port in self._ports:
            port.close()

    def _connect(self) -> None:
        self._socket = dial(self._place, self._trust)
        self._wire = io.BufferedReader(self._socket.makefile("rb", 0), 1 << 16)

    def _hang_up(self) -> None:
        self._wire.close()
        self._socket.close()

    def _track_uri(self, medium: Medium) -> str:
        """As FFmpeg and VLC do it, and so as cameras expect: appended, even after a query."""
        if "://" in medium.control:
            return medium.control
        if medium.control in ("", "*"):
            return self._uri
        return f"{self._uri.removesuffix('/')}/{medium.control.removeprefix('/')}"

    def _send(self, method: str, uri: str, headers: dict[str, str] | None = None) -> None:
        self._number += 1
        uri = quote(uri.encode("latin-1", "replace"), PRINTABLE)
        fields = {"CSeq": str(self._number), "User-Agent": "bpre", **(headers or {})}
        if self._session:
            fields["Session"] = self._session
        if self._login:
            fields |= self._login.headers(method, uri)
        lines = [f"{method} {uri} RTSP/1.0", *map(": ".join, fields.items()), "", ""]
        self._socket.sendall("\r\n".join(lines).encode("latin-1"))

    def _ask(self, method: str, uri: str, headers: dict[str, str] | None = None) -> tuple[Head, bytes]:
        may_be_closed = self._number > 0 and not self._session  # some servers hang up after a challenge
        while True:
            try:
                self._send(method, uri, headers)
                head, body = self._reply()
            except ConnectionError:
                if not may_be_closed:
                    raise
                may_be_closed, timeout = False, self._socket.gettimeout()
                self._hang_up()
                self._connect()
                self.set_timeout(timeout)
                continue
            if not self._is_challenge(head):
                return head, body
            may_be_closed = True

    def _is_challenge(self, head: Head) -> bool:
        """Whether the request is worth making again, with other credentials."""
        if self._login and head.status == 401:
            return self._login.refused(head.all("www-authenticate"))
        if self._login:
            self._login.accepted()
        return False

    def _reply(self) -> tuple[Head, bytes]:
        while True:
            found = self._next()
            if isinstance(found, tuple):
                return found
            if found and len(self._early) < 256:  # some cameras begin before they have answered PLAY
                self._early.append(found)

    def _next(self) -> bytes | tuple[Head, bytes] | None:
        """The video's next packet, or a reply. None for anything else."""
        wire = self._wire
        first = wire.read(1)
        if first == b"$":
            prefix = wire.read(3)
            packet = wire.read(int.from_bytes(prefix[1:], "big"))
            return packet if prefix and prefix[0] == self._channel and packet else None
        if not first:
            raise ConnectionResetError
        if not first.isupper():
            return None
        line = first + wire.readline(LARGEST_HEAD)
        if line.startswith(b"HTTP/"):
            raise FrameError("it answers in HTTP, so its RTSP is on another port")
        if not _FIRST_LINE.match(line):
            return None
        head = read_head(wire, line.decode("latin-1").strip())
        if (head.length or 0) > LARGEST_BODY:
            raise FrameError(f"its reply has more than {LARGEST_BODY >> 20} MB")
        body = wire.read(head.length or 0)
        if head.status:
            return head, body
        self._socket.sendall(f"RTSP/1.0 200 OK\r\nCSeq: {head.get('cseq')}\r\n\r\n".encode("latin-1"))  # its own ping
        return None

    def _interleaved(self) -> Iterator[bytes]:
        yield from self._early
        while True:
            found = self._next()
            if isinstance(found, bytes):
                yield found
            elif found and self._is_challenge(found[0]):
                self._due = 0
            if time.monotonic() > self._due:
                self._stay_alive()

    def _datagrams(self, senders: set[str]) -> Iterator[bytes]:
        port, sorter = self._ports[0], Sorter()
        while True:
            ready = select.select([port, self._socket], [], [], self._socket.gettimeout() or self._period)[0]
            if not ready and self._socket.gettimeout():
                raise TimeoutError
            if port in ready:
                packet, sender = port.recvfrom(65536)
                if sender[0] in senders and len(packet) > 12:
                    yield from sorter.push(packet, time.monotonic())
            elif ready and isinstance(found := self._next(), tuple) and self._is_challenge(found[0]):
                self._due = 0
            if time.monotonic() > self._due:
                self._stay_alive()

    def _stay_alive(self) -> None:
        self._due = time.monotonic() + self._period
        self._send(self._keep_alive, self._uri)
        if self._reports_to:  # some servers heed only RTCP
            self._ports[1].sendto(EMPTY_REPORT, self._reports_to)
        elif not self._ports and self._channel < 255:
            self._socket.sendall(struct.pack(">cBH", b"$", self._channel + 1, len(EMPTY_REPORT)) + EMPTY_REPORT)


def _checked(head: Head, body: bytes) -> bytes:
    if not 200 <= head.status < 300:
        raise head.failure()
    return body


def _port_pair(control: socket.socket) -> list[socket.socket]:
    """An even port for RTP and the next for RTCP, on the interface that reaches the camera."""
    host, _, *scope = control.getsockname()
    for _ in range(100):
        with ExitStack() as stack, suppress(OSError):
            ports = [stack.enter_context(socket.socket(control.family, socket.SOCK_DGRAM)) for _ in range(2)]
            ports[0].bind((host, 0, *scope))
            ports[1].bind((host, ports[0].getsockname()[1] ^ 1, *scope))
            ports.sort(key=lambda port: port.getsockname()[1])
            ports[0].setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER)
            stack.pop_all()
            return ports
    raise FrameError("there is no free pair of UDP ports")
