"""`bpre serve` on 8 RTSP cameras of 1080p H.264 with 4 regions each, at 2 frames a second:

python benchmarks/site_load.py MODEL [--height 1080]

First with a tenth of the regions changing all the time, and then with all of them. The cameras run on the same cores.
"""

import argparse
import itertools
import json
import struct
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import av
from footage import grainy, mosaic, write_video
from PIL import ImageChops
from prometheus_client.parser import text_string_to_metric_families
from timing import print_row

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from servers import FakeCamera, payloads, rtp_packets
from sites import Served

CAMERAS = 8
RATE = 25  # frames a second that each sends
BITS = 2  # a second, for each pixel of a frame: 4 Mbit at 1080p
MARGIN = 32  # pixels between what moves and the next region, which the codec would otherwise disturb
LOOP = 4  # seconds
SETTLING = 30  # seconds, in which every region has its first frames encoded
SECONDS = 60  # so long that each still region is looked at again
BOXES = [[n % 2 / 2, n // 2 / 2, 0.5, 0.5] for n in range(4)]


class Replay(FakeCamera):
    """It sends coded frames over and over, in time."""

    def __init__(self, frames: list[list[bytes]]) -> None:
        super().__init__("rtsp", None, LOOP / len(frames))
        self._frames = frames

    def _play(self, connection, send, port) -> None:
        numbers, began = itertools.count(), time.monotonic()
        with suppress(OSError):
            for count, parts in enumerate(itertools.cycle(self._frames)):
                time.sleep(max(0, began + count * self.period - time.monotonic()))
                packets = rtp_packets(parts, numbers, round(count * self.period * 90_000))
                send(b"".join(struct.pack(">cBH", b"$", 2, len(packet)) + packet for packet in packets))


def coded(folder: Path, size: tuple[int, int], moving: tuple[int, int]) -> list[list[bytes]]:
    """The top left of the picture, of the size `moving`, pans."""
    scene = mosaic(size)

    def frame(number: int):
        (image := scene.copy()).paste(ImageChops.offset(scene.crop((0, 0, *moving)), 6 * number, 0))
        return image

    images, bits = grainy(map(frame, range(2 * LOOP * RATE))), BITS * size[0] * size[1]
    video = write_video(folder / "camera.h264", images, RATE, b=str(bits), bf="0", sc_threshold="0")
    with av.open(str(video)) as container:
        frames = [payloads("H264", bytes(packet), 1400) for packet in container.demux() if packet.size]
    return frames[LOOP * RATE :]  # by then the encoder has found its bit rate, as a camera's has


def metrics(site: Served) -> dict[str, list[float]]:
    families = text_string_to_metric_families(site.api.get("/metrics").text)
    return {family.name: [sample.value for sample in family.samples] for family in families}


def family_usage(parent: int) -> tuple[float, float]:
    """Megabytes and CPU seconds of a process and its children. Memory that they share counts once."""
    megabytes = seconds = 0.0
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            fields = (folder / "stat").read_text().rpartition(")")[2].split()
            if str(parent) in (folder.name, fields[1]):
                seconds += (int(fields[11]) + int(fields[12])) / 100
                megabytes += int((folder / "smaps_rollup").read_text().split("Pss:")[1].split()[0]) * 1024 / 1e6
    return megabytes, seconds


def measure(name: str, model: str, folder: Path, footage: list[list[list[bytes]]]) -> None:
    regions = {f"r{n}": {"box": box, "classes": ["a cat", "a rocket", "grass"]} for n, box in enumerate(BOXES)}
    with ExitStack() as stack:
        urls = [stack.enter_context(Replay(frames)).url() for frames in footage]
        cameras = {f"c{n}": {"source": url, "regions": regions} for n, url in enumerate(urls)}
        folder.mkdir()
        site = stack.enter_context(Served(folder, model, json.dumps({"cameras": cameras})))
        time.sleep(SETTLING)
        first, (_, used), began, oldest, peak = metrics(site), family_usage(site.process.pid), time.monotonic(), 0, 0
        while (seconds := time.monotonic() - began) < SECONDS:
            time.sleep(0.5)
            last, (megabytes, used_by_now) = metrics(site), family_usage(site.process.pid)
            oldest, peak = max(oldest, *last["bpre_camera_last_frame_age_seconds"]), max(peak, megabytes)
    answers, skipped = (
        [b - a for a, b in zip(first[key], last[key], strict=True)] for key in ("bpre_frames", "bpre_frames_skipped")
    )
    rates = [count / len(BOXES) / seconds for count in answers]
    cells = f"{min(rates):.2f} to {max(rates):.2f}", f"{1 - sum(skipped) / sum(answers):.0%}", f"{oldest:.1f}"
    print_row(name, *cells, f"{(used_by_now - used) / seconds:.2f}", f"{peak:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=lambda text: str(Path(text).resolve()))
    parser.add_argument("--height", type=int, default=1080, help="of each camera's frames")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, model, (width, height) = Path(scratch), arguments.model, (arguments.height * 16 // 9, arguments.height)
        parts = (1, 1), (width // 2 - MARGIN, height // 2 - MARGIN), (width, height)
        idle, one, every = (coded(folder, (width, height), moving) for moving in parts)
        print_row("regions changing", "answers a second, each", "encoded", "longest wait, s", "cores", "MB")
        measure("3 of 32", model, folder / "some", [one] * 3 + [idle] * (CAMERAS - 3))
        measure("all", model, folder / "all", [every] * CAMERAS)


if __name__ == "__main__":
    main()
