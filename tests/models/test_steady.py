"""What `bpre-steady` promises, through its shipped graphs. test_steady_figures.py holds it to the whole tables."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from synthetic import clustered, domain, unit

from bpre.cli.evaluation.metrics import accuracy, calibration_error
from bpre.runtime.learning.adapter import Adapter


def play(adapter, frames, learn=True):
    """Our answers, our scores and plain CLIP's answers."""
    answers = [adapter.step(frame.reshape(-1, frame.shape[-1]), learn) for frame in frames]
    return [
        np.array(column) for column in zip(*((a.classes[0], a.scores[0], a.zero_shot) for a in answers), strict=True)
    ]


def gain(adapter, frames, labels, learn=True):
    ours, _, plain = play(adapter, frames, learn)
    return accuracy(ours, labels) - accuracy(plain, labels)


def teach(adapter, frames, labels, classes, shots=5):
    for label in classes:
        for frame in frames[labels == label][:shots]:
            adapter.teach(label, frame.reshape(1, -1))


def shown(frames, times, noise):
    repeated = frames.repeat(times, 0)
    return unit(repeated + np.random.default_rng(0).normal(0, noise, repeated.shape))


def read(adapter, name):
    return np.array(adapter.read(name))


def assert_sound(adapter):
    """Finite, with a metric that is still one, and lengths that still equal what they stand for."""
    assert all(np.isfinite(read(adapter, name)).all() for name in adapter.method.slots)
    metric = read(adapter, "metric").astype(float)
    assert 0 < np.linalg.eigvalsh(metric).min() <= np.linalg.eigvalsh(metric).max() < 1
    for name in ("visual", "memory"):
        rows = read(adapter, name)
        np.testing.assert_allclose(read(adapter, f"{name}_lengths"), (rows @ metric * rows).sum(1), 5e-3, 1e-4)


GENERATED = {  # stand-ins for the data sets, as `domain` takes them
    "eurosat": (10, 8100, 0.2, 0.02),
    "potato": (3, 1000, 0.2, 0.06),
    "sketch": (7, 1700, 0.4, 0.0),
    "steel": (6, 1800, 0.0, 0.02),
    "trashnet": (6, 2500, 0.16, 0.035),
}


@pytest.fixture(scope="module", params=["generated", "real"])
def load(request):
    def load(name, length=None):
        if request.param == "generated":
            text, frames, labels = domain(*GENERATED[name], seed=list(GENERATED).index(name))
            return text, frames[:length], labels[:length]
        data = request.getfixturevalue("data")
        stored = np.load(data / "embeddings" / f"{name}.vit-b16.npz")
        return (
            unit(stored["text"].astype("f")),
            unit(stored["embeddings"][:length].astype("f")),
            stored["labels"][:length],
        )

    return load


def test_the_first_answer_is_plain_clips():
    text, frames, _ = clustered(7, 1)
    answer = Adapter(text).step(frames[0])
    assert (answer.classes[0], answer.scores[0]) == (answer.zero_shot, pytest.approx(answer.zero_shot_score, abs=1e-4))


def test_it_gives_look_alike_classes_their_right_names(load):
    text, frames, labels = load("potato", 600)
    assert gain(Adapter(text), frames, labels) > 10


def test_its_score_is_a_fair_chance_of_being_right(load):
    text, frames, labels = load("trashnet", 1000)
    ours, scores, _ = play(Adapter(text), frames)
    assert calibration_error(ours, scores, labels) < 5


