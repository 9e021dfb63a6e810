"""The baselines' graphs against their plain descriptions."""

import math

import numpy as np
import pytest
import torch
from synthetic import clustered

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
