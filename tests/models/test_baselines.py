"""The baselines' graphs against their plain descriptions."""

import math

import numpy as np
import pytest
import torch
from synthetic import clustered
from torch.nn.functional import normalize

from bpre.models.reference import ReferenceBpre, entropy
from bpre.runtime.learning.adapter import Adapter
from bpre.runtime.learning.method import Method


def test_zero_shot_is_the_scaled_cosine_of_the_plain_view():
    text, stream, _ = clustered(7, frames=5, views=3)
    adapter = Adapter(3 * text, method="zero-shot", views=3)
    for views in stream:
        answer, expected = adapter.step(2 * views), torch.tensor(100 * text @ views[0])
        np.testing.assert_allclose(adapter.logits(), expected, atol=1e-4)
        assert list(answer.classes) == expected.topk(5).indices.tolist()
        assert answer.scores == pytest.approx(expected.softmax(0).topk(5).values.tolist(), abs=1e-4)
        assert (answer.zero_shot, answer.zero_shot_score) == (answer.classes[0], pytest.approx(answer.scores[0]))


def test_tda_adds_its_positive_cache_and_subtracts_its_negative_one():
    text, stream, _ = clustered(6, frames=120)
    adapter, positives, negatives = Adapter(text, method="tda"), {}, {}
    for views in stream:
        feature = torch.tensor(views[0])
        logits = 100 * torch.tensor(text) @ feature
        entry, label = (float(entropy(logits)), feature, logits.softmax(0)), int(logits.argmax())
        positives[label] = sorted([*positives.get(label, []), entry], key=lambda entry: entry[0])[:3]
        if 0.2 < entry[0] / math.log2(6) < 0.5:
            negatives[label] = sorted([*negatives.get(label, []), entry], key=lambda entry: entry[0])[:2]
        for label, entries in positives.items():
            logits[label] += sum(2 * torch.exp(-5 * (1 - kept @ feature)) for _, kept, _ in entries)
        for entries in negatives.values():
            logits -= sum(0.117 * torch.exp(kept @ feature - 1) * (shares > 0.03) for _, kept, shares in entries)
        adapter.step(views)
        np.testing.assert_allclose(adapter.logits(), logits, atol=1e-3)
    assert negatives


def test_dpe_is_bpre_with_plain_queues_ranked_by_entropy():
    class Dpe(ReferenceBpre):
        def _reward(self, feature, logits):
            return -float(entropy(logits))

    text, stream, _ = clustered(6, frames=60)
    adapter = Adapter(text, method="dpe")
    reference = Dpe(torch.tensor(text), Method("bpre").resolve() | {"gamma": 0, "threshold": 9, "tau_queue": 1e12})
    for views in stream:
        adapter.step(views)
        np.testing.assert_allclose(adapter.logits(), reference.step(torch.tensor(views))[0], atol=0.02)


def confident(logits, share):
    """The probabilities of the views of lowest entropy."""
    return logits[entropy(logits).argsort()[: max(1, int(share * len(logits)))]].softmax(1)


@pytest.mark.parametrize(("views", "settings"), [(64, {}), (8, {"lr": 0.02, "view_share": 0.5}), (1, {})])
def test_tps_is_one_step_of_a_real_adamw_on_a_shift_of_each_prototype(views, settings):
    text, stream, _ = clustered(6, frames=40, views=views)
    adapter, text = Adapter(text, method="tps", views=views, settings=settings), torch.tensor(text).double()
    for frame in stream:
        adapter.step(frame)
        frame, shift = torch.tensor(frame).double(), torch.zeros_like(text, requires_grad=True)
        optimiser = torch.optim.AdamW([shift], settings.get("lr", 5e-3))
        vote = confident(100 * frame @ normalize(text + shift).T, settings.get("view_share", 0.1)).mean(0)
        torch.special.entr(vote).sum().backward()
        optimiser.step()
        expected = 100 * normalize(text + shift.detach()) @ frame[0]
        np.testing.assert_allclose(adapter.logits(), expected, atol=0.01)
        assert (expected - 100 * text @ frame[0]).abs().max() > 1


@pytest.mark.parametrize(
    ("views", "settings"), [(32, {}), (1, {}), (8, {"memory": 4, "alpha": 0.3, "beta": 2, "view_share": 0.5})]
)
def test_dmn_zs_reads_each_classs_text_and_surest_frames(views, settings):
    text, stream, _ = clustered(3, frames=200, views=views)
    adapter, text = Adapter(text, method="dmn-zs", views=views, settings=settings), torch.tensor(text).double()
    size, alpha, beta, share = ({"memory": 50, "alpha": 1, "beta": 5.5, "view_share": 0.1} | settings).values()
    memories = [[] for _ in text]
    for frame in stream:
        adapter.step(frame)
        frame = torch.tensor(frame).double()
        vote, plain = confident(100 * frame @ text.T, share).mean(0), frame[0]
        memory = memories[vote.argmax()]
        memory.append((float(torch.special.entr(vote).sum()), plain))
        memory.sort(key=lambda entry: entry[0])
        del memory[size:]
        entries = [[own, *(kept for _, kept in memory)] for own, memory in zip(text, memories, strict=True)]
        read = torch.stack([sum(math.exp(-beta * (1 - row @ plain)) * row for row in rows) for rows in entries])
        expected = (100 * text @ plain).softmax(0) + alpha * (100 * normalize(read) @ plain).softmax(0)
        np.testing.assert_allclose(adapter.logits(), expected.log(), atol=2e-3)
    assert sum(map(len, memories)) < len(stream)  # so some were full
