"""Each answer drawn on its frame, with what the model saw: as images, one image that is kept current, or a video."""

import io
import logging
import time
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from bpre.cli.console import printable
from bpre.cli.running.display import clock
from bpre.runtime.errors import FrameError, UsageError
from bpre.runtime.imaging.ffmpeg import pyav
from bpre.runtime.imaging.framing import WHOLE, Framing, view_of
from bpre.runtime.imaging.pictures import Picture, decode_image
from bpre.runtime.learning.learner import Result
from bpre.runtime.pipeline.reports import Report
from bpre.runtime.sources.base import Source, slug
from bpre.runtime.sources.files import is_image, is_video
from bpre.runtime.storage import write_atomically

log = logging.getLogger(__name__)

PICTURE, PANEL, MARGIN = (960, 540), 256, 16
SIZE = PICTURE[0] + PANEL, PICTURE[1]
BACK, INK, FAINT, ACCENT = (24, 24, 28), (240, 240, 240), (160, 160, 168), (80, 220, 120)
MARK = "annotated by bpre"  # in each file's head; one without it is never overwritten
IMAGES, VIDEOS = (".jpg", ".jpeg"), (".mp4", ".mkv")


class Annotator:
    def __init__(self, target: Path, sources: Sequence[Source]) -> None:
        self._paths = {source.name: source.own_path(target) if len(sources) > 1 else target for source in sources}
        self._finite = {source.name for source in sources if source.finite}
        self._kind = "" if target.is_dir() else target.suffix.lower()
        self._videos: dict[str, _Video] = {}
        self._warned = False
        if self._kind not in IMAGES + VIDEOS:
            if self._kind and (is_image(target.name) or is_video(target.name) or target.exists()):
                raise UsageError(f"--annotate takes a folder, or a file that ends in {', '.join(IMAGES + VIDEOS)}.")
            self._kind, self._paths = "", dict.fromkeys(self._paths, target)
        elif self._kind in VIDEOS:
            pyav()
        for path in self._paths.values():
            if any(source.reads(path) for source in sources):
                raise UsageError(f"{path} is among the sources, so its pictures would be read. Annotate elsewhere.")
            _check_ours(path)
        (target.parent if self._kind else target).mkdir(parents=True, exist_ok=True)
        self._fonts = _font(22), _font(14)

    def add(self, report: Report, printed: bool) -> None:
        """One image is kept current with every frame, and the other kinds show the frames whose lines are printed.

        A picture that cannot be made or kept costs one warning: the answers matter more.
        """
        if report.result is None or report.image is None or not (printed or self._kind in IMAGES):
            return
        try:
            canvas = _frame(decode_image(report.image, PICTURE[1], [WHOLE]), report.framing)
            self._draw_panel(canvas, report, report.result)
            self._write(canvas, report)
        except (FrameError, OSError, UsageError) as error:
            if not self._warned:
                log.warning("Cannot annotate frame %d of %s: %s", report.frame, report.source, error)
            self._warned = True

    def close(self) -> None:
        for video in self._videos.values():
            video.close()

    def _write(self, canvas: Image.Image, report: Report) -> None:
        path = self._paths[report.camera]
        if self._kind in VIDEOS:
            if report.camera not in self._videos:
                self._videos[report.camera] = _Video(path)
            self._videos[report.camera].add(canvas, report)
            return
        canvas.save(data := io.BytesIO(), "JPEG", quality=88, comment=MARK)
        if self._kind:
            write_atomically(path, data.getbuffer())
            return
        # A camera's numbers start over with each run.
        if report.camera not in self._finite and not report.in_video_file:
            name = f"{slug(report.camera)}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime(report.time))}"
        else:
            name = slug(report.source)
        _check_ours(path := path / f"{name}-{report.frame:06}.jpg")
        path.write_bytes(data.getbuffer())

    def _draw_panel(self, canvas: Image.Image, report: Report, result: Result) -> None:
        (large, small), draw = self._fonts, ImageDraw.Draw(canvas)
        left, width = PICTURE[0] + MARGIN, PANEL - 2 * MARGIN

        def write(text: str, y: int, font: ImageFont.FreeTypeFont, ink: tuple[int, ...], room: int = width) -> None:
            text = " ".join(printable(text).split())[:80]
            while font.getlength(text) > room:
                text = text.removesuffix("...")[:-1] + "..."
            draw.text((left, y), text, ink, font)

        write("What the model saw", 10, small, FAINT)
        canvas.paste(view_of(report.pixels).resize((width, width)), (left, 32))
        write(result.label, 268, large if large.getlength(result.label) <= width else small, ACCENT)
        for row, (label, score) in enumerate(result.top):
            y = 306 + 32 * row
            write(label, y, small, INK, width - 44)
            draw.text((left + width, y), f"{score:.0%}", INK, small, anchor="ra")
            draw.rectangle((left, y + 19, left + width * score, y + 22), FAINT if row or result.unknown else ACCENT)
        write(f"zero-shot: {result.zero_shot_label}", 474, small, FAINT)
        write(f"frame {report.frame}" + ", still" * report.still + ", blank" * result.blank, 494, small, FAINT)
        write(clock(report), 514, small, FAINT)


