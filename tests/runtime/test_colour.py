"""Wide colour, HDR, and the crop that a file asks for."""

import io
import struct

import numpy as np
import pillow_heif
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from media import distance, photo, view
from PIL import ExifTags, Image, ImageCms, PngImagePlugin, features

from bpre.runtime.errors import FrameError
from bpre.runtime.imaging.colour import coded_profile
from bpre.runtime.imaging.pictures import read_image

needs_avif = pytest.mark.skipif("avif" not in features.get_supported_modules(), reason="Pillow reads AVIF from 11.3")
FROM_SRGB = {  # in linear light, by the numbers of H.273
    9: [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]],
    12: [[0.8225, 0.1775, 0.0], [0.0332, 0.9668, 0.0], [0.0171, 0.0724, 0.9105]],
}
CODES = [(9, 13), (12, 13), (9, 16), (9, 18)]


def saved(image, kind, **options):
    pillow_heif.register_heif_opener()
    image.save(data := io.BytesIO(), kind, **options)
    return data.getvalue()


@pytest.fixture(scope="module")
def clean(photos):
    return photo(next(path for path in photos if path.stem == "coffee"))


def widened(image, primaries, transfer=13):
    signal = np.asarray(image) / 255
    light = np.where(signal < 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4) @ np.transpose(
        FROM_SRGB[primaries]
    )
    if transfer == 16:
        power = (light * 203 / 10_000) ** 0.1593
        signal = ((0.8359 + 18.8516 * power) / (1 + 18.6875 * power)) ** 78.8438
    elif transfer == 18:
        scene = (light * 203 / 1000) ** (1 / 1.2)
        signal = np.where(scene < 1 / 12, np.sqrt(3 * scene), 0.17883 * np.log(np.abs(12 * scene - 0.28467)) + 0.55991)
    else:
        signal = np.where(light < 0.0031308, light * 12.92, 1.055 * light ** (1 / 2.4) - 0.055)
    return Image.fromarray((signal * 255).round().clip(0, 255).astype("uint8"))


def cropped_avif(image, box, orientation=1):
    """Pillow writes no crop, so the box of a colour profile of the same size is turned into one."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    data = saved(image, "AVIF", quality=90, speed=10, icc_profile=bytes(28), exif=exif)
    left, top, right, bottom = box
    fractions = right - left, 1, bottom - top, 1, left + right - image.width, 2, top + bottom - image.height, 2
    data = bytearray(data.replace(b"colrprof" + bytes(28), b"clap" + struct.pack(">8i", *fractions)))
    first = data.index(b"ipma") + 15
    data[data.index(4, first)] |= 0x80  # a crop must be marked as needed
    return bytes(data)


@needs_avif
@pytest.mark.parametrize(("orientation", "turn"), [(1, 0), (6, 270)])
def test_avif_is_cropped_and_then_turned(clean, orientation, turn):
    box = (40, 20, 200, 140)
    data, expected = cropped_avif(clean, box, orientation), clean.crop(box).rotate(turn, expand=True)
    assert distance(read_image(data, 224), expected) < 3
    assert distance(read_image(Image.open(io.BytesIO(data)), 224), expected) < 3


def test_heif_is_cropped_once(clean):
    odd = clean.crop((0, 0, 201, 133))  # the encoder pads this, and states a crop
    data = saved(odd, "HEIF", quality=95)
    assert b"clap" in data
    assert distance(read_image(data, 224), odd) < 3


@pytest.mark.parametrize(("primaries", "transfer"), CODES)
@pytest.mark.parametrize("kind", [pytest.param("AVIF", marks=needs_avif), "HEIF", "PNG"])
def test_colours_that_are_given_by_number(clean, kind, primaries, transfer):
    wide = widened(clean, primaries, transfer)
    if kind == "AVIF":
        data = saved(wide, kind, quality=100, speed=10, subsampling="4:4:4")
        data = data.replace(b"nclx\0\1\0\x0d", b"nclx" + struct.pack(">HH", primaries, transfer))
    elif kind == "HEIF":
        data = saved(wide, kind, quality=95, chroma=444, color_primaries=primaries, transfer_characteristics=transfer)
    else:
        (chunks := PngImagePlugin.PngInfo()).add(b"cICP", bytes([primaries, transfer, 0, 1]))
        data = saved(wide, kind, pnginfo=chunks)
    assert distance(view(data), view(clean)) < min(2.5, distance(view(wide), view(clean)) / 2)


@pytest.mark.parametrize("kind", [pytest.param("AVIF", marks=needs_avif), "HEIF", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_a_wide_profile_is_applied_once(clean, kind, mode):
    quality = {} if kind == "TIFF" else {"quality": 100}
    data = saved(widened(clean, 9).convert(mode), kind, icc_profile=coded_profile(9, 13), **quality)
    assert distance(view(data), view(clean)) < 3
    assert view(read_image(data, 224)) == view(data)


def test_a_jpegs_profile_counts_only_where_its_pixels_are_not_open_clips(clean):
    wide, profile = widened(clean, 9), coded_profile(9, 13)
    assert view(saved(wide, "JPEG", icc_profile=profile)) == view(saved(wide, "JPEG"))
    assert distance(view(saved(wide.resize((2400, 1800)), "JPEG", icc_profile=profile)), view(clean)) < 3


@pytest.mark.parametrize(
    "profile", [ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), b"nonsense"], ids=len
)
def test_srgb_and_damaged_profiles_change_nothing(clean, profile):
    assert read_image(saved(clean, "PNG", icc_profile=profile), 224).tobytes() == clean.tobytes()


@needs_avif
@settings(max_examples=150)
@given(place=st.integers(32, 300), new=st.binary(min_size=1, max_size=4))
def test_damaged_boxes_give_a_picture_or_a_frame_error(clean, place, new):
    data = cropped_avif(clean.resize((32, 32)), (4, 4, 20, 20))
    try:
        assert read_image(data[:place] + new + data[place + len(new) :], 32).mode == "RGB"
    except FrameError as error:
        assert str(error)