def test_it_leans_on_runs_only_where_there_are_runs(load):
    text, frames, labels = load("trashnet", 400)
    runs = np.lexsort((labels, np.arange(400) // 80))

    def worth(order):
        with_filter, without = (Adapter(text, settings=chosen) for chosen in ({}, {"run_weight": 0}))
        return gain(with_filter, frames[order], labels[order]) - gain(without, frames[order], labels[order])

    assert worth(runs) > 5
    assert abs(worth(np.arange(400))) <= 1


def test_it_does_not_take_a_change_of_domain_for_runs(load):
    (land, scenes, _), (rubbish, items, kinds) = load("eurosat", 400), load("trashnet", 400)
    adapters = [Adapter(np.r_[rubbish, land], settings=chosen) for chosen in ({}, {"run_weight": 0})]
    for adapter in adapters:
        play(adapter, scenes)
    with_filter, without = (gain(adapter, items, kinds) for adapter in adapters)
    assert with_filter > without - 2


@pytest.mark.parametrize("noise", [0, 0.005])
def test_repeats_of_a_frame_count_once(load, noise):
    text, frames, _ = load("trashnet", 40)
    adapter = Adapter(text)
    play(adapter, shown(frames, 10, noise))
    assert read(adapter, "seen").sum() == pytest.approx(40, abs=2)
    held = read(adapter, "queue_frames")
    assert (held > 0).sum() > 6
    assert set(held[held > 0] % 10) == {1}  # first showings


def test_a_still_night_changes_no_answer_to_what_comes_after(load):
    text, frames, labels = load("eurosat", 200)
    adapter = Adapter(text)
    play(adapter, shown(frames[:1], 1000, 0.005))
    ours, _, plain = play(adapter, frames[labels != labels[0]], learn=lambda _: False)  # each as the first
    assert accuracy(ours, plain) >= 98


@pytest.mark.parametrize("noise", [0.001, 0.005])
def test_a_small_change_in_a_still_scene_shows_at_once_even_after_runs(load, noise):
    text, frames, labels = load("sketch", 600)
    adapter, runs = Adapter(text), np.lexsort((labels, np.arange(600) // 100))
    play(adapter, frames[runs])
    elephant, guitar = (frames[labels == label].mean(0) for label in (1, 3))
    shut, opened = unit(0.65 * elephant + 0.35 * guitar), unit(0.4 * elephant + 0.6 * guitar)
    assert shut @ opened > 0.98
    play(adapter, frames[labels == 1][:10])
    ours, _, _ = play(adapter, shown(np.stack([shut, opened, shut]), 50, noise))
    assert ours.tolist() == [1] * 50 + [3] * 50 + [1] * 50


def test_background_classes_reject_what_plain_clip_would_and_cost_the_others_nothing(load):
    (text, frames, _), (strangers, sketches, _) = load("trashnet", 300), load("sketch", 100)
    stream = np.random.default_rng(0).permutation(np.r_[frames, sketches])
    adapter = Adapter(np.r_[text, strangers])
    adapter.mark_background(range(6, 13))
    ours, _, plain = play(adapter, stream, learn=lambda answer: answer.classes[0] < 6)
    assert 90 < (plain >= 6).sum() < 150
    assert (ours >= 6).tolist() == (plain >= 6).tolist()
    assert accuracy(ours[plain < 6], play(Adapter(text), stream[plain < 6])[0]) > 97


def test_a_frozen_state_does_not_lean_to_the_last_run(load):
    text, frames, labels = load("trashnet", 500)
    adapters = [Adapter(text, settings=chosen) for chosen in ({}, {"run_weight": 0})]
    for adapter in adapters:
        play(adapter, frames[np.lexsort((labels[:300], np.arange(300) // 60))])
    np.testing.assert_array_equal(*(play(adapter, frames[300:], learn=False)[0] for adapter in adapters))


@pytest.mark.parametrize("before", [0, 300])
def test_five_examples_cure_names_that_fail_even_after_it_has_learned_from_them(load, before):
    text, frames, labels = load("steel", 800)
    adapter = Adapter(text)
    for frame in frames[100 : 100 + before]:
        adapter.step(frame[None])
    teach(adapter, frames[:100], labels[:100], range(6))
    ours, _, plain = play(adapter, frames[400:])
    assert accuracy(plain, labels[400:]) < 25
    assert accuracy(ours, labels[400:]) > 85


def test_teaching_one_class_helps_it_and_spares_the_others(load):
    text, frames, labels = load("trashnet", 500)
    adapter, metal = Adapter(text), labels[100:] == 2
    teach(adapter, frames[:100], labels[:100], [2])
    ours, _, plain = (answers == labels[100:] for answers in play(adapter, frames[100:]))
    assert ours[metal].mean() > plain[metal].mean() + 0.1
    assert ours[~metal].mean() > plain[~metal].mean() - 0.03


def test_examples_tell_apart_two_states_of_one_scene_against_the_names():
    text, frames, _ = clustered(2, 2, width=512)
    scene = frames[0, 0]
    states = unit(np.stack([scene + 2 * (text[1] - text[0]) / 10, scene + 2 * (text[0] - text[1]) / 10]))
    labels, stream = np.repeat([0, 1], 100), shown(states, 100, 0.002)
    adapter = Adapter(text)
    teach(adapter, stream, labels, [0, 1])
    ours, _, plain = play(adapter, stream)
    assert accuracy(plain, labels) <= 50
    assert accuracy(ours, labels) == 100


def test_a_long_stream_of_one_class_washes_no_example_out(load):
    text, frames, labels = load("steel")
    adapter = Adapter(text, settings={"horizon": 500})
    teach(adapter, frames[:100], labels[:100], range(6))
    before = accuracy(play(adapter, frames[100:400], learn=False)[0], labels[100:400])
    play(adapter, shown(frames[400:][labels[400:] == 0], 8, 0.012))  # so noisy that every frame counts
    assert read(adapter, "seen")[1:].sum() < 0.05 * read(adapter, "seen")[0]
    assert accuracy(play(adapter, frames[100:400], learn=False)[0], labels[100:400]) > before - 3 > 80


def test_it_forgets_so_that_its_state_stays_sound_and_follows_a_new_domain():
    text, frames, labels = clustered(5, 4000, width=32)
    adapter = Adapter(text, settings={"horizon": 500})
    adapter.write("frames", np.array(2**31 + 5))
    play(adapter, frames[labels < 3])
    play(adapter, frames[labels >= 3])
    assert_sound(adapter)
    assert read(adapter, "mass") < 600
    assert read(adapter, "seen")[3:].sum() > 3 * read(adapter, "seen")[:3].sum()
    assert read(adapter, "frames") == 2**31 + 4005
    assert read(adapter, "queue_frames").max() > 2**31 + 3000


@settings(max_examples=10)
@given(classes=st.integers(2, 40), views=st.integers(1, 12), seed=st.integers(0, 99), data=st.data())
def test_any_mix_of_frames_and_examples_leaves_a_sound_state(classes, views, seed, data):
    text, frames, _ = clustered(classes, 8, views, width=16, seed=seed)
    text[-1], frames[0] = text[0], -frames[1]  # twin names, and a frame opposite to another
    adapter = Adapter(text, views=views)
    for frame, label in data.draw(
        st.lists(st.tuples(st.integers(0, 7), st.integers(-classes, classes - 1)), max_size=60)
    ):
        if label >= 0:
            adapter.teach(label, frames[frame])
        assert 0 < adapter.step(frames[frame]).scores[0] <= 1
    assert_sound(adapter)


@pytest.mark.slow
def test_after_a_million_frames_it_is_sound_and_still_adapts(load):
    (land, scenes, places), (rubbish, items, kinds) = load("eurosat"), load("trashnet")
    adapter, random = Adapter(np.r_[land, rubbish]), np.random.default_rng(0)
    adapter.write("frames", np.array(2**31 + 5))
    for _ in range(125):
        chosen = random.permutation(len(scenes))[:8000]
        last = gain(adapter, unit(scenes[chosen] + random.normal(0, 0.002, (8000, 512))), places[chosen])
    assert_sound(adapter)
    assert read(adapter, "frames") == 2**31 + 5 + 1_000_000
    moved = gain(adapter, items, kinds + len(land))
    print(f"gain over the last 8,000 frames {last:+.1f}, then in a new domain {moved:+.1f}")
    assert min(last, moved) > 1
