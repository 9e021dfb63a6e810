"""Reading a source as the pipeline does, in a thread of its own; certificates; and FFmpeg as a server."""

import os
import queue
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

from media import distance, view

from bpre.runtime.errors import FrameError
from bpre.runtime.sources.base import Reading, Source
from bpre.runtime.sources.choose import choose_sources

PROMPTLY = 5  # seconds, on a loaded machine. The timeouts that it is held against are 600.


class Watching:
    def __init__(self, source, *others, **reading):
        is_made = isinstance(source, Source)
        self.source = source if is_made else choose_sources([source, *others], Reading(**reading))[0]
        self.frames, self._fresh, self._stop = [], queue.SimpleQueue(), threading.Event()
        self._thread = threading.Thread(target=self._read, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._stop.set()
        self.source.interrupt()
        self._thread.join(PROMPTLY)
        assert not self._thread.is_alive()

    def _read(self):
        try:
            for frame in self.source.frames(self._stop):
                self.frames.append(frame)
                self._fresh.put(frame)
        finally:
            self._fresh.put(None)

    @property
    def errors(self):
        return [str(frame.image) for frame in self.frames if isinstance(frame.image, FrameError)]

    def next(self):
        """The next frame, or None at the end."""
        return self._fresh.get(timeout=60)

    def all(self):
        return list(iter(self.next, None))

    def until(self, wanted):
        """The first frame that shows the image `wanted`, or the first error if that is FrameError."""
        deadline = time.monotonic() + 60
        while frame := self.next():
            if isinstance(frame.image, FrameError) if wanted is FrameError else shows(frame, wanted):
                return frame
            assert time.monotonic() < deadline, self.errors
        raise AssertionError(f"the source ended: {self.errors}")


def shows(frame, image):
    return not isinstance(frame.image, FrameError) and distance(view(frame.image, 64), view(image, 64)) < 6


def children():
    """The processes that are reading cameras for this one."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            parent = int((folder / "stat").read_text().rpartition(")")[2].split()[1])
            found += [int(folder.name)] * (
                parent == os.getpid() and b"cameras.child" in (folder / "cmdline").read_bytes()
            )
        except OSError:
            pass
    return found


def certificate(path, name, signer=None):
    """A PEM file with a key and a certificate for `name`, such as IP:127.0.0.1."""
    command = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
        "-nodes",
        "-days",
        "2",
    ]
    command += ["-subj", f"/CN={path.stem}", "-addext", f"subjectAltName={name}", "-keyout", "-", "-out", "-"]
    command += ["-CA", signer, "-CAkey", signer] if signer else []
    path.write_bytes(subprocess.run(command, check=True, capture_output=True).stdout)
    return path


BROADCAST = """
import itertools, sys, time, av
from PIL import Image
url, kind, photo = sys.argv[1:]
frame = av.VideoFrame.from_image(Image.open(photo).convert("RGB"))
with av.open(url, "w", format=kind, container_options={"listen": "1"} if kind == "flv" else {}) as container:
    stream = container.add_stream("libx264", 25, {"preset": "ultrafast", "tune": "zerolatency", "g": "5", "crf": "15"})
    stream.codec_context.width, stream.codec_context.height = frame.width, frame.height
    for frame.pts in itertools.count():
        container.mux(stream.encode(frame))
        time.sleep(0.02)
"""


@contextmanager
def broadcast(url, kind, photo):
    """FFmpeg's own server or sender, with H.264 in the container `kind`."""
    with subprocess.Popen([sys.executable, "-c", BROADCAST, url, kind, photo], stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()
