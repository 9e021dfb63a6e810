"""Building, storing and running engines, end to end, against the doubles for TensorRT and the GPU."""

import logging
import re
import shutil
import signal
import threading

import numpy as np
import pytest
import tensorrt_10_double
import tensorrt_double as double
from bundle_edits import edit_weights

from bpre.export.engines import build_engines
from bpre.runtime.backends.choose import choose_backend
from bpre.runtime.backends.cpu import CPU
from bpre.runtime.backends.tensorrt import TENSORRT
from bpre.runtime.classifier import Classifier
from bpre.runtime.errors import BpreError
from bpre.runtime.learning.adapter import Adapter
from bpre.runtime.learning.method import METHODS, NEED_VIEWS
from bpre.runtime.model.bundle import Bundle
from bpre.runtime.model.encoders import ImageEncoder, backends_for, encode_tokens
from bpre.runtime.model.loading import image_tensors
from bpre.runtime.model.probes import cosines
from bpre.runtime.storage import cache_path

pytest_plugins = ["gpu_double"]

CLASSES = ["cat", "cup", "rocket", "person"]


@pytest.fixture
def bundle(tiny_bundle, gpu_double, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("bpre"), "propagate", True)
    caplog.set_level(logging.INFO)
    return Bundle.open(tiny_bundle)


def files(built):
    return [engine.variant.file for engine in built]


@pytest.mark.parametrize("device", ["cuda", "tensorrt"])
def test_prompts_whose_padding_is_read_come_out_as_on_the_cpu(tiny_siglip_bundle, gpu_double, device):
    bundle, prompts = Bundle.open(tiny_siglip_bundle), [[*range(320, 322 + row % 7)] for row in range(40)]
    if device == "tensorrt":
        assert files(build_engines(bundle)) == ["image.fp16.onnx", "text.fp16.onnx"]
    found = encode_tokens(bundle, [choose_backend(device)], prompts)
    assert min(cosines(found, encode_tokens(bundle, [CPU], prompts))) > 0.9999


@pytest.mark.parametrize("device", ["cuda", "tensorrt"])
@pytest.mark.parametrize(
    ("method", "views"), [*((name, 4 if name in NEED_VIEWS else 1) for name in METHODS), ("bpre", 4)]
)
def test_a_stream_gives_the_answers_and_state_of_the_cpu(bundle, photos, device, method, views):
    """It would not if an input went stale, capture advanced the state, or a step ran ahead of its engine."""
    if device == "tensorrt":
        build_engines(bundle, precision="fp32")
    gpu, cpu = (
        Classifier(bundle.folder, CLASSES, method=method, views=views, device=name, precision="fp32")
        for name in (device, "cpu")
    )
    for photo in photos[:7]:
        frame = cpu.prepare(photo)
        assert gpu.classify(frame).label == cpu.classify(frame).label
        np.testing.assert_allclose(gpu.learner.adapter.logits(), cpu.learner.adapter.logits(), atol=1e-3)
    assert gpu.model.backend.name == device
    assert gpu.learner.adapter.read("frames")[()] == 7
    for name in cpu.learner.adapter.method.slots:
        np.testing.assert_allclose(
            gpu.learner.adapter.read(name), cpu.learner.adapter.read(name), atol=1e-3, err_msg=name
        )


@pytest.mark.parametrize(("batch", "turns"), [(1, [(0, 1)]), (5, [(1, 5)]), (65, [(1, 32), (1, 32), (1, 1)])])
def test_any_number_of_views_goes_through_the_profile_that_suits_it(bundle, batch, turns):
    build_engines(bundle)
    pixels = np.random.default_rng(0).integers(0, 256, (batch, 8, 8, 3), np.uint8).repeat(8, 1).repeat(8, 2)
    engine, plain = (
        ImageEncoder(bundle, TENSORRT, batch=batch),
        ImageEncoder(bundle, CPU, batch=batch, precision="fp32"),
    )
    double.runs.clear()
    for encoder in (engine, plain):
        encoder.pixels.write(pixels)
        encoder.run()
    assert double.runs == [("image.fp16.onnx", *turn) for turn in turns]
    assert min(cosines(engine.embeddings.read(), plain.embeddings.read())) > 0.999


@pytest.mark.parametrize("device", ["cuda", "tensorrt"])
def test_prompts_are_padded_to_whole_batches_and_come_back_in_order(bundle, device):
    build_engines(bundle)
    prompts = [[49406, *range(300 + row, 301 + row + row % 9), 49407] for row in range(35)]
    found = encode_tokens(bundle, [choose_backend(device)], prompts)
    assert min(cosines(found, encode_tokens(bundle, [CPU], prompts))) > 0.999


