"""How a label becomes the state, and how long the history keeps it. No model is needed."""

import itertools
import math
import os
import sqlite3
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from servers import wait_for

from bpre.runtime.learning.learner import Result
from bpre.runtime.model.model import Prepared
from bpre.server import states, upkeep
from bpre.server.board import Board
from bpre.server.errors import StorageError
from bpre.server.frames import KeptFrame
from bpre.server.sitefile.schema import HistorySection
from bpre.server.states import RegionKey, RegionState, Sight, Tracker
from bpre.server.stores.history import History

KEY = RegionKey("drive", "gate")


def sight(label, when):
    """None is a blank view."""
    result = Result(label or "unknown", 0.9, (), "", 0.0, unknown=not label, blank=not label)
    return Sight(result, Prepared(repr(when).encode(), b"", memoryview(b"")), when, when)


def tracker(hold, patience=math.inf, held="a"):
    made = Tracker(KEY, RegionState(held, None, 1.0, -1.0))
    made.hold, made.patience = hold, patience
    return made


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(1, 6)), max_size=30), st.integers(0, 4))
def test_the_changes_are_the_runs_that_outlast_the_hold(runs, hold):
    labels, expected, held, start = [label for label, length in runs for _ in range(length)], [], "a", 0
    for label, run in itertools.groupby(labels):
        length = len(list(run))
        if label != held and length > hold:
            expected.append((label, held, start, start + hold))
            held = label
        start += length
    made = tracker(hold)
    changes = [(made.see(sight(label, when)), when) for when, label in enumerate(labels)]
    assert [
        (each.state.label, each.state.previous, each.state.since, when) for each, when in changes if each
    ] == expected


def test_a_hold_ends_between_frames_unless_the_camera_has_stalled():
    made = tracker(hold=2.2, patience=1)
    assert not made.see(sight("b", 0)) and not made.tick(60)
    assert not made.see(sight("b", 2)) and not made.tick(2.19)
    assert made.tick(2.2).state == RegionState("b", "a", 0.9, 0)


def test_a_label_does_not_last_through_an_outage():
    made = tracker(hold=2)
    made.see(sight("b", 0))
    made.interrupt()
    assert not made.see(sight("b", 600)) and made.see(sight("b", 602)).state.since == 600


def test_a_blank_view_is_unknown_and_no_change_of_class():
    made = tracker(hold=0)
    blank, back, _, other = (made.see(sight(label, when)) for when, label in enumerate([None, "a", None, "b"]))
    assert (blank.state.label, blank.is_event, back.state.label, back.state.since) == ("unknown", False, "a", -1)
    assert not back.is_event and other.is_event and other.state.previous == "a"


def test_a_class_that_is_removed_stops_holding_at_once():
    made = tracker(hold=60)
    made.set_labels(["b", "c"])
    assert made.state.label is None and made.see(sight("b", 0)).state.previous == "a"
    made.set_labels(["a", "c"])
    assert not made.see(sight("b", 1)).is_event  # it was put back before anything else held


def fill(history, count, size=20_000):
    made = tracker(hold=0)
    for number in range(count):
        history.record(made.see(sight("ba"[number % 2], number)), os.urandom(size))


def test_the_history_keeps_to_its_size_and_age_and_the_state_stays(tmp_path, monkeypatch):
    fill(history := History(tmp_path), 300)
    history.limits = HistorySection(megabytes=3)
    history.trim()
    kept = [event.id for event in history.events(1000)]
    assert kept[0] == 300 and 50 < len(kept) < 100 and (tmp_path / "history.sqlite").stat().st_size <= 3e6
    later = time.time() + 30.1 * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    history.trim()
    assert history.events(1000) == [] and history.state(KEY).label == "a"
    fill(history, 1)
    assert history.events(1000)[0].id == 301


@pytest.mark.parametrize("stored", ["after the next trim", "at the stop"])
def test_a_change_that_the_disk_refuses_is_published_and_tried_again_seldom(tmp_path, monkeypatch, stored):
    def refuse(*change):
        tries.append(change)
        raise StorageError("The disk is full.")

    history, tries, published, encoded = History(tmp_path), [], [], []
    monkeypatch.setattr(states, "picture_of", lambda _, identity: encoded.append(identity) or b"jpeg")
    board = Board(history, lambda _, state, picture: published.append((state.label, picture)))
    history.record = refuse
    board.see(board.tracker(KEY), seen := sight("a", 0))
    for _ in range(10):
        board.flush()
    assert published == [("a", b"jpeg")] and len(tries) == 1 and not board.is_stored

    services = SimpleNamespace(board=board, history=history, review=SimpleNamespace(trim=lambda: None))
    with closing(upkeep.Upkeep(SimpleNamespace(cameras={}), services, None)):
        wait_for(lambda: len(tries) == 2)  # it trims as it starts
        del history.record
        if stored == "after the next trim":
            monkeypatch.setattr(upkeep, "TRIM_EVERY", 0)
            wait_for(lambda: board.is_stored)
    assert history.picture(KEY, seen.id) == KeptFrame.of(seen).picture and encoded == [seen.id]


def test_a_history_that_is_damaged_or_newer_is_refused_and_left_alone(tmp_path):
    History(tmp_path).close()
    sqlite3.connect(file := tmp_path / "history.sqlite").execute("PRAGMA user_version = 2").connection.close()
    with pytest.raises(StorageError, match="Upgrade bpre"):
        History(tmp_path)
    file.write_bytes(b"junk" * 1000)
    with pytest.raises(StorageError, match="move it aside"):
        History(tmp_path)
    assert file.read_bytes() == b"junk" * 1000