def _frame(whole: Picture, framing: Framing) -> Image.Image:
    """The whole frame, dimmed where the model does not look."""
    (width, height), image = whole.frame_size, whole.read(PICTURE[1], WHOLE)
    left, top, right, bottom = framing.box(width, height)
    if framing.fit == "crop":
        side = min(right - left, bottom - top)
        left, top = (left + right - side) // 2, (top + bottom - side) // 2
        right, bottom = left + side, top + side
    scale = min(PICTURE[0] / width, PICTURE[1] / height)
    bright = image.resize((max(1, round(width * scale)), max(1, round(height * scale))))
    x, y = round(left * scale), round(top * scale)
    seen = x, y, max(x + 1, round(right * scale)), max(y + 1, round(bottom * scale))
    picture = bright.point(lambda value: value * 0.45)
    picture.paste(bright.crop(seen), (x, y))
    ImageDraw.Draw(picture).rectangle((x, y, seen[2] - 1, seen[3] - 1), outline=ACCENT, width=2)
    canvas = Image.new("RGB", SIZE, BACK)
    canvas.paste(picture, ((PICTURE[0] - picture.width) // 2, (PICTURE[1] - picture.height) // 2))
    return canvas


class _Video:
    """Fragmented, so that it plays even if the run is killed."""

    def __init__(self, path: Path) -> None:
        self._av = pyav()
        self._container = self._av.open(f"file:{path}", "w", container_options={"movflags": "frag_keyframe+empty_moov"})
        self._container.metadata["comment"] = MARK
        self._stream = self._container.add_stream("libx264", 30, {"preset": "ultrafast", "g": "60", "threads": "1"})
        self._stream.width, self._stream.height = SIZE
        self._stream.codec_context.time_base = Fraction(1, 1000)
        self._last: Report | None = None
        self._milliseconds = 0

    def add(self, canvas: Image.Image, report: Report) -> None:
        """Frames keep their source's pace, but none stays for longer than a second."""
        if self._last:
            gap = report.time - self._last.time if report.source == self._last.source else 1
            self._milliseconds += max(1, round(1000 * min(gap, 1)))
        frame = self._av.VideoFrame.from_image(canvas)
        frame.pts, frame.time_base, self._last = self._milliseconds, Fraction(1, 1000), report
        self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        self._container.mux(self._stream.encode())
        self._container.close()


def _check_ours(path: Path) -> None:
    if path.is_file():
        with path.open("rb") as file:
            if (head := file.read(4096)) and MARK.encode() not in head:
                raise UsageError(f"{path} exists, and bpre did not draw it. Annotate to another name.")


def _font(size: int) -> ImageFont.FreeTypeFont:
    try:
        return ImageFont.truetype("DejaVuSans.ttf", size)  # it has many more scripts than Pillow's own
    except OSError:
        return ImageFont.load_default(size)  # type: ignore[return-value]
