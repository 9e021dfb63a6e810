"""What `bpre export --triton` writes, against Triton's own schema and the graphs themselves."""

import shutil
import subprocess
import sys

import onnx
import pytest
import tensorrt_double

from bpre.cli.export import export
from bpre.export.triton import write_repository
from bpre.runtime import BpreError, Classifier, UsageError
from bpre.runtime.backends.choose import BACKENDS
from bpre.runtime.backends.tensorrt import PROFILES, EngineFile
from bpre.runtime.model.bundle import Bundle
from bpre.runtime.model.loading import encoder_file

pytest_plugins = ["gpu_double"]
schema = pytest.importorskip("tritonclient.grpc.model_config_pb2")
TYPES = {
    onnx.TensorProto.UINT8: "TYPE_UINT8",
    onnx.TensorProto.INT32: "TYPE_INT32",
    onnx.TensorProto.FLOAT: "TYPE_FP32",
}


def configs(out):
    """By folder. The parser refuses any field or value that the schema lacks."""
    from google.protobuf import text_format

    found = sorted((out / "models").iterdir())
    return {folder: text_format.Parse((folder / "config.pbtxt").read_text(), schema.ModelConfig()) for folder in found}


def held(out):
    return [folder.name.split("-")[1:3] for folder in configs(out)]


@pytest.mark.parametrize(("device", "precisions"), [("cpu", ["int8", "fp32"]), ("cuda", ["fp16", "fp16"])])
@pytest.mark.parametrize("name", ["tiny_bundle", "tiny_siglip_bundle"])
def test_each_configuration_describes_its_graph(name, device, precisions, request, tmp_path):
    write_repository(Bundle.open(request.getfixturevalue(name)), tmp_path, BACKENDS[device])
    assert held(tmp_path) == [["image", precisions[0]], ["text", precisions[1]]]
    for folder, config in configs(tmp_path).items():
        (group,) = config.instance_group
        assert (config.name, config.backend) == (folder.name, "onnxruntime")
        assert group.kind == (group.KIND_CPU if device == "cpu" else group.KIND_GPU)
        assert config.HasField("dynamic_batching") == bool(config.max_batch_size) == ("image" in folder.name)
        graph = onnx.load(folder / "1" / "model.onnx" / "model.onnx").graph  # with its weights
        for told, value in zip([*config.input, *config.output], [*graph.input, *graph.output], strict=True):
            tensor = value.type.tensor_type
            assert (told.name, schema.DataType.Name(told.data_type)) == (value.name, TYPES[tensor.elem_type])
            dims = [-1] * bool(config.max_batch_size) + list(told.dims)  # a batch's size must be free in the graph
            assert all((dim.dim_value or size) == size for dim, size in zip(tensor.shape.dim, dims, strict=True))
        assert dims == [dim.dim_value or -1 for dim in tensor.shape.dim]  # the output's, which must be exactly so


def test_engines_are_the_proved_ones_and_their_profile_takes_every_batch(gpu_double, tiny_bundle, tmp_path):
    tensorrt_double.faults["image.fp16.onnx"] = "build"
    write_repository(bundle := Bundle.open(tiny_bundle), tmp_path / "out", BACKENDS["tensorrt"])
    assert held(tmp_path / "out") == [["image", "fp32"], ["text", "fp16"]]
    for folder, config in configs(tmp_path / "out").items():
        (variant,) = (each for each in bundle.graphs if f"{each.kind}-{each.precision}" in folder.name)
        assert (folder / "1" / "model.plan").read_bytes() == EngineFile(encoder_file(bundle, variant)).read()
        (profile,) = config.instance_group[0].profile
        batches = (1, config.max_batch_size) if config.max_batch_size else (config.input[0].dims[0],) * 2
        assert config.backend == "tensorrt" and PROFILES[variant.kind][int(profile)] == batches


def test_writing_again_replaces_the_bundles_own_models_and_keeps_the_others(tiny_bundle, tiny_siglip_bundle, tmp_path):
    for bundle, device in ((tiny_siglip_bundle, "cuda"), (tiny_bundle, "cpu"), (tiny_bundle, "cuda")):
        write_repository(Bundle.open(bundle), tmp_path, BACKENDS[device])
    assert held(tmp_path) == [["image", "fp16"]] * 2 + [["text", "fp16"]] * 2
    assert {path.name for path in (tmp_path / "client").iterdir()} == {
        "bundle.json",
        "probes.safetensors",
        "tokenizer.json",
    }
    assert Bundle.open(tmp_path / "client").hashes == Bundle.open(tiny_bundle).hashes
    with pytest.raises(BpreError, match="Name the server with --device"):
        Classifier(tmp_path / "client", "a,b", device="cpu")


def test_a_whole_bundle_is_never_taken_for_the_client_folder(tiny_bundle, tmp_path):
    whole = shutil.copytree(tiny_bundle, tmp_path / "client")
    with pytest.raises(UsageError, match="left alone"):
        write_repository(Bundle.open(whole), tmp_path, BACKENDS["cpu"])
    assert len(list(whole.iterdir())) == len(list(tiny_bundle.iterdir()))


@pytest.mark.parametrize("blocker", ["models", "client"])
def test_a_folder_that_cannot_be_written_names_the_option_to_change(tiny_bundle, tmp_path, blocker):
    (tmp_path / blocker).write_text("mine")
    with pytest.raises(BpreError, match="--triton"):
        write_repository(Bundle.open(tiny_bundle), tmp_path, BACKENDS["cpu"])
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_the_command_needs_neither_torch_nor_tritons_client(tiny_bundle, tmp_path):
    script = "import sys; sys.modules.update(torch=None, onnx=None, grpc=None); import bpre.cli.main as m; m.main()"
    command = [sys.executable, "-c", script]
    done = subprocess.run(
        [*command, "export", "--model", tiny_bundle, "--triton", tmp_path], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, f"{tmp_path}\n") and len(held(tmp_path)) == 2
    options = ["--model", tmp_path / "client", "--classes", "a,b", "--device", "triton://127.0.0.1:1"]
    done = subprocess.run([*command, "run", "-", *options], input="", capture_output=True, text=True)
    assert done.returncode == 1 and "'triton' extra" in done.stderr


@pytest.mark.parametrize(
    "options",
    [
        {"model": "x"},
        {"triton_device": "cpu"},
        {"triton": "x", "model": "x", "fast": True},
        {"triton": "x", "precision": "int8"},
        {"triton": "x", "triton_device": "gpu"},
    ],
)
def test_options_that_do_not_fit_are_refused_before_any_export(options):
    with pytest.raises(UsageError):
        export(**options)
