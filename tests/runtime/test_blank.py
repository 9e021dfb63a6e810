"""A blank view is unknown and teaches nothing, and a plain or dark scene is not blank."""

import io
import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from media import photo, write_video
from PIL import Image, ImageDraw, ImageFont

from bpre.runtime import Classifier, Framing, Keeper, Routine, Stream
from bpre.runtime.imaging.framing import WHOLE
from bpre.runtime.imaging.pictures import FullPicture, decode_image
from bpre.runtime.learning.checkpoint_file import read_checkpoint

NAMES = ["cat", "rocket", "lights off"]
BLACK, GREY, WHITE, BLUE, THUMB = (0, 0, 0), (128, 128, 128), (255, 255, 255), (0, 0, 255), (70, 25, 15)
SIZES = st.sampled_from([(320, 240), (640, 360), (360, 640)])
SEEDS = st.integers(0, 1000)


def filmed(levels, noise=2.0, seed=0, quality=85, clock=None):
    """As a camera would send it. `clock` is how far down the frame the time is written."""
    grain = np.random.default_rng(seed).normal(0, noise, levels.shape)
    image = Image.fromarray(np.clip(levels + grain, 0, 255).round().astype(np.uint8))
    if clock is not None:
        font, ink = ImageFont.load_default(min(image.size) // 18), "black" if levels.mean() > 200 else "white"
        ImageDraw.Draw(image).text((8, clock * image.height), "2026-01-04 15:32:21", ink, font)
    image.save(data := io.BytesIO(), "JPEG", quality=quality)
    return data.getvalue()


def even(colour, size=(320, 240)):
    return np.full((size[1], size[0], 3), colour, float)


def judged(image):
    return decode_image(image, 224, [WHOLE]).blank


@pytest.fixture(scope="module")
def original(tiny_bundle):
    return Classifier(tiny_bundle, NAMES)


@pytest.fixture
def classifier(original):
    return original.fork()


@settings(max_examples=60)
@given(
    colour=st.sampled_from([BLACK, (16, 16, 16), GREY, WHITE, BLUE, (0, 0, 140), (0, 135, 0), THUMB]),
    size=SIZES,
    noise=st.floats(0, 10),
    seed=SEEDS,
    quality=st.integers(75, 95),
    clock=st.sampled_from([None, 0.02, 0.92]),
)
def test_blanks_are_found_under_noise_compression_and_a_clock(colour, size, noise, seed, quality, clock):
    assert judged(filmed(even(colour, size), noise, seed, quality, clock)) == pytest.approx(colour, abs=8)


@given(colour=st.tuples(*[st.integers(0, 255)] * 3))
def test_any_perfectly_even_colour_is_blank(colour):
    assert judged(Image.new("RGB", (64, 48), colour)) == colour


@given(colour=st.sampled_from([(30, 30, 30), GREY, THUMB]), fall=st.floats(0, 0.3), seed=SEEDS)
def test_a_covered_lens_may_be_darker_towards_its_corners(colour, fall, seed):
    down, across = np.mgrid[-1:1:360j, -1:1:640j]
    assert judged(filmed(even(colour, (640, 360)) * (1 - fall * (down**2 + across**2) / 2)[..., None], seed=seed))


@settings(max_examples=60)
@given(number=st.integers(0, 14), light=st.floats(0.12, 1), noise=st.floats(0, 2), seed=SEEDS)
def test_a_dark_scene_is_not_blank(photos, number, light, noise, seed):
    assert judged(filmed(np.array(photo(photos[number])) * light, noise, seed)) is None


@given(x=st.integers(0, 630), y=st.integers(70, 280), seed=SEEDS)
def test_a_night_with_one_lamp_is_not_blank(x, y, seed):
    night = even((6, 6, 6), (640, 360))
    night[y : y + 8, x : x + 8] = 220
    assert judged(filmed(night, seed=seed)) is None


@settings(max_examples=60)
@given(height=st.floats(0.07, 0.93), step=st.floats(15, 60), softness=st.floats(0.001, 0.02), seed=SEEDS)
def test_fog_with_a_horizon_is_not_blank(height, step, softness, seed):
    ground = (1 + np.tanh((np.linspace(0, 1, 360) - height) / softness)) / 2
    assert judged(filmed(even((200, 200, 200), (640, 360)) - step * ground[:, None, None], seed=seed)) is None


def test_nor_is_fog_that_only_darkens_towards_the_ground():
    assert judged(filmed(even((200, 200, 200)) - np.linspace(0, 40, 240)[:, None, None])) is None


@pytest.mark.parametrize("colour", [(25, 45, 75), (60, 110, 105), (105, 110, 110), (120, 170, 230)])
def test_calm_water_and_clear_sky_are_not_blank(colour):
    assert judged(filmed(even(colour), quality=95)) is None


def test_of_real_footage_only_frames_of_black_or_of_noise_are_blank(data):
    frames = sorted((data / "cameras").glob("*/*/*.jpg"))
    stills = [*sorted((data / "images").glob("*/*/*.jpg"))[::10], *(data / "images").glob("eurosat/SeaLake/*")]
    blank = [file for file in (*frames, *stills) if judged(file)]
    assert len(frames) > 6000 and [file.parts[-3] for file in blank] == ["catflap"] * 26


@pytest.mark.parametrize("fit", ["stretch", "pad", "crop"])
def test_the_whole_frame_is_judged_and_not_the_region(classifier, photos, fit):
    classifier.framing = Framing((0, 0.3, 0.2, 0.3), fit)
    door = np.array(photo(photos[2]), float)
    door[:, :100] = GREY
    assert not classifier.classify(filmed(door)).unknown
    assert classifier.classify(filmed(even(GREY), noise=8)).unknown


def test_a_large_jpeg_that_is_decoded_small_is_judged_too(photos):
    for image, colour in ((Image.new("RGB", (2400, 1600), GREY), GREY), (photo(photos[2], (2400, 1600)), None)):
        image.save(data := io.BytesIO(), "JPEG")
        assert judged(data.getvalue()) == colour


@pytest.mark.parametrize("encode", [False, True])
def test_a_blank_frame_is_unknown_and_teaches_nothing(classifier, photos, encode):
    assert not classifier.classify(photos[0]).blank
    before = classifier.checkpoint()
    for colour in (BLACK, GREY, WHITE):
        result = classifier.classify(classifier.prepare(filmed(even(colour)), encode=encode))
        assert (result.label, result.unknown, result.blank) == ("unknown", True, True)
    assert classifier.checkpoint() == before


def test_the_rule_can_be_switched_off(tiny_bundle):
    classifier = Classifier(tiny_bundle, NAMES, detect_blank=False).fork()
    result = classifier.classify(filmed(even(BLACK)))
    assert (result.label in NAMES, result.blank, classifier.checkpoint().tensor("frames")[()]) == (True, False, 1)


@pytest.mark.parametrize("label", NAMES)
def test_an_example_outranks_the_rule_for_frames_like_it_and_after_a_resume(classifier, tmp_path, label):
    def labels(classifier):
        return [classifier.classify(filmed(even(colour), 4, seed=1)).label for colour in ((9, 9, 9), WHITE, BLUE)]

    classifier.save(file := tmp_path / "state")
    with Keeper(classifier, file):
        identity = classifier.teach(filmed(even(BLACK)), label)
        (from_journal := classifier.fork()).load(file)
    (from_save := classifier.fork()).load(file)
    assert labels(classifier) == labels(from_journal) == labels(from_save) == [label, "unknown", "unknown"]
    classifier.forget(identity)
    assert labels(classifier) == ["unknown"] * 3


def test_the_method_chooses_among_the_classes_that_were_taught_such_a_frame(classifier):
    classifier.teach(filmed(even(BLACK)), "lights off")
    classifier.teach(filmed(even((20, 20, 20))), "rocket")
    classifier.teach(filmed(even(WHITE)), "cat")
    result = classifier.classify(filmed(even((10, 10, 10))))
    assert set(dict(result.top)) == {"lights off", "rocket"} and sum(dict(result.top).values()) == pytest.approx(1)
    assert (result.label, result.score) == result.top[0] and result.score >= 0.5


def test_an_example_from_format_1_is_matched_by_its_look(classifier, photos):
    classifier.teach(filmed(even(BLACK)), "lights off")
    classifier.teach(photos[2], "cat")
    learner = classifier.learner
    learner.examples = tuple(replace(each, blank=None, merged=(each.id,)) for each in learner.examples)
    assert classifier.classify(filmed(even(BLACK), seed=1)).top == (("lights off", 1),)
    assert classifier.classify(filmed(even(BLUE))).unknown


def test_a_blank_stretch_of_a_video_is_no_event_and_nor_is_its_end(classifier, photos, tmp_path):
    pytest.importorskip("av")
    scene, blanks = photo(photos[2]), [Image.open(io.BytesIO(filmed(even(each), clock=0.02))) for each in (BLACK, GREY)]
    video = write_video(
        tmp_path / "clip.mp4", [blanks[0], scene, *blanks * 2, scene, scene], gop=1, rotation=(180, False)
    )
    classifier.freeze, reports = True, []
    Stream(classifier, video, routine=Routine(events=1)).run(reports.append)
    assert [report.result.blank for report in reports] == [True, False, True, True, True, True, False, False]
    assert [(report.frame, report.previous) for report in reports if report.is_event] == [(1, None)]


def test_a_dark_view_that_goes_blank_is_not_taken_for_still(classifier, photos, tmp_path):
    for number, light in enumerate((0.1, 0, 0, 0.1)):
        (tmp_path / f"{number}.jpg").write_bytes(filmed(np.array(photo(photos[0])) * light))
    reports = list(Stream(classifier, tmp_path, routine=Routine(skip_still=20)))
    assert [(each.result.unknown, each.still) for each in reports] == [(0, 0), (1, 0), (1, 1), (0, 0)]


def test_the_command_marks_and_counts_blank_frames(bpre, tiny_bundle, photos, tmp_path):
    (black := tmp_path / "black.jpg").write_bytes(filmed(even(BLACK)))
    (white := tmp_path / "white.jpg").write_bytes(filmed(even(WHITE)))
    (folder := tmp_path / "examples" / "lights off").mkdir(parents=True)
    (folder / "night.jpg").write_bytes(filmed(even(BLACK), seed=1))

    def run(*options):
        done = bpre("run", black, white, photos[0], "--model", tiny_bundle, "--classes", ",".join(NAMES), *options)
        return [(line["label"], line.get("blank")) for line in map(json.loads, done.stdout.splitlines())], done.stderr

    lines, errors = run("--examples", folder.parent, "--state", tmp_path / "state")
    assert lines[:2] == [("lights off", True), ("unknown", True)] and lines[2][1] is None and "2 blank" in errors
    assert read_checkpoint(tmp_path / "state").tensor("frames")[()] == 1
    assert [label in NAMES and not blank for label, blank in run("--no-detect-blank")[0]] == [True] * 3


def test_a_frame_is_judged_once_for_all_its_regions(original, monkeypatch):
    sampled, sample = [], FullPicture.sample
    monkeypatch.setattr(FullPicture, "sample", lambda *given: sampled.append(given) or sample(*given))
    picture, halves = FullPicture(Image.new("RGB", (320, 240), BLUE)), [Framing((x, 0, 0.5, 1)) for x in (0, 0.5)]
    assert [original.model.crop(picture, half).blank for half in halves] == [BLUE, BLUE]
    assert len(sampled) == 1
