"""What crosses between host and GPU when frames go through the real Classifier. No value here means anything."""

import dataclasses

import onnx.parser
import pytest
import tensorrt_double
from bundle_edits import edit_graphs

from bpre.export.engines import build_engines
from bpre.runtime.backends import cuda_runtime
from bpre.runtime.backends.cpu import CPU
from bpre.runtime.backends.session import Session
from bpre.runtime.classifier import Classifier
from bpre.runtime.errors import BpreError
from bpre.runtime.learning import adapter
from bpre.runtime.learning.method import METHODS
from bpre.runtime.model.encoders import encode_tokens
from bpre.runtime.model.model import Prepared
from bpre.runtime.model.probes import cosines

pytest_plugins = ["gpu_double"]

CLASSES = ["cat", "cup", "rocket", "person", "horse", "coin"]
COPY = onnx.parser.parse_model(
    '<ir_version: 10, opset_import: ["": 18]> g (uint8[3] x) => (uint8[3] y) { y = Identity(x) }'
).SerializeToString()


@pytest.fixture(scope="module")
def model(tiny_bundle, tmp_path_factory):
    """A bundle whose probes anything passes, and its classes' embeddings from the CPU."""
    folder = tmp_path_factory.mktemp("lax") / "bundle"
    bundle = edit_graphs(tiny_bundle, folder, lambda graph: dataclasses.replace(graph, mean_cosine=-1, worst_cosine=-1))
    Classifier(folder, CLASSES, method="zero-shot", device="cpu")
    return bundle


@pytest.fixture(autouse=True)
def any_embedding_will_do(monkeypatch):
    monkeypatch.setattr(adapter, "_check_embedding", lambda length: None)


@pytest.fixture
def downloads(monkeypatch):
    """The size of each, which the stand-ins do not note."""
    sizes, download = [], cuda_runtime.CudaRuntime.download
    monkeypatch.setattr(cuda_runtime.CudaRuntime, "download", lambda *given: sizes.append(given[2]) or download(*given))
    return sizes


def frames(classifier, photos, calls, downloads):
    """The calls that each frame makes, once both directions are recorded."""
    for photo in photos[:2]:
        classifier.classify(photo)
    for photo in photos[2:8]:
        frame = classifier.prepare(photo)
        calls(), downloads.clear()
        classifier.classify(frame)
        made = calls()
        assert len(downloads) == 1 and downloads[0] <= 128
        if classifier.model.views == 1:
            assert classifier.model.encoder.pixels.read().tobytes() == frame.pixels
        yield made


def kinds(made):
    return " ".join(call.partition(":")[0] for call in made)


@pytest.fixture(params=METHODS)
def method(request, monkeypatch):
    """Each may run on one view here, where only its calls to CUDA matter."""
    monkeypatch.setattr("bpre.runtime.learning.method.NEED_VIEWS", ())
    return request.param


def test_a_frame_is_one_upload_two_replays_and_one_small_download(model, photos, calls, downloads, method):
    classifier = Classifier(model.folder, CLASSES, method=method, device="cuda")
    stream = list(frames(classifier, photos, calls, downloads))
    assert {kinds(made) for made in stream} == {"h2d_async sync REPLAY sync REPLAY sync d2h_async sync"}
    encoder, step = ([made[at] for made in stream] for at in (2, 4))
    assert len(set(encoder)) == 1
    assert step == step[:2] * 3 and step[0] != step[1]  # a graph for each direction of the swap


def test_views_are_cut_on_the_device(model, photos, calls, downloads):
    classifier = Classifier(model.folder, CLASSES, method="bpre", device="cuda", views=8)
    for made in frames(classifier, photos, calls, downloads):
        assert [call for call in made if call.startswith(("h2d", "d2h", "malloc"))] == ["h2d_async", "d2h_async"]


@pytest.fixture
def engines(model, use_tensorrt, monkeypatch):
    class AtOnce(list):
        def append(self, work):
            cuda_runtime.runtime()._library.nullcuda_note(b"ENGINE")
            work()

    monkeypatch.setitem(tensorrt_double.streams, cuda_runtime.runtime().stream, AtOnce())
    use_tensorrt(tensorrt_double)
    build_engines(model)


def test_an_engine_writes_the_input_of_the_step_and_is_waited_for(model, photos, calls, downloads, engines):
    classifier = Classifier(model.folder, CLASSES, method="bpre", device="tensorrt")
    stream = {kinds(made) for made in frames(classifier, photos, calls, downloads)}
    assert stream == {"h2d_async sync ENGINE sync REPLAY sync d2h_async sync"}
    assert sum(value * value for value in classifier.learner.adapter.embeddings.read().tolist()[0]) == pytest.approx(
        1, 1e-3
    )


def different_frames(classifier, count):
    size = classifier.model.encoder.pixels.nbytes
    return [Prepared(pixels := bytes([number]) * size, pixels) for number in range(count)]


