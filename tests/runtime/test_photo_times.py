"""A photo's time is its EXIF time, where that can be true."""

import io
import os
import threading
import time
from contextlib import closing

import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from bpre.runtime import Classifier, Reading, Stream
from bpre.runtime.sources.local import Files, exif_time
from bpre.runtime.sources.watch import WatchedFolder

DATE, IN_UTC, MODIFIED = "2024:05:01 21:30:05", 1714599005, 1750000000
LOCAL = IN_UTC - 2 * 3600


@pytest.fixture(autouse=True)
def central_europe():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


def picture(kind="JPEG", **tags):
    pillow_heif.register_heif_opener(thumbnails=False)
    exif = Image.Exif()
    for name, value in tags.items():
        (exif if name == "DateTime" else exif.get_ifd(ExifTags.IFD.Exif))[ExifTags.Base[name]] = value
    Image.linear_gradient("L").resize((64, 64)).convert("RGB").save(data := io.BytesIO(), kind, exif=exif.tobytes())
    return data.getvalue()


def saved(path, data):
    path.write_bytes(data)
    os.utime(path, (MODIFIED, MODIFIED))
    return str(path)


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"DateTimeOriginal": DATE}, LOCAL),
        ({"DateTimeOriginal": "2024:01:01 01:00:00"}, 1704067200),  # in winter
        ({"DateTimeOriginal": DATE, "OffsetTimeOriginal": "+00:00"}, IN_UTC),
        ({"DateTimeOriginal": DATE, "OffsetTimeOriginal": "-03:30"}, IN_UTC + 12600),
        ({"DateTimeOriginal": DATE, "OffsetTimeOriginal": "-00:30"}, IN_UTC + 1800),
        ({"DateTimeOriginal": DATE, "OffsetTimeOriginal": "+05:45", "SubsecTimeOriginal": "05 "}, IN_UTC - 20699.95),
        ({"DateTimeOriginal": DATE, "OffsetTimeOriginal": "   :  ", "SubsecTimeOriginal": "   "}, LOCAL),
        ({"DateTimeOriginal": DATE, "OffsetTimeOriginal": "+99:00", "SubsecTimeOriginal": "1e9"}, LOCAL),
        ({"DateTimeOriginal": DATE, "DateTime": "2025:01:01 00:00:00", "OffsetTime": "+09:00"}, LOCAL),
        ({"DateTimeOriginal": "0000:00:00 00:00:00", "DateTimeDigitized": DATE}, LOCAL),
        ({"DateTime": DATE, "SubsecTime": "5"}, LOCAL + 0.5),
        ({"DateTimeOriginal": "2024-05-01T21:30:05.25Z"}, IN_UTC + 0.25),
        ({"DateTimeOriginal": "2024/5/1 21:30:05\0\0junk"}, LOCAL),
        ({"DateTimeOriginal": DATE.encode()}, LOCAL),
        *(
            ({"DateTimeOriginal": date}, MODIFIED)
            for date in (
                *("", "    :  :     :  :  ", "0000:00:00 00:00:00", "1970:01:01 00:04:11", "1980:01:03 12:00:00"),
                *("2024:02:30 10:00:00", "2024:05:01 25:00:00", "9999:12:31 23:59:59", "2024:05:01", 7),
            )
        ),
        ({}, MODIFIED),
    ],
)
def test_the_time_of_a_photo(tmp_path, tags, expected):
    (frame,) = Files([saved(tmp_path / "a.jpg", picture(**tags))], Reading()).frames(threading.Event())
    assert frame.time == pytest.approx(expected, abs=1e-4, rel=0)


@pytest.mark.parametrize("kind", ["PNG", "WEBP", "TIFF", "HEIF", "AVIF"])
def test_each_format_that_has_exif_gives_its_time(tmp_path, kind):
    assert exif_time(saved(tmp_path / "a", picture(kind, DateTimeOriginal=DATE))) == LOCAL


@given(st.lists(st.tuples(st.integers(0, 140), st.integers(0, 255)), max_size=6), st.integers(0, 1000))
def test_damage_gives_no_time_or_a_likely_one(changes, length):
    data = bytearray(picture(DateTimeOriginal=DATE, OffsetTimeOriginal="+02:00", SubsecTimeOriginal="12"))
    for place, value in changes:
        data[place] = value
    assert all((found := exif_time(bytes(each))) is None or 6e8 < found < 4.2e9 for each in (data, data[:length]))


def test_a_pipe_is_not_read_for_its_time(tmp_path):
    os.mkfifo(tmp_path / "pipe.jpg")
    assert exif_time(str(tmp_path / "pipe.jpg")) is None  # opening it would wait for a writer


def test_times_that_run_backwards_skip_no_photo_and_a_sites_folder_keeps_its_files_times(tiny_bundle, tmp_path):
    for name, date in (("1.jpg", "2024:05:01 21:30:06"), ("2.jpg", DATE), ("3.jpg", DATE)):
        saved(tmp_path / name, picture(DateTimeOriginal=date))
    classifier = Classifier(tiny_bundle, "cat,dog", method="zero-shot", device="cpu")
    for watch in (False, True):
        with closing(iter(Stream(classifier.fork(), tmp_path, Reading(fps=200, watch=watch)))) as reports:
            seen = [(each.time, each.still) for _, each in zip(range(3), reports, strict=False)]
        assert seen == [(LOCAL + 1, False), (LOCAL, False), (LOCAL, False)]
    with closing(WatchedFolder("gate", str(tmp_path), Reading()).frames(threading.Event())) as frames:
        assert next(frames).time == MODIFIED
