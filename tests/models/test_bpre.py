"""The exported step and the autograd reference, against the authors' outputs and against each other."""

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from synthetic import clustered

from bpre.models.reference import ReferenceBpre
from bpre.runtime.learning.adapter import Adapter
from bpre.runtime.learning.method import Method


def exported(text, views):
    adapter = Adapter(text, method="bpre", views=views)

    def step(embeddings):
        reward = adapter.step(embeddings).reward
        return np.asarray(adapter.logits()), reward

    return step


def autograd(text, views):
    reference = ReferenceBpre(torch.tensor(text), Method("bpre").resolve())
    return lambda embeddings: reference.step(torch.tensor(embeddings))


@pytest.mark.parametrize(
    ("implementation", "name", "frames"),
    [
        *[(exported, name, None) for name in ("caltech101", "eurosat", "views")],
        *[(autograd, name, 200) for name in ("caltech101", "eurosat", "views")],
        *[pytest.param(autograd, name, None, marks=pytest.mark.slow) for name in ("caltech101", "eurosat")],
    ],
)
def test_matches_the_authors_outputs(data, implementation, name, frames):
    golden = np.load(data / "golden" / f"{name}.vit-b16.npz")
    source = golden if name == "views" else np.load(data / "embeddings" / f"{name}.vit-b16.npz")
    expected, expected_rewards = golden["logits"][:frames], golden["rewards"][:frames]
    text = source["text"].astype("f")
    stream = (golden["views"] if name == "views" else source["embeddings"][: len(expected), None]).astype("f")
    logits, rewards = map(np.array, zip(*map(implementation(text, stream.shape[1]), stream), strict=True))
    assert (logits.argmax(1) == expected.argmax(1)).mean() >= 0.999
    assert (np.abs(logits - expected).max(1) <= 0.02).mean() >= 0.99
    assert np.abs(rewards - expected_rewards).max() <= 1e-4


SETTINGS = st.fixed_dictionaries(
    {"queue": st.integers(1, 6), "warmup": st.sampled_from([1, 7, 1000]), "interval": st.integers(1, 5)},
    optional={
        "alpha": st.floats(0, 15),
        "beta": st.floats(0, 8),
        "gamma": st.floats(0, 3),
        "lr": st.floats(0, 1e-3),
        "align": st.floats(0, 2.5),
        "tau_queue": st.floats(0.01, 1),
        "tau_confidence": st.floats(0.05, 1),
        "threshold": st.floats(0.01, 0.6),
        "momentum": st.floats(0.5, 1),
        "r_min": st.floats(0, 0.4),
        "diversity_weight": st.floats(0.1, 1),
        "view_share": st.sampled_from([0.1, 0.3, 1]),
        "answer_from_mean": st.sampled_from([0, 1]),
    },
)


@given(st.sampled_from([2, 3, 4, 9, 47]), st.sampled_from([1, 1, 3, 20]), SETTINGS, st.integers(0, 99))
@example(1000, 1, {"queue": 3}, 0)
def test_the_graph_follows_the_reference(classes, views, settings, seed):
    text, stream, _ = clustered(classes, frames=25, views=views, seed=seed)
    adapter = Adapter(text, method="bpre", settings=settings, views=views)
    reference = ReferenceBpre(torch.tensor(text), adapter.settings)
    for embeddings in stream:
        logits, reward = reference.step(torch.tensor(embeddings))
        assert adapter.step(embeddings).reward == pytest.approx(reward, abs=1e-4)
        np.testing.assert_allclose(adapter.logits(), logits, atol=0.02)
    np.testing.assert_allclose(adapter.read("visual"), reference.visual, atol=1e-4)
    np.testing.assert_allclose(adapter.read("evolved"), reference.evolved, atol=1e-4)


@pytest.mark.parametrize("frames", [0, 2, 3, 17])
def test_the_reference_takes_over_a_state(frames):
    text, stream, _ = clustered(4, frames=frames + 5)
    adapter = Adapter(text, method="bpre", settings={"warmup": 1})
    for embeddings in stream[:frames]:
        adapter.step(embeddings)
    reference = ReferenceBpre(torch.tensor(text), adapter.settings)
    reference.load({name: torch.tensor(np.array(adapter.read(name))) for name in adapter.method.slots})
    for embeddings in stream[frames:]:
        logits, reward = reference.step(torch.tensor(embeddings))
        assert adapter.step(embeddings).reward == pytest.approx(reward, abs=1e-5)
        np.testing.assert_allclose(adapter.logits(), logits, atol=0.005)


def test_teaching_sets_the_visual_prototype_to_the_class_mean():
    text, stream, _ = clustered(3, frames=4)
    adapter = Adapter(text, method="bpre", settings={"momentum": 1})  # so that the frame itself moves nothing
    for embeddings in stream:
        adapter.teach(1, embeddings)
    adapter.step(stream[0])
    mean = stream[:, 0].mean(0)
    np.testing.assert_allclose(adapter.read("visual"), [text[0], mean / np.linalg.norm(mean), text[2]], atol=1e-6)
