"""A reader ends at once, whatever it is waiting for."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from filming import PROMPTLY, Watching, broadcast, children
from media import write_video
from servers import FakeCamera, Relay, Server, Silent, free_port, reply, wait_for

from bpre.runtime.sources.video import video_file

OVER_TCP = ["rtsp", "rtsps", "rtmp", "rtmps", "http", "https", "tcp"]


@pytest.fixture(autouse=True)
def nothing_is_left():
    yield
    assert children() == []


def test_while_connecting():
    with socket.create_server(("127.0.0.1", 0), backlog=0) as full, ExitStack() as stack:
        for _ in range(4):
            waiting = stack.enter_context(socket.socket())
            waiting.setblocking(False)
            waiting.connect_ex(full.getsockname())
        urls = [f"{scheme}://127.0.0.1:{full.getsockname()[1]}" + "/a/b" * (scheme != "tcp") for scheme in OVER_TCP]
        urls.append(f"udp://127.0.0.1:{free_port(socket.SOCK_DGRAM)}?localaddr=127.0.0.1")
        cameras = [stack.enter_context(Watching(url, timeout=600)) for url in urls]
        wait_for(lambda: len(children()) == len(urls) and all(map(has_socket, children())))
    assert [camera.frames for camera in cameras] == [[]] * len(urls)


def has_socket(process):
    return any("socket" in os.path.realpath(link) for link in Path(f"/proc/{process}/fd").iterdir())


@pytest.mark.parametrize("scheme", OVER_TCP)
def test_in_a_handshake(scheme):
    with Silent() as server, Watching(f"{scheme}://{server.host}" + "/a/b" * (scheme != "tcp"), timeout=600) as camera:
        wait_for(lambda: server.connections)
    assert camera.frames == []


@pytest.mark.parametrize("scheme", ["rtsp", "rtsps", "http", "https"])
def test_a_camera_that_has_stalled(scheme, scenes, certificates):
    own = certificates["own"] if scheme.endswith("s") else None
    with FakeCamera(scheme, scenes[0], certificate=own) as server:
        with Watching(server.url(), timeout=600, trust=(str(certificates["own"]),)) as camera:
            camera.until(scenes[0])
            server.mode = "stall"
            time.sleep(0.1)
        assert camera.errors == []


@pytest.mark.parametrize("scheme", ["rtmp", "rtmps", "tcp", "udp"])
def test_a_broadcast_that_has_stalled(scheme, scenes, certificates, tmp_path):
    if scheme.startswith("rtmp"):
        pytest.importorskip("av", minversion="19", reason="an older PyAV cannot be an RTMP server")
    scenes[0].save(photo := tmp_path / "photo.png")
    port = free_port(socket.SOCK_DGRAM if scheme == "udp" else socket.SOCK_STREAM)
    with Relay(port, certificates["own"] if scheme == "rtmps" else None) as relay:
        theirs, kind, ours = {
            "tcp": (f"tcp://127.0.0.1:{port}?listen", "mpegts", f"tcp://{relay.host}"),
            "udp": (
                f"udp://127.0.0.1:{port}?localaddr=127.0.0.1",
                "mpegts",
                f"udp://127.0.0.1:{port}?localaddr=127.0.0.1",
            ),
        }.get(scheme, (f"rtmp://127.0.0.1:{port}/app/key", "flv", f"{scheme}://{relay.host}/app/key"))
        with (
            broadcast(theirs, kind, photo) as sender,
            Watching(ours, timeout=600, trust=(str(certificates["own"]),)) as camera,
        ):
            camera.until(scenes[0])
            sender.send_signal(signal.SIGSTOP)
            time.sleep(0.1)
    assert camera.errors == []


@pytest.mark.parametrize("path", ["/clip.ts", "/list.m3u8"])
def test_a_download_that_has_stalled(path, scenes, tmp_path):
    clip = write_video(tmp_path / "clip.ts", scenes * 4).read_bytes()

    def answer(request, send):
        if ".m3u8" in request:
            return send(reply(b"#EXTM3U\n#EXT-X-TARGETDURATION:6\n#EXTINF:6,\nclip.ts\n"))
        send(b"HTTP/1.1 200 OK\r\n\r\n" + clip)
        server.closed.wait()

    with Server(answer) as server, Watching(f"http://{server.host}{path}", timeout=600) as camera:
        assert camera.next()
    assert camera.errors == []


@pytest.mark.parametrize("has_writer", [False, True])
def test_named_pipes(tmp_path, has_writer):
    os.mkfifo(raw := tmp_path / "raw")
    os.mkfifo(video := tmp_path / "video.ts")
    stop, frames = threading.Event(), []
    (reader := threading.Thread(target=lambda: frames.extend(video_file(str(video), "v", None, stop)))).start()
    with ExitStack() as stack, Watching(raw, raw=(8, 8), timeout=600) as pipe:
        for path in [raw, video] * has_writer:
            stack.enter_context(path.open("wb", buffering=0)).write(b"half")
        time.sleep(0.1)
        stop.set()
        reader.join(PROMPTLY)
    assert (reader.is_alive(), frames, pipe.frames) == (False, [], [])


def test_stdin():
    program = """
