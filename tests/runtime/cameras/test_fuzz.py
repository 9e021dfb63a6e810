"""Whatever a camera or a user sends, the parsers give a result or one of our own errors."""

import io
import itertools
import socket
from contextlib import closing, suppress
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from servers import jpeg, payloads, rtp_packets

from bpre.runtime.errors import FrameError, UsageError
from bpre.runtime.sources.cameras import rtsp_client, web, web_client
from bpre.runtime.sources.cameras.address import Address, Webcam, former_name, is_address
from bpre.runtime.sources.cameras.child import _cause
from bpre.runtime.sources.cameras.messages import Order
from bpre.runtime.sources.cameras.place import split_url
from bpre.runtime.sources.cameras.rtp import LOST, FrameAssembler, Sorter
from bpre.runtime.sources.cameras.sdp import START_CODE, parse_sdp
from bpre.runtime.sources.cameras.splitter import Splitter
from bpre.runtime.sources.cameras.trust import Certificates
from bpre.runtime.sources.urls import hide_secrets

PICTURES = [jpeg(Image.linear_gradient("L").resize((9, 7)), kind) for kind in ("JPEG", "PNG", "GIF", "BMP", "WEBP")]
ORDER = Order(Webcam("none"), Certificates(), 1, 0, image_once=True, video_once=True)
CHALLENGE = b'WWW-Authenticate: Digest realm="a", nonce="b", qop="auth", algorithm=SHA-256, stale=true, Basic\r\n'
SDP = b"v=0\r\na=control:*\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:t\r\n"
SDP += b"a=fmtp:96 sprop-parameter-sets=Z0I=,aM4=\r\n"
HEADERS = [
    *(b"\r\n", b"\n", b" ", b":", b",", b'"', b"\\", b"=", b";", b"-1", b"9" * 30, b"\xb2", b"\0", b"\r", b"[", b"//"),
    *(b"Content-Length: ", b"Location: ", b"Set-Cookie: ", b"Content-Base: ", b"Content-Encoding: gzip\r\n", CHALLENGE),
]


@st.composite
def mangled(draw, originals, words):
    data = draw(st.sampled_from(originals))
    for _ in range(draw(st.integers(0, 4))):
        at, cut = draw(st.integers(0, len(data))), draw(st.sampled_from([0, 0, 1, 5, 40, 10**6]))
        data = data[:at] + draw(st.sampled_from(words) | st.binary(max_size=6)) + data[at + cut :]
    return data


class Wire:
    """A socket whose camera says one thing, and hangs up."""

    family = socket.AF_INET

    def __init__(self, said):
        self._said = said

    def makefile(self, mode, buffering=None):
        file, self._said = io.BytesIO(self._said), b""
        return file if buffering == 0 else io.BufferedReader(file)

    def getpeername(self):
        return "127.0.0.1", 9

    def __getattr__(self, name):
        return lambda *arguments: None


def survives(module, said, read):
    wires = itertools.chain(map(Wire, said), iter(lambda: Wire(b""), None))
    with mock.patch.object(module, "dial", lambda place, trust: next(wires)):
        try:
            read()
        except Exception as error:
            if "fault in bpre" in _cause(error, ORDER):
                raise


@given(
    said=st.lists(
        mangled(
            [
                b"HTTP/1.1 401 No\r\nContent-Length: 0\r\nConnection: close\r\n" + CHALLENGE + b"\r\n",
                b"HTTP/1.0 302 Found\r\nSet-Cookie: a=b\r\nLocation: http://u:p@127.0.0.1:9/x?y\r\n\r\n",
                b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n"
                % (len(PICTURES[0]), PICTURES[0]),
                b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x\r\n\r\n--b\r\n\r\n" + b"\r\n--b\r\n\r\n".join(PICTURES),
                *(b"HTTP/1.0 200 OK\r\n\r\n" + picture for picture in PICTURES),
            ],
            [*HEADERS, b"\xff\xd8\xff", b"\xff\xd9", b"\xff\xe1\xff\xff", b"GIF89a", b"BM\0\0\0\0\0\0\0\0"],
        ),
        max_size=4,
    ),
    pictures=st.lists(st.sampled_from(PICTURES), max_size=4),
    between=st.text("-\r\n:b 0", max_size=20),
    step=st.integers(1, 400),
)
def test_http(said, pictures, between, step):
    def split(data, step):
        splitter = Splitter()
        return [picture for at in range(0, len(data), step) for picture in splitter.feed(data[at : at + step])]

    with mock.patch.object(web, "web_video", return_value=[]):  # from there on it is FFmpeg's to parse
        survives(web_client, said, lambda: list(web.read_web(split_url("http://u:p@127.0.0.1:9/"), ORDER)))
    assert split(b"".join(between.encode() + picture for picture in pictures), step) == pictures
    assert split(b"".join(said), step) == split(b"".join(said), 10**6)


