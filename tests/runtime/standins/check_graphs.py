"""Every node of every graph is on CUDA, and nothing that a replay would skip happens while a graph is recorded."""

import shutil

import onnx
import onnx.parser
import pytest

from bpre.runtime.backends.base import TEXT_BATCH
from bpre.runtime.backends.cuda import CUDA
from bpre.runtime.errors import BpreError
from bpre.runtime.graphs import GRAPHS
from bpre.runtime.learning.method import METHODS, Method
from bpre.runtime.model.bundle import Bundle
from bpre.runtime.model.loading import open_encoder

SHIPPED = sorted(path.name for path in GRAPHS.glob("*.*.onnx"))
REAL = [pytest.param(name, marks=pytest.mark.weights) for name in ("siglip_bundle", "vit_bundle", "rn50_bundle")]
BUNDLES = ["tiny_bundle", "tiny_siglip_bundle", *REAL]


def host_work_in_capture(session, calls):
    tensors = {}
    for value in session._session.get_inputs() + session._session.get_outputs():
        dtype = value.type.removeprefix("tensor(").rstrip(")")
        if dtype == "float16":  # between the layers of an encoder; only its size matters
            tensors[value.name] = tensor = CUDA.tensor(tuple(value.shape), "float32")
            tensor.value = type(tensor.value).ortvalue_from_shape_and_type(value.shape, 10, "cuda", 0)
        else:
            tensors[value.name] = CUDA.tensor(tuple(value.shape), dtype.replace("float", "float32"))
    run = session.bind(tensors)
    calls()
    run()
    first = calls()
    run()
    assert [call.partition(":")[0] for call in calls()] == ["REPLAY", "sync"]
    recorded = first[first.index("BEGIN") : first.index("END")]
    return [call for call in recorded if call.startswith(("ILLEGAL", "h2d", "d2h", "hostfn"))]


def test_every_method_is_here():
    assert {f"{method}.step.onnx" for method in METHODS} <= set(SHIPPED)


@pytest.mark.parametrize(("classes", "views", "least"), [(2, 1, True), (10, 1, False), (1000, 64, False)])
@pytest.mark.parametrize("file", SHIPPED)
def test_method_graphs(gpu, calls, file, classes, views, least):
    method = Method(file.partition(".")[0])
    sizes = {name: int(method.settings[name]["low" if least else "default"]) for name in method.sizes}
    session = gpu.open_graph(GRAPHS / file, {"classes": classes, "width": 512, "views": views, **sizes}, replay=True)
    host_work = host_work_in_capture(session, calls)
    assert host_work == [] or ".start." in file  # which runs once, unrecorded, and may upload a constant


@pytest.mark.parametrize("views", [2, 64])
def test_the_graph_that_cuts_views(gpu, calls, views):
    session = gpu.open_graph(GRAPHS / "views.onnx", {"rows": 6 * 224 + views, "size": 224}, replay=True)
    assert host_work_in_capture(session, calls) == []


@pytest.mark.parametrize("name", BUNDLES)
def test_encoders(gpu, calls, request, name, tmp_path):
    bundle = Bundle.open(request.getfixturevalue(name))
    variants = [variant for variant in bundle.graphs if "gpu" in variant.targets]
    assert {variant.kind for variant in variants} == {"image", "text"}
    for variant in variants:
        for batch in [1, 4] if variant.kind == "image" else [TEXT_BATCH]:
            session = open_encoder(bundle, variant, gpu, batch).graph  # refuses a graph that leaves any node on the CPU
            if variant.kind == "image":  # the text encoder is not recorded
                if stripped := without_convolutions(bundle, variant, tmp_path):
                    session = gpu.open_graph(stripped, {"batch": batch}, replay=True)
                assert host_work_in_capture(session, calls) == [], variant.file


def without_convolutions(bundle, variant, scratch):
    """Running one crashes the stand-in for cuDNN. Here each one's output is an input, and its input an output."""
    path = bundle.path(variant.file)
    if all(node.op_type != "Conv" for node in onnx.load(path, load_external_data=False).graph.node):
        return None
    shutil.copy(bundle.folder / variant.data, scratch)  # onnx refuses weights that have a second hard link
    model = onnx.shape_inference.infer_shapes(onnx.load(shutil.copy(path, scratch)))
    graph = model.graph
    values = {value.name: value for value in graph.value_info}
    convolutions = [node for node in graph.node if node.op_type == "Conv"]
    graph.input.extend(values[node.output[0]] for node in convolutions)
    graph.output.extend(values[name] for name in {node.input[0] for node in convolutions})
    for node in convolutions:
        graph.node.remove(node)
    return model.SerializeToString()


def small(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> g {text}').SerializeToString()


@pytest.mark.parametrize("exact", [True, False])
def test_an_exact_graph_leaves_its_sums_to_cudnn(gpu, calls, exact):
    """The provider's own kernel for them adds atomically, in an order that varies."""
    graph = small("(float[512,64] x) => (float[1,64] y) <int64[1] axes = {0}> { y = ReduceSum(x, axes) }")
    run = gpu.open_graph(graph, exact=exact).bind({"x": gpu.tensor((512, 64)), "y": gpu.tensor((1, 64))})
    calls()
    run()
    assert [call for call in calls() if call in ("k", "cudnnReduceTensor")] == ["cudnnReduceTensor" if exact else "k"]


def test_a_node_that_cuda_lacks_is_noticed(gpu):
    with pytest.raises(BpreError, match="cannot load"):
        gpu.open_graph(small("(float[2,3] x) => (float[2,3] y) { y = Hardmax(x) }"))


def test_a_host_copy_in_a_capture_is_noticed(gpu, calls):
    graph = small("(float[5,4] x) => (float[2,4] y, float[3,4] z) <int64[2] s = {2, 3}> { y, z = Split(x, s) }")
    assert host_work_in_capture(gpu.open_graph(graph, replay=True), calls) != []
