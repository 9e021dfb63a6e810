import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from synthetic import clustered

from bpre.runtime import FrameError, UsageError
from bpre.runtime.learning.adapter import Adapter
from bpre.runtime.learning.method import METHODS, Method

TEXT, STREAM, LABELS = clustered(4, frames=30)
each_method = pytest.mark.parametrize("method", METHODS)


def snapshot(adapter):
    return {name: adapter.read(name).tobytes() for name in adapter.method.slots}


@each_method
@pytest.mark.parametrize("value", [np.nan, np.inf, 0, 1e30])
def test_a_bad_embedding_is_refused_and_leaves_no_trace(method, value):
    adapter = Adapter(TEXT, method=method)
    adapter.step(STREAM[0])
    before, bad = snapshot(adapter), np.full_like(STREAM[0], value)
    with pytest.raises(FrameError, match="zero or not finite"):
        adapter.step(bad)
    with pytest.raises(FrameError if method.startswith("bpre") else UsageError):
        adapter.teach(0, bad)
    assert snapshot(adapter) == before


@each_method
def test_a_frame_that_is_not_learned_gets_the_same_answer_and_changes_nothing(method):
    adapter, twin = Adapter(TEXT, method=method), Adapter(TEXT, method=method)
    for embeddings in STREAM:
        adapter.step(-embeddings, learn=False)
        assert adapter.step(embeddings, learn=lambda _: False) == adapter.step(embeddings) == twin.step(embeddings)
    assert snapshot(adapter) == snapshot(twin)
    assert adapter.read("frames")[()] == len(STREAM)


@each_method
def test_a_frozen_state_does_not_lean_to_the_last_class_it_saw(method):
    text, stream, labels = clustered(4, frames=400)
    adapter = Adapter(text, method=method)
    unleaning = Adapter(text, method=method, settings={"run_weight": 0} if method == "bpre-steady" else {})
    for embeddings in stream[np.argsort(labels)]:
        adapter.step(embeddings)
    for name, tensor in snapshot(adapter).items():
        unleaning.write(name, tensor)
    for embeddings in stream[:20]:
        assert adapter.step(embeddings, learn=False) == unleaning.step(embeddings, learn=lambda _: False)


@each_method
@given(data=st.data())
def test_no_allowed_setting_makes_the_state_infinite(method, data):
    ends = {name: st.sampled_from([s["low"], s["high"]]) for name, s in Method(method).settings.items()}
    adapter = Adapter(TEXT, method=method, settings=data.draw(st.fixed_dictionaries({}, optional=ends)))
    for embeddings in (*STREAM[:8], *STREAM[:1].repeat(4, 0), -STREAM[0]):
        assert 0 < adapter.step(embeddings).scores[0] <= 1
    assert all(np.isfinite(adapter.read(name)).all() for name in adapter.method.slots)


@each_method
def test_counters_run_past_32_bits(method):
    adapter = Adapter(TEXT, method=method)
    adapter.write("frames", np.array(2**33))
    for embeddings in STREAM[:3]:
        adapter.step(embeddings)
    assert adapter.read("frames")[()] == 2**33 + 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "best"}, "Choose one of"),
        ({"settings": {"alpah": 1}}, "Did you mean 'alpha'"),
        ({"settings": {"queue": 2.5}}, "whole number from 1 to 64"),
        ({"settings": {"lr": float("nan")}}, "from 0 to 1"),
        ({"settings": {"alpha": "4"}}, "must be a number"),
    ],
)
def test_bad_settings_get_the_cause(options, message):
    with pytest.raises(UsageError, match=message):
        Adapter(TEXT, **{"method": "bpre", **options})
