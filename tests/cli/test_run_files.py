"""What `bpre run` leaves on disk: its table, and its files sorted by class."""

import csv
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from media import photo, write_video
from PIL import ExifTags, Image
from servers import wait_for

from bpre.cli.running.display import clock
from bpre.cli.running.folder_names import folder_names, safe_name
from bpre.cli.running.sorting import UNREADABLE, FileSorter
from bpre.cli.running.table import RunTable
from bpre.runtime import BpreError, Reading, UsageError
from bpre.runtime.classes.cells import as_text
from bpre.runtime.learning.learner import Result
from bpre.runtime.pipeline.reports import Report
from bpre.runtime.sources.base import SourceFile
from bpre.runtime.sources.choose import choose_sources
from bpre.runtime.sources.local import Files

NOON = 1714564800.0
CLASSES = ["deer", "fox", "empty"]


def report(path, label, time=NOON, camera="files", **facts):
    result = label and Result(label, 0.912, ((label, 0.912),), label, 0, label == "unknown")
    file = SourceFile(str(path), **facts)
    return Report(str(path), 0, time, camera, result, None if label else "cut", in_video_file=file.is_video, file=file)


def rows(path, delimiter=","):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, delimiter=delimiter, strict=True))


def tree(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def made(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


@contextmanager
def files_of_at_most(size):
    """The kernel then takes a part of a write and refuses the rest, as it does on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.fixture
def card(tmp_path):
    (tmp_path / "card").mkdir()
    return tmp_path / "card"


@pytest.fixture
def table(card, tmp_path):
    def table(watch=False, events=False, decimal_comma=False, name="out.csv"):
        sources = choose_sources([f"gate={card}"], Reading(watch=True)) if watch else [Files([str(card)], Reading())]
        return RunTable(tmp_path / name, sources, events, decimal_comma)

    return table


@pytest.fixture
def sorter(card, tmp_path):
    return lambda link=None, target=tmp_path / "sorted": FileSorter(
        target, [Files([str(card)], Reading())], CLASSES, link
    )


@pytest.mark.parametrize(
    "name",
    [
        *("=1+1", "+a", "-a", "@a", "\t=a", "\uff1da", "#N/A", "'a", "007", "1/2", "1-2", "1e5", "$5", "R$ 5", ".5"),
        *(",5", "(5)", "Mar 1", "März 1", "déc. 24", "Mo 1. Mai", "TRUE", "Wahr"),
    ],
)
def test_a_name_that_a_spreadsheet_would_read_otherwise_is_marked_as_text(name):
    assert as_text(name) == f"'{name}" and as_text(f"gate {name}") == f"gate {name}"


@given(st.text(st.sampled_from("a7é猫=,;\"' \t\r\n"), min_size=1, max_size=6), st.booleans())
def test_any_name_comes_back_from_the_table(tmp_path_factory, name, decimal_comma):
    path = tmp_path_factory.mktemp("table") / "out.csv"
    RunTable(path, [], False, decimal_comma).add(report(path.with_name(name), name, 12.48, is_video=True))
    (row,) = rows(path, ";" if decimal_comma else ",")
    assert path.parent / row["file"] == path.with_name(name) and as_text(row["file"]) == row["file"]
    assert row["label"] == row["zero_shot_label"] == as_text(name)
    assert (row["start"], row["score"]) == (("12,4800", "0,9120") if decimal_comma else ("12.4800", "0.9120"))


def test_a_table_that_exists_is_never_lost(table, card, tmp_path):
    table(watch=True).add(report(card / "a.jpg", "deer", camera="gate"))
    before = (tmp_path / "out.csv").read_bytes()
    for options in ({}, {"watch": True, "events": True}, {"watch": True, "decimal_comma": True}):
        with pytest.raises(UsageError, match="give another name"):
            table(**options)
    for name in ("out.xlsx", "nowhere/out.csv"):
        with pytest.raises(UsageError):
            table(name=name)
    assert tree(tmp_path) == {"out.csv": before}

    (running := table(watch=True)).add(report(card / "b.jpg", None, camera="gate"))
    assert [(row["file"], row["camera"], row["label"], row["error"]) for row in rows(tmp_path / "out.csv")] == [
        ("card/a.jpg", "gate", "deer", ""),
        ("card/b.jpg", "gate", "", "cut"),
    ]
    (tmp_path / "out.csv").rename(tmp_path / "may.csv")
    running.add(report(card / "c.jpg", "fox"))
    assert [row["label"] for row in rows(tmp_path / "out.csv")] == ["fox"]
    (tmp_path / "out.csv").write_text("saved;by;a;spreadsheet\n")
    with pytest.raises(BpreError, match="left untouched"):
        running.add(report(card / "d.jpg", "fox"))
    assert (tmp_path / "out.csv").read_text() == "saved;by;a;spreadsheet\n"


@pytest.mark.parametrize("lost", [1, 2, 3, 4, 9, 40])
def test_a_torn_row_swallows_no_other(table, card, tmp_path, lost):
    table(watch=True).add(report(card / "a.jpg", "deer"))
    os.truncate(tmp_path / "out.csv", (tmp_path / "out.csv").stat().st_size - lost)
    table(watch=True).add(report(card / "b.jpg", "fox"))
    assert [row["label"] for row in rows(tmp_path / "out.csv")] == ["deer", "fox"]


def test_a_full_disk_leaves_no_part_of_a_row_or_a_file(table, sorter, card, tmp_path):
    (running := table()).add(each := report(made(card / "a.jpg", bytes(5000)), "deer"))
    before = tree(tmp_path)
    with files_of_at_most(len(before["out.csv"]) + 10):
        for add in (running.add, sorter().add):
            with pytest.raises(BpreError, match="Make room"):
                add(each)
    assert tree(tmp_path) == before


def test_a_photo_from_1970_shows_a_date_and_a_video_a_position():
    assert clock(report("a.jpg", "cat", time=400 * 86400)).startswith("1971-")
    assert clock(report("a.mp4", "cat", time=61.5, is_video=True)) == "0:01:01.5"


def test_sorting_overwrites_nothing_and_a_second_run_adds_only_what_is_new(sorter, card, tmp_path):
    target = tmp_path / "sorted"
    made(target / "deer" / "IMG_1.JPG", b"the user's own")
    files = [made(card / "DCIM" / folder / "IMG_1.JPG", folder.encode()) for folder in ("100", "101", "102")]
    os.utime(files[0], ns=(0, 1_600_000_000_123_456_789))
    first = sorter()
    for file in files[:2]:
        first.add(report(file, "deer"))
    by_content = {content: name for name, content in tree(target).items()}
    assert set(by_content) == {b"the user's own", b"100", b"101"} and by_content[b"the user's own"] == "deer/IMG_1.JPG"
    assert (target / by_content[b"100"]).stat().st_mtime_ns == files[0].stat().st_mtime_ns

    (target / "fox").mkdir()
    shutil.move(target / by_content[b"101"], target / "fox")  # a correction
    before, second = tree(target), sorter()
    for file in files:
        second.add(report(file, "empty"))
    assert tree(target) == before | {"empty/IMG_1.JPG": b"102"}
    assert len(tree(card)) == 3


def test_a_photo_that_gave_an_error_is_sorted_once_it_has_an_answer(sorter, card, tmp_path):
    for label in (None, None, "fox", None):
        sorter().add(report(made(card / "a.jpg", b"a"), label))
    assert set(tree(tmp_path / "sorted")) == {f"{UNREADABLE}/a.jpg", "fox/a.jpg"}


def test_links_lead_to_the_file_and_a_symbolic_one_is_no_copy(sorter, card, tmp_path):
    each = report(made(card / "a.jpg", b"a"), "fox")
    for link in ("hard", "symbolic") * 2:
        sorter(link, tmp_path / link).add(each)
        (path,) = (tmp_path / link / "fox").iterdir()
        assert path.samefile(card / "a.jpg") and path.is_symlink() == (link == "symbolic")
    sorter(None, tmp_path / "symbolic").add(each)
    shutil.rmtree(card)
    assert list(tree(tmp_path / "symbolic").values()) == [b"a"]


@pytest.mark.parametrize(
    ("labels", "folders"),
    [
        (["empty"] * 30 + ["deer"] * 4 + ["empty", "fox"] * 2, {"empty", "deer"}),
        (["unknown"] * 30 + ["deer"] * 4, {"deer"}),
        (["unknown"] * 30 + ["deer"], {"unknown"}),
        (["deer", "fox", "fox", None], {"fox"}),
        ([None], {UNREADABLE}),
    ],
)
def test_a_video_goes_to_each_class_that_lasts_a_second(sorter, card, tmp_path, labels, folders):
    running = sorter()
    for clip in (made(card / "a.mp4", b"a"), made(card / "b.mp4", b"b")):
        for number, label in enumerate(labels, 1):
            running.add(report(clip, label, number / 4, is_video=True, ends=number == len(labels)))
    assert set(tree(tmp_path / "sorted")) == {f"{folder}/{name}.mp4" for folder in folders for name in "ab"}


def test_a_watched_image_is_sorted_as_it_was_answered_and_a_lost_file_stops_nothing(sorter, card, tmp_path):
    (running := sorter()).add(report(card / "gone.jpg", "fox"))
    running.add(report(made(card / "now.jpg", b"newer"), "fox", content=b"answered", modified=10**18))
    assert tree(tmp_path / "sorted") == {"fox/now.jpg": b"answered"}
    assert (tmp_path / "sorted/fox/now.jpg").stat().st_mtime == 1e9


def test_what_cannot_be_sorted_is_refused_at_once(sorter, card, tmp_path):
    (tmp_path / "alias").symlink_to(card)
    for target in (card, card / "sorted", tmp_path / "alias" / "sorted", made(tmp_path / "file", b"") / "sorted"):
        with pytest.raises(UsageError, match="another"):
            sorter(target=target)
    for spec, reading, link in (("-", Reading(raw=(8, 8)), None), (card, Reading(watch=True), "hard")):
        with pytest.raises(UsageError):
            FileSorter(tmp_path / "sorted", choose_sources([spec], reading), CLASSES, link)


def test_folders_keep_their_classes_names_where_they_can():
    names = ["unknown", "a/b", "a_b", "Unknown", "..", "NUL", "Rehbock (ä)", "lost+found", "dog?"]
    assert [folder[:11] for folder in map(folder_names(names).get, names)] == [
        *("unknown", "a_b-c14cddc", "a_b", "Unknown-b76", "__", "_NUL", "Rehbock (ä)", "_lost+found", "dog_"),
    ]
    assert safe_name("12:30:01 \udce9" + "é" * 200 + ".JPG") == "12_30_01 _" + "é" * 93 + ".JPG"


@given(st.lists(st.text("aA/\\.: _\n", min_size=1, max_size=3).map(lambda a: a * 70) | st.text("aA/. _", min_size=1)))
def test_each_class_has_a_folder_of_its_own_on_any_disk(names):
    folders = list(folder_names(names).values())
    assert len({folder.lower() for folder in folders}) == len(set(names))
    for folder in folders:
        assert folder == folder.strip(". ") and 0 < len(folder.encode()) < 256 and not set(folder) & set("/\\:\n")


@pytest.fixture
def command(tiny_bundle):
    return ["run", "--model", tiny_bundle, "--device", "cpu", "--classes", "007,cat/dog,=café"]


def test_a_card_becomes_a_table_and_class_folders(bpre, command, card, photos, tmp_path):
    pytest.importorskip("av")
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = "2024:05:01 21:30:05"
    for number, path in enumerate(photos[:4]):
        photo(path).save(made(card / f"10{number}" / "IMG.JPG", b""), exif=exif)
    clip = write_video(card / "clip.mp4", [photo(photos[0], (64, 48))] * 3)
    os.utime(clip, (0, datetime(2024, 5, 2, 3).timestamp()))
    made(card / "cut.jpg", photos[0].read_bytes()[:2000])
    done = bpre(*command, ".", "--output", "table.csv", "--sort", "../sorted", cwd=card)
    assert done.returncode == 0, done.stderr

    lines, table = list(map(json.loads, done.stdout.splitlines())), rows(card / "table.csv")
    assert [(Path(row["file"]), row["label"]) for row in table] == [
        (Path(line["source"]), as_text(line.get("label", ""))) for line in lines
    ]
    assert [(row["time"], row["start"]) for row in table[:7]] == [("2024-05-01 21:30:05", "")] * 4 + [
        ("2024-05-02 03:00:00", start) for start in ("0.0000", "0.1000", "0.2000")
    ]
    expected = {
        (safe_name(line.get("label", UNREADABLE)), (card / line["source"]).read_bytes())
        for line in (*lines[:5], lines[-1])
    }
    assert sorted((name.split("/")[0], data) for name, data in tree(tmp_path / "sorted").items()) == sorted(expected)


def test_a_watched_file_is_done_only_once_it_is_sorted_and_a_kill_keeps_the_rows(bpre, command, card, photos, tmp_path):
    for path in photos[:3]:
        shutil.copy(path, card)
    target, table = tmp_path / "sorted", tmp_path / "out.csv"
    command += [card, "--watch", "--state", tmp_path / "state", "--sort", target, "--output", table, "--events", 2]
    command += ["--min-score", 0.99999, "--method", "zero-shot"]
    blocker = made(target / "unknown", b"")
    failed = bpre(*command)
    assert (failed.returncode, failed.stdout) == (1, "") and "Cannot put" in failed.stderr
    blocker.unlink()
    with subprocess.Popen([sys.executable, "-m", "bpre.cli", *map(str, command)], stdout=subprocess.PIPE) as child:
        try:
            event = json.loads(child.stdout.readline())
            wait_for(lambda: len(list(target.glob("unknown/*"))) == 3)
        finally:
            child.send_signal(signal.SIGKILL)
    assert (event["frame"], event["since"]) == (1, round((card / photos[0].name).stat().st_mtime, 3))
    (row,) = rows(table)
    assert (row["file"], row["label"], row["previous"]) == (f"card/{photos[1].name}", "unknown", "")
    assert row["since"] <= row["time"] and row["since"]
