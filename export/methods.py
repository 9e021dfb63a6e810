"""Writes the small graphs that ship in the wheel. After changing one: python -m bpre.export.methods [NAME...]"""

import dataclasses
import importlib
import json
import pkgutil
import sys

import onnx
import torch

from bpre.export.graph import to_onnx
from bpre.export.stamps import stamp
from bpre.models import methods
from bpre.models.methods.base import MethodSource
from bpre.models.methods.graphs import MethodGraph, slots_of, zeros
from bpre.models.views import Views
from bpre.runtime.graphs import GRAPHS

ROLES = ("start", "step", "teach")
EXAMPLE_SIZES = (7, 11, 13, 17, 19, 23, 29, 31, 37)  # one for each named dimension, so that the exporter merges none


def all_methods() -> dict[str, MethodSource]:
    for module in pkgutil.iter_modules(methods.__path__):
        importlib.import_module(f"{methods.__name__}.{module.name}")
    return {kind.name: kind() for kind in MethodSource.__subclasses__()}


def schema(method: MethodSource) -> str:
    """What the runtime needs to know of a method, as JSON."""
    tables = {"slots": slots_of(method), "settings": method.settings, "sizes": method.sizes}
    about = {"state_version": method.state_version, "progress": method.progress}
    return json.dumps(about | tables, default=dataclasses.asdict, indent=1) + "\n"


def method_graph(method: MethodSource, role: str) -> onnx.ModelProto | None:
    """None where the method has no such function."""
    module = MethodGraph(method, role)
    sizes = dict(zip(("classes", "width", "views", *method.sizes), EXAMPLE_SIZES, strict=False))
    examples = {name: zeros(slot, sizes) for name, slot in module.inputs.items()}
    outputs = list(module.named(examples))
    if not outputs:
        return None
    model = to_onnx(module, {name: (examples[name], slot.dims) for name, slot in module.inputs.items()}, outputs)
    used = {name for node in model.graph.node for name in node.input}
    for unused in [value for value in model.graph.input if value.name not in used]:
        model.graph.input.remove(unused)
    return stamp(model, [type(method).__module__, MethodGraph.__module__])


def views_graph() -> onnx.ModelProto:
    packet = torch.zeros(6 * 16 + 5, 16, 3, dtype=torch.uint8)
    return stamp(to_onnx(Views(), {"packet": (packet, ("rows", "size", 3))}, ["pixels"]), [Views.__module__])


def main(names: list[str]) -> None:
    known = all_methods()
    for name in names or [*known, "views"]:
        if name == "views":
            onnx.save(views_graph(), GRAPHS / "views.onnx")
            continue
        (GRAPHS / f"{name}.json").write_text(schema(known[name]))
        for role in ROLES:
            if model := method_graph(known[name], role):
                onnx.save(model, GRAPHS / f"{name}.{role}.onnx")


if __name__ == "__main__":
    main(sys.argv[1:])
