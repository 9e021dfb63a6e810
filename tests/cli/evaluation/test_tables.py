"""Tables of labels, as people type them and spreadsheets save them."""

import math
from datetime import datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from media import write_video
from PIL import Image

from bpre.cli.footage import times
from bpre.cli.footage.table import read_table
from bpre.runtime.classes.cells import as_text
from bpre.runtime.errors import UsageError

CLEAN = "file,label,camera,time\nb.jpg,fermé,gate,20.5\nsub/a.jpg,open,gate,10\nc.jpg,open,yard,5\n"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    (folder / "sub").mkdir()
    for name in ("sub/a.jpg", "b.jpg", "c.jpg"):
        Image.new("RGB", (8, 8)).save(folder / name)
    return folder


@pytest.fixture(scope="module")
def video(folder):
    pytest.importorskip("av")
    return write_video(folder / "clip.mp4", [Image.new("RGB", (32, 32))] * 100, rate=1)


def read(folder, text, **options):
    (folder / "labels.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_table(folder / "labels.csv", **options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        "sep=;\n" + CLEAN.replace(",", ";").replace("20.5", "20,5"),
        "Gate labels,,,\n,,,\n" + CLEAN.replace("\nc.jpg", "\n,,,\n\nfile,label,camera,time\nc.jpg") + "Total,3,,\n",
        CLEAN.replace("file,label,camera,time", "File name, Class ,Camera,Time (s)").replace("sub/", "sub\\"),
        CLEAN.replace("open,gate", "open, GATE"),
        CLEAN.replace(",open", ",'open").replace("20.5", '"20.5"').replace("\n", ",\n"),
        CLEAN.replace("20.5", "2026-01-01T00:00:00.5Z").replace(",10\n", ",2026-01-01 00:59:50+01:00\n"),
        "file,label,camera,date,time\nb.jpg,fermé,gate,1/13/2026,12:00:00.5 AM\n"
        "sub/a.jpg,open,gate,1/12/2026,11:59:50 PM\nc.jpg,open,yard,1/1/2026,5:00\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(folder, text):
    cameras = read(folder, text).cameras
    found = {name: [(shot.content, shot.label_at(0)) for shot in shots] for name, shots in cameras.items()}
    a, b, c = (str(folder / name) for name in ("sub/a.jpg", "b.jpg", "c.jpg"))
    assert found == {"gate": [(a, "open"), (b, "fermé")], "yard": [(c, "open")]}
    assert cameras["gate"][1].time - cameras["gate"][0].time == 10.5


@pytest.mark.parametrize("label", ["6'", "007", "=A1", "'tis", "'quoted'"])
def test_a_label_that_was_marked_as_text_comes_back_as_it_was(folder, label):
    assert [shot.label_at(0) for shot in read(folder, f"file,label\nb.jpg,{as_text(label)}\n").shots()] == [label]


def test_without_times_the_rows_order_holds_and_a_missing_file_is_no_class(folder):
    footage = read(folder, "label,file\nx,c.jpg\n,b.jpg\nz,gone.jpg\ny,sub/a.jpg\n")
    assert [shot.label_at(0) for shot in footage.shots()] == ["x", None, "y"]
    assert footage.labels() == ["x", "y"] and list(footage.missing) == [str(folder / "gone.jpg")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("b.jpg,open\n", "make the first line file,label"),
        ("file,label\n", "none of its rows has a label"),
        ("file,label,label\nb.jpg,x,y\n", "two columns called label"),
        ("file,label\nb.jpg,open, wide\n", "row 2 has more cells"),
        ("file,label\nb.jpg,x\n\nb.jpg,y\n", "rows 2 and 4 give"),
        ("file,label\nnone.jpg,x\n", "--images"),
        ("start,end,label\n0,1,x\n", "--labels"),
        ("file,label,camera\nb.jpg,x,gate\nc.jpg,y,\n", "row 3 has no camera"),
        ("file,label,time\nb.jpg,x,1\nc.jpg,y,\n", "row 3 has no time"),
        ("file,label,time\nb.jpg,x,1.43591E+09\n", "rounded the time in row 2"),
        ("file,label,time\nb.jpg,x,01/02/2026 10:00\nc.jpg,y,02/01/2026 10:00\n", "several dates"),
        ("file,label,time\nb.jpg,x,26-01-31 10:00\nc.jpg,y,26-02-01 10:00\n", "several dates"),
        ("file,label,time\nb.jpg,x,23:50\nc.jpg,y,00:10\n", "add the date"),
        ("file,label,time\nb.jpg,x,46095.33339\n", "count of days"),
        ("file,label,time\nb.jpg,x,noon\n", "row 2 has the time"),
        (b"PK\x03\x04\0\0\x08\0" + bytes(range(256)), "not plain text"),
    ],
)
def test_a_table_in_doubt_is_refused_with_the_cause(folder, text, cause):
    with pytest.raises(UsageError, match=cause):
        read(folder, text)


