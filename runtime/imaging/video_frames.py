"""A frame of a video. It stays in the decoder's format until it is wanted, and is then converted small."""

import functools
import threading
from typing import Any

from PIL import Image

from bpre.runtime.imaging.ffmpeg import pyav
from bpre.runtime.imaging.framing import Framing
from bpre.runtime.imaging.pictures import HEADROOM, UPRIGHT, Picture

HDR = (16, 18)  # FFmpeg's numbers for the PQ and HLG transfer curves


class VideoPicture(Picture):
    def __init__(self, frame: Any, orientation: int, pixel_aspect: float) -> None:
        self.frame, self.orientation, self.pixel_aspect = frame, orientation, pixel_aspect

    @property
    def frame_size(self) -> tuple[int, int]:
        size = max(1, round(self.frame.width * self.pixel_aspect)), self.frame.height
        return size[::-1] if self.orientation >= 5 else size

    def read(self, size: int, framing: Framing) -> Image.Image:
        frame, shown, turned = self.frame, self.frame_size, self.orientation >= 5
        width = shown[1] if turned else shown[0]
        left, top, right, bottom = framing.box(*shown)
        across, down = right - left, bottom - top
        target = framing.scaled(across, down, size)
        if across < HEADROOM * target[0] and down < HEADROOM * target[1]:
            target = across, down  # small enough for Pillow's filter, which is CLIP's own
        if self.orientation in (2, 3, 6, 7):
            left = shown[0] - right
        if self.orientation in (3, 4, 7, 8):
            top = shown[1] - bottom
        if turned:
            left, top, across, down, target = top, left, down, across, target[::-1]
        crop = max(1, round(across / width * frame.width)), down, int(left / width * frame.width), top
        layout = frame.width, frame.height, frame.format.name, int(frame.colorspace), int(frame.color_range)
        graph, lock = _scaler(layout, crop, target, frame.color_trc in HDR)
        with lock:
            graph.push(frame)
            plane = graph.pull().planes[0]
        image = Image.frombytes("RGB", target, plane, "raw", "RGB", plane.line_size)
        if self.orientation != 1:
            image = image.transpose(UPRIGHT[self.orientation])
        return image


@functools.lru_cache(maxsize=64)
def _scaler(
    layout: tuple[int, int, str, int, int], crop: tuple[int, ...], target: tuple[int, int], hdr: bool
) -> tuple[Any, threading.Lock]:
    """Crop, shrink and convert to RGB in one pass, with Pillow's bicubic kernel."""
    source = "video_size={}x{}:pix_fmt={}:colorspace={}:range={}:time_base=1/1000:pixel_aspect=1".format(*layout)
    scale = "{}:{}:flags=bicubic+accurate_rnd+full_chroma_int:param0=0:param1=0.5".format(*target)
    if hdr:
        scale += ":out_transfer=bt709:out_primaries=bt709:intent=relative_colorimetric"
    graph = pyav().filter.Graph()
    graph.threads = 1
    graph.link_nodes(
        graph.add("buffer", source),
        graph.add("crop", "{}:{}:{}:{}:exact=1".format(*crop)),
        graph.add("scale", scale),
        graph.add("format", "rgb24"),
        graph.add("buffersink"),
    ).configure()
    return graph, threading.Lock()
