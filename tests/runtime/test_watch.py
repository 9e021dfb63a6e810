"""A watched folder: each arrival gets one answer, however it arrived and whatever happens to it afterwards."""

import itertools
import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from media import STRETCH, photo, view, write_video
from running import Background
from servers import jpeg, wait_for

from bpre.runtime import BpreError, Classifier, Reading, Routine, Stream
from bpre.runtime.sources.files import natural


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr("bpre.runtime.sources.watch.POLL", 0.01)


@pytest.fixture(scope="module")
def original(tiny_bundle):
    return Classifier(tiny_bundle, ["cat", "coffee"], method="bpre", device="cpu", framing=STRETCH)


@pytest.fixture
def inbox(tmp_path):
    (tmp_path / "inbox").mkdir()
    return tmp_path / "inbox"


@pytest.fixture
def pictures(photos):
    """JPEGs that all differ."""
    return (jpeg(photo(photos[number % len(photos)], (96 + number, 64))) for number in itertools.count())


@pytest.fixture
def stream(original, inbox, tmp_path):
    def stream(timeout=60, freeze=False, classifier=None):
        classifier = classifier or original.fork()
        classifier.freeze = freeze
        return Stream(classifier, inbox, Reading(watch=True, timeout=timeout), Routine(state=tmp_path / "state"))

    return stream


@pytest.fixture
def lines(inbox, pictures):
    """The names that a running stream has given since the last call. A last arrival shows that no more will come."""
    seen, numbers = {}, itertools.count()

    def lines(running):
        for _ in range(2):  # the second is found by a later look than all that came before the first
            (mark := inbox / f"mark{next(numbers)}.jpg").write_bytes(next(pictures))
            wait_for(lambda mark=mark: running.error or any(each.source == str(mark) for each in running.reports))
        new, seen[running] = running.reports[seen.get(running, 0) :], len(running.reports)
        names = [os.path.relpath(each.source, inbox) + " failed" * bool(each.error) for each in new]
        return [name for name in names if not name.startswith("mark")]

    return lines


def test_each_way_of_arriving_gives_one_answer(stream, inbox, pictures, lines):
    (inbox / "old.jpg").write_bytes(next(pictures))
    with Background(stream()) as running:
        assert lines(running) == ["old.jpg"]
        for temporary in ("a.jpg", "b.jpg.part", ".c.jpg.X1", "d.tmp.jpg", "e"):
            data, final = next(pictures), inbox / f"{temporary.strip('.')[0]}.jpg"
            with (inbox / temporary).open("wb", buffering=0) as upload:
                upload.write(data[:900])
                assert lines(running) == []
                upload.write(data[900:-2])
                early = lines(running)
                upload.write(data[-2:] + b"a trailer")
            early += lines(running)
            (inbox / temporary).rename(final)
            assert len(early + lines(running)) == 1, temporary

        data = next(pictures)
        with (inbox / "share.jpg").open("wb", buffering=0) as upload:
            upload.truncate(len(data))
            upload.write(data[:900])
            assert lines(running) == []
            upload.write(data[900:])
        assert lines(running) == ["share.jpg"]
        shutil.copy2(inbox / "old.jpg", inbox / "copy.jpg")
        assert lines(running) == ["copy.jpg"]
        (inbox / "old.jpg").rename(inbox / "older.jpg")
        (inbox / "old.jpg").write_bytes(data := next(pictures))
        assert lines(running) == ["old.jpg"]
        (inbox / "old.jpg").unlink()
        assert lines(running) == []
        (inbox / "old.jpg").write_bytes(data)
        assert lines(running) == ["old.jpg"]
        (inbox / "old.jpg").write_bytes(data := next(pictures))
        assert lines(running) == ["old.jpg"]
    assert [each.pixels for each in running.reports if each.source.endswith("/old.jpg")][-1] == view(
        data, 64, STRETCH
    ).tobytes()


