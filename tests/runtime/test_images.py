import io
import os
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from media import distance, photo, view
from PIL import ExifTags, Image, ImageCms, ImageOps

from bpre.runtime.errors import FrameError, UsageError
from bpre.runtime.imaging.framing import GREY, Framing
from bpre.runtime.imaging.pictures import decode_image, read_image
from bpre.runtime.imaging.upright import UPRIGHT

pytestmark = pytest.mark.filterwarnings("ignore:Corrupt EXIF")
UNDO = {**UPRIGHT, 6: UPRIGHT[8], 8: UPRIGHT[6]}


@pytest.fixture(scope="module")
def clean(photos):
    return photo(next(path for path in photos if path.stem == "cat"))


def saved(image, kind, **options):
    if kind == "HEIF":
        pytest.importorskip("pillow_heif").register_heif_opener()
    image.save(data := io.BytesIO(), kind, **options)
    return data.getvalue()


def turned(image, orientation, kind, **options):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    stored = image.transpose(UNDO[orientation]) if orientation > 1 else image
    return saved(stored, kind, exif=exif.tobytes() if kind == "HEIF" else exif, **options)


@pytest.fixture(scope="module")
def open_clips():
    transform = pytest.importorskip("open_clip").image_transform(224, is_train=False)

    def pixels(image):
        for step in transform.transforms[:3]:  # those before it becomes a tensor
            image = step(image)
        return image

    return pixels


@given(width=st.integers(20, 900), height=st.integers(20, 900), mode=st.sampled_from(["RGB", "L"]))
def test_pixels_are_open_clips(open_clips, clean, width, height, mode):
    data = saved(clean.resize((width, height)).convert(mode), "JPEG")
    assert view(data).tobytes() == open_clips(Image.open(io.BytesIO(data))).tobytes()


def test_a_full_hd_jpeg_is_still_exact(open_clips, clean):
    data = saved(clean.resize((1920, 1080)), "JPEG")
    assert view(data).tobytes() == open_clips(Image.open(io.BytesIO(data))).tobytes()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "HEIF"])
def test_every_format_gives_the_picture(clean, kind):
    assert distance(view(saved(clean, kind)), view(clean)) < 4


@pytest.mark.parametrize(
    ("kind", "orientation"),
    [("JPEG", n) for n in range(1, 9)] + [(kind, 6) for kind in ("PNG", "WEBP", "TIFF", "HEIF")],
)
def test_exif_turns_the_image_once(clean, kind, orientation):
    data = turned(clean, orientation, kind)
    assert distance(view(data), view(clean)) < 4
    assert distance(view(Image.open(io.BytesIO(data))), view(clean)) < 4
    assert distance(view(read_image(data, 224)), view(clean)) < 4


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("framing", [Framing(), Framing((0.1, 0.2, 0.7, 0.6), "pad")])
def test_a_reduced_jpeg_lies_on_the_full_decodes_grid(clean, orientation, framing):
    data = turned(clean.resize((2001, 1401), Image.Resampling.NEAREST), orientation, "JPEG")
    assert decode_image(data, 96, [framing]).frame_size == (2001, 1401)
    assert distance(view(data, 96, framing), view(Image.open(io.BytesIO(data)), 96, framing)) < 0.7


def test_a_small_region_of_a_large_jpeg_keeps_its_detail(clean):
    data, framing = saved(clean.resize((2000, 1400)), "JPEG"), Framing((900, 500, 300, 300))
    assert view(data, 224, framing).tobytes() == view(Image.open(io.BytesIO(data)), 224, framing).tobytes()


@pytest.mark.parametrize(
    ("dtype", "white", "kind"),
    [
        ("<u2", 65535, "PNG"),
        ("<u2", 4095, "PNG"),
        ("<u2", 65535, "PPM"),
        (">u2", 65535, "TIFF"),
        ("int32", 65535, "TIFF"),
        ("float32", 1, "TIFF"),
        ("float32", 255, "TIFF"),
    ],
)
def test_deep_greyscale_is_scaled(clean, dtype, white, kind):
    grey = clean.convert("L")
    deep = Image.fromarray((np.asarray(grey) / 255 * white + 1e-4 * (white > 255)).astype(dtype))
    assert distance(view(saved(deep, kind)), view(grey)) < 0.1


@pytest.mark.parametrize("kind", ["JPEG", "TIFF"])
def test_cmyk(clean, kind):
    stale = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    assert distance(view(saved(clean.convert("CMYK"), kind)), view(clean)) < 3
    assert distance(view(saved(clean.convert("CMYK"), kind, icc_profile=stale)), view(clean)) < 3


def test_lab(clean):
    assert distance(view(saved(clean.convert("LAB"), "TIFF")), view(clean)) < 2


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_transparency_is_white_whatever_hides_under_it(clean, mode):
    image = clean.quantize(200) if mode == "P" else clean.convert(mode)
    if mode == "P":
        image.putpalette(bytes(image.getpalette()).ljust(768, b"\0"))
    expected = image.convert("RGB")
    expected.paste("white", (0, 0, 160, 240))
    image.paste(255 if mode == "P" else 0, (0, 0, 160, 240))
    data = saved(image, "PNG", **({"transparency": 255} if mode == "P" else {}))
    assert view(data).tobytes() == view(expected).tobytes()


def test_damaged_exif_costs_nothing(clean):
    data = saved(clean, "JPEG", exif=b"Exif\0\0II*\0\xff\xff\xff\x7fnonsense")
    assert view(data).tobytes() == view(saved(clean, "JPEG")).tobytes()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "HEIF"])
