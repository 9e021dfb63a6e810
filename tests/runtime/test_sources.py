import os
import threading
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bpre.runtime.errors import FrameError, UsageError
from bpre.runtime.pipeline.read_ahead import MOST_WORKERS, SPARE_FRAMES, read_images
from bpre.runtime.sources.base import RateCap, Reading
from bpre.runtime.sources.choose import choose_sources
from bpre.runtime.sources.files import class_folders, image_files


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def listed(*specs):
    (source,) = choose_sources(specs, Reading())
    return [frame.source for frame in source.frames(threading.Event())]


def test_a_folder_is_read_as_a_person_would_list_it(tmp_path):
    wanted = ["a/x.png", "Frame2.JPG", "frame10.jpg", "z.heic"]
    touch(tmp_path, *wanted, "._z.heic", ".thumbs/t.jpg", "Thumbs.db", "z.xmp", "__MACOSX/z.jpg", "@eaDir/z.jpg")
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe.jpg")
    assert list(image_files(tmp_path)) == [tmp_path / name for name in wanted]
    assert list(class_folders(tmp_path)) == ["a"]


def test_files_folders_and_globs_are_one_stream(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level("INFO")
    touch(tmp_path, "a[1].jpg", "k=v.jpg", "d/10.jpg", "d/9.jpg", "d/e/1.jpg", "d/raw.CR2", os.fsdecode(b"caf\xe9.jpg"))
    assert listed("a[1].jpg", "k=v.jpg", "d/*.jpg", "c*") == [
        "a[1].jpg",
        "k=v.jpg",
        "d/9.jpg",
        "d/10.jpg",
        r"caf\xe9.jpg",
    ]
    assert listed("d/**") == listed("d/*") == listed("d") == ["d/9.jpg", "d/10.jpg", "d/e/1.jpg"]
    assert "1 .cr2" in caplog.text


@pytest.mark.parametrize(
    ("specs", "options", "message"),
    [
        (["nothing.jpg"], {}, "no file or folder nothing.jpg"),
        (["x" * 5000], {}, "no file or folder"),
        (["*.png"], {}, "No image or video matches"),
        (["empty"], {}, "no images or videos in empty"),
        (["a.jpg"], {"watch": True}, "needs a folder"),
        (["a.jpg"], {"raw": (4, 4)}, "needs -"),
        (["a.jpg"], {"live": True}, "read in full"),
        (["a=-", "b=-"], {"raw": (4, 4)}, "Only one"),
        (["a=a.jpg"], {}, "can be named"),
        (["-"], {"raw": (20_000, 20_000)}, "210,000,000"),
        (["a.jpg"], {"fps": 0}, "above 0"),
    ],
)
def test_mistakes_are_named(tmp_path, monkeypatch, specs, options, message):
    pytest.importorskip("av")
    monkeypatch.chdir(tmp_path)
    touch(tmp_path, "a.jpg", "empty/notes.txt")
    with pytest.raises(UsageError, match=message):
        choose_sources(specs, Reading(**options))


@given(fps=st.floats(0.5, 60), rate=st.sampled_from([10, 25, 29.97, 60]))
def test_a_rate_cap_keeps_to_its_rate(fps, rate):
    cap, frames = RateCap(fps), int(20 * rate)
    admitted = sum(cap.admits(n / rate) for n in range(frames))
    assert 0.95 * min(20 * fps, frames) - 1 <= admitted <= 20 * fps + 1
    assert cap.admits(0.0)  # the clock has started over


def test_reading_ahead_keeps_order_passes_errors_on_and_stays_close():
    begun = []

    def halve(path, side_by_side):
        begun.append(number := int(path.name))
        if number % 2:
            raise FrameError("odd")
        return 8 // (8 - number)

    results = read_images([Path(str(number)) for number in range(1000)], halve)
    for number in range(8):
        path, result = next(results)
        assert (path.name, isinstance(result, FrameError)) == (str(number), bool(number % 2))
        assert len(begun) <= number + 1 + MOST_WORKERS + SPARE_FRAMES
    with pytest.raises(ZeroDivisionError):
        next(results)