@pytest.mark.parametrize(
    ("device", "count", "chunks"), [("cuda", 2, 2), ("cuda", 11, 3), ("tensorrt", 2, 1), ("tensorrt", 40, 3)]
)
def test_each_chunk_is_uploaded_from_pinned_memory_while_the_last_is_encoded(
    model, calls, engines, device, count, chunks
):
    """`landed` is a wait for the upload's stream, and `sync` a wait for any other."""
    classifier = Classifier(model.folder, CLASSES, device=device)
    batch = different_frames(classifier, count)
    calls()
    classifier.model.encode_together(batch)
    first, uploading = calls(), False
    assert ("BEGIN" in first) == (device == "cuda")
    for call in first:
        uploading = call == "h2d_pinned" or (uploading and call != "landed")
        assert not call.startswith("ILLEGAL") and not (uploading and call == "BEGIN")
    classifier.model.encode_together(batch)
    move = "d2d_async sync"
    encode = f"{'REPLAY' if device == 'cuda' else 'ENGINE'} sync {move}"
    overlapped = [f"h2d_pinned {encode} landed {move}"] * (chunks - 1)
    assert kinds(calls()) == " ".join([f"h2d_pinned landed {move}", *overlapped, encode])


@pytest.mark.parametrize("device", ["cuda", "tensorrt"])
def test_a_frame_of_a_batch_reaches_its_step_on_the_device_and_can_be_read_after(
    model, calls, downloads, engines, device
):
    classifier = Classifier(model.folder, CLASSES, device=device)
    batch = classifier.model.encode_together(different_frames(classifier, 8))
    for frame in batch[:2]:  # records both directions
        classifier.classify(frame)
    for frame in batch[2:]:
        calls(), downloads.clear()
        classifier.classify(frame)
        found = classifier.model.encoder.embeddings.read()
        assert kinds(calls()) == "d2d_async sync REPLAY sync d2h_async sync d2h_async sync"
        assert downloads == [120, 4 * model.width]
        if device == "tensorrt":  # whose double computes
            assert cosines(found, classifier.embed(dataclasses.replace(frame, ticket=None)))[0] > 0.99999


def test_warm_up_writes_nothing_that_it_reads(model, photos, calls, method, monkeypatch):
    """The first call runs the step three times. That is harmless only while its outputs are apart from its inputs."""
    bound, bind = [], Session.bind
    monkeypatch.setattr(Session, "bind", lambda self, tensors: bound.append((self, tensors)) or bind(self, tensors))
    classifier = Classifier(model.folder, CLASSES, method=method, device="cuda", freeze=True)
    before = {name: classifier.learner.adapter.read(name).tobytes() for name in classifier.learner.adapter.method.slots}
    calls()
    classifier.classify(photos[0])
    assert "BEGIN" in calls()
    assert before == {name: classifier.learner.adapter.read(name).tobytes() for name in before}
    for session, tensors in bound:
        inputs, outputs = ({tensors[name].pointer for name in names} for names in (session.inputs, session.outputs))
        assert not inputs & outputs


def test_teaching_copies_no_state_to_the_host(model, photos, downloads):
    classifier = Classifier(model.folder, CLASSES, device="cuda")
    downloads.clear()
    classifier.teach(photos[0], "cat")
    assert max(downloads) == 4 * model.width  # the example's embedding


def test_an_input_that_is_bound_once_follows_its_tensor(gpu):
    tensors = {name: gpu.tensor((3,), "uint8") for name in "xy"}
    run = gpu.open_graph(COPY).bind(tensors)
    for data in (b"one", b"two"):
        tensors["x"].write(data)
        run()
        assert tensors["y"].read().tobytes() == data


def test_an_input_on_the_host_is_refused_as_it_would_go_stale(gpu):
    with pytest.raises(ValueError, match="x is on cpu"):
        gpu.open_graph(COPY).bind({"x": CPU.tensor((3,), "uint8"), "y": gpu.tensor((3,), "uint8")})


def test_a_checkpoint_crosses_to_the_gpu_and_back_unchanged(model, photos, tmp_path):
    cpu, gpu = (Classifier(model.folder, CLASSES, method="bpre", device=name) for name in ("cpu", "cuda"))
    for photo in photos[:4]:
        cpu.classify(photo)
    cpu.save(tmp_path / "state")
    gpu.load(tmp_path / "state")
    for name in set(cpu.learner.adapter.method.slots) - {"text"}:
        assert gpu.learner.adapter.read(name).tobytes() == cpu.learner.adapter.read(name).tobytes(), name


def test_the_text_encoder_runs(model, gpu):
    assert encode_tokens(model, [gpu], [[49406, 320, 49407]] * 33).shape == (33, model.width)


def test_a_gpu_that_computes_nonsense_is_never_used(tiny_bundle, model):
    with pytest.raises(BpreError, match=r"Not fp16 on cuda: it disagrees.*Not fp32 on cuda: it disagrees"):
        Classifier(tiny_bundle, CLASSES, method="bpre", device="cuda")


@pytest.mark.parametrize("missing", ["libcudnn.so.9", "libcurand.so.10"])
def test_a_missing_library_is_named(monkeypatch, missing):
    monkeypatch.setattr(
        cuda_runtime, "loads", lambda library, loads=cuda_runtime.loads: library != missing and loads(library)
    )
    with pytest.raises(BpreError, match=f"cannot load {missing}$"):
        cuda_runtime.runtime.__wrapped__()