OK = b"RTSP/1.0 200 OK\r\nCSeq: 1\r\n"
SESSION = [
    b"RTSP/1.0 401 No\r\n" + CHALLENGE + b"\r\n",
    OK + b"Public: GET_PARAMETER\r\n\r\n",
    OK + b"Content-Base: rtsp://127.0.0.1:9/a/\r\nContent-Length: %d\r\n\r\n%s" % (len(SDP), SDP),
    OK + b"Session: 1;timeout=9\r\nTransport: RTP/AVP/TCP;interleaved=0-1\r\n\r\n",
    OK + b"\r\n",
    b"$\0\0\x10\x80\xe0" + bytes(10) + b"\x65\x88ab" + b"OPTIONS * RTSP/1.0\r\nCSeq: 7\r\n\r\n" + b"$\1\0\1x",
]
SDP_WORDS = [b"m=video 0 RTP/AVP ", b"a=control:", b"a=rtpmap:96 ", b"a=fmtp:96 ", b"sprop-sps=", b"$", b"999"]


@given(
    said=st.lists(
        mangled(
            [b"".join(SESSION), b"RTSP/1.0 302 Moved\r\nLocation: rtsp://127.0.0.1:9/b\r\n\r\n"], HEADERS + SDP_WORDS
        ),
        max_size=3,
    ),
    sdp=mangled([SDP], HEADERS + SDP_WORDS),
)
def test_rtsp(said, sdp):
    def play():
        with closing(rtsp_client.RtspClient(split_url("rtsp://u:p@127.0.0.1:9/"), Certificates())) as client:
            medium = client.describe()
            medium.parameter_sets()
            list(client.play(medium, over_udp=False))

    survives(rtsp_client, said, play)
    with suppress(FrameError):
        parse_sdp(sdp.decode("latin-1")).parameter_sets()


@given(
    codec=st.sampled_from(["H264", "H265"]),
    bodies=st.lists(st.binary(max_size=60).map(lambda body: body.replace(b"\0", b"\1")), min_size=1, max_size=5),
    size=st.integers(4, 50),
    first=st.integers(65520, 65535),
    data=st.data(),
)
def test_rtp(codec, bodies, size, first, data):
    def assembled(packets):
        medium = parse_sdp(f"m=video 0 RTP/AVP 96\na=rtpmap:96 {codec}/90000")
        assembler, sorter = FrameAssembler(medium), Sorter()
        ordered = [each for now, packet in enumerate(packets) for each in sorter.push(packet, now * tick)]
        return [frame.data for packet in ordered for frame in assembler.push(packet)]

    frames = [START_CODE + (b"\x65" if codec == "H264" else b"\x26\1") + b"\x88" + body for body in bodies]
    numbers, tick = itertools.count(first), 0
    packets = [each for n, frame in enumerate(frames) for each in rtp_packets(payloads(codec, frame, size), numbers, n)]
    assert assembled([packets[0], *data.draw(st.permutations(packets[1:60])), *packets[60:]]) == frames
    tick = 0.06
    assembled(data.draw(st.lists(mangled(packets, [LOST, b"\x18", b"\x60", b"\x7c\x85", b"\x62\1\x93", b"\xbf"]))))


WORDS = ["rtsp", "http", "://", "/", ":", "@", "?", "&", "=", ";", "#", "[", "]", "%", "127.0.0.1", "9", " ", "\n"]
WORDS += ["${PATH}", "${", "}", "/dev/video0", "size=", "channel=", "..", "sha256:", "\udce9", "٣"]
TEXT = st.lists(st.sampled_from(WORDS) | st.text(max_size=3), max_size=14).map("".join)


@given(
    start=st.sampled_from(["", "rtsp://", "http://127.0.0.1"]), text=TEXT, secret=st.text("Zq@/:?#;%[] ", max_size=8)
)
def test_addresses(start, text, secret):
    hide_secrets(text := start + text)
    with suppress(UsageError):
        Webcam.parse(text)
    with suppress(UsageError):
        if is_address(text):
            assert split_url(Address.parse(text).url.reveal())
            former_name(text)
    with suppress(FrameError):
        place = split_url("http://u:p@camera.invalid/a/b").follow(text)
        assert place.login != (b"u", b"p") or place.host == "camera.invalid"
    with suppress(UsageError):
        Certificates.parse([f"sha256:{text}"])
    for url in (f"rtsp://admin:Z{secret}q@127.0.0.1:9/a", f"http://127.0.0.1:9/a?pwd=Z{secret}q&channel=1"):
        assert not {"Z", "q"} & set(hide_secrets(url))
        with suppress(UsageError):
            assert not {"Z", "q"} & set(repr(Address.parse(url)))
