"""A kept checkpoint: examples are durable at once, and little else is written."""

import os
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bpre.runtime import BpreError, Classifier, Keeper, Routine, Stream
from bpre.runtime.learning.checkpoint_file import journal_path, read_checkpoint
from bpre.runtime.pipeline import saving

NAMES = ["cat", "rocket", "coffee"]
DAY = 86400


@pytest.fixture
def file(tmp_path):
    return tmp_path / "gate.safetensors"


@pytest.fixture
def classifier(tiny_bundle, photos, file):
    classifier = Classifier(tiny_bundle, NAMES)
    classifier.teach(photos[0], "cat")
    classifier.classify(photos[1])
    classifier.save(file)
    return classifier


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(saving, "time", clock := SimpleNamespace(now=0.0, monotonic=lambda: clock.now))
    return clock


@contextmanager
def full_disk():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def loaded(classifier, file):
    (other := classifier.fork()).load(file)
    return other


def test_an_example_survives_a_kill_the_moment_that_it_is_acknowledged(classifier, tiny_bundle, photos, file):
    script = f"""
import os, signal
from bpre.runtime import Classifier, Keeper
classifier = Classifier({str(tiny_bundle)!r}, {NAMES})
with Keeper(classifier, {str(file)!r}):
    classifier.teach({str(photos[2])!r}, "coffee")
    classifier.teach({str(photos[3])!r}, "rocket")
    os.kill(os.getpid(), signal.SIGKILL)
"""
    before = file.read_bytes()
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert file.read_bytes() == before and journal_path(file).stat().st_size < 2000
    classifier.teach(photos[2], "coffee")
    classifier.teach(photos[3], "rocket")
    assert loaded(classifier, file).checkpoint() == classifier.checkpoint()
    with Keeper(classifier.fork(), file):
        pass
    assert read_checkpoint(file) == classifier.checkpoint() and not journal_path(file).exists()


def test_every_edit_is_on_disk_when_it_returns(classifier, photos, file, monkeypatch):
    monkeypatch.setattr(saving, "LONGEST_JOURNAL", 2)
    edits = [
        *(lambda photo=photo: classifier.teach(photo, "coffee") for photo in photos[:5]),
        lambda: classifier.teach(photos[3], "rocket"),
        lambda: classifier.forget(classifier.examples[1].id),
        lambda: classifier.set_classes([*NAMES, "horse"]),
        lambda: classifier.teach(photos[6], "horse"),
        lambda: classifier.reset("coffee"),
    ]
    with Keeper(classifier, file):
        for edit in edits:
            edit()
            assert loaded(classifier, file).checkpoint() == classifier.checkpoint()
    assert len(list(file.parent.glob("gate.before-edit-*"))) == 2


def test_a_journal_belongs_to_one_checkpoint(classifier, photos, file):
    with Keeper(classifier, file):
        identity = classifier.teach(photos[2], "coffee")
        journal = journal_path(file).read_bytes()
        classifier.classify(photos[3])
        classifier.forget(identity)
    journal_path(file).write_bytes(journal)  # as if the power had failed just before it was removed
    assert read_checkpoint(file) == classifier.checkpoint()


def test_an_edit_that_cannot_be_stored_does_not_happen(classifier, photos, file):
    with Keeper(classifier, file):
        before = classifier.checkpoint()
        for edit in (
            lambda: classifier.teach(photos[2], "cat"),
            classifier.reset,
            lambda: classifier.set_classes(NAMES[:2]),
        ):
            with full_disk(), pytest.raises(BpreError, match="Cannot save"):
                edit()
            assert (classifier.checkpoint(), read_checkpoint(file), list(classifier.names)) == (before, before, NAMES)


def test_examples_taught_before_the_file_is_opened_join_its_own(classifier, photos, file):
    (later := classifier.fork()).teach(photos[2], "coffee")
    with Keeper(later, file):
        assert [example.label for example in read_checkpoint(file).examples] == ["cat", "coffee"]


def test_a_full_disk_leaves_the_last_checkpoint_and_the_run_goes_on(classifier, file, photos, caplog):
    before = file.read_bytes()
    with Keeper(classifier, file, every=0) as keeper:
        classifier.classify(photos[6])
        with full_disk():
            keeper.tick()
        assert file.read_bytes() == before and "Cannot save" in caplog.text
        assert not list(file.parent.glob(".*.part"))
        keeper.tick()
        assert read_checkpoint(file) == classifier.checkpoint()


def test_the_device_is_not_troubled_until_a_save_is_due(classifier, photos, file, clock, monkeypatch):
    ticks = []
    monkeypatch.setattr(saving.Saver, "tick", lambda saver: ticks.append(clock.now))
    for report in Stream(classifier, photos[:4], routine=Routine(state=file, save_every=3)):
        clock.now += report.frame
    assert ticks and min(ticks) >= 3


def test_a_still_scene_is_not_saved_again_and_again(classifier, photos, file, clock):
    with Keeper(classifier, file, every=1) as keeper:
        saves = []
        for photo in [photos[5]] * 20 + [photos[2]]:
            classifier.classify(photo)
            clock.now += 1
            keeper.tick()
            saves.append(read_checkpoint(file).tensor("frames")[()])
    assert sorted(set(saves)) == [2, 22]


@given(size=st.integers(1000, 30_000_000), quiet_hours=st.integers(0, 30))
def test_by_default_a_region_writes_under_100_mb_in_any_day_and_saves_early(clock, size, quiet_hours):
    pace, began, saves = saving.Pace(None), clock.now, []
    for step in range(3 * DAY // 30):
        clock.now += 30
        if not pace.is_due():
            continue
        pace.begin_period()
        if not 1000 < step < 1000 + 120 * quiet_hours:
            pace.spend(size, whole_save=True)
            saves.append(clock.now - began)
    assert saves[0] == 60 and len(saves) > 2
    assert max(sum(start <= moment < start + DAY for moment in saves) for start in saves[:60]) * size < 100e6


def test_a_frozen_run_only_reads_and_says_that_its_examples_do_not_last(classifier, file, photos, caplog):
    frozen, before = classifier.fork(), os.stat(file)  # noqa: PTH116
    frozen.freeze = True
    with Keeper(classifier, file), Keeper(frozen, file):
        frozen.classify(photos[7])
        assert frozen.checkpoint() == classifier.checkpoint()
        frozen.teach(photos[7], "coffee")
    assert "for this run only" in caplog.text
    assert file.stat().st_mtime_ns == before.st_mtime_ns and not journal_path(file).exists()


def test_what_is_learned_after_thawing_is_saved_or_refused_aloud(classifier, file, photos):
    classifier.freeze = True
    with Keeper(classifier, file):
        classifier.freeze = False
        with Keeper(Classifier(classifier.model.bundle.folder, NAMES), file), pytest.raises(BpreError, match="in use"):
            classifier.teach(photos[2], "coffee")
        classifier.classify(photos[3])
        classifier.freeze = True
    assert read_checkpoint(file) == classifier.checkpoint()