@given(
    st.lists(st.integers(0, 400 * 86400), min_size=1, max_size=5),
    st.sampled_from(
        ["%Y-%m-%d %H:%M:%S", "%Y:%m:%d %H:%M:%S", "%d.%m.%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%d/%m/%y %H:%M:%S",
         "%d-%b-%y %H:%M:%S", "%A, %B %d, %Y %H:%M:%S"]
    ),
)  # fmt: skip
def test_dates_are_read_rightly_or_not_at_all(offsets, form):
    cells = {
        row: (datetime(2026, 1, 1) + timedelta(seconds=each)).strftime(form) for row, each in enumerate(offsets, 2)
    }
    try:
        found = list(times.moments(cells).values())
    except ValueError as error:
        assert "/" in form and "several dates" in str(error)
    else:
        assert [each - found[0] for each in found] == [each - offsets[0] for each in offsets]


@pytest.mark.parametrize("cells", [("1435910700000", "1435910701500"), ("1,435,910,700", "1,435,910,701.5")])
def test_large_numbers_are_seconds_or_milliseconds(cells):
    assert times.moments(dict(enumerate(cells))) == {0: 1435910700, 1: 1435910701.5}


@pytest.mark.parametrize(
    "text",
    [
        "start,end,label\n0,30,open\n30,61.5,shut\n90,,open\n",
        "From;To;Label\n1:30;;open\n0:00;0:30;open\n0:30;1:01,5;shut\n",
        "time,label\n12:00:00 AM,open\n0:00:30,shut\n00:01:01.500,\n90 s,open\n",
        "file,start,label\nclip.mp4,0,open\nother.mp4,5,x\nclip.mp4,30,shut\nclip.mp4,30,\nclip.mp4,61.5,\nclip.mp4,90,open",
        "start,label,error\n0,open,\n10,,damaged\n30,shut,\n61.5,,\n90,open,\n90,open,cut\n",
        "file,start,label\nsub/clip.mp4,5,x\nclip.mp4,0,open\n./clip.mp4,30,shut\nclip.mp4,61.5,\nclip.mp4,90,open",
    ],
)
def test_a_videos_ranges_read_the_same_however_they_were_typed(folder, video, text):
    (shot,) = read(folder, text, video=video).shots()
    assert shot.spans == (("open", 0, 30), ("shut", 30, 61.5), ("open", 90, math.inf))
    assert [shot.label_at(time) for time in (0, 29.9, 29.99999, 61.5, 99)] == ["open", "open", "shut", None, "open"]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("00:00:00,01:30:00,a\n01:30:00,01:40:00,b", "only 100 seconds long"),
        ("0,20,a\n10,30,b", "rows 2 and 3 overlap"),
        ("10,,a\n10,,b", "rows 2 and 3 overlap"),
        ("20,10,a", "must end after"),
        ("0,1:75,a", "row 2 has '1:75'"),
    ],
)
def test_ranges_that_cannot_be_right_are_refused(folder, video, rows, cause):
    with pytest.raises(UsageError, match=cause):
        read(folder, f"start,end,label\n{rows}", video=video)