def test_a_truncated_file_is_refused(clean, kind):
    data = saved(clean, kind)
    for length in (30, len(data) // 2, len(data) * 9 // 10):
        with pytest.raises(FrameError, match="damaged"):
            read_image(data[:length], 224)


@pytest.mark.parametrize("size", [(320, 240), (2400, 1800)])
def test_a_jpeg_whose_end_was_never_written_is_refused(clean, size):
    data = saved(clean.resize(size), "JPEG")
    with pytest.raises(FrameError, match="incomplete"):
        read_image(data[: len(data) // 2].ljust(len(data), b"\0"), 224)


def test_errors_name_the_cause(tmp_path):
    for image, cause in [(b"", "empty"), (b"<html>", "none of JPEG"), (tmp_path / "x", "No such"), (tmp_path, "dir")]:
        with pytest.raises(FrameError, match=cause):
            read_image(image, 224)


@given(data=st.data(), kind=st.sampled_from(["JPEG", "PNG", "WEBP", "BMP", "GIF"]))
def test_any_damage_gives_a_picture_or_a_frame_error(clean, data, kind):
    damaged = bytearray(saved(clean.resize((40, 30)), kind))
    for place in data.draw(st.lists(st.integers(0, len(damaged) - 1), min_size=1, max_size=4)):
        damaged[place] ^= 0x55
    try:
        assert view(damaged, 32).size == (32, 32)
    except FrameError as error:
        assert str(error)


def test_arrays(clean):
    array, expected = np.asarray(clean), view(clean).tobytes()
    assert view(array).tobytes() == expected
    assert view(np.asfortranarray(array)).tobytes() == expected
    assert view(array[..., ::-1], bgr=True).tobytes() == expected
    assert view(array[..., ::-1].copy(), bgr=True).tobytes() == expected
    wrong = [array / 255, array.astype("uint16"), array.transpose(2, 0, 1), array[..., :2], array[None], array.ravel()]
    for image in wrong:
        with pytest.raises(FrameError, match=r"uint8 of shape \(height, width, 3\)"):
            read_image(image, 224)
    for image in (None, array.tolist(), array[:0]):
        with pytest.raises(FrameError):
            read_image(image, 224)


def test_grey_arrays(clean):
    grey, expected = np.asarray(clean.convert("L")), view(clean.convert("L")).tobytes()
    deep = grey.astype("uint16") * 257
    for image in (
        grey,
        grey[..., None],
        np.asfortranarray(grey),
        deep,
        deep[..., None],
        deep.astype(">u2"),
        grey / 255,
    ):
        assert view(image).tobytes() == view(image, bgr=True).tobytes() == expected


def test_arrays_of_four_channels(clean):
    image = clean.convert("RGBA")
    image.paste(0, (0, 0, 160, 240))
    assert view(np.asarray(image)) == view(np.asarray(image)[..., [2, 1, 0, 3]], bgr=True) == view(image)
    padded = np.pad(np.asarray(clean)[..., ::-1], [(0, 0), (0, 0), (0, 1)])
    assert view(padded, bgr=True) == view(clean)


def test_framing(clean):
    assert view(clean, 120, Framing((0.5, 0, 0.375, 0.5))).tobytes() == clean.crop((160, 0, 280, 120)).tobytes()
    assert view(clean, 120, Framing((160, 0, 120, 120))).tobytes() == clean.crop((160, 0, 280, 120)).tobytes()
    assert view(clean, 80, Framing(fit="pad")).tobytes() == ImageOps.pad(clean, (80, 80), color=GREY).tobytes()
    assert view(clean, 80, Framing(fit="stretch")).tobytes() == clean.resize((80, 80)).tobytes()
    with pytest.raises(FrameError, match="320x240"):
        view(clean, 80, Framing((300, 0, 100, 100)))


@pytest.mark.parametrize("region", [(0, 0, 0, 1), (-1, 0, 5, 5), (0.5, 0.5, 1, 1), (0.5, 0, 9, 9), (0, 0, 1, np.nan)])
def test_impossible_regions_are_refused(region):
    with pytest.raises(UsageError, match="region"):
        Framing(region)


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory with RLIMIT_AS")
def test_huge_and_sliver_images_under_a_memory_cap(tmp_path):
    small = saved(Image.new("RGB", (8, 8)), "PNG")
    for side in (15_000, 60_000):
        header = b"IHDR" + struct.pack(">II", side, side) + small[24:29]
        (tmp_path / f"{side}.png").write_bytes(small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:])
    Image.new("RGB", (60_000, 1)).save(tmp_path / "sliver.png")
    Image.new("L", (16_320, 12_240)).save(tmp_path / "phone.jpg")  # 200 megapixels
    script = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (300 << 20, 300 << 20))
from bpre.runtime.imaging.pictures import decode_image, FrameError
from bpre.runtime.imaging.framing import fit_image
from bpre.runtime.imaging.pictures import decode_image, read_image
for path in sys.argv[1:]:
    try:
        print(fit_image(read_image(path, 224), 224).size)
    except FrameError as error:
        print(error)
"""
    files = [os.fspath(path) for path in sorted(tmp_path.iterdir())]
    done = subprocess.run([sys.executable, "-c", script, *files], capture_output=True, text=True, check=True)
    lines = done.stdout.splitlines()
    assert ["210,000,000 pixels" in line for line in lines[:2]] == [True, True]
    assert (lines[2:], done.stderr) == (["(224, 224)"] * 2, "")
