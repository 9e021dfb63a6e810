"""Cropping, shrinking and converting a video frame to RGB, in one pass of FFmpeg's."""

import functools
import gc
import itertools
import threading
from typing import Any

from PIL import Image

from bpre.runtime.imaging.ffmpeg import pyav

KEPT_GRAPHS = 256  # two for each region of each size of frame, at about half a megabyte
GRAPHS_BETWEEN_COLLECTIONS = 64

# Colour matrices, by their numbers in H.273. FFmpeg refuses the others, where players show the picture.
RGB_MATRIX = 0
UNKNOWN_MATRIX = 2
KNOWN_MATRICES = (1, UNKNOWN_MATRIX, 4, 5, 6, 7, 9)
NEAREST_MATRIX = {10: 9, 14: 9}  # BT.2020 with constant luminance, and ICtCp

# The scaler's flags.
BICUBIC = "bicubic+accurate_rnd+full_chroma_int:param0=0:param1=0.5"  # as Pillow's filter of that name
NEAREST = "neighbor"
AREA = "area"

_graphs_built = itertools.count(1)


def scale_frame(
    frame: Any, crop: tuple[int, int, int, int], target: tuple[int, int], flags: str = BICUBIC
) -> Image.Image:
    """`crop` is a width, a height, a left and a top. The frame's primaries and transfer curve are left as they are."""
    matrix = int(frame.colorspace)
    if matrix not in KNOWN_MATRICES and not (matrix == RGB_MATRIX and frame.format.is_rgb):
        frame.colorspace = matrix = NEAREST_MATRIX.get(matrix, UNKNOWN_MATRIX)
    layout = frame.width, frame.height, frame.format.name, matrix, int(frame.color_range)
    graph, lock = _graph(layout, crop, target, flags)
    with lock:
        graph.push(frame)
        plane = graph.pull().planes[0]
    return Image.frombytes("RGB", target, plane, "raw", "RGB", plane.line_size)


@functools.lru_cache(maxsize=KEPT_GRAPHS)
def _graph(
    layout: tuple[int, int, str, int, int], crop: tuple[int, ...], target: tuple[int, int], flags: str
) -> tuple[Any, threading.Lock]:
    built = next(_graphs_built)
    if built > KEPT_GRAPHS and built % GRAPHS_BETWEEN_COLLECTIONS == 0:
        # In PyAV 18 a graph and its filters hold each other. Python cannot see how much memory hangs on the dropped
        # ones, and would let gigabytes pile up before it collected them.
        gc.collect()
    source = "video_size={}x{}:pix_fmt={}:colorspace={}:range={}:time_base=1/1000:pixel_aspect=1".format(*layout)
    graph = pyav().filter.Graph()
    graph.threads = 1
    graph.link_nodes(
        graph.add("buffer", source),
        graph.add("setparams", "color_primaries=unknown:color_trc=unknown"),  # the scaler refuses some of these
        graph.add("crop", "{}:{}:{}:{}:exact=1".format(*crop)),
        graph.add("scale", "{}:{}:flags={}".format(*target, flags)),
        graph.add("format", "rgb24"),
        graph.add("buffersink"),
    ).configure()
    return graph, threading.Lock()
