"""SigLIP 2 with its real weights, against open_clip."""

import string

import huggingface_hub
import numpy as np
import pytest
import tokenizers
import torch
from open_clip.tokenizer import get_clean_fn
from PIL import Image

from bpre.cli.benchmark.pytorch import open_clip_transform
from bpre.export.encoders import image_encoder
from bpre.export.half import LIMIT, run_in_half
from bpre.export.weights import fetching, identify, load_clip
from bpre.models.backbones import BACKBONES
from bpre.models.backbones.layers import halved
from bpre.runtime import Classifier
from bpre.runtime.backends.cpu import CPU
from bpre.runtime.model.bundle import TOKENIZER, Bundle
from bpre.runtime.model.encoders import encode_tokens
from bpre.runtime.model.tokenizer import Tokenizer

pytestmark = pytest.mark.weights

BACKBONE = BACKBONES["siglip2-b16"]


@pytest.fixture(scope="module")
def siglip():
    return load_clip(BACKBONE.name)


@pytest.fixture(scope="module")
def bundle(siglip_bundle):
    return Bundle.open(siglip_bundle)


def test_the_manifest_describes_the_published_model(bundle, siglip):
    assert [variant.precision for variant in bundle.graphs] == ["int8", "fp16", "fp32", "fp16", "fp32"]
    assert bundle.weights == identify(siglip)
    assert bundle.logit_scale == pytest.approx(float(siglip.logit_scale.exp()), abs=0.01)
    published = siglip.visual.preprocess_cfg
    assert (bundle.image.mean, bundle.image.std) == (tuple(published["mean"]), tuple(published["std"]))


def test_fp32_agrees_with_open_clip_from_the_file_on(bundle, siglip, photos):
    files, transform = photos[2::5], open_clip_transform(bundle.image)
    expected = siglip.encode_image(torch.stack([transform(Image.open(file)) for file in files]), normalize=True)
    classifier = Classifier(bundle.folder, "cat,dog", device="cpu", precision="fp32")
    found = np.concatenate([np.array(classifier.embed(file)) for file in files])
    assert (found * expected.numpy()).sum(1).min() >= 0.9999


def test_prompts_agree_with_open_clip_and_so_does_the_difference_between_close_ones(bundle, siglip):
    prompts = ["An open gate.", "a closed_gate", "", "Ворота ОТКРЫТЫ!", "门开着 🚪", string.punctuation, "gate " * 63]
    with fetching("the published tokenizer", "run this later"):
        published = tokenizers.Tokenizer.from_file(huggingface_hub.hf_hub_download(BACKBONE.vocabulary, TOKENIZER))
    ids = [list(published.compile().encode(get_clean_fn("canonicalize")(prompt)).ids) for prompt in prompts]
    assert Tokenizer(bundle).encode(prompts) == ids
    expected = siglip.encode_text(torch.tensor([row + [0] * (64 - len(row)) for row in ids]), normalize=True).numpy()
    found = np.asarray(encode_tokens(bundle, [CPU], ids))
    assert (found * expected).sum(1).min() >= 0.9999
    margin = expected[0] - expected[1]
    assert np.linalg.norm(found[0] - found[1] - margin) < 0.02 * np.linalg.norm(margin)


def test_fp16_has_room_on_real_cameras(siglip, data):
    files = [min(table.parent.rglob("*.jpg")) for table in sorted((data / "cameras").glob("*/frames.csv"))]
    pixels = torch.from_numpy(np.stack([Image.open(file).convert("RGB").resize((224, 224)) for file in files]))
    encoder = image_encoder(siglip)
    found, peak = run_in_half(halved(encoder), pixels)
    assert peak < LIMIT
    assert (found * encoder(pixels)).sum(1).min() > 0.9999
