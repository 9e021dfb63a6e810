"""Which frames reach the encoder, in real videos and with the tiny model."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from media import photo, view, write_video
from PIL import Image, ImageChops, ImageEnhance

from bpre.runtime import Classifier, Framing, Routine, Stream
from bpre.runtime.errors import UsageError
from bpre.runtime.imaging.framing import WHOLE
from bpre.runtime.imaging.motion import Glimpse
from bpre.runtime.imaging.pictures import FullPicture, MotionJpeg, decode_image
from bpre.runtime.pipeline.gates import LEAST_REMEMBERED, LONGEST_REST_FRAMES, LONGEST_STILL, MOST_PUT_OFF
from bpre.runtime.sources.base import Frame, Reading, Source

pytest.importorskip("av")
SIZE = (480, 270)


@pytest.fixture(scope="module")
def original(tiny_bundle):
    return Classifier(tiny_bundle, ["cat", "coffee", "rocket"], device="cpu")


@pytest.fixture
def classifier(original):
    return original.fork()


@pytest.fixture(scope="module")
def scenes(photos):
    return [photo(path, SIZE) for path in photos]


class Footage(Source):
    """Pictures as the frames of one video, with no codec in between."""

    def __init__(self, images, rate=10):
        super().__init__("footage", Reading())
        self._images, self._rate = images, rate

    def frames(self, stop):
        for number, image in enumerate(self._images):
            yield Frame(self.name, number, number / self._rate, image, in_video_file=True)


def noisy(images, deviation=4, seed=0):
    random = np.random.default_rng(seed)
    grainy = (np.asarray(image) + random.normal(0, deviation, (*image.size[::-1], 3)) for image in images)
    return [Image.fromarray(pixels.clip(0, 255).astype("uint8")) for pixels in grainy]


def with_plume(scene, left, top, side=5, contrast=40):
    pixels = np.asarray(scene).astype(int)
    spot = pixels[top : top + side, left : left + side]
    spot += contrast if spot.mean() < 128 else -contrast
    return Image.fromarray(pixels.clip(0, 255).astype("uint8"))


def panning(scene, frames):
    return [ImageChops.offset(scene, number, 0) for number in range(frames)]


def encoded(classifier, source, **routine):
    """The numbers of the frames that went through the encoder. Every frame must have an answer."""
    reports = list(Stream(classifier, [source], routine=Routine(**routine)))
    assert [report.frame for report in reports if report.result] == list(range(len(reports)))
    return [report.frame for report in reports if not report.still]


def test_a_noisy_idle_video_is_answered_in_full_from_a_few_frames(classifier, scenes, tmp_path):
    video = write_video(tmp_path / "idle.mp4", noisy([scenes[2]] * 40), gop=10)
    assert encoded(classifier, video) in ([0], [0, 1], [0, 1, 2], [0, 3])
    assert encoded(classifier.fork(), video, every_frame=True) == list(range(40))


def test_a_skipped_frame_repeats_the_answer_and_teaches_nothing(classifier, scenes):
    plain, images = classifier.fork(), [scenes[0]] * 6 + [scenes[2]] * 6
    result = None
    for image, report in zip(images, Stream(classifier, [Footage(images)]), strict=True):
        result = result if report.still else plain.classify(image)
        assert report.result == result
    assert classifier.checkpoint().state == plain.checkpoint().state
    assert classifier.learner.frames_learned <= 4


def test_a_plume_of_a_few_pixels_is_seen_at_once_in_a_noisy_video(classifier, scenes, tmp_path):
    images = noisy([scenes[2]] * 13 + [with_plume(scenes[2], 301, 47)] * 5)
    assert min(n for n in encoded(classifier, write_video(tmp_path / "a.mp4", images, gop=10)) if n > 3) == 13


@given(st.integers(0, SIZE[0] - 5), st.integers(0, SIZE[1] - 5), st.integers(0, 13))
def test_a_plume_shows_wherever_it_is_and_noise_does_not(scenes, left, top, scene):
    images = noisy([scenes[scene], scenes[scene], with_plume(scenes[scene], left, top, contrast=70)], 2, left)
    first, same, marked = (Glimpse.of(FullPicture(image), WHOLE) for image in images)
    assert (same.compare(first).is_change, marked.compare(first).is_change) == (False, True)


def test_a_slow_dusk_is_followed_in_small_steps(classifier, scenes):
    dusk = noisy(ImageEnhance.Brightness(scenes[2]).enhance(1 - number / 400) for number in range(80))
    steps = np.diff([*encoded(classifier, Footage(dusk)), 80])
    assert 3 < steps.max() <= 12  # which is 3% of the light


def test_even_a_frozen_picture_is_looked_at_now_and_then_and_not_all_at_once(classifier, scenes):
    rests = set()
    for small in (scene.resize((64, 64)) for scene in scenes[:4]):
        rests.add(np.diff(encoded(classifier, Footage([small] * (LONGEST_REST_FRAMES + 5)))).max() - 1)
    assert LONGEST_REST_FRAMES / 2 <= min(rests) < max(rests) <= LONGEST_REST_FRAMES
    assert encoded(classifier, Footage([small] * 4, rate=1 / 60)) == [0, 1, 2, 3]


def test_only_the_region_counts(classifier, scenes):
    classifier.framing = Framing((0, 0, 0.5, 1))
    outside, inside = (with_plume(scenes[2], left, 100, 30) for left in (300, 100))
    found = encoded(classifier, Footage([scenes[2]] * 5 + [outside] * 5 + [inside] * 2))
    assert not {*range(4, 10)} & {*found} and 10 in found


def test_a_dark_region_follows_the_lens_being_covered_and_uncovered(classifier, scenes):
    classifier.framing = Framing((0, 0, 0.4, 1))
    (night := scenes[2].copy()).paste((12, 12, 12), (0, 0, SIZE[0] // 2, SIZE[1]))
    images = noisy([night] * 6 + [Image.new("RGB", SIZE, (12, 12, 12))] * 6 + [night] * 6, 2)
    reports = list(Stream(classifier, [Footage(images)]))
    assert [report.result.blank for report in reports] == [False] * 6 + [True] * 6 + [False] * 6
    assert sum(report.still for report in reports) >= 12


def sure_of(classifier, scene, other):
    classifier.teach(scene, "cat")
    classifier.teach(other, "rocket")
    return classifier


def test_steady_motion_is_put_off_for_two_frames_at_most_and_a_jump_is_not(classifier, scenes):
    images = [with_plume(scenes[2], 5 * number, 100, 12) for number in range(81)] + [scenes[0]]
    found = encoded(sure_of(classifier, scenes[2], scenes[0]), Footage(images))
    assert np.diff(found).max() == MOST_PUT_OFF + 1 and len(found) < 60 and found[-1] == 81
    assert found[:LEAST_REMEMBERED] == list(range(LEAST_REMEMBERED))


@pytest.mark.parametrize("at", [40, 41, 42])
def test_a_state_that_was_seen_before_is_not_put_off_even_if_it_lasts_one_frame(classifier, scenes, at):
    """Traffic: the view is never still, and what matters is no larger a change than what does not."""
    road, car = (view(scenes[number], 64) for number in (2, 0))
    images = [ImageChops.offset(road, 16 * number, 0) for number in range(50)]
    for image in images[:4]:
        classifier.teach(image, "cat")
    classifier.teach(car, "rocket")
    images[5] = images[at] = car
    reports = list(Stream(classifier, [Footage(images)]))
    assert [report.frame for report in reports if report.result.label == "rocket"] == [5, at]
    assert sum(report.still for report in reports) > 15


@given(st.lists(st.integers(0, 13), min_size=1, max_size=5), st.integers(0, 13))
def test_distances_to_many_are_those_to_each(scenes, others, own):
    glimpse, *rest = (Glimpse.of(FullPicture(scenes[number]), WHOLE) for number in (own, *others))
    assert glimpse.distances([each.sketch for each in rest]) == [glimpse.compare(each).size for each in rest]


def test_a_slow_camera_has_every_change_looked_at(classifier, scenes):
    images = [with_plume(scenes[2], 5 * number, 100, 12) for number in range(50)]
    assert encoded(sure_of(classifier, scenes[2], scenes[0]), Footage(images, rate=1)) == list(range(50))


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(1, 12), st.booleans()), min_size=1, max_size=6))
def test_no_answer_that_lasts_comes_more_than_two_frames_late(tiny_bundle, scenes, shots):
    small = [scene.resize((96, 64)) for scene in scenes]
    images = [
        image for n, length, moves in shots for image in (panning(small[n], length) if moves else [small[n]] * length)
    ]
    images[:0] = [image for scene in small[:6] for image in panning(scene, 7)]  # so that frames may be put off
    classifier = Classifier(tiny_bundle, ["cat", "coffee", "rocket"], method="zero-shot", device="cpu")
    gated, every = (
        [report.result.label for report in Stream(classifier, [Footage(images)], routine=Routine(every_frame=all_))]
        for all_ in (False, True)
    )
    for start in range(len(images) - MOST_PUT_OFF):
        span = slice(start, start + MOST_PUT_OFF + 1)
        assert len(set(every[span])) > 1 or every[start] in gated[span]


def test_each_photo_is_encoded_even_if_it_is_like_the_last(classifier, photos):
    assert encoded(classifier, photos[0]) == [0]
    assert not any(report.still for report in Stream(classifier, [photos[0]] * 5))


@pytest.mark.parametrize("kind", ["video", "photos"])
def test_an_edit_ends_the_repeats_of_a_still_scene(classifier, photos, scenes, kind):
    sources, routine = (
        ([Footage([scenes[0]] * 12)], None) if kind == "video" else ([photos[0]] * 12, Routine(skip_still=3))
    )
    reports = []
    for report in Stream(classifier, sources, routine=routine):
        reports.append((report.result.label in classifier.names, report.still))
        if report.frame == 5:
            classifier.set_classes(["horse", "clock"])
    assert reports[5:7] + reports[-1:] == [(True, True), (True, False), (True, True)]


def test_a_region_that_does_not_fit_is_an_error_in_each_frame(classifier, scenes):
    classifier.framing = Framing((400, 0, 200, 100))
    errors = [report.error for report in Stream(classifier, [Footage([scenes[0]] * 3)])]
    assert len(errors) == 3 and all("reaches past the 480x270 frame" in error for error in errors)


def test_a_large_jpeg_that_is_decoded_small_is_compared_in_the_right_place(scenes, tmp_path):
    def glimpse(image, framing):
        image.resize((1920, 1080)).save(tmp_path / "a.jpg")
        return Glimpse.of(decode_image(MotionJpeg((tmp_path / "a.jpg").read_bytes()), 64, [framing]), framing)

    marked, halves = with_plume(scenes[2], 400, 200, 20), (Framing((left, 0, 0.5, 1)) for left in (0, 0.5))
    assert [glimpse(marked, half).compare(glimpse(scenes[2], half)).is_change for half in halves] == [False, True]


def test_skip_still_goes_by_its_percentage_alone(classifier, scenes):
    scene = view(scenes[2], 64)
    (marked := scene.copy()).paste("blue", (30, 30, 36, 36))
    dusk = [ImageEnhance.Brightness(marked).enhance(1 - number / 200) for number in range(30)]
    found = encoded(classifier, Footage([scene, *noisy([scene] * 20, 6), *dusk]), skip_still=3)
    assert found[:2] == [0, 21] and 2 < len(found) < 8
    assert encoded(classifier, Footage([scene, *dusk]), skip_still=90) == [0]
    assert encoded(classifier, Footage([scene] * (LONGEST_STILL + 2)), skip_still=3) == [0, LONGEST_STILL + 1]


def test_with_skip_still_photos_repeat_the_answer_and_teach_nothing(classifier, photos):
    plain = classifier.fork()
    reports = list(Stream(classifier, [photos[0]] * 3 + [photos[1]] * 2, routine=Routine(skip_still=3)))
    first, second = plain.classify(photos[0]), plain.classify(photos[1])
    assert [report.result for report in reports] == [first] * 3 + [second] * 2
    assert [report.still for report in reports] == [False, True, True, False, True]
    assert classifier.checkpoint().state == plain.checkpoint().state


def test_skipping_some_and_none_contradict_each_other():
    with pytest.raises(UsageError, match="Choose one"):
        Routine(skip_still=3, every_frame=True)