def test_engines_are_built_once_with_progress_and_a_timing_cache(bundle):
    progress = []
    first = build_engines(bundle, progress=lambda variant, done: progress.append((variant.kind, done)))
    assert progress == [("image", 0.5), ("image", 1.0), ("text", 0.5), ("text", 1.0)]
    assert double.builds == [("image.fp16.onnx", b""), ("text.fp16.onnx", b"timed ")]
    assert [engine.new for engine in first + build_engines(bundle)] == [True, True, False, False]
    cache_path("timings", TENSORRT.identity()).write_bytes(b"cut sho")
    assert all(engine.new for engine in build_engines(bundle, force=True))


def test_engines_follow_their_content_to_a_copy_of_the_bundle(bundle, tmp_path):
    build_engines(bundle)
    assert ImageEncoder(Bundle.open(shutil.copytree(bundle.folder, tmp_path / "copy")), TENSORRT).precision == "fp16"


@pytest.mark.parametrize("fault", ["parse", "build", "nan", "batch", "memory", "run"])
def test_a_failed_fp16_engine_is_replaced_and_the_user_is_told(bundle, caplog, fault):
    double.faults["image.fp16.onnx"] = fault
    assert files(build_engines(bundle)) == ["image.fp32.onnx", "text.fp16.onnx"]
    assert "The image engine is fp32. Not fp16: " in caplog.text
    double.runs.clear()
    assert ImageEncoder(bundle, TENSORRT).precision == "fp32"
    assert "The image encoder runs in fp32 on tensorrt. Not fp16" in caplog.text
    assert {name for name, *_ in double.runs} == {"image.fp32.onnx"}


def test_an_engine_with_no_room_for_batches_is_kept_for_single_frames(bundle, caplog):
    double.faults["image.fp16.onnx"] = "profile"
    assert files(build_engines(bundle)) == ["image.fp16.onnx", "text.fp16.onnx"]
    assert "runs single frames, but no batches or views" in caplog.text
    assert ImageEncoder(bundle, TENSORRT).precision == "fp16"
    with pytest.raises(BpreError, match="failed to select its profile"):
        ImageEncoder(bundle, TENSORRT, batch=4)


def test_memory_for_batches_is_taken_once_and_only_when_they_come(bundle):
    build_engines(bundle)
    double.allocations.clear()
    encoder = ImageEncoder(bundle, TENSORRT)
    assert double.allocations == [1]
    tensors = dict(zip(("pixels", "embeddings"), image_tensors(bundle, TENSORRT, 4), strict=True))
    for _ in range(2):
        encoder.graph.bind(tensors)()
        encoder.run()
    assert double.allocations.count(32) == 1


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
def test_a_graph_that_is_refused_with_strong_types_is_built_with_weak_ones(bundle, use_tensorrt, precision):
    use_tensorrt(tensorrt_10_double)
    tensorrt_10_double.built.clear()
    assert files(build_engines(bundle, precision=precision))[0] == f"image.{precision}.onnx"
    network, flags = tensorrt_10_double.built[0]
    fp32 = tensorrt_10_double.DataType.FLOAT
    assert flags == ({"FP16", "OBEY_PRECISION_CONSTRAINTS"} if precision == "fp16" else set())
    if precision == "fp16":
        pinned = [layer._kind for layer in network._layers if layer.precision is fp32 and layer._pinned is fp32]
        assert pinned == ["norm", "softmax", "residual"]
        assert [layer._kind for layer in network._layers if not layer._pinned] == ["to half", "product"]


def test_only_fp16_encoders_may_use_tf32_and_sums_in_any_order(bundle):
    def freedoms(graph):
        session = graph._session
        return session.settings["use_tf32"] == "1", not session.get_session_options().use_deterministic_compute

    cuda = choose_backend("cuda")
    assert freedoms(ImageEncoder(bundle, cuda, precision="fp16").graph) == (True, True)
    assert freedoms(ImageEncoder(bundle, cuda, precision="fp32").graph) == (False, False)
    adapter = Adapter(np.eye(2, 8, dtype="f"), backend=cuda)
    assert {freedoms(adapter._session(role)) for role in ("start", "step", "teach")} == {(False, False)}


def test_a_wrong_engine_is_not_built_again_unless_forced(bundle, caplog):
    double.faults["image.fp16.onnx"] = "nan"
    build_engines(bundle)
    double.faults.clear()
    caplog.clear()
    assert not any(engine.new for engine in build_engines(bundle))
    assert "disagrees with PyTorch" in caplog.text
    build_engines(bundle, force=True)
    assert files(build_engines(bundle))[0] == "image.fp16.onnx"


