import os
import zipfile

import huggingface_hub
import open_clip
import pytest
import safetensors.torch
import torch
from bundles import tiny_clip, tiny_siglip, tiny_siglip_config
from servers import Server, reply

from bpre.export.vocabulary import tokenizer_json
from bpre.export.weights import fetching, identify, load_clip
from bpre.models.backbones import BACKBONES
from bpre.runtime.errors import BpreError


@pytest.fixture
def state(monkeypatch):
    """The tiny CLIP's weights, with "vit-b16" standing for its architecture."""
    vision = {"image_size": 64, "patch_size": 8, "layers": 3, "width": 64, "head_width": 32}
    config = {"embed_dim": 32, "vision_cfg": vision, "text_cfg": {"width": 32, "heads": 2, "layers": 2}}
    monkeypatch.setattr(open_clip, "get_model_config", lambda name: {**config, "quick_gelu": "quickgelu" in name})
    return tiny_clip().state_dict()


def test_each_way_of_saving_gives_the_same_weights(state, tmp_path):
    safetensors.torch.save_file(state, tmp_path / "a.safetensors")
    torch.save(state, tmp_path / "b.bin")
    torch.save({"epoch": 3, "state_dict": {f"module.{key}": value for key, value in state.items()}}, tmp_path / "c.pt")
    identity = identify(tiny_clip())
    assert [identify(load_clip("vit-b16", path)) for path in tmp_path.iterdir()] == [identity] * 3
    assert identify(load_clip("vit-b16", tmp_path / "b.bin", gelu=True)) != identity


def test_siglips_weights_are_read_and_clips_are_not_taken_for_them(tmp_path, monkeypatch):
    siglip, config = tiny_siglip(), tiny_siglip_config()
    monkeypatch.setattr(open_clip, "get_model_config", lambda name: dict(config))
    safetensors.torch.save_file(siglip.state_dict(), tmp_path / "siglip.safetensors")
    safetensors.torch.save_file(tiny_clip().state_dict(), tmp_path / "clip.safetensors")
    assert identify(load_clip("siglip2-b16", tmp_path / "siglip.safetensors")) == identify(siglip)
    with pytest.raises(BpreError, match=r"does not hold siglip2-b16 weights.*--backbone"):
        load_clip("siglip2-b16", tmp_path / "clip.safetensors")
    with pytest.raises(BpreError, match="--gelu is for CLIP"):
        load_clip("siglip2-b16", tmp_path / "clip.safetensors", gelu=True)


def test_a_local_tokenizer_stands_in_for_the_download(tmp_path):
    backbone, path = BACKBONES["siglip2-b16"], tmp_path / "tokenizer.json"
    path.write_text('{\n  "version": "1.0"\n}')
    assert tokenizer_json(backbone, path) == b'{"version":"1.0"}'
    path.write_text("version 1 of a pointer to a large file")
    with pytest.raises(BpreError, match="as a tokenizer"):
        tokenizer_json(backbone, path)


def test_a_torchscript_archive_in_fp16_is_read(state, tmp_path):
    scripting = pytest.importorskip("torch.jit._recursive", reason="this PyTorch cannot write TorchScript")
    root = torch.nn.Module()
    for key, tensor in {**state, "input_resolution": torch.tensor(64)}.items():
        *path, name = key.split(".")
        module = root
        for part in path:
            if not hasattr(module, part):
                module.add_module(part, torch.nn.Module())
            module = getattr(module, part)
        module.register_buffer(name, tensor.half() if tensor.ndim > 1 else tensor)
    scripting.create_script_module(root, lambda _: ())._c.save(str(tmp_path / "ViT.pt"))
    loaded = load_clip("vit-b16", tmp_path / "ViT.pt").state_dict()
    for key, tensor in state.items():
        assert loaded[key].equal(tensor.half().float() if tensor.ndim > 1 else tensor), key


@pytest.mark.parametrize("torchscript", [False, True])
def test_code_in_a_weights_file_is_not_run(tmp_path, torchscript):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save(Payload(), tmp_path / "weights.pt")
    if torchscript:
        with zipfile.ZipFile(tmp_path / "weights.pt", "a") as archive:
            archive.writestr("weights/constants.pkl", "")
    with pytest.raises(BpreError, match="Cannot read"):
        load_clip("vit-b16", tmp_path / "weights.pt")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop("visual.proj"), "visual.proj is missing"),
        (lambda state: state.update({"visual.proj": torch.ones(3, 3)}), r"has the shape \(3, 3\).*--backbone"),
        (lambda state: state["visual.proj"].fill_(torch.nan), "not finite"),
        (lambda state: state.update({"visual.lora_a": torch.ones(3)}), "layers that vit-b16 lacks"),
        (lambda state: state.update({"text_projection.weight": state.pop("text_projection")}), "transformers"),
    ],
)
def test_other_weights_are_refused_with_the_cause(state, tmp_path, change, message):
    change(state)
    torch.save(state, tmp_path / "weights.pt")
    with pytest.raises(BpreError, match=message):
        load_clip("vit-b16", tmp_path / "weights.pt")


@pytest.mark.parametrize("name", ["cut.pt", "cut.safetensors"])
def test_a_file_that_holds_no_weights_is_refused(tmp_path, name):
    with pytest.raises(BpreError, match="There is no file"):
        load_clip("vit-b16", tmp_path / name)
    (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(BpreError, match="Cannot read"):
        load_clip("vit-b16", tmp_path / name)


def test_a_timeout_that_stands_for_never_does_not_crash_a_download(monkeypatch, tmp_path):
    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        monkeypatch.setattr(huggingface_hub.constants, name, 10**9)
    with (
        Server(lambda _, send: send(reply(b"", status="404 Not Found"))) as hub,
        pytest.raises(BpreError, match="Cannot fetch a file"),
        fetching("a file", "do without"),
    ):
        huggingface_hub.hf_hub_download("some/model", "file", endpoint=f"http://{hub.host}", cache_dir=tmp_path)
    assert hub.requests
