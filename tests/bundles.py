"""Bundles for tests, exported once into $BPRE_TEST_BUNDLES (or a temporary folder) and reused if they are there."""

import os
from pathlib import Path

import pytest
from filelock import FileLock

from bpre.models.backbones import BACKBONES, Backbone

TINY = Backbone("tiny", "")


def tiny_clip(resnet=False, seed=1, gelu=False):
    """A small random CLIP. Its weights are spread so that different photos, and prompts, get different embeddings."""
    import open_clip
    import torch

    from bpre.export.samples import probe_images
    from bpre.models.backbones.layers import standardise

    vision = (
        {"layers": (1, 1, 1, 1), "width": 8, "head_width": 32}
        if resnet
        else {"layers": 3, "width": 64, "head_width": 32}
    )
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(seed)
        clip = open_clip.CLIP(
            embed_dim=32,
            vision_cfg={"image_size": 64, "patch_size": 8, **vision},
            text_cfg={"width": 32, "heads": 2, "layers": 2},
            quick_gelu=not gelu,
        )
        for name, tensor in clip.state_dict().items():
            if tensor.ndim == 1:  # gains, biases and statistics start as ones and zeros, which would hide mistakes
                positive = name.endswith(("weight", "running_var"))
                tensor.copy_(torch.rand_like(tensor) * 0.5 + 0.75 if positive else torch.randn_like(tensor) * 0.02)
            elif resnet and tensor.ndim == 4:  # or each layer would shrink what the image contributes
                torch.nn.init.kaiming_normal_(tensor)
        clip.eval()
        if not resnet:  # take away most of what all photos have in common
            features = []
            with clip.visual.ln_post.register_forward_hook(lambda _, __, output: features.append(output)):
                clip.encode_image(standardise(probe_images(64)).permute(0, 3, 1, 2))
            clip.visual.ln_post.bias -= 0.85 * features[0].reshape(len(features[0]), -1, 64)[:, 0].mean(0)
    return clip.requires_grad_(False)


def _bundle(name, tmp_path_factory):
    root = Path(os.environ.get("BPRE_TEST_BUNDLES") or tmp_path_factory.getbasetemp() / "bundles")
    folder = root / name
    if not (folder / "bundle.json").exists():
        pytest.importorskip("torch", reason=f"needs torch to export {name}, or that bundle in $BPRE_TEST_BUNDLES")
        from bpre.export.bundle import export_bundle
        from bpre.export.weights import load_clip

        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / f"{name}.lock"):
            if not (folder / "bundle.json").exists():
                load = tiny_clip if name == TINY.name else lambda: load_clip(name)
                export_bundle(load, BACKBONES.get(name, TINY), folder)
    return folder


@pytest.fixture(scope="session")
def tiny_bundle(tmp_path_factory):
    return _bundle("tiny", tmp_path_factory)


@pytest.fixture(scope="session")
def vit_bundle(tmp_path_factory):
    return _bundle("vit-b16", tmp_path_factory)


@pytest.fixture(scope="session")
def rn50_bundle(tmp_path_factory):
    return _bundle("rn50", tmp_path_factory)
