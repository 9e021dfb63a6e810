import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from bpre.runtime.backends.cpu import CPU
from bpre.runtime.imaging.framing import fit_image
from bpre.runtime.imaging.views import pack
from bpre.runtime.model.views import view_cutter

SIZE, VIEWS = 32, 6


@given(width=st.integers(1, 900), height=st.integers(1, 900), seed=st.integers(0, 9))
def test_the_graph_cuts_what_pillow_would(photos, width, height, seed):
    image = Image.open(photos[0]).convert("RGB").resize((width, height))
    plain, pixels = fit_image(image, SIZE), CPU.tensor((VIEWS, SIZE, SIZE, 3), "uint8")
    packet = pack(image, plain, VIEWS, seed)
    view_cutter(CPU, pixels)(packet)
    found, canvas = np.array(pixels.read(), int), Image.frombytes("RGB", (2 * SIZE, 3 * SIZE), packet)
    assert (found[0] == np.array(plain)).all()
    for view in range(1, VIEWS):
        start, end, top, bottom = struct.unpack_from(">HxHxHxHx", packet, 3 * SIZE * (6 * SIZE + view))
        assert bottom <= 2 * SIZE
        crop = canvas.crop((min(start, end), top, max(start, end), bottom))
        expected = np.array(crop.resize((SIZE, SIZE), Image.Resampling.BILINEAR))[:, :: 1 if start < end else -1]
        assert found[view] == pytest.approx(expected, abs=1)


def test_crops_follow_the_seed(photos):
    image = Image.open(photos[0]).convert("RGB")
    first, again, other = (pack(image, fit_image(image, SIZE), VIEWS, seed) for seed in (1, 1, 2))
    assert first == again != other