import threading
from bpre.runtime.sources.base import Reading
from bpre.runtime.sources.pipes import RawPipe, stdin_paths
for read in (stdin_paths, RawPipe("stdin", "-", (8, 8), Reading(timeout=600)).frames):
    threading.Timer(0.1, (stop := threading.Event()).set).start()
    assert list(read(stop)) == []
"""
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE) as process:
        process.stdin.write(b"half a line")
        process.stdin.flush()
        assert process.wait(60) == 0


def test_a_cameras_process_dies_with_ours():
    program = """
import sys, threading
from bpre.runtime.sources.base import Reading
from bpre.runtime.sources.choose import choose_sources
next(choose_sources(sys.argv[1:], Reading(timeout=600))[0].frames(threading.Event()))
"""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        with subprocess.Popen([sys.executable, "-c", program, f"tcp://127.0.0.1:{server.getsockname()[1]}"]) as process:
            connection, _ = server.accept()
            process.kill()
        with connection:
            connection.settimeout(PROMPTLY)
            assert connection.recv(1) == b""


def test_a_camera_outlives_its_process(scenes):
    with FakeCamera("rtsp", scenes[0]) as server, Watching(server.url()) as camera:
        camera.until(scenes[0])
        os.kill(*children(), signal.SIGKILL)
        wait_for(lambda: camera.source.reconnects)
    assert len(camera.errors) == 1


PROGRAM = """
import sys, threading
from bpre.runtime import Classifier, Reading, Stream
stream = Stream(Classifier(sys.argv[1], "cat,dog", device="cpu"), sys.argv[2:], Reading(timeout=600))
seen = set()
for report in stream:
    if len(seen := seen | {report.source}) == 2:
        break
"""


@pytest.mark.parametrize("rounds", [2, pytest.param(200, marks=pytest.mark.slow)])
def test_a_program_ends_cleanly_with_its_cameras_stalled(tiny_bundle, scenes, rounds):
    """Two have stalled after a frame, and two in their handshakes."""
    with (
        FakeCamera("rtsp", scenes[0], period=600) as rtsp,
        FakeCamera("http", scenes[1], period=600) as http,
        Silent() as silent,
    ):
        urls = [rtsp.url(), http.url(), f"rtmp://{silent.host}/a/b", f"https://{silent.host}/"]
        for _ in range(rounds):
            command = [sys.executable, "-X", "faulthandler", "-c", PROGRAM, tiny_bundle, *urls]
            ended = subprocess.run(command, capture_output=True, text=True, timeout=120)
            assert (ended.returncode, ended.stderr) == (0, "")