@pytest.mark.parametrize("freeze", [False, True])
def test_nothing_that_happens_afterwards_gives_another(original, stream, inbox, pictures, lines, tmp_path, freeze):
    original.fork().save(tmp_path / "state")
    checkpoint = (tmp_path / "state").read_bytes()
    (inbox / "today").mkdir()
    for name in ("today/1.jpg", "today/2.jpg", "a.jpg"):
        (inbox / name).write_bytes(next(pictures))
    changes = [
        lambda: (inbox / "a.jpg").chmod(0o400),
        lambda: os.utime(inbox / "a.jpg", (1e9, 1e9)),
        lambda: (inbox / "a.jpg").rename(inbox / "today" / "b.jpg"),
        lambda: (inbox / "today").rename(inbox / "yesterday"),
        lambda: (inbox / "yesterday").rename(tmp_path / "away"),
        lambda: shutil.copytree(tmp_path / "away", inbox / "yesterday"),  # a share that is mounted again
        lambda: (inbox / "yesterday" / "b.jpg").rename(inbox / "a.jpg"),
        lambda: (inbox / "yesterday").rename(inbox / "today"),
        lambda: shutil.rmtree(tmp_path / "away"),
    ]
    with Background(stream(freeze=freeze)) as running:
        assert len(lines(running)) == 3
        for change in changes:
            change()
            assert lines(running) == []
    for number, change in enumerate(changes):
        change()
        (inbox / f"new{number}.jpg").write_bytes(next(pictures))
        with Background(stream(freeze=freeze)) as running:
            assert lines(running) == [f"new{number}.jpg"]
    assert ((tmp_path / "state").read_bytes() == checkpoint) == freeze


def test_a_video_that_is_overtaken_or_cut_short_goes_on_where_it_was(stream, inbox, pictures, photos, lines):
    write_video(inbox / "clip.mp4", [photo(path, (96, 64)) for path in photos[:6]])
    (inbox / "later.jpg").write_bytes(next(pictures))
    with Background(stream()) as running:
        assert lines(running) == ["later.jpg"]
    with closing(iter(stream(timeout=0.05))) as reports:
        assert [next(reports).frame for _ in range(2)] == [0, 1]
    with Background(stream(timeout=0.05)) as running:
        assert lines(running) == ["clip.mp4"] * 4 and running.reports[0].frame == 2
    with Background(stream(timeout=0.05)) as running:
        assert lines(running) == []


def test_an_abandoned_upload_fails_once_and_is_answered_if_it_is_ever_finished(stream, inbox, pictures, lines):
    (inbox / "a.jpg").write_bytes((data := next(pictures))[:900])
    with Background(stream(timeout=0.3)) as running:
        assert "incomplete" in wait_for(lambda: running.reports)[0].error
    with Background(stream()) as running:
        assert lines(running) == []
        (inbox / "a.jpg").write_bytes(data)
        assert lines(running) == ["a.jpg"]


def test_a_line_that_was_not_taken_is_not_delivered(stream, inbox, pictures, lines):
    for name in "abc":
        (inbox / f"{name}.jpg").write_bytes(next(pictures))

    def deliver(report):
        if report.source.endswith("b.jpg"):
            raise BrokenPipeError

    with pytest.raises(BrokenPipeError):
        stream().run(deliver)
    with Background(stream()) as running:
        assert lines(running) == ["b.jpg", "c.jpg"]


def test_the_ledger_is_bounded_as_files_go(stream, inbox, lines, tmp_path, monkeypatch):
    monkeypatch.setattr("bpre.runtime.sources.ledger.FEWEST_GONE", 5)
    with Background(stream()) as running:
        for _ in range(15):
            lines(running)
            for file in inbox.iterdir():
                file.unlink()
        lines(running)
    (ledger,) = tmp_path.glob("*.ledger")
    with closing(sqlite3.connect(ledger)) as database:
        assert 5 <= database.execute("SELECT count(*) FROM arrivals").fetchone()[0] <= 9
    assert ledger.stat().st_mode & 0o777 == 0o600
    ledger.write_bytes(b"damaged" * 1000)
    with pytest.raises(BpreError, match="says what has been answered"):
        next(iter(stream()))


def test_the_mark_of_checkpoint_format_1_still_holds(original, stream, inbox, pictures, lines):
    for name in "abc":
        (inbox / f"{name}.jpg").write_bytes(next(pictures))
    classifier, last = original.fork(), Path(inbox, "b.jpg")
    classifier.region.watched_until = {str(inbox): json.dumps([last.stat().st_ctime_ns, natural(str(last))])}
    with Background(stream(classifier=classifier)) as running:
        assert lines(running) == ["c.jpg"]
        last.chmod(0o400)
        assert lines(running) == []