def test_when_every_precision_is_wrong_there_is_no_engine(bundle):
    double.faults.update({"image.fp16.onnx": "nan", "image.fp32.onnx": "batch"})
    with pytest.raises(BpreError, match=r"No image engine can be used.*--device cuda"):
        build_engines(bundle)
    with pytest.raises(BpreError, match="disagrees with PyTorch"):
        ImageEncoder(bundle, TENSORRT)


@pytest.mark.parametrize("change", ["tensorrt", "gpu", "graph", "cut", "flipped", "swapped"])
def test_a_stale_or_foreign_engine_is_refused_and_then_rebuilt(bundle, gpu_double, monkeypatch, tmp_path, change):
    image, text = (engine.path for engine in build_engines(bundle))
    if change == "tensorrt":
        monkeypatch.setattr(double, "__version__", "10.16.1")
    elif change == "gpu":
        gpu_double.gpu = (*gpu_double.gpu[:2], "16 multiprocessors")
    elif change == "graph":
        bundle = edit_weights(bundle.folder, tmp_path / "other", "image.fp16.onnx", lambda data: data + b"\0")
    else:
        plan = image.read_bytes()
        image.write_bytes({"cut": plan[:-9], "flipped": plan[:-1] + b"!", "swapped": text.read_bytes()}[change])
    double.runs.clear()
    with pytest.raises(BpreError, match=re.escape(f"bpre build --model {bundle.folder}")):
        ImageEncoder(bundle, TENSORRT)
    assert not double.runs
    assert build_engines(bundle)[0].new
    assert ImageEncoder(bundle, TENSORRT).precision == "fp16"


def test_with_no_engine_auto_takes_cuda_and_says_why(bundle, caplog):
    assert ImageEncoder(bundle, *backends_for(bundle)).backend.name == "cuda"
    assert re.search("runs in fp16 on cuda.*no engine.*bpre build", caplog.text)
    with pytest.raises(BpreError, match="no engine"):
        ImageEncoder(bundle, choose_backend("tensorrt"))


def test_auto_takes_the_cpu_for_a_precision_that_no_gpu_runs(bundle, caplog):
    chosen = [backends_for(bundle, *asked)[0].name for asked in [("auto", "fp16"), ("cuda", "int8"), ("auto", "int8")]]
    assert chosen == ["tensorrt", "cuda", "cpu"]
    assert "cpu after all, as the bundle has no int8 for a GPU" in caplog.text


def test_cuda_needs_no_tensorrt(bundle, use_tensorrt, caplog, photos):
    use_tensorrt(None)
    assert Classifier(bundle.folder, CLASSES, method="bpre").classify(photos[0]).label in CLASSES
    assert "Device: cuda (not tensorrt: TensorRT is not installed)" in caplog.text
    with pytest.raises(BpreError, match="tensorrt is not live: TensorRT is not installed"):
        choose_backend("tensorrt")


def test_an_old_tensorrt_is_named(bundle, monkeypatch):
    monkeypatch.setattr(double, "__version__", "8.6.2")
    with pytest.raises(BpreError, match=r"TensorRT 8\.6\.2 is too old"):
        choose_backend("tensorrt")


def test_an_engine_that_fails_in_a_stream_is_an_error_and_not_a_stale_answer(bundle, photos):
    build_engines(bundle)
    classifier = Classifier(bundle.folder, CLASSES, method="bpre", device="tensorrt")
    classifier.classify(photos[0])
    double.faults["image.fp16.onnx"] = "run"
    with pytest.raises(BpreError, match="failed to run"):
        classifier.classify(photos[1])
    assert classifier.learner.adapter.read("frames")[()] == 1


def test_a_cache_that_cannot_be_written_is_named(bundle, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    with pytest.raises(BpreError, match=r"Cannot store an engine in .*XDG_CACHE_HOME"):
        build_engines(bundle)


def test_ctrl_c_stops_a_build(bundle, monkeypatch, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts deaf to it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))

    def endless(self, network, config):
        for step in range(3000):
            if step == 10:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            if not config.progress_monitor.step_complete("build", step):
                return stopped.set()
            stopped.wait(0.01)

    stopped = threading.Event()
    monkeypatch.setattr(double.Builder, "build_serialized_network", endless)
    with pytest.raises(KeyboardInterrupt):
        build_engines(bundle)
    assert stopped.is_set()
