"""Time `bpre serve`: what HTTP adds to an answer, corrections, the way to a broker, and its cameras under a flood.

    python benchmarks/serve.py [--model DIR] [--calls 150] [--seconds 4]

It needs mosquitto, and keeps to the loopback interface. The smaller the model, the better it resolves what HTTP adds.
The data folder is a temporary one, so set $TMPDIR to time corrections on another disk.
"""

import argparse
import http.client
import io
import json
import multiprocessing
import os
import queue
import secrets
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
from footage import grainy, mosaic
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from bpre.runtime import Classifier
from bpre.runtime.model_choice import default_model

SIZES = {"224x224": (224, 224), "720p": (1280, 720), "4K": (3840, 2160)}
CLASSES = ["cat", "coffee", "rocket"]
HOLD = 0.2  # seconds
CAMERAS, FPS, FLOODERS = 4, 10, 16
PLAIN, GATE, PEN = (f"/api/regions/{name}/all" for name in ("plain", "gate", "pen"))
SITE = """\
mqtt: {{host: 127.0.0.1, port: {port}}}
cameras:
  plain: {{regions: {{all: {{classes: {classes}}}}}}}
  pen: {{regions: {{all: {{classes: {classes}}}}}}}
  gate: {{regions: {{all: {{hold: {hold}, classes: {{open: {{prompts: []}}, closed: {{prompts: []}}}}}}}}}}
"""


@dataclass(frozen=True)
class Access:
    port: int
    token: str


class Connection:
    """It is kept alive."""

    def __init__(self, access: Access) -> None:
        self._wire = http.client.HTTPConnection("127.0.0.1", access.port, timeout=60)
        self._headers = {"Authorization": f"Bearer {access.token}"}

    def send(self, method: str, path: str, body: bytes | None = None) -> tuple[int, bytes]:
        self._wire.request(method, path, body, self._headers)
        reply = self._wire.getresponse()
        return reply.status, reply.read()

    def call(self, method: str, path: str, body: bytes | None = None) -> Any:
        status, text = self.send(method, path, body)
        if status >= 300:
            sys.exit(f"{method} {path}: {status} {text.decode()}")
        return text and json.loads(text)


def scene(size: tuple[int, int], first: int) -> Image.Image:
    return next(grainy([mosaic(size, first)]))


def jpeg(image: Image.Image) -> bytes:
    image.save(data := io.BytesIO(), "JPEG", quality=85)
    return data.getvalue()


def timed(function: Callable[..., Any], *arguments: Any) -> float:
    began = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - began


def spread(seconds: Sequence[float]) -> str:
    """The median and the 95th percentile, as two cells."""
    high = statistics.quantiles(seconds, n=20, method="inclusive")[-1]
    return f"{1e3 * statistics.median(seconds):.1f} | {1e3 * high:.1f}"


def heading(*names: str) -> None:
    print(f"\n| {' | '.join(names)} |\n|---|{'--:|' * (len(names) - 1)}")


