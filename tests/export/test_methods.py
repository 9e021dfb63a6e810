"""The graphs in the wheel equal their source. If one does not: python -m bpre.export.methods"""

import shutil

import numpy as np
import onnx
import pytest
import torch
from synthetic import clustered

from bpre.export import stamps
from bpre.export.graph import IR_VERSION, OPSET
from bpre.export.methods import all_methods, method_graph, schema
from bpre.models.methods.graphs import NEXT, SETTING, MethodGraph, zeros
from bpre.models.views import Views
from bpre.runtime.backends.cpu import CPU
from bpre.runtime.graphs import GRAPHS
from bpre.runtime.learning.adapter import Adapter
from bpre.runtime.learning.method import METHODS, Method
from bpre.runtime.model.views import view_cutter


def test_every_method_ships():
    assert sorted(all_methods()) == sorted(METHODS) == sorted(path.stem for path in GRAPHS.glob("*.json"))


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize(("classes", "views"), [(2, 1), (9, 12)])
def test_shipped_graphs_compute_what_their_source_does(name, classes, views):
    method = all_methods()[name]
    assert (GRAPHS / f"{name}.json").read_text() == schema(method)
    text, stream, labels = clustered(classes, frames=80, views=views)
    adapter = Adapter(text, method=name, views=views)
    start, step, teach = (MethodGraph(method, role) for role in ("start", "step", "teach"))

    def state():
        return {slot: torch.tensor(np.array(adapter.read(slot))) for slot in adapter.method.slots}

    def assert_reached(before, outputs):
        expected = {slot: outputs.get(NEXT + slot, before[slot]) for slot in adapter.method.slots}
        torch.testing.assert_close(state(), expected, atol=1e-3, rtol=1e-3)

    sizes = {"classes": classes, "width": text.shape[1], **adapter.settings}
    given = {"text": torch.tensor(text), "logit_scale": torch.tensor(100.0)}
    blank = {slot: zeros(form, sizes) for slot, form in start.inputs.items()} | given
    assert_reached(blank, start.named(blank))
    settings = {SETTING + key: torch.tensor(float(value)) for key, value in adapter.settings.items()}
    for number, (embeddings, label) in enumerate(zip(stream, labels, strict=True)):
        inputs = {**state(), **settings, "embeddings": torch.tensor(embeddings), "label": torch.eye(classes)[label]}
        if number > 40 and number % 4 == 0 and (taught := teach.named(inputs)):
            adapter.teach(label, embeddings)
            assert_reached(inputs, taught)
        else:
            outputs = step.named(inputs)
            assert adapter.step(embeddings).reward == pytest.approx(float(outputs["answer"][4, 0]), abs=1e-4)
            np.testing.assert_allclose(adapter.logits(), outputs["logits"], atol=5e-3, rtol=1e-4)
            assert_reached(inputs, outputs)


@pytest.mark.parametrize("path", sorted(GRAPHS.glob("*.onnx")), ids=lambda path: path.name)
def test_each_graph_was_made_from_todays_source(path):
    assert stamps.is_current(onnx.load(path)), "run: python -m bpre.export.methods"


def test_a_change_to_any_source_of_a_graph_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr(stamps, "ROOT", shutil.copytree(stamps.ROOT, tmp_path / "models"))
    steady, plain = (onnx.load(GRAPHS / f"{name}.step.onnx") for name in ("bpre-steady", "zero-shot"))
    for file, current in (
        ("backbones/vit.py", [True, True]),
        ("methods/steady/runs.py", [False, True]),
        ("methods/parts.py", [False, False]),
    ):
        with (stamps.ROOT / file).open("a") as source:
            source.write("MORE = 1\n")
        assert [stamps.is_current(steady), stamps.is_current(plain)] == current


@pytest.mark.parametrize("name", METHODS)
def test_no_tensor_has_two_writers(name):
    method = Method(name)
    for role in filter(lambda role: method.graph(role).exists(), ("step", "teach")):
        graph = onnx.load(method.graph(role)).graph
        written = {value.name.removeprefix(NEXT) for value in graph.output if value.name.startswith(NEXT)}
        assert written == set(method.written_by(role))
        assert role == "step" or not {value.name for value in graph.input} & set(method.written_by("step"))


def test_the_shipped_views_graph_computes_what_its_source_does():
    packet = np.random.default_rng(0).integers(256, size=(6 * 8 + 2, 8, 3), dtype="u1")
    packet[48:, :4, 0], packet[48:, :4, 1] = 0, [[1, 15, 2, 7], [9, 3, 0, 16]]
    pixels = CPU.tensor((2, 8, 8, 3), "uint8")
    view_cutter(CPU, pixels)(packet.tobytes())
    np.testing.assert_allclose(np.array(pixels.read(), int), Views()(torch.tensor(packet)), atol=1)


def test_a_fresh_export_has_the_shipped_interface():
    fresh, shipped = method_graph(all_methods()["bpre"], "teach"), onnx.load(GRAPHS / "bpre.teach.onnx")
    assert list(fresh.graph.input) == list(shipped.graph.input)
    assert [value.name for value in fresh.graph.output] == [value.name for value in shipped.graph.output]
    assert method_graph(all_methods()["zero-shot"], "teach") is None


@pytest.mark.parametrize("path", sorted(GRAPHS.glob("*.onnx")), ids=lambda path: path.name)
def test_graphs_keep_the_rules(path):
    model = onnx.load(path)
    assert (model.ir_version, {entry.version for entry in model.opset_import}) == (IR_VERSION, {OPSET})
    avoided = {"If", "Loop", "Scan", "NonZero", "GatherND", "LpNormalization", "Mod"}
    assert not avoided & {node.op_type for node in model.graph.node}
    assert b".py" not in model.graph.SerializeToString()  # no stack trace from the machine that exported it
