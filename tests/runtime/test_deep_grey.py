"""Raw thermal counts are stretched, and ordinary deep greyscale is not."""

import io

import numpy as np
import pytest
from media import distance, photo
from PIL import Image

from bpre.runtime.errors import FrameError
from bpre.runtime.imaging.framing import Framing
from bpre.runtime.imaging.pictures import read_image
from bpre.runtime.imaging.video_frames import VideoPicture


@pytest.fixture(scope="module")
def scene(photos):
    """From 0 to 1, and smooth, as heat is."""
    small = photo(next(path for path in photos if path.stem == "coffee"), (40, 30)).convert("F")
    values = np.asarray(small.resize((320, 240), Image.Resampling.BICUBIC), "float64")
    return (values - values.min()) / np.ptp(values)


def shown(scene):
    return Image.fromarray((scene * 255).round().astype("uint8")).convert("RGB")


def saved(array, kind):
    Image.fromarray(array).save(data := io.BytesIO(), kind)
    return data.getvalue()


@pytest.mark.parametrize("dead", [False, True])
@pytest.mark.parametrize(
    ("low", "width", "dtype", "kind", "dead_values"),
    [
        (7850, 300, "uint16", "PNG", (0, 16383)),
        (29_315, 1700, "uint16", "TIFF", (0, 65535)),  # hundredths of a kelvin
        (2930, 170, "uint16", "PPM", (0, 65535)),
        (-3000, 200, "int32", "TIFF", (-32768, 32767)),
        (293, 17, "float32", "TIFF", (np.nan, np.inf)),
        (4, 18, "float32", "TIFF", (-9999, np.nan)),  # degrees Celsius
    ],
)
def test_a_narrow_band_is_stretched(scene, low, width, dtype, kind, dead_values, dead):
    raw = (low + width * scene).astype(dtype)
    if dead:
        raw.flat[::997], raw.flat[5::1201] = dead_values
    for image in (saved(raw, kind), raw):
        assert distance(read_image(image, 224), shown(scene)) < 5


def test_a_small_warm_body_is_not_lost_in_stretched_noise():
    raw = np.random.default_rng(0).integers(7850, 7870, (240, 320)).astype("uint16")
    raw[100:116, 100:116] += 500
    grey = np.asarray(read_image(raw, 224))
    assert grey[:90].max() < 16 and grey[100:116, 100:116].min() > 230


@pytest.mark.parametrize(("low", "width"), [(0, 1), (0, 0.08), (0.45, 0.15), (0.93, 0.05), (0.6, 0)])
def test_ordinary_dark_foggy_and_blank_images_stay_as_they_are(scene, low, width):
    ordinary = low + width * scene
    assert distance(read_image(saved((ordinary * 65535).astype("uint16"), "PNG"), 224), shown(ordinary)) < 0.1


def test_eight_bits_in_a_deep_file_stay_as_they_are(scene):
    faint = shown(0.4 + 0.05 * scene)
    for gain in (1, 257):
        assert read_image(np.asarray(faint)[..., 0].astype("uint16") * gain, 224).tobytes() == faint.tobytes()


def test_floats_that_hold_no_number_are_refused():
    with pytest.raises(FrameError, match="not finite"):
        read_image(np.full((8, 8), np.nan, "float32"), 224)


@pytest.mark.parametrize("name", ["gray16le", "gray16be"])
@pytest.mark.parametrize(("low", "width"), [(7850, 300), (0, 65535)])
def test_deep_grey_video(scene, name, low, width):
    frame = pytest.importorskip("av").VideoFrame.from_ndarray((low + width * scene).astype("uint16"), name)
    picture = VideoPicture(frame, 1, 1.0)
    assert distance(picture.read(224, Framing()), shown(scene)) < 5
    assert distance(picture.read(224, Framing((0, 0, 100, 80))), shown(scene[:80, :100])) < 5