@contextmanager
def running(command: Sequence[Any], **options: Any) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(list(map(str, command)), text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def broker(folder: Path) -> Iterator[int]:
    """Gives its port. Its settings are mosquitto's own, so that it may hold back small packets as a user's would."""
    if not (program := shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")):
        sys.exit("Install mosquitto.")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (config := folder / "mosquitto.conf").write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\n")
    with running([program, "-c", config], stderr=subprocess.DEVNULL):
        yield port


@contextmanager
def server(site: Path, model: str) -> Iterator[Access]:
    token, command = secrets.token_hex(), [sys.executable, "-m", "bpre.cli", "serve", site, "--port", 0]
    options = {"env": {**os.environ, "BPRE_TOKEN": token}, "stdout": subprocess.PIPE}
    with running([*command, "--model", model], **options) as process:
        if not (address := process.stdout and process.stdout.readline()):
            sys.exit("The server did not start.")
        yield Access(int(address.rpartition(":")[2].strip("/\n")), token)


def time_classify(access: Access, model: str, calls: int) -> None:
    """The two take turns to go first, and what is added is the difference within each pair."""
    classifier, images = Classifier(model, CLASSES, freeze=True), [jpeg(scene(size, 0)) for size in SIZES.values()]
    api = Connection(access)
    heading("`POST classify`, ms", "Python, median", "95%", "HTTP, median", "95%", "Added, median", "95%")
    for name, image in zip(SIZES, images, strict=True):
        ways = [(classifier.classify, image), (api.call, "POST", f"{PLAIN}/classify", image)]
        pairs = [[timed(*way) for way in ways[::order]][::order] for order in (1, -1) * (5 + calls // 2)][10:]
        columns = *zip(*pairs, strict=True), [served - direct for direct, served in pairs]
        print(f"| {name} JPEG, {len(image) / 1e3:,.0f} KB | {' | '.join(map(spread, columns))} |", flush=True)


def time_corrections(access: Access) -> None:
    """Each is until the reply, by when it is on disk and shows in the state."""

    def teach() -> str:
        image = jpeg(Image.effect_noise((32, 32), 60))
        return api.call("POST", f"{PEN}/examples?label={CLASSES[len(taught) % 3]}", image)["id"]

    api, taught = Connection(access), list[str]()
    heading("Examples in the region", "Correction, median ms", "95%", "Undo, median ms", "95%")
    for count, turns in ((10, 20), (1000, 6)):
        while len(taught) < count:
            taught.append(teach())
        corrections, undos = [], []
        for turn in range(turns):
            state = api.call("POST", "/api/cameras/pen/frames", jpeg(scene((320, 240), turn)))[0]
            corrections.append(timed(api.call, "POST", f"{PEN}/examples?label=cat&frame={state['frame']}"))
            undos.append(timed(api.call, "DELETE", f"{PEN}/examples/{state['frame']}"))
        print(f"| {count:,} | {spread(corrections)} | {spread(undos)} |", flush=True)


def start_cameras(access: Access, site: Path) -> None:
    """Each plays a fast pan, so that no frame is skipped as still."""
    wide = scene((640 + 16 * 100, 360), 0)
    with av.open(str(site.with_name("pan.mp4")), "w") as container:
        stream = container.add_stream("libx264", FPS, {"preset": "superfast"}, width=640, height=360)
        for n in range(100):
            container.mux(stream.encode(av.VideoFrame.from_image(wide.crop((16 * n, 0, 16 * n + 640, 360)))))
        container.mux(stream.encode())
    with site.open("a") as file:
        for n in range(CAMERAS):
            file.write(f"  live{n}: {{source: pan.mp4, fps: {FPS}, regions: {{all: {{classes: {CLASSES}}}}}}}\n")
    api = Connection(access)
    while sum(each["available"] for each in api.call("GET", "/api/cameras") if "live" in each["camera"]) < CAMERAS:
        time.sleep(0.2)


def time_delivery(access: Access, port: int) -> None:
    api, arrivals = Connection(access), queue.SimpleQueue[tuple[str, float]]()
    images = {label: jpeg(scene((320, 240), 7 * n)) for n, label in enumerate(("open", "closed"))}
    for label, image in images.items():
        api.call("POST", f"{GATE}/examples?label={label}", image)
    api.call("POST", "/api/cameras/gate/frames", images["closed"])
    client = Client(CallbackAPIVersion.VERSION2)
    client.on_message = lambda _, __, message: arrivals.put((message.payload.decode(), time.time()))
    client.connect("127.0.0.1", port)
    client.subscribe("bpre/gate/all/state", qos=1)
    client.loop_start()
    arrivals.get(timeout=30)  # the retained one
    delays = []
    for label in list(images) * 20:
        api.call("POST", "/api/cameras/gate/frames", images[label])
        state, arrived = arrivals.get(timeout=30)
        assert state == label
        delays.append(arrived - api.call("GET", GATE)["since"] - HOLD)
    client.disconnect()
    client.loop_stop()
    heading("While the cameras run", "Median ms", "95%", "Most")
    print(f"| From a hold's end to a subscriber | {spread(delays)} | {1e3 * max(delays):.1f} |", flush=True)


def flood(access: Access, request: tuple[str, str, bytes | None], seconds: float) -> Counter[int]:
    """Counts the replies' statuses."""

    def repeat() -> Counter[int]:
        api, statuses = Connection(access), Counter[int]()
        while time.monotonic() < end:
            statuses[api.send(*request)[0]] += 1
        return statuses

    end = time.monotonic() + seconds
    with ThreadPoolExecutor(FLOODERS) as pool:
        return sum((each.result() for each in [pool.submit(repeat) for _ in range(FLOODERS)]), Counter())


def answered_rate(access: Access, seconds: float) -> float:
    def count() -> tuple[float, float]:
        families = text_string_to_metric_families(api.send("GET", "/metrics")[1].decode())
        frames = next(family for family in families if family.name == "bpre_frames").samples
        return sum(each.value for each in frames if "live" in each.labels["camera"]), time.monotonic()

    api = Connection(access)
    first, began = count()
    time.sleep(seconds)
    last, ended = count()
    return (last - first) / (ended - began)


def time_floods(access: Access, seconds: float) -> None:
    image = jpeg(scene(SIZES["720p"], 0))
    floods = {
        "`POST classify`, 720p": (access, ("POST", f"{PLAIN}/classify", image)),
        "Posted frames, 720p": (access, ("POST", "/api/cameras/plain/frames", image)),
        "`GET /api/regions`": (access, ("GET", "/api/regions", None)),
        "Wrong tokens": (Access(access.port, "wrong"), ("GET", "/api/regions", None)),
    }
    # The clients stand for those of other machines, so they get only the cores that the server leaves.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), os.nice, (19,)) as clients:
        clients.submit(flood, access, ("GET", "/healthz", None), 0).result()
        heading(f"{FLOODERS} clients flood", "Replies/s", f"Frames/s of {CAMERAS} cameras", "Of the rate alone")
        alone = answered_rate(access, seconds)
        print(f"| Nothing | | {alone:.1f} | |", flush=True)
        for name, arguments in floods.items():
            statuses = clients.submit(flood, *arguments, seconds + 1)
            time.sleep(0.5)
            rate = answered_rate(access, seconds)
            replies = ", ".join(f"{n / (seconds + 1):.0f} ({code})" for code, n in sorted(statuses.result().items()))
            print(f"| {name} | {replies} | {rate:.1f} | {rate / alone:.0%} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model")
    parser.add_argument("--calls", type=int, default=150, help="for each size of image")
    parser.add_argument("--seconds", type=float, default=4, help="for each flood")
    arguments = parser.parse_args()
    model = arguments.model or default_model()
    with ExitStack() as stack:
        site = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "site.yaml"
        port = stack.enter_context(broker(site.parent))
        site.write_text(SITE.format(port=port, classes=CLASSES, hold=HOLD))
        access = stack.enter_context(server(site, model))
        time_classify(access, model, arguments.calls)
        time_corrections(access)
        start_cameras(access, site)
        time_delivery(access, port)
        time_floods(access, arguments.seconds)


if __name__ == "__main__":
    main()
